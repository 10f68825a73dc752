# The onnx package's operator cases. The first of these tests writes them into the build folder, and each replays them.
add_executable(onnx_cases ${CMAKE_CURRENT_LIST_DIR}/replay.cpp
                          $<FILTER:$<TARGET_OBJECTS:wick_test_support>,INCLUDE,fake_driver>)
wick_set_options(onnx_cases)
target_compile_options(onnx_cases PRIVATE -O0)
target_link_libraries(onnx_cases PRIVATE wick_test_onnx wick_emulator GTest::gtest)

block()
set(replay ${python_on_path} ${CMAKE_CURRENT_LIST_DIR}/package_cases.py ${CMAKE_CURRENT_BINARY_DIR}/onnx_package_cases
           $<TARGET_FILE:onnx_cases> --at-least plain=1839 --at-least other=84)
add_test(NAME onnx_cases COMMAND ${replay})
add_test(NAME onnx_cases_on_fake_gpu COMMAND ${replay} --device cuda)
add_test(NAME onnx_cases_on_gpu COMMAND ${replay} --device cuda)
set_tests_properties(onnx_cases_on_fake_gpu PROPERTIES ENVIRONMENT WICK_TEST_FAKE_GPU=1)
set_tests_properties(onnx_cases onnx_cases_on_fake_gpu onnx_cases_on_gpu PROPERTIES SKIP_RETURN_CODE 77)
endblock()
