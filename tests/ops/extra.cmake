file(GLOB row_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/rows/*.cpp)
target_sources(${target} PRIVATE ops/op_table.cpp ops/reference.cpp ${row_sources})
target_sources(${target} PRIVATE ops/property/inputs.cpp ops/property/steps.cpp)

# The names that <wick/ops.h> declares, so that the suite can tell when one has no row in the op table.
file(GLOB op_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/wick/ops/*.h)
list(FILTER op_headers EXCLUDE REGEX quantized)  # Those take no plain tensors, and have tests of their own.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${op_headers})
set(declarations "")
foreach(header IN LISTS op_headers)
  file(READ ${header} text)
  string(APPEND declarations "${text}")
endforeach()
string(REPLACE "[[nodiscard]] " "" declarations "${declarations}")
string(REGEX MATCHALL "\n[A-Za-z][^\n(]* [a-z_0-9]+\\(" declared_ops "${declarations}")
list(TRANSFORM declared_ops REPLACE "^\n.* ([a-z_0-9]+)\\($" "\\1")
list(JOIN declared_ops "," declared_ops)
set_source_files_properties(ops/ops_test.cpp PROPERTIES COMPILE_DEFINITIONS "WICK_DECLARED_OPS=\"${declared_ops}\"")
