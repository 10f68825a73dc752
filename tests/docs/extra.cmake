# The docs' code. Editing a page configures again, which rewrites only the blocks that changed.

include(${CMAKE_CURRENT_LIST_DIR}/extract.cmake)

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/*.md ${PROJECT_SOURCE_DIR}/docs/*.md)
file(GLOB_RECURSE cuda_examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/*.cu)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages} ${cuda_examples})

set(cuda_sources "\n")
foreach(example IN LISTS cuda_examples)
  file(READ ${example} text)
  string(APPEND cuda_sources "${text}")
endforeach()
string(REGEX REPLACE "\n +" "\n" cuda_sources "${cuda_sources}")

set(blocks ${PROJECT_BINARY_DIR}/docs_code)
set(checks "")
set(programs "")
foreach(page IN LISTS pages)
  cmake_path(RELATIVE_PATH page BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
  wick_extract_blocks(${page} ${blocks} "${cuda_sources}")
endforeach()

# docs_test.cpp holds the checks, so it has to be told which blocks the other files include.
file(GLOB other_tests CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*_test.cpp)
list(FILTER other_tests EXCLUDE REGEX "/docs_test\\.cpp$")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${other_tests})
foreach(test IN LISTS other_tests)
  file(STRINGS ${test} includes REGEX "^#include \".*\\.inc\"")
  list(TRANSFORM includes REPLACE "^#include \"(.*)/(.*)\\.inc\".*" "#define WICK_INCLUDED_\\1_\\2\n")
  string(PREPEND checks ${includes} "")
endforeach()
wick_write_if_changed(${blocks}/all_were_included.inc "${checks}")

# A block that a page has lost must not live on in a test.
file(GLOB written RELATIVE ${blocks} ${blocks}/*/*.inc)
foreach(block IN LISTS written)
  string(FIND "${checks}" " ${block}," place)
  if(place EQUAL -1)
    file(REMOVE ${blocks}/${block})
  endif()
endforeach()

target_include_directories(${target} PRIVATE ${blocks})
target_link_libraries(${target} PRIVATE wick_distributed_objects Eigen3::Eigen)
if(TARGET wick::image)
  target_link_libraries(${target} PRIVATE wick_image_objects)
  set_source_files_properties(docs/docs_test.cpp PROPERTIES COMPILE_DEFINITIONS WICK_TEST_HAS_IMAGE)
endif()
if(TARGET wick::linalg)
  target_link_libraries(${target} PRIVATE wick_test_linalg)
endif()
if(TARGET wick::onnx)
  target_link_libraries(${target} PRIVATE wick_test_onnx)
endif()
if(TARGET wick::text)
  target_link_libraries(${target} PRIVATE wick_text_for_tests)
endif()

# Whole programs are also compiled by themselves, which shows that they include what they use.
add_library(wick_docs_programs OBJECT ${programs})
wick_set_options(wick_docs_programs)
target_compile_options(wick_docs_programs PRIVATE -O0)
add_dependencies(${target} wick_docs_programs)
