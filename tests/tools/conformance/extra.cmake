target_link_libraries(${target} PRIVATE wick_conformance_command)

add_executable(conformance_on_fake_gpu ${CMAKE_CURRENT_LIST_DIR}/on_fake_gpu.cpp
                                       $<FILTER:$<TARGET_OBJECTS:wick_test_support>,INCLUDE,fake_driver>)
wick_set_options(conformance_on_fake_gpu)
target_compile_options(conformance_on_fake_gpu PRIVATE -O0)
target_link_libraries(conformance_on_fake_gpu PRIVATE wick_conformance_command wick_internals wick_emulator
                                                      GTest::gtest)
if(TARGET wick::linalg)
  foreach(program IN ITEMS ${target} conformance_on_fake_gpu)
    target_link_libraries(${program} PRIVATE wick_test_linalg)
  endforeach()
endif()
