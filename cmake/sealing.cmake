# Sealing keeps code out of a linker's sight, which hidden visibility cannot do in a static library. The code is linked
# into one object with all that calls it, and its names are made local. A program can then neither replace it with a
# copy of its own, as it would a template's instances, nor clash with it.

# CMAKE_LINKER may be lld, which cannot dissolve section groups.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-prog-name=ld.bfd OUTPUT_VARIABLE gnu_linker
                OUTPUT_STRIP_TRAILING_WHITESPACE)

# An object library for wick_seal. objcopy can make neither a unique symbol local, nor one in link-time bytecode.
function(wick_add_sealable target)
  add_library(${target} OBJECT ${ARGN})
  wick_set_options(${target})
  set_target_properties(${target} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
  target_compile_options(${target} PRIVATE -fno-lto $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>
                                           $<$<CXX_COMPILER_ID:Clang>:-fno-addrsig>)
endfunction()

# wick_seal(NAME [TARGETS object-library...] [FILES file...] [OPTIONS flag...] [KEEP_GROUPS] [STRIP] GLOBAL pattern...)
# Makes NAME.o, and sets `sealed` to its path. Only the symbols that match a pattern, and none that starts with !, stay
# global. A linker drops a section group whose name it has seen, local symbols and all, so groups are dissolved unless
# KEEP_GROUPS is given. STRIP drops the local names, except from a build with debugging information.
function(wick_seal name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "KEEP_GROUPS;STRIP" "" "TARGETS;FILES;OPTIONS;GLOBAL")
  set(sealed ${PROJECT_BINARY_DIR}/${name}.o)
  # CMake counts a precompiled header among the objects.
  list(TRANSFORM arg_TARGETS REPLACE "^(.+)$" "$<FILTER:$<TARGET_OBJECTS:\\1>,EXCLUDE,cmake_pch>" OUTPUT_VARIABLE objects)
  list(TRANSFORM arg_GLOBAL PREPEND --keep-global-symbol=)
  if(NOT arg_KEEP_GROUPS)
    list(APPEND arg_OPTIONS --force-group-allocation)
  endif()
  if(arg_STRIP)
    list(APPEND arg_GLOBAL $<$<NOT:$<CONFIG:Debug,RelWithDebInfo>>:--strip-unneeded>)
  endif()
  add_custom_command(OUTPUT ${sealed}
    COMMAND ${gnu_linker} -r ${arg_OPTIONS} -o ${sealed} ${objects} ${arg_FILES}
    COMMAND ${CMAKE_OBJCOPY} --wildcard ${arg_GLOBAL} ${sealed}
    DEPENDS ${arg_TARGETS} ${objects} ${arg_FILES}
    COMMENT "Sealing ${name}.o" COMMAND_EXPAND_LISTS VERBATIM)
  return(PROPAGATE sealed)
endfunction()
