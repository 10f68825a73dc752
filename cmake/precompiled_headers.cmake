# Precompiles the standard headers that most files parse, which is a third of their time. Include it after all targets.
# clang-tidy runs without them, and so shows that each file includes what it uses.

target_precompile_headers(wick_objects PRIVATE <algorithm> <array> <atomic> <bit> <chrono> <cmath> <condition_variable>
                          <deque> <functional> <map> <memory> <mutex> <optional> <span> <string> <thread>
                          <unordered_map> <vector>)

if(WICK_BUILD_TESTS)
  get_directory_property(test_programs DIRECTORY tests BUILDSYSTEM_TARGETS)
  list(FILTER test_programs INCLUDE REGEX "^test_")
  # The others wait for all of the target that owns the header, so that is the smallest.
  set(owner test_io)
  list(REMOVE_ITEM test_programs ${owner})
  target_precompile_headers(${owner} PRIVATE <gtest/gtest.h> <cmath> <functional> <future> <random> <thread>)
  foreach(program IN LISTS test_programs)
    target_precompile_headers(${program} REUSE_FROM ${owner})
  endforeach()
endif()
