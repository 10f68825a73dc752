# wick::onnx. It needs only protozero's headers, so a program that links it needs no further library.

if(NOT WICK_PROTOZERO_INCLUDE_DIR)
  if(NOT WICK_ONNX STREQUAL "AUTO")
    message(FATAL_ERROR "wick::onnx needs protozero. On Debian or Ubuntu: sudo apt-get install libprotozero-dev")
  endif()
  message(STATUS "wick::onnx is left out; it needs protozero (libprotozero-dev)")
  return()
endif()

wick_add_sealable(wick_onnx_parser parser.cpp)
target_include_directories(wick_onnx_parser SYSTEM PRIVATE ${WICK_PROTOZERO_INCLUDE_DIR})
wick_seal(wick_onnx_parser TARGETS wick_onnx_parser GLOBAL _ZN4wick4onnx* !*protozero*)
# The tests use this object too, and Makefiles order that only by target.
add_custom_target(wick_onnx_sealed DEPENDS ${sealed})
set(wick_onnx_sealed_object ${sealed} PARENT_SCOPE)

# The tests link these objects beside the library's own.
file(GLOB sources CONFIGURE_DEPENDS *.cpp operators/*.cpp)
list(FILTER sources EXCLUDE REGEX "/parser[.]cpp$")
add_library(wick_onnx_objects OBJECT ${sources})
wick_set_options(wick_onnx_objects)

add_library(wick_onnx $<TARGET_OBJECTS:wick_onnx_objects> ${sealed})
add_library(wick::onnx ALIAS wick_onnx)
add_dependencies(wick_onnx wick_onnx_sealed)
wick_set_library_options(wick_onnx)
target_link_libraries(wick_onnx PUBLIC wick::wick)
if(BUILD_SHARED_LIBS)
  # A shared wick hides these.
  target_sources(wick_onnx PRIVATE "$<FILTER:$<TARGET_OBJECTS:wick_objects>,INCLUDE,/io/(file|foreign)[.]cpp>")
endif()

# A project that holds wick, and does not install it, builds this component only if it links it.
if(NOT PROJECT_IS_TOP_LEVEL AND NOT WICK_INSTALL)
  set_target_properties(wick_onnx wick_onnx_objects wick_onnx_parser PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
