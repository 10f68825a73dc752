# The model and its sampling, which the example, the benchmarks and the tests share.
include_guard(GLOBAL)
add_library(wick_gpt2_model OBJECT ${CMAKE_CURRENT_LIST_DIR}/model.cpp ${CMAKE_CURRENT_LIST_DIR}/sampling.cpp)
wick_set_options(wick_gpt2_model)
