# Compiles the files of each folder as one unit. They use the same templates and inline functions, so those are then
# instantiated and optimised once in place of once for each file. Include this file after all targets.
#
# CMake's own UNITY_BUILD writes absolute paths into its units, so two checkouts could not share them in ccache.

option(WICK_UNITY "Compile the files of each folder as one unit, which makes a clean build faster" ON)
if(NOT WICK_UNITY)
  return()
endif()

# g++ takes every included file for a header, in which a class must not hold a type of an unnamed namespace. And with the
# larger heap it need not collect its garbage, which is a twentieth of a unit's time.
set(unit_options "")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(unit_options -Wno-subobject-linkage --param=ggc-min-heapsize=524288)
endif()

# Each unit costs a second or two by itself, so small folders that every program links share one.
set(src_tensor_folders src_core src_backend src_fusion src_autograd)
set(src_cuda_folders src_cuda_streams src_cuda_profile src_cuda_memory src_cuda_paging src_cuda_graph src_cuda_transfer)
set(src_cuda_ops_folders src_cuda_plans src_cuda_vendor)
set(src_cuda_diagnosis_folders src_cuda_platform src_cuda_driver)

# wick_join_sources(TARGET [APART regex]): replaces the target's .cpp files by a unit for each folder. A file stays by
# itself if it has flags of its own, or if its path matches APART.
function(wick_join_sources target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "APART" "")
  get_target_property(sources ${target} SOURCES)
  get_target_property(source_dir ${target} SOURCE_DIR)
  get_target_property(binary_dir ${target} BINARY_DIR)

  set(units "")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${source_dir} NORMALIZE OUTPUT_VARIABLE file)
    cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE path)
    if(NOT path MATCHES "^([a-z0-9_/]+)/[a-z0-9_]+\\.cpp$")
      continue()
    endif()
    string(REPLACE / _ unit ${CMAKE_MATCH_1})
    foreach(shared src_tensor src_cuda src_cuda_ops src_cuda_diagnosis)
      if(unit IN_LIST ${shared}_folders)
        set(unit ${shared})
      endif()
    endforeach()
    get_property(options SOURCE ${file} TARGET_DIRECTORY ${target} PROPERTY COMPILE_OPTIONS)
    get_property(definitions SOURCE ${file} TARGET_DIRECTORY ${target} PROPERTY COMPILE_DEFINITIONS)
    if(options OR definitions OR (arg_APART AND path MATCHES "${arg_APART}"))
      continue()
    endif()
    list(APPEND units ${unit})
    list(APPEND ${unit}_sources ${source})
    string(APPEND ${unit}_text "#include \"${path}\"\n")
  endforeach()

  list(REMOVE_DUPLICATES units)
  foreach(unit IN LISTS units)
    list(LENGTH ${unit}_sources count)
    if(count GREATER 1)
      set(file ${binary_dir}/units/${target}/${unit}.cpp)
      file(CONFIGURE OUTPUT ${file} CONTENT "${${unit}_text}")
      list(REMOVE_ITEM sources ${${unit}_sources})
      list(PREPEND sources ${file})
      set_property(SOURCE ${file} TARGET_DIRECTORY ${target} PROPERTY COMPILE_OPTIONS ${unit_options})
    endif()
  endforeach()
  set_target_properties(${target} PROPERTIES SOURCES "${sources}")
endfunction()

# A linker takes a whole unit from the static library, along with all that it calls. So a file stays apart if its
# neighbours' users should not get it, or if its own users should not get the parsers that its neighbours call.
set(apart cuda/diagnosis/binary cuda/vendor/nccl cuda/vendor/warm_up distributed/checkpoint io/checkpoint io/file
          io/foreign io/idx)
list(JOIN apart | apart)
wick_join_sources(wick_objects APART "^src/(${apart})\\.cpp$")

# These files share the templates of Eigen, nlohmann::json, CLI11 or wick's modules.
foreach(target IN ITEMS wick_cpu_baseline wick_cpu_avx2 wick_cpu_avx512 wick_linalg_eigen wick_linalg_objects wick_onnx_objects wick_text_objects wick_zip wick_cli wick_bench_command wick_conformance_command gpt2 llama wick_llama_model seq2seq plain_benchmarks)
  if(TARGET ${target})
    wick_join_sources(${target})
  endif()
endforeach()
