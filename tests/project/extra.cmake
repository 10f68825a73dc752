set(cli ${PROJECT_SOURCE_DIR}/src/cli)
target_sources(test_project PRIVATE ${cli}/bench_link.cpp ${cli}/bench_plot.cpp ${cli}/bench_report.cpp)
target_link_libraries(test_project PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(project/layering_test.cpp PROPERTIES COMPILE_DEFINITIONS
                            "WICK_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")

if(WICK_HAS_CUDA)
  add_library(wick_beside_cub OBJECT project/beside_cub.cu)
  wick_set_options(wick_beside_cub)
  target_compile_options(wick_beside_cub PRIVATE -std=c++20 $<$<BOOL:${WICK_WERROR}>:--Werror=all-warnings>)
  target_link_libraries(test_project PRIVATE wick_beside_cub)
  set_source_files_properties(project/beside_cub_test.cpp PROPERTIES COMPILE_DEFINITIONS WICK_TEST_HAS_NVCC)
endif()

add_test(NAME scripts COMMAND bash ${CMAKE_CURRENT_LIST_DIR}/scripts_test.sh)

find_package(Python3 3.10 QUIET)
add_test(NAME compare COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_LIST_DIR}/compare_test.py)
if(NOT Python3_FOUND)
  set_tests_properties(compare PROPERTIES DISABLED ON)
endif()
