# The GPU kernels: the only files that nvcc sees.

file(GLOB kernel_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cu)
if(kernel_sources)
add_library(wick_cuda_kernels OBJECT ${kernel_sources})
wick_set_options(wick_cuda_kernels)
# CMake 3.25 ignores CUDA_STANDARD 20.
target_compile_options(wick_cuda_kernels PRIVATE -std=c++20 --expt-relaxed-constexpr -Xcompiler=-fvisibility=hidden
                       $<$<BOOL:${WICK_WERROR}>:--Werror=all-warnings> ${WICK_NVCC_OPTIONS})
list(APPEND wick_object_files $<TARGET_OBJECTS:wick_cuda_kernels>)
endif()

target_include_directories(wick_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
list(APPEND wick_private_libraries CUDA::cudart_static)
