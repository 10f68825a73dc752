# The files that call nlohmann::json, protozero, zlib and minizip, sealed with those. Takes them out of `sources`, and
# appends to wick_sealed_objects and wick_system_libraries.

find_package(nlohmann_json 3 REQUIRED)
find_package(ZLIB REQUIRED)
find_path(WICK_MINIZIP_INCLUDE_DIR minizip/unzip.h)
find_library(WICK_MINIZIP_LIBRARY NAMES libminizip.a minizip)
find_library(WICK_ZLIB_LIBRARY NAMES libz.a z HINTS ${ZLIB_INCLUDE_DIRS}/../lib REQUIRED)
if(NOT WICK_MINIZIP_INCLUDE_DIR OR NOT WICK_MINIZIP_LIBRARY)
  message(FATAL_ERROR "wick needs minizip for npz files. On Debian or Ubuntu: sudo apt-get install libminizip-dev")
endif()

# wick_seal_sources(TARGET SOURCES file... [ARCHIVES file...])
function(wick_seal_sources target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;ARCHIVES")
  list(TRANSFORM arg_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
  list(REMOVE_ITEM sources ${arg_SOURCES})
  wick_add_sealable(${target} ${arg_SOURCES})
  wick_seal(${target} TARGETS ${target} FILES ${arg_ARCHIVES} GLOBAL _Z*4wick* !*nlohmann*)
  list(APPEND wick_sealed_objects ${sealed})
  return(PROPAGATE sources wick_sealed_objects)
endfunction()

# Apart, so that a program takes only the one that it needs.
wick_seal_sources(wick_json SOURCES src/io/json.cpp)
wick_seal_sources(wick_trace SOURCES src/cuda/profile/trace.cpp)
# A trace is written once, and optimising nlohmann::json for it would double its time to compile.
target_compile_options(wick_trace PRIVATE -Og)
target_link_libraries(wick_json PRIVATE nlohmann_json::nlohmann_json)
target_link_libraries(wick_trace PRIVATE nlohmann_json::nlohmann_json)

wick_seal_sources(wick_events SOURCES src/watch/events.cpp)
find_path(WICK_PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp)
if(WICK_PROTOZERO_INCLUDE_DIR)
  target_include_directories(wick_events SYSTEM PRIVATE ${WICK_PROTOZERO_INCLUDE_DIR})
  target_compile_definitions(wick_events PRIVATE WICK_HAS_PROTOZERO)
else()
  message(STATUS "wick: leaving out TensorBoard's event files, which need protozero (libprotozero-dev)")
endif()

# Where the system has only a shared library, programs link that too.
set(zip_archives "")
foreach(library ${WICK_MINIZIP_LIBRARY} ${WICK_ZLIB_LIBRARY})
  if(library MATCHES "\\.a$")
    list(APPEND zip_archives ${library})
  else()
    list(APPEND wick_system_libraries ${library})
  endif()
endforeach()
wick_seal_sources(wick_zip SOURCES src/io/content.cpp src/io/zip.cpp ARCHIVES ${zip_archives})
target_include_directories(wick_zip SYSTEM PRIVATE ${WICK_MINIZIP_INCLUDE_DIR} ${ZLIB_INCLUDE_DIRS})
