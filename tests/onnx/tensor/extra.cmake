target_compile_definitions(${target} PRIVATE WICK_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
