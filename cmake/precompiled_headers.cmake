# Precompiles the headers that most files parse, to shorten CI. Include it after all targets.
#
# The library's is for sanitizer builds only: the ordinary ones share ccache entries between CUDA toolkits, and show
# that each file includes what it uses.

if(WICK_SANITIZE)
  target_precompile_headers(wick_objects PRIVATE <algorithm> <atomic> <chrono> <cmath> <condition_variable> <functional>
                            <map> <memory> <mutex> <optional> <span> <string> <thread> <unordered_map> <vector>)
endif()

if(WICK_BUILD_TESTS)
  get_directory_property(test_programs DIRECTORY tests BUILDSYSTEM_TARGETS)
  list(FILTER test_programs INCLUDE REGEX "^test_")
  list(POP_FRONT test_programs first)
  target_precompile_headers(${first} PRIVATE <gtest/gtest.h> <cmath> <functional> <future> <random> <thread>)
  foreach(program IN LISTS test_programs)
    target_precompile_headers(${program} REUSE_FROM ${first})
  endforeach()
endif()
