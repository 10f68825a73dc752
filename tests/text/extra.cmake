target_link_libraries(${target} PRIVATE wick_text_for_tests)

add_executable(text_answers ${CMAKE_CURRENT_LIST_DIR}/answers.cpp)
wick_set_options(text_answers)
target_compile_options(text_answers PRIVATE -O0)
target_link_libraries(text_answers PRIVATE wick::text nlohmann_json::nlohmann_json)
add_test(NAME text_beside_tokenizers
         COMMAND ${python_on_path} ${CMAKE_CURRENT_LIST_DIR}/package_test.py $<TARGET_FILE:text_answers>)
set_tests_properties(text_beside_tokenizers PROPERTIES SKIP_RETURN_CODE 77)

if(TARGET wick_cli)
  add_test(NAME text_command COMMAND ${python_on_path} ${CMAKE_CURRENT_LIST_DIR}/command_test.py $<TARGET_FILE:wick_cli>)
  set_tests_properties(text_command PROPERTIES SKIP_RETURN_CODE 77)
endif()
