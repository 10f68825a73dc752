include(${PROJECT_SOURCE_DIR}/tools/wick/bench_command.cmake)
target_link_libraries(${target} PRIVATE wick_bench_command)

if(TARGET wick_cli AND TARGET wick::onnx)
  include(${PROJECT_SOURCE_DIR}/tests/support/programs/programs.cmake)
  wick_add_program_test(wick_models wick_cli ${CMAKE_CURRENT_LIST_DIR}/models_test.py $<$<TARGET_EXISTS:wick::image>:images>)
endif()
