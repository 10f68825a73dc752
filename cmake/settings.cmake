# Compiler settings for wick's own targets. None of them reaches a program that links wick.

option(WICK_WERROR "Treat warnings as errors" OFF)
set(WICK_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

# Kernels ask for more where it pays; elsewhere -O3 only lengthens the build.
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(wick_adds_release_flags 0)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  if(PROJECT_IS_TOP_LEVEL)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  elseif(NOT CMAKE_CXX_FLAGS MATCHES "(^| )-O")
    # The build type is the parent's to set. One that chose nothing did not ask for unoptimised kernels.
    string(APPEND CMAKE_CXX_FLAGS " ${CMAKE_CXX_FLAGS_RELEASE}")
    set(wick_adds_release_flags 1)
  endif()
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

  find_program(WICK_CCACHE ccache)
  if(WICK_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    # Relative paths let checkouts in different folders share one cache. The sloppiness lets it take precompiled headers.
    # Its depend mode saves running the preprocessor once more on each miss.
    set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
                                    CCACHE_DEPEND=1 CCACHE_SLOPPINESS=pch_defines,time_macros ${WICK_CCACHE})
    set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
  endif()
endif()

if(WICK_SANITIZE)
  add_link_options(-fsanitize=${WICK_SANITIZE})
endif()

# clang++ takes a function's visibility from the namespace body that defines it, so WICK_API on the one that declares it
# would export nothing. There exports.map alone decides, and lets wick's internal names through too.
set(wick_visibility hidden)
if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
  set(wick_visibility default)
endif()

function(wick_set_options target)
  set_target_properties(${target} PROPERTIES CXX_STANDARD 20 CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON
                                             CXX_VISIBILITY_PRESET ${wick_visibility} VISIBILITY_INLINES_HIDDEN ON)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-fno-semantic-interposition>"
    "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${WICK_WERROR}>>:-Werror>")
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    # An op clears and copies several structs of shapes. The `rep stos` that g++ would use takes long to start.
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-mstringop-strategy=libcall>)
  endif()
  if(WICK_SANITIZE)
    # A target with the property WICK_UNSANITIZED keeps the flags of an ordinary build, so ccache may have its objects.
    set(wanted "$<AND:$<COMPILE_LANGUAGE:CXX>,$<NOT:$<BOOL:$<TARGET_PROPERTY:WICK_UNSANITIZED>>>>")
    set(flags -fsanitize=${WICK_SANITIZE} -fno-sanitize-recover=all -Og -g1 -fno-omit-frame-pointer -Wno-error)
    target_compile_options(${target} PRIVATE "$<${wanted}:${flags}>")
  endif()
endfunction()

# For a library that programs link, static or shared.
function(wick_set_library_options target)
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
  get_target_property(type ${target} TYPE)
  if(NOT type STREQUAL SHARED_LIBRARY)
    return()
  endif()
  # Source stays compatible across releases, and binaries across patch releases only.
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  set_target_properties(${target} PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
                                             LINK_DEPENDS ${exports})
  target_link_options(${target} PRIVATE "LINKER:--version-script=${exports}")
  # clang++ leaves a sanitizer's runtime to the program.
  if(NOT WICK_SANITIZE AND NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()
