# The GPU kernels: the only files that nvcc sees.

# Adds the kernel files in the folder of the calling CMake file.
function(wick_add_kernels target)
  file(GLOB kernel_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cu)
  add_library(${target} OBJECT ${kernel_sources})
  wick_set_options(${target})
  # CMake 3.25 ignores CUDA_STANDARD 20. Two warnings object to ordinary templates: 186 to `x < 0` for an unsigned type,
  # and 445 to `[]<class T>() {}`. The host side is only stubs and lookups, which are not worth optimising.
  target_compile_options(${target} PRIVATE -std=c++20 --expt-relaxed-constexpr -Xcompiler=-fvisibility=hidden,-Og
                         --diag-suppress=186,445 $<$<BOOL:${WICK_WERROR}>:--Werror=all-warnings> ${WICK_NVCC_OPTIONS})
endfunction()

wick_add_kernels(wick_cuda_kernels)
add_subdirectory(${CMAKE_CURRENT_LIST_DIR}/attention)
list(APPEND wick_object_files $<TARGET_OBJECTS:wick_cuda_kernels> $<TARGET_OBJECTS:wick_attention_kernels>)

# Only these files get NVIDIA's headers, so builds with any toolkit, or none, share the others in ccache.
file(GLOB nvidia_sources ${PROJECT_SOURCE_DIR}/src/cuda/nvidia/*.cpp)
list(TRANSFORM CUDAToolkit_INCLUDE_DIRS PREPEND "-isystem" OUTPUT_VARIABLE toolkit_includes)
list(REMOVE_ITEM toolkit_includes -isystem/usr/include)
set_source_files_properties(${nvidia_sources} PROPERTIES COMPILE_OPTIONS "${toolkit_includes}")
list(APPEND wick_private_libraries CUDA::cudart_static)
