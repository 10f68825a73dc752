# The GPU kernels, which are the only files that nvcc sees, sealed with the CUDA runtime and its other callers.
# Appends to wick_sealed_objects and wick_system_libraries.

# Adds the kernel files in the folder of the calling CMake file.
function(wick_add_kernels target)
  file(GLOB kernel_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cu)
  add_library(${target} OBJECT ${kernel_sources})
  wick_set_options(${target})
  set_target_properties(${target} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
  # nvcc parses <cmath> three times for each file. Defining this include guard leaves out libstdc++'s Bessel functions
  # and their kin, which no kernel can call, and which are a third of the time that a small file takes.
  target_compile_definitions(${target} PRIVATE _GLIBCXX_BITS_SPECFUN_H)
  # CMake 3.25 ignores CUDA_STANDARD 20. Two warnings object to ordinary templates: 186 to `x < 0` for an unsigned type,
  # and 445 to `[]<class T>() {}`. The host side is only stubs and lookups, which are not worth optimising.
  target_compile_options(${target} PRIVATE -std=c++20 --expt-relaxed-constexpr -Xcompiler=-fvisibility=hidden,-Og
                         --diag-suppress=186,445 $<$<BOOL:${WICK_WERROR}>:--Werror=all-warnings> ${WICK_NVCC_OPTIONS})
endfunction()

wick_add_kernels(wick_cuda_kernels)
add_subdirectory(${CMAKE_CURRENT_LIST_DIR}/attention)

# A formula must have the same bits in every kernel that computes it, so these files get only the fused multiply-adds
# that they spell out.
file(GLOB formula_sources ${CMAKE_CURRENT_LIST_DIR}/map_*.cu ${CMAKE_CURRENT_LIST_DIR}/gem[mv]*.cu
                          ${CMAKE_CURRENT_LIST_DIR}/layer_norm.cu ${CMAKE_CURRENT_LIST_DIR}/program.cu
                          ${CMAKE_CURRENT_LIST_DIR}/quantized.cu)
set_source_files_properties(${formula_sources} PROPERTIES COMPILE_OPTIONS --fmad=false)

# The formulas once more, as PTX for the oldest GPU that the toolkit knows, from which the driver compiles fused kernels.
set(oldest 50)
if(CUDAToolkit_VERSION_MAJOR GREATER_EQUAL 13)
  set(oldest 75)
endif()
set(formulas ${PROJECT_BINARY_DIR}/formulas)
set(host_compiler "")
if(CMAKE_CUDA_HOST_COMPILER)
  set(host_compiler -ccbin ${CMAKE_CUDA_HOST_COMPILER})
endif()
add_custom_command(OUTPUT ${formulas}.cpp BYPRODUCTS ${formulas}.ptx DEPFILE ${formulas}.d
  COMMAND ${CMAKE_CUDA_COMPILER} ${host_compiler} -x cu -std=c++20 --expt-relaxed-constexpr --fmad=false -rdc=true -ptx
          -arch=compute_${oldest} -Wno-deprecated-gpu-targets --diag-suppress=186,445
          -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include -MD -MF ${formulas}.d -MT ${formulas}.cpp
          ${CMAKE_CURRENT_LIST_DIR}/formulas.cuh -o ${formulas}.ptx
  COMMAND ${CMAKE_COMMAND} -DINPUT=${formulas}.ptx -DOUTPUT=${formulas}.cpp -DFUNCTION=formula_library
          -P ${PROJECT_SOURCE_DIR}/cmake/embed_ptx.cmake
  DEPENDS ${CMAKE_CURRENT_LIST_DIR}/formulas.cuh ${PROJECT_SOURCE_DIR}/cmake/embed_ptx.cmake
  COMMENT "Compiling the formulas to PTX" VERBATIM)
set_source_files_properties(${formulas}.cpp PROPERTIES COMPILE_OPTIONS -Wno-overlength-strings)

# Only these files get NVIDIA's headers, so builds with any toolkit, or none, share the others in ccache.
file(GLOB nvidia_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cuda/*/nvidia/*.cpp)
wick_add_sealable(wick_nvidia ${nvidia_sources} ${formulas}.cpp)
target_include_directories(wick_nvidia SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})

# In two steps: the runtime's section groups must go, and the kernel files' must stay, as they may hold unique symbols.
# All of wick's own names are C++'s, but for the references that unwinding goes through.
wick_seal(wick_cudart FILES $<TARGET_FILE:CUDA::cudart_static> OPTIONS --whole-archive GLOBAL cuda* __cuda*)
wick_seal(wick_cuda TARGETS wick_nvidia wick_cuda_kernels wick_attention_kernels FILES ${sealed} KEEP_GROUPS STRIP
          GLOBAL _Z* DW.ref.*)
list(APPEND wick_sealed_objects ${sealed})
list(APPEND wick_system_libraries rt)
