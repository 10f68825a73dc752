file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
# The tests link these objects too.
add_library(wick_conformance_command OBJECT ${sources})
target_link_libraries(wick_conformance_command PRIVATE nlohmann_json::nlohmann_json)
# Optimising this code would take longer than running it.
target_compile_options(wick_conformance_command PRIVATE -O0)
wick_set_options(wick_conformance_command)

add_executable(wick_conformance main.cpp)
wick_set_options(wick_conformance)
target_link_libraries(wick_conformance PRIVATE wick_conformance_command wick)
if(TARGET wick::linalg)
  target_compile_definitions(wick_conformance_command PRIVATE WICK_HAS_LINALG)
  target_link_libraries(wick_conformance PRIVATE wick::linalg)
endif()
