find_package(Python3 3.10 QUIET)
if(TARGET classify AND Python3_FOUND)
  add_test(NAME classify COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_LIST_DIR}/classify_test.py
                                 $<TARGET_FILE:classify>)
  set_tests_properties(classify PROPERTIES SKIP_RETURN_CODE 77)
endif()
