# What the libraries show a linker, and programs that bring their own copies of wick's dependencies.
# consumers.sh tests installing, which takes too long for every run of ctest.

# Sanitizers add symbols of their own, and these programs run nothing that the others do not.
if(WICK_SANITIZE)
  return()
endif()

set(component "")
if(TARGET wick::linalg AND NOT BUILD_SHARED_LIBS)
  set(component $<TARGET_FILE:wick_linalg>)
endif()
if(TARGET wick::onnx AND NOT BUILD_SHARED_LIBS)
  list(APPEND component $<TARGET_FILE:wick_onnx>)
endif()
if(TARGET wick::text AND NOT BUILD_SHARED_LIBS)
  list(APPEND component $<TARGET_FILE:wick_text>)
endif()
add_test(NAME package_symbols
         COMMAND bash ${CMAKE_CURRENT_LIST_DIR}/symbols_test.sh ${CMAKE_NM} $<TARGET_FILE:wick_internals>
                 $<TARGET_FILE:startup_wick> ${component})
add_test(NAME package_parts
         COMMAND bash ${CMAKE_CURRENT_LIST_DIR}/parts_test.sh ${gnu_linker} ${CMAKE_NM} $<TARGET_FILE:wick_internals>)

# With a shared minizip or zlib, wick calls whichever copy the program has.
if(NOT WICK_MINIZIP_LIBRARY MATCHES "\\.a$" OR NOT WICK_ZLIB_LIBRARY MATCHES "\\.a$")
  add_test(NAME package_own_copies COMMAND false)
  set_tests_properties(package_own_copies PROPERTIES DISABLED ON)
  return()
endif()

find_package(Eigen3 REQUIRED NO_MODULE)
add_library(own_copies OBJECT ${CMAKE_CURRENT_LIST_DIR}/own_copies.cpp)
wick_set_options(own_copies)
# Unoptimised, each template that it uses is a weak symbol, which a linker may give to any other caller.
target_compile_options(own_copies PRIVATE -O0)
target_link_libraries(own_copies PUBLIC Eigen3::Eigen nlohmann_json::nlohmann_json)
if(WICK_HAS_CUDA)
  target_compile_definitions(own_copies PRIVATE WICK_TEST_HAS_NVCC)
  target_include_directories(own_copies SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()

function(wick_add_host name library runtime)
  add_executable(${name} $<TARGET_OBJECTS:own_copies>)
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX CUDA_RUNTIME_LIBRARY None BUILD_RPATH_USE_ORIGIN ON)
  target_link_options(${name} PRIVATE -s)
  if(WICK_HAS_CUDA)
    target_link_libraries(${name} PRIVATE wick_beside_cub ${runtime})
  endif()
  target_link_libraries(${name} PRIVATE ${library})
  add_test(NAME package_${name} COMMAND ${name})
endfunction()

wick_add_host(own_copies_static wick_internals CUDA::cudart_static)
wick_add_host(own_copies_shared startup_wick CUDA::cudart_static)
if(WICK_HAS_CUDA)
  wick_add_host(own_copies_shared_cudart wick_internals CUDA::cudart)
endif()
