set_source_files_properties(project/layering_test.cpp PROPERTIES COMPILE_DEFINITIONS
                            "WICK_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")

if(WICK_HAS_CUDA)
  add_library(wick_beside_cub OBJECT project/beside_cub.cu)
  wick_set_options(wick_beside_cub)
  target_compile_options(wick_beside_cub PRIVATE -std=c++20 $<$<BOOL:${WICK_WERROR}>:--Werror=all-warnings>)
  target_link_libraries(test_project PRIVATE wick_beside_cub)
  set_source_files_properties(project/beside_cub_test.cpp PROPERTIES COMPILE_DEFINITIONS WICK_TEST_HAS_NVCC)
endif()

if(NOT WICK_SANITIZE)
  target_sources(test_project PRIVATE ${PROJECT_SOURCE_DIR}/bench/heap_count.cpp)
  set_source_files_properties(project/heap_test.cpp PROPERTIES COMPILE_DEFINITIONS WICK_TEST_COUNTS_HEAP)
endif()

add_test(NAME scripts COMMAND bash ${CMAKE_CURRENT_LIST_DIR}/scripts_test.sh)

find_package(Python3 3.10 QUIET)
add_test(NAME compare COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_LIST_DIR}/compare_test.py)
if(TARGET wick_benchmarks)
  add_test(NAME benchmarks_run COMMAND wick_benchmarks --cpu --quick)
  set_tests_properties(compare PROPERTIES ENVIRONMENT
                       "WICK_BENCHMARKS=$<TARGET_FILE:wick_benchmarks>;PLAIN_BENCHMARKS=$<TARGET_FILE:plain_benchmarks>")
endif()
if(NOT Python3_FOUND)
  set_tests_properties(compare PROPERTIES DISABLED ON)
endif()
