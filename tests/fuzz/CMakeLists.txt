# The libFuzzer targets, which scripts/fuzz.sh builds with clang. A project of its own, so that only the parsers and the
# little that they call are compiled under the sanitizers.

cmake_minimum_required(VERSION 3.25)
project(wick_fuzz LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
set(CMAKE_CXX_STANDARD 20)
include_directories(${root} ${root}/include)
set(sanitizers address,undefined)
add_compile_options(-gline-tables-only -fsanitize=fuzzer-no-link,${sanitizers} -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,${sanitizers})

function(wick_add_parsers name)
  list(TRANSFORM ARGN PREPEND ${root}/src/)
  add_library(${name} STATIC ${ARGN})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

wick_add_parsers(messages core/check.cpp core/holds.cpp core/values.cpp)

add_executable(binary binary.cpp ${root}/src/cuda/diagnosis/binary.cpp)
target_link_libraries(binary PRIVATE messages)

add_executable(exif exif.cpp ${root}/src/image/exif.cpp)

find_package(ZLIB REQUIRED)
find_package(nlohmann_json 3 REQUIRED)
find_library(minizip minizip REQUIRED)
wick_add_parsers(formats io/catalog.cpp io/content.cpp io/file.cpp io/foreign.cpp io/gather.cpp io/gguf.cpp io/idx.cpp
                 io/json.cpp io/metadata.cpp io/npy.cpp io/pickle.cpp io/pickled_tensors.cpp io/safetensors.cpp
                 io/shards.cpp io/stored.cpp io/torch.cpp io/watched_file.cpp io/zip.cpp)
target_link_libraries(formats PRIVATE messages ${minizip} ZLIB::ZLIB nlohmann_json::nlohmann_json)
add_executable(tensor_file tensor_file.cpp)
target_link_libraries(tensor_file PRIVATE formats)

# The operators and the core come from the ordinary build in the folder WICK_BUILD.
if(WICK_BUILD)
  file(GLOB onnx_sources CONFIGURE_DEPENDS ${root}/src/onnx/*.cpp)
  add_executable(onnx onnx.cpp ${onnx_sources})
  set_target_properties(onnx PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(onnx PRIVATE ${WICK_BUILD}/src/onnx/libwick_onnx.a ${WICK_BUILD}/libwick.a ${minizip} ZLIB::ZLIB)

  file(GLOB text_sources CONFIGURE_DEPENDS ${root}/src/text/*.cpp)
  add_executable(tokenizer tokenizer.cpp ${text_sources})
  set_target_properties(tokenizer PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(tokenizer PRIVATE ${WICK_BUILD}/libwick.a ${minizip} ZLIB::ZLIB pcre2-8 utf8proc)
endif()
