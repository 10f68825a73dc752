# The GPU kernels, compiled as host C++ for the fake driver.

file(GLOB_RECURSE emulated_kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cu)
# Source properties hold for this folder alone, so nvcc still gets the same files.
set_source_files_properties(${emulated_kernels} PROPERTIES LANGUAGE CXX
                            COMPILE_OPTIONS "-include;tests/emulator/device.h")
set_source_files_properties(${PROJECT_SOURCE_DIR}/kernels/cuda/attention/tiled.cu
                            ${PROJECT_SOURCE_DIR}/kernels/cuda/conv_tensor.cu PROPERTIES
                            COMPILE_OPTIONS "-include;tests/emulator/tensor_cores.h")
set_source_files_properties(${PROJECT_SOURCE_DIR}/kernels/cuda/attention/decode.cu
                            ${PROJECT_SOURCE_DIR}/kernels/cuda/streaming.cu PROPERTIES
                            COMPILE_OPTIONS "-include;tests/emulator/cache.h")
set_source_files_properties(${PROJECT_SOURCE_DIR}/kernels/cuda/gemv_tensor.cu
                            ${PROJECT_SOURCE_DIR}/kernels/cuda/quantized.cu PROPERTIES
                            COMPILE_OPTIONS "-include;tests/emulator/cache.h;-include;tests/emulator/tensor_cores.h")

add_library(wick_emulator STATIC ${emulated_kernels} ${CMAKE_CURRENT_LIST_DIR}/emulator.cpp
                                 ${CMAKE_CURRENT_LIST_DIR}/fiber.cpp)
wick_set_options(wick_emulator)
# Integers wrap and vectors alias their elements, as on the GPU.
target_compile_options(wick_emulator PRIVATE -O1 -fwrapv -fno-strict-aliasing -ffp-contract=off)
if(WICK_SANITIZE MATCHES thread)
  set_target_properties(wick_emulator PROPERTIES WICK_UNSANITIZED ON)  # It could not follow the changes of stack.
endif()
target_link_libraries(wick_test_support PUBLIC wick_emulator)
