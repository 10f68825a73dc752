# Tests of whole programs that are written in Python.

include_guard(GLOBAL)

add_library(wick_fake_gpu_start OBJECT ${CMAKE_CURRENT_LIST_DIR}/fake_gpu.cpp)
wick_set_options(wick_fake_gpu_start)
target_compile_options(wick_fake_gpu_start PRIVATE -O0)

# Runs `script PROGRAM DEVICE ...` on the CPU, and again with the fake driver as the GPU. For that the program's objects
# are linked once more, as NAME_on_fake_gpu. A shared wick hides what the fake needs.
function(wick_add_program_test name program script)
  set(command ${python_on_path} ${script})
  add_test(NAME ${name} COMMAND ${command} $<TARGET_FILE:${program}> cpu ${ARGN})
  set(tests ${name})
  if(NOT BUILD_SHARED_LIBS)
    set(twin ${program}_on_fake_gpu)
    add_executable(${twin} $<TARGET_OBJECTS:${program}> $<FILTER:$<TARGET_OBJECTS:wick_test_support>,INCLUDE,fake_driver>)
    wick_set_options(${twin})
    get_target_property(libraries ${program} LINK_LIBRARIES)
    list(FILTER libraries EXCLUDE REGEX "^(CLI11|nlohmann_json)::")
    target_link_libraries(${twin} PRIVATE wick_fake_gpu_start ${libraries} wick_emulator wick GTest::gtest)
    target_link_options(${twin} PRIVATE LINKER:--wrap=main)
    add_test(NAME ${name}_on_fake_gpu COMMAND ${command} $<TARGET_FILE:${twin}> cuda ${ARGN})
    list(APPEND tests ${name}_on_fake_gpu)
  endif()
  set(helpers ${PROJECT_SOURCE_DIR}/tests/io:${PROJECT_SOURCE_DIR}/tests/tools/wick)
  set_tests_properties(${tests} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT PYTHONPATH=${helpers})
endfunction()
