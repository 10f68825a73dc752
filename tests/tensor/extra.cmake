target_sources(test_tensor PRIVATE tensor/op_table.cpp tensor/reference.cpp)

# The names that <wick/ops.h> declares, so that the suite can tell when one has no row in the op table.
set(ops_header ${PROJECT_SOURCE_DIR}/include/wick/ops.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ops_header})
file(READ ${ops_header} declarations)
string(REGEX MATCHALL "\n[A-Za-z][^\n(]* [a-z_0-9]+\\(" declared_ops "${declarations}")
list(TRANSFORM declared_ops REPLACE "^\n.* ([a-z_0-9]+)\\($" "\\1")
list(JOIN declared_ops "," declared_ops)
set_source_files_properties(tensor/ops_test.cpp PROPERTIES COMPILE_DEFINITIONS "WICK_DECLARED_OPS=\"${declared_ops}\"")
