target_sources(${target} PRIVATE ${CMAKE_CURRENT_LIST_DIR}/random_program.cpp)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/ptx_test.cpp PROPERTIES COMPILE_DEFINITIONS
                            "WICK_PTXAS=\"${CUDAToolkit_BIN_DIR}/ptxas\"")
