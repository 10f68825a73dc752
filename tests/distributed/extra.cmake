target_link_libraries(${target} PRIVATE wick_distributed_objects)

add_executable(rank_faults distributed/rank_faults.cpp)
wick_set_options(rank_faults)
target_compile_options(rank_faults PRIVATE -O0)
target_link_libraries(rank_faults PRIVATE wick::distributed)

# The launcher may be run as root, with more ranks than cores.
set(launcher_settings OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
                      PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe WICK_TIMEOUT=120)
foreach(ranks 2 4)
  add_test(NAME distributed_on_${ranks}_ranks
           COMMAND ${MPIEXEC_EXECUTABLE} -n ${ranks} $<TARGET_FILE:${target}> --gtest_brief=1)
  set_tests_properties(distributed_on_${ranks}_ranks PROPERTIES ENVIRONMENT "${launcher_settings}")
endforeach()
add_test(NAME distributed_on_2_ranks_on_fake_gpu
         COMMAND ${MPIEXEC_EXECUTABLE} -n 2 $<TARGET_FILE:${target}> --gtest_brief=1 --gtest_filter=-*/cpu)
set_tests_properties(distributed_on_2_ranks_on_fake_gpu PROPERTIES ENVIRONMENT "${launcher_settings};WICK_TEST_FAKE_GPU=1")

find_package(Python3 3.10 QUIET)
add_test(NAME distributed_jobs
         COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_LIST_DIR}/jobs_test.py $<TARGET_FILE_DIR:${target}>)
set_tests_properties(distributed_jobs PROPERTIES ENVIRONMENT "${launcher_settings};MPIRUN=${MPIEXEC_EXECUTABLE}")

if(WICK_SANITIZE)
  # Open MPI keeps memory until the exit.
  set_property(TEST distributed_on_2_ranks distributed_on_4_ranks distributed_on_2_ranks_on_fake_gpu distributed_jobs
               APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
endif()
if(NOT WICK_HAS_MPI OR NOT MPIEXEC_EXECUTABLE OR NOT Python3_FOUND)
  set_tests_properties(distributed_on_2_ranks distributed_on_4_ranks distributed_on_2_ranks_on_fake_gpu distributed_jobs
                       PROPERTIES DISABLED ON)
endif()
