# The programs that compare.py and plot.py run. compare.py builds libtorch's itself, where PyTorch is installed.

find_package(benchmark REQUIRED)

function(wick_add_benchmark target)
  add_executable(${target} ${ARGN})
  wick_set_options(${target})
endfunction()

add_library(wick_heap_count OBJECT heap_count.cpp)
wick_set_options(wick_heap_count)

wick_add_benchmark(wick_benchmarks captured.cpp main.cpp scaling.cpp wick_cases.cpp wick_op_cases.cpp)
include(${PROJECT_SOURCE_DIR}/examples/gpt2/model.cmake)
target_link_libraries(wick_benchmarks PRIVATE wick_gpt2_model)
target_sources(wick_benchmarks PRIVATE gpt2_train.cpp)
target_sources(wick_benchmarks PRIVATE gpt2_generate.cpp)
target_sources(wick_benchmarks PRIVATE update_cases.cpp)
target_sources(wick_benchmarks PRIVATE resnet.cpp)
# These only describe work that the library does, so they are built for a quick compile.
set_source_files_properties(captured.cpp gpt2_train.cpp scaling.cpp wick_op_cases.cpp PROPERTIES COMPILE_OPTIONS -Og)
target_link_libraries(wick_benchmarks PRIVATE wick::wick wick_heap_count benchmark::benchmark Threads::Threads)
if(TARGET wick::linalg)
  target_link_libraries(wick_benchmarks PRIVATE wick::linalg)
  target_compile_definitions(wick_benchmarks PRIVATE WICK_HAS_LINALG)
endif()

# Debian's Google Benchmark is shared only. With a copy beside it, the folder of programs runs on any machine.
get_target_property(benchmark_type benchmark::benchmark TYPE)
if(benchmark_type STREQUAL SHARED_LIBRARY)
  set_target_properties(wick_benchmarks PROPERTIES BUILD_RPATH $ORIGIN)
  add_custom_command(TARGET wick_benchmarks POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -E copy_if_different $<TARGET_FILE:benchmark::benchmark>
            $<TARGET_FILE_DIR:wick_benchmarks>/$<TARGET_SONAME_FILE_NAME:benchmark::benchmark>)
endif()

wick_add_benchmark(wick_cold_start cold_start.cpp)
target_link_libraries(wick_cold_start PRIVATE wick::wick)
wick_add_benchmark(wick_file_benchmarks files.cpp)
target_link_libraries(wick_file_benchmarks PRIVATE wick::wick)
wick_add_benchmark(empty_program peers/empty_program.cpp)
wick_add_benchmark(plot_bars plot_bars.cpp)
add_custom_target(benchmarks DEPENDS wick_benchmarks wick_cold_start wick_file_benchmarks empty_program plot_bars)

wick_add_benchmark(plain_benchmarks plain/formulas.cpp plain/llama.cpp plain/main.cpp plain/vision.cpp)
target_link_libraries(plain_benchmarks PRIVATE wick::wick)
add_dependencies(benchmarks plain_benchmarks)

wick_add_benchmark(offload_benchmarks offload.cpp)
target_compile_options(offload_benchmarks PRIVATE -Og)
target_link_libraries(offload_benchmarks PRIVATE wick::wick wick_gpt2_model)
add_dependencies(benchmarks offload_benchmarks)

wick_add_benchmark(quantized_benchmarks quantized.cpp)
target_compile_options(quantized_benchmarks PRIVATE -Og)
target_link_libraries(quantized_benchmarks PRIVATE wick::wick)
add_dependencies(benchmarks quantized_benchmarks)

wick_add_benchmark(distributed_benchmarks distributed.cpp)
target_compile_options(distributed_benchmarks PRIVATE -Og)
target_link_libraries(distributed_benchmarks PRIVATE wick::distributed wick_gpt2_model)
add_dependencies(benchmarks distributed_benchmarks)

if(TARGET wick::image)
  wick_add_benchmark(image_benchmarks image_folder.cpp)
  target_link_libraries(image_benchmarks PRIVATE wick::image)
  add_dependencies(benchmarks image_benchmarks)
endif()

if(TARGET wick::text)
  wick_add_benchmark(text_benchmarks text.cpp)
  target_link_libraries(text_benchmarks PRIVATE wick::text)
  add_dependencies(benchmarks text_benchmarks)
endif()

if(TARGET llama)
  add_dependencies(benchmarks llama)
endif()

if(TARGET wick::onnx)
  wick_add_benchmark(imported_benchmarks imported.cpp plain/vision.cpp)
  target_compile_options(imported_benchmarks PRIVATE -Og)
  target_link_libraries(imported_benchmarks PRIVATE wick::onnx)
  add_dependencies(benchmarks imported_benchmarks)
endif()

if(WICK_HAS_CUDA)
  include(${PROJECT_SOURCE_DIR}/tools/measure/bare_cuda.cmake)
  wick_add_benchmark(bare_benchmarks peers/bare_benchmarks.cpp)
  target_link_libraries(bare_benchmarks PRIVATE wick_bare_cuda wick_heap_count)
  wick_add_benchmark(bare_cold_start peers/bare_cold_start.cu)
  target_compile_options(bare_cold_start PRIVATE ${WICK_NVCC_OPTIONS})
  add_dependencies(benchmarks bare_benchmarks bare_cold_start)
endif()

if(WICK_HAS_CUDA AND TARGET CUDA::cupti)
  add_library(kernel_trace MODULE kernel_trace.cpp)
  wick_set_options(kernel_trace)
  set_target_properties(kernel_trace PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:wick_benchmarks>)
  target_link_libraries(kernel_trace PRIVATE CUDA::cupti)
  add_dependencies(benchmarks kernel_trace)
endif()
