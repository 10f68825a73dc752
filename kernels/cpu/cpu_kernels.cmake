# The CPU kernels, built once per instruction set. Appends to wick_sealed_objects.
#
# The builds share inline functions and templates, of which a linker keeps any one copy: baseline code would silently
# call AVX-512 code, or the reverse. So Eigen gets a namespace per build, and each build is sealed into one object
# whose only global symbol is its table.

find_package(Eigen3 3.4 REQUIRED NO_MODULE)

file(GLOB cpu_kernel_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
# Philox is vectorised only once its rounds are unrolled.
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/random.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<OR:$<CONFIG:Release,RelWithDebInfo>,${wick_adds_release_flags}>:-O3>")
# The sanitized tests spend more time in products than in any other kernel. At -O1 those take about half as long.
if(WICK_SANITIZE MATCHES address)
  set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/gemm.cpp ${CMAKE_CURRENT_LIST_DIR}/packed.cpp
                              PROPERTIES COMPILE_OPTIONS -O1)
endif()
set(wick_cpu_kernel_objects)

# The flags after `isa` must be no more than what src/cpu/instruction_set.cpp checks for.
function(wick_add_cpu_kernels isa)
  set(target wick_cpu_${isa})
  set(table wick_cpu_kernels_${isa})
  add_library(${target} OBJECT ${cpu_kernel_sources})
  wick_set_options(${target})
  set_target_properties(${target} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
  target_link_libraries(${target} PRIVATE Eigen3::Eigen)
  # Eigen's fast square root is wrong for infinity and subnormals.
  target_compile_definitions(${target} PRIVATE Eigen=Eigen_${isa} WICK_KERNEL_TABLE=${table} EIGEN_FAST_MATH=0
                                               EIGEN_DONT_PARALLELIZE EIGEN_NO_DEBUG EIGEN_NO_IO)
  # With no contraction, a formula rounds alike wherever it is inlined: in a loop's body and in its tail.
  target_compile_options(${target} PRIVATE ${ARGN} -fwrapv -ffp-contract=off -fno-math-errno -fno-trapping-math
    -fno-exceptions -fno-lto -ftree-vectorize -Wno-psabi
    "$<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique;-fvect-cost-model=dynamic;-Wno-ignored-attributes>"
    "$<$<CXX_COMPILER_ID:Clang>:-fno-addrsig>")

  wick_seal(${table} TARGETS ${target} GLOBAL ${table})
  set(wick_cpu_kernel_objects ${wick_cpu_kernel_objects} ${sealed} PARENT_SCOPE)
endfunction()

wick_add_cpu_kernels(baseline)
# Sanitizers make these files several times slower to compile, and the builds differ only in their vectors' width.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$" AND NOT WICK_SANITIZE)
  set_source_files_properties(src/cpu/instruction_set.cpp PROPERTIES COMPILE_DEFINITIONS WICK_HAS_AVX_KERNELS)
  set(avx2_flags -mavx2 -mfma -mf16c)
  # g++ would otherwise tune for processors that load a misaligned vector in halves.
  wick_add_cpu_kernels(avx2 ${avx2_flags} -mtune=skylake)
  # g++ 12 warns of the undefined registers in its own AVX-512 header.
  wick_add_cpu_kernels(avx512 ${avx2_flags} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mtune=skylake-avx512
                       -mprefer-vector-width=512 "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized>"
                       "$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>")
endif()

list(APPEND wick_sealed_objects ${wick_cpu_kernel_objects})
