target_link_libraries(${target} PRIVATE ZLIB::ZLIB)

add_executable(convert_blocks ${CMAKE_CURRENT_LIST_DIR}/convert_blocks.cpp)
wick_set_options(convert_blocks)
target_link_libraries(convert_blocks PRIVATE wick_internals)
add_test(NAME ops_quantized_interop
         COMMAND ${python_on_path} -B ${CMAKE_CURRENT_LIST_DIR}/interop_test.py $<TARGET_FILE:convert_blocks>)
set_tests_properties(ops_quantized_interop PROPERTIES SKIP_RETURN_CODE 77)
