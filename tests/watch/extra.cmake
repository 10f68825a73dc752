target_link_libraries(${target} PRIVATE ZLIB::ZLIB)

add_executable(write_sample_log ${CMAKE_CURRENT_LIST_DIR}/write_sample_log.cpp)
wick_set_options(write_sample_log)
target_compile_options(write_sample_log PRIVATE -O0)
target_link_libraries(write_sample_log PRIVATE wick_internals)
add_test(NAME watch_readers
         COMMAND ${python_on_path} ${CMAKE_CURRENT_LIST_DIR}/readers_test.py $<TARGET_FILE:write_sample_log>)
set_tests_properties(watch_readers PROPERTIES SKIP_RETURN_CODE 77)
