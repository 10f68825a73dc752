// write_sample_log FOLDER [NAME STEP VALUE]...: logs each value as a float64 tensor, for readers_test.py to read back.

#include <cstdlib>

#include <wick/create.h>
#include <wick/watch.h>

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  wick::ScalarLog log(argv[1]);
  for (int i = 2; i + 2 < argc; i += 3) {
    log.add(argv[i], wick::tensor(std::strtod(argv[i + 2], nullptr)), std::strtoll(argv[i + 1], nullptr, 10));
  }
}
