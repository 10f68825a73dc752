find_package(CLI11 2 REQUIRED)

add_library(wick_example_support STATIC command_line.cpp common_flags.cpp generation.cpp text_file.cpp)
wick_set_options(wick_example_support)
target_link_libraries(wick_example_support PUBLIC wick::wick PRIVATE CLI11::CLI11)
# Optimising CLI11 would take longer than all the parsing that it ever does.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)

# An example is NAME.cpp or a folder NAME. Further arguments are libraries.
function(wick_add_example name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}.cpp ${name}/*.cpp)
  add_executable(${name} ${sources})
  wick_set_options(${name})
  target_link_libraries(${name} PRIVATE wick_example_support ${ARGN})
endfunction()

add_executable(hello hello.cpp)
wick_set_options(hello)
target_link_libraries(hello PRIVATE wick::wick)

wick_add_example(train_fashion_mnist wick::distributed)

wick_add_example(pipeline)

wick_add_example(seq2seq)

wick_add_example(burgers)

include(gpt2/model.cmake)
wick_add_example(offload wick_gpt2_model)

if(WICK_HAS_CUDA)
  add_executable(custom_op custom_op.cu)
  wick_set_options(custom_op)
  # CMake 3.25 ignores CUDA_STANDARD 20.
  target_compile_options(custom_op PRIVATE -std=c++20 $<$<BOOL:${WICK_WERROR}>:--Werror=all-warnings>)
  target_link_libraries(custom_op PRIVATE wick::wick)
endif()

if(TARGET wick::text)
  add_executable(gpt2 gpt2/folder.cpp gpt2/generate.cpp gpt2/main.cpp gpt2/train.cpp)
  wick_set_options(gpt2)
  target_link_libraries(gpt2 PRIVATE wick_example_support wick_gpt2_model wick::distributed wick::text
                                     nlohmann_json::nlohmann_json)

  include(llama/model.cmake)
  add_executable(llama llama/chat_template.cpp llama/finetune.cpp llama/folder.cpp llama/generate.cpp llama/gguf.cpp
                       llama/main.cpp llama/measure.cpp)
  wick_set_options(llama)
  target_link_libraries(llama PRIVATE wick_example_support wick_llama_model wick::text nlohmann_json::nlohmann_json)
endif()

if(TARGET wick::image)
  wick_add_example(classify wick::image nlohmann_json::nlohmann_json)
endif()

find_path(WICK_STB_FONT_INCLUDE_DIR stb_easy_font.h PATH_SUFFIXES stb)
if(TARGET wick::image AND TARGET wick::onnx AND WICK_STB_FONT_INCLUDE_DIR)
  wick_add_example(detect wick::image wick::onnx nlohmann_json::nlohmann_json)
  target_include_directories(detect SYSTEM PRIVATE ${WICK_STB_FONT_INCLUDE_DIR})
else()
  message(STATUS "wick: leaving out the detect example, which needs wick::image, wick::onnx and a font (libstb-dev)")
endif()
