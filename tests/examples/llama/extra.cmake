include(${PROJECT_SOURCE_DIR}/examples/llama/model.cmake)
target_link_libraries(${target} PRIVATE wick_llama_model)

if(TARGET llama)
  foreach(name commands published)
    add_test(NAME llama_${name} COMMAND ${python_on_path} ${CMAKE_CURRENT_LIST_DIR}/${name}_test.py $<TARGET_FILE:llama>)
    set_tests_properties(llama_${name} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endif()
