# wick::onnx for any test program, with the builder that writes its files.
add_library(wick_test_onnx STATIC ${CMAKE_CURRENT_LIST_DIR}/builder.cpp $<TARGET_OBJECTS:wick_onnx_objects>
                                  ${wick_onnx_sealed_object})
wick_set_options(wick_test_onnx)
target_compile_options(wick_test_onnx PRIVATE -O0)
target_include_directories(wick_test_onnx SYSTEM PRIVATE ${WICK_PROTOZERO_INCLUDE_DIR})
target_compile_definitions(wick_test_onnx INTERFACE WICK_HAS_ONNX)
target_link_libraries(wick_test_onnx PUBLIC wick_internals)
add_dependencies(wick_test_onnx wick_onnx_sealed)

target_link_libraries(${target} PRIVATE wick_test_onnx)

# Each folder below that has tests is a program of its own.
file(GLOB tests_below CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_LIST_DIR} ${CMAKE_CURRENT_LIST_DIR}/*/*_test.cpp)
list(TRANSFORM tests_below REPLACE "/.*" "")
list(REMOVE_DUPLICATES tests_below)
foreach(part IN LISTS tests_below)
  wick_add_tests(onnx/${part} FAKE_GPU)
  target_link_libraries(test_onnx_${part} PRIVATE wick_test_onnx)
endforeach()

include(${CMAKE_CURRENT_LIST_DIR}/cases/cases.cmake)
