# A user's project, which consumers.sh copies out of the checkout. With WICK_URL it fetches wick, and else finds it.

cmake_minimum_required(VERSION 3.25)
project(consumer CXX)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# All that would change how this project's own files are built.
function(read_settings result)
  set(settings "")
  foreach(name BUILD_TYPE CXX_FLAGS CXX_FLAGS_RELEASE CXX_STANDARD CXX_COMPILER_LAUNCHER EXE_LINKER_FLAGS
               POSITION_INDEPENDENT_CODE RUNTIME_OUTPUT_DIRECTORY)
    string(APPEND settings "${name}=${CMAKE_${name}}\n")
  endforeach()
  foreach(name COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES LINK_OPTIONS)
    get_directory_property(value ${name})
    string(APPEND settings "${name}=${value}\n")
  endforeach()
  set(${result} "${settings}" PARENT_SCOPE)
endfunction()

read_settings(before)
if(WICK_URL)
  include(FetchContent)
  FetchContent_Declare(wick GIT_REPOSITORY ${WICK_URL} GIT_TAG main)
  FetchContent_MakeAvailable(wick)
else()
  find_package(wick 0.1 REQUIRED COMPONENTS linalg onnx text distributed OPTIONAL_COMPONENTS image)
endif()
read_settings(after)
if(NOT before STREQUAL after)
  message(FATAL_ERROR "wick changed this project's settings from\n${before}to\n${after}")
endif()

# It knows nothing of wick, so its std::string is the compiler's default one.
add_library(bystander STATIC bystander.cpp)

add_executable(train train.cpp)
target_link_libraries(train PRIVATE wick::wick bystander)

if(TARGET wick::image)
  add_executable(components components.cpp)
  target_link_libraries(components PRIVATE wick::image wick::linalg wick::onnx wick::text wick::distributed)
endif()
