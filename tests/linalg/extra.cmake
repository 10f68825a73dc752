add_library(linalg_stand_in MODULE ${CMAKE_CURRENT_LIST_DIR}/stand_in.cpp ${wick_linalg_sealed_object})
wick_set_options(linalg_stand_in)
target_compile_options(linalg_stand_in PRIVATE -O0)
# The loader calls its resolvers before a sanitizer is ready for them.
set_target_properties(linalg_stand_in PROPERTIES LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:${target}> WICK_UNSANITIZED ON)
add_dependencies(linalg_stand_in wick_linalg_sealed)

# wick::linalg for any test program, with `use_linalg_stand_in` for its fake GPU.
add_library(wick_test_linalg STATIC ${CMAKE_CURRENT_LIST_DIR}/use_stand_in.cpp $<TARGET_OBJECTS:wick_linalg_objects>
                                    ${wick_linalg_sealed_object})
wick_set_options(wick_test_linalg)
target_compile_options(wick_test_linalg PRIVATE -O0)
target_compile_definitions(wick_test_linalg INTERFACE WICK_HAS_LINALG)
target_link_libraries(wick_test_linalg PUBLIC wick_internals)
add_dependencies(wick_test_linalg wick_linalg_sealed linalg_stand_in)

target_link_libraries(${target} PRIVATE wick_test_linalg)
if(WICK_HAS_CUDA)
  target_link_libraries(${target} PRIVATE CUDA::toolkit)
endif()
