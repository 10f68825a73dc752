target_link_libraries(${target} PRIVATE ZLIB::ZLIB)

# With the python3 that is first on PATH when the tests run, which in CI has the reference packages.
if(TARGET wick_cli)
  add_test(NAME io_interop COMMAND ${python_on_path} -B ${CMAKE_CURRENT_LIST_DIR}/interop_test.py $<TARGET_FILE:wick_cli>)
  add_test(NAME io_torch COMMAND ${python_on_path} -B ${CMAKE_CURRENT_LIST_DIR}/torch_test.py $<TARGET_FILE:wick_cli>)
  add_test(NAME io_gguf COMMAND ${python_on_path} -B ${CMAKE_CURRENT_LIST_DIR}/gguf_test.py $<TARGET_FILE:wick_cli>)
  set_tests_properties(io_interop io_torch io_gguf PROPERTIES SKIP_RETURN_CODE 77)
endif()
