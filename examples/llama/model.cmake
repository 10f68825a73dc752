# The model, its loading and its generator, which the example and the tests share.
include_guard(GLOBAL)
add_library(wick_llama_model OBJECT ${CMAKE_CURRENT_LIST_DIR}/generator.cpp ${CMAKE_CURRENT_LIST_DIR}/model.cpp
                                    ${CMAKE_CURRENT_LIST_DIR}/source.cpp)
wick_set_options(wick_llama_model)
