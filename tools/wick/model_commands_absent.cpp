// Takes the place of the other model_*.cpp files in a build without wick::onnx.

#include <stdexcept>

#include "tools/wick/model_commands.h"

namespace wick::cli {
namespace {

[[noreturn]] void refuse_onnx() {
  throw std::runtime_error(
      "this program was built without wick::onnx; install libprotozero-dev, and build it with -DWICK_ONNX=ON");
}

}  // namespace

int run_model(const RunOptions& /*options*/) { refuse_onnx(); }
int inspect_model(const std::string& /*path*/, bool /*json*/) { refuse_onnx(); }
int bench_model(const ModelBenchOptions& /*options*/) { refuse_onnx(); }

}  // namespace wick::cli
