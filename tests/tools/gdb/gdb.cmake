# Sanitizers do not work under a debugger.
if(WICK_SANITIZE OR CMAKE_CROSSCOMPILING)
  return()
endif()

# Only the program has debug information, as when a user builds against a released wick.
add_executable(debugged_program ${CMAKE_CURRENT_LIST_DIR}/program.cpp
                                $<FILTER:$<TARGET_OBJECTS:wick_test_support>,INCLUDE,fake_driver>)
wick_set_options(debugged_program)
target_compile_options(debugged_program PRIVATE -O0 -g)
target_link_libraries(debugged_program PRIVATE wick_internals wick_emulator GTest::gtest)

add_test(NAME tools_gdb
         COMMAND ${python_on_path} ${CMAKE_CURRENT_LIST_DIR}/printer_test.py $<TARGET_FILE:debugged_program>)
set_tests_properties(tools_gdb PROPERTIES SKIP_RETURN_CODE 77)
