# wick::text. It is sealed with nlohmann::json, PCRE2 and utf8proc, so a program that links it needs none of them.

if(NOT WICK_TEXT)
  return()
endif()
find_path(WICK_PCRE2_INCLUDE_DIR pcre2.h)
find_path(WICK_UTF8PROC_INCLUDE_DIR utf8proc.h)
find_library(WICK_TEXT_PCRE2_LIBRARY NAMES libpcre2-8.a pcre2-8)
find_library(WICK_TEXT_UTF8PROC_LIBRARY NAMES libutf8proc.a utf8proc)
if(NOT (WICK_PCRE2_INCLUDE_DIR AND WICK_UTF8PROC_INCLUDE_DIR AND WICK_TEXT_PCRE2_LIBRARY AND WICK_TEXT_UTF8PROC_LIBRARY))
  set(needs "needs PCRE2 and utf8proc (libpcre2-dev and libutf8proc-dev)")
  if(NOT WICK_TEXT STREQUAL "AUTO")
    message(FATAL_ERROR "wick::text ${needs}")
  endif()
  message(STATUS "wick::text is left out; it ${needs}")
  return()
endif()

# Where the system has only a shared library, programs link that too.
set(archives ${WICK_TEXT_PCRE2_LIBRARY} ${WICK_TEXT_UTF8PROC_LIBRARY})
set(libraries ${archives})
list(FILTER archives INCLUDE REGEX "\\.a$")
list(FILTER libraries EXCLUDE REGEX "\\.a$")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
wick_add_sealable(wick_text_objects ${sources})
target_include_directories(wick_text_objects SYSTEM PRIVATE ${WICK_PCRE2_INCLUDE_DIR} ${WICK_UTF8PROC_INCLUDE_DIR})
target_link_libraries(wick_text_objects PRIVATE nlohmann_json::nlohmann_json)
wick_seal(wick_text TARGETS wick_text_objects FILES ${archives} GLOBAL _Z*4wick* !*nlohmann*)
# The tests use this object too, and Makefiles order that only by target.
add_custom_target(wick_text_sealed DEPENDS ${sealed})

add_library(wick_text ${sealed})
add_library(wick::text ALIAS wick_text)
add_dependencies(wick_text wick_text_sealed)
wick_set_library_options(wick_text)
target_link_libraries(wick_text PUBLIC wick::wick PRIVATE ${libraries})

# For a test program, which has the core's objects in place of wick::wick.
add_library(wick_text_for_tests INTERFACE)
add_dependencies(wick_text_for_tests wick_text_sealed)
target_link_libraries(wick_text_for_tests INTERFACE ${sealed} ${libraries} wick_internals)
target_compile_definitions(wick_text_for_tests INTERFACE WICK_HAS_TEXT)

# A project that holds wick, and does not install it, builds this component only if it links it.
if(NOT PROJECT_IS_TOP_LEVEL AND NOT WICK_INSTALL)
  set_target_properties(wick_text wick_text_objects PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
