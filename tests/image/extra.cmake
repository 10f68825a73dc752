target_link_libraries(${target} PRIVATE wick_image_objects)

add_executable(image_results ${CMAKE_CURRENT_LIST_DIR}/results.cpp)
wick_set_options(image_results)
target_compile_options(image_results PRIVATE -O0)
target_link_libraries(image_results PRIVATE wick::image)
add_test(NAME image_beside_pillow
         COMMAND ${python_on_path} ${CMAKE_CURRENT_LIST_DIR}/pillow_test.py $<TARGET_FILE:image_results>)
set_tests_properties(image_beside_pillow PROPERTIES SKIP_RETURN_CODE 77)
