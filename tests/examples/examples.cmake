# Runs the example programs as a user would. GPT-2 also has a test program, so its tests are in gpt2/extra.cmake.

if(TARGET hello)
  add_test(NAME examples COMMAND bash ${CMAKE_CURRENT_LIST_DIR}/examples_test.sh $<TARGET_FILE_DIR:hello>)
endif()

if(TARGET seq2seq)
  add_test(NAME seq2seq COMMAND bash ${CMAKE_CURRENT_LIST_DIR}/seq2seq_test.sh $<TARGET_FILE_DIR:seq2seq>)
endif()

if(TARGET custom_op)
  add_test(NAME custom_op COMMAND custom_op)
  set_tests_properties(custom_op PROPERTIES SKIP_REGULAR_EXPRESSION "has no usable GPU")
endif()

find_package(Python3 3.10 QUIET)
if(TARGET classify AND Python3_FOUND)
  foreach(name commands published)
    add_test(NAME classify_${name} COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_LIST_DIR}/classify/${name}_test.py
                                           $<TARGET_FILE:classify>)
    set_tests_properties(classify_${name} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endif()

if(TARGET detect)
  include(${PROJECT_SOURCE_DIR}/tests/support/programs/programs.cmake)
  wick_add_program_test(detect detect ${CMAKE_CURRENT_LIST_DIR}/detect/commands_test.py)
endif()
