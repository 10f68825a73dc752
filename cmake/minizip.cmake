# Adds src/io/zip.cpp and the minizip that it calls. A static minizip is linked into that one object, and its names are
# made local: a program then has no more libraries to load at its start, and may use a minizip of its own.

find_path(WICK_MINIZIP_INCLUDE_DIR minizip/unzip.h)
find_library(WICK_MINIZIP_LIBRARY NAMES libminizip.a minizip)
if(NOT WICK_MINIZIP_INCLUDE_DIR OR NOT WICK_MINIZIP_LIBRARY)
  message(FATAL_ERROR "wick needs minizip for npz files. On Debian or Ubuntu: sudo apt-get install libminizip-dev")
endif()

add_library(wick_zip OBJECT src/io/zip.cpp)
wick_set_options(wick_zip)
target_include_directories(wick_zip SYSTEM PRIVATE ${WICK_MINIZIP_INCLUDE_DIR})
target_link_libraries(wick_zip PRIVATE ZLIB::ZLIB)

if(NOT WICK_MINIZIP_LIBRARY MATCHES "\\.a$")
  list(APPEND wick_object_files $<TARGET_OBJECTS:wick_zip>)
  list(PREPEND wick_private_libraries ${WICK_MINIZIP_LIBRARY})
  return()
endif()

set_target_properties(wick_zip PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
target_compile_options(wick_zip PRIVATE -fno-lto $<$<CXX_COMPILER_ID:Clang>:-fno-addrsig>)
set(sealed_zip ${PROJECT_BINARY_DIR}/wick_zip.o)
# C's names start with a letter, and C++'s with an underscore, but for the references that unwinding goes through.
add_custom_command(OUTPUT ${sealed_zip}
  COMMAND ${gnu_linker} -r -o ${sealed_zip} $<TARGET_OBJECTS:wick_zip> ${WICK_MINIZIP_LIBRARY}
  COMMAND ${CMAKE_OBJCOPY} --wildcard --localize-symbol=!DW.ref.* "--localize-symbol=[A-Za-z]*" ${sealed_zip}
  DEPENDS wick_zip $<TARGET_OBJECTS:wick_zip> ${WICK_MINIZIP_LIBRARY}
  COMMENT "Sealing minizip" VERBATIM)
add_custom_target(wick_sealed_zip DEPENDS ${sealed_zip})
add_library(wick_zip_built INTERFACE)
add_dependencies(wick_zip_built wick_sealed_zip)
list(APPEND wick_private_libraries $<BUILD_INTERFACE:wick_zip_built>)
list(APPEND wick_object_files ${sealed_zip})
