# The GPU kernels: the only files that nvcc sees.

file(GLOB kernel_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cu)
add_library(wick_cuda_kernels OBJECT ${kernel_sources})
wick_set_options(wick_cuda_kernels)
# CMake 3.25 ignores CUDA_STANDARD 20. Two warnings object to ordinary templates: 186 to `x < 0` for an unsigned type,
# and 445 to `[]<class T>() {}`.
target_compile_options(wick_cuda_kernels PRIVATE -std=c++20 --expt-relaxed-constexpr -Xcompiler=-fvisibility=hidden
                       --diag-suppress=186,445 $<$<BOOL:${WICK_WERROR}>:--Werror=all-warnings> ${WICK_NVCC_OPTIONS})
list(APPEND wick_object_files $<TARGET_OBJECTS:wick_cuda_kernels>)

target_include_directories(wick_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
list(APPEND wick_private_libraries CUDA::cudart_static)
