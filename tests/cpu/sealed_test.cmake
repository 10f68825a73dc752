# Each build of the CPU kernels must offer the linker its table and nothing else, take no C++ function from outside, and
# run nothing at start-up. Otherwise one instruction set's code could run in another's place.

function(list_symbols result object)
  execute_process(COMMAND ${NM} --portability ${ARGN} ${object} OUTPUT_VARIABLE lines COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX REPLACE " [^\n]*\n" ";" names "${lines}")
  set(${result} ${names} PARENT_SCOPE)
endfunction()

if(NOT OBJECTS)
  message(FATAL_ERROR "no objects to check")
endif()

foreach(object IN LISTS OBJECTS)
  cmake_path(GET object STEM table)
  list_symbols(offered ${object} --extern-only --defined-only)
  if(NOT offered STREQUAL table)
    message(SEND_ERROR "${object} should define only ${table}, but defines: ${offered}")
  endif()

  # Sanitizers add initialisers and calls of their own, and build only the baseline.
  if(SANITIZE)
    continue()
  endif()
  list_symbols(taken ${object} --undefined-only)
  list(FILTER taken INCLUDE REGEX "^_Z")
  list(FILTER taken EXCLUDE REGEX "glibcxx_assert_fail|^_ZSt9terminatev$")
  # Any processor can run the baseline's, and Eigen's header for Arm leaves empty ones there.
  set(initialisers "")
  if(NOT table MATCHES "_baseline$")
    list_symbols(initialisers ${object})
    list(FILTER initialisers INCLUDE REGEX "^_GLOBAL__sub_I")
  endif()
  if(taken OR initialisers)
    message(SEND_ERROR "${object} is not self-contained: ${taken} ${initialisers}")
  endif()
endforeach()
