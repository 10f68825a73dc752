// Each layer of the library includes only from the layers before it, and other projects' headers stay in their places.

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

namespace {

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  for (const std::string_view prefix : prefixes) {
    if (text.starts_with(prefix)) return true;
  }
  return false;
}

bool is_any(std::string_view text, std::initializer_list<std::string_view> choices) {
  for (const std::string_view choice : choices) {
    if (text == choice) return true;
  }
  return false;
}

/// The header that a line includes, or nothing.
std::string included_by(const std::string& line) {
  const size_t hash = line.find_first_not_of(" \t");
  if (hash == std::string::npos || line[hash] != '#') return "";
  const size_t word = line.find_first_not_of(" \t", hash + 1);
  if (word == std::string::npos || line.compare(word, 7, "include") != 0) return "";
  const size_t start = line.find_first_of("<\"", word) + 1;
  return line.substr(start, line.find_first_of(">\"", start) - start);
}

/// The folders of src. A file may include only from its own folder and those before it, so they form no cycle.
constexpr std::string_view layers[] = {"core",     "backend", "fusion", "cpu",         "cuda",  "tensor",
                                       "autograd", "ops",     "nn",     "io",          "watch", "image",
                                       "linalg",   "onnx",    "text",   "distributed", "doctor"};

/// The same for src/cuda, where "" stands for the files in no subfolder.
constexpr std::string_view cuda_layers[] = {"platform", "diagnosis", "driver", "streams", "profile",
                                            "memory",   "paging",    "graph",  "",        "plans",
                                            "transfer", "vendor",    "ops",    "program"};

/// The folders from "streams" to "" make up one runtime, in which queues, memory and launches call each other. So their
/// source files, though not their headers, may include from all six.
constexpr int first_of_runtime = 3, last_of_runtime = 8;
static_assert(cuda_layers[first_of_runtime] == "streams" && cuda_layers[last_of_runtime].empty());

/// The position among `folders` of the one under `parent` that holds `path`, or -1.
int layer_of(std::string_view path, std::string_view parent, std::span<const std::string_view> folders) {
  if (!path.starts_with(parent)) return -1;
  path.remove_prefix(parent.size());
  const size_t slash = path.find('/');
  const auto found = std::ranges::find(folders, path.substr(0, slash == std::string_view::npos ? 0 : slash));
  return found == folders.end() ? -1 : static_cast<int>(found - folders.begin());
}

/// The rule on where other projects' headers go that `file` breaks by including `header`, or nothing.
std::string_view broken_rule_for_dependencies(std::string_view file, std::string_view header) {
  const auto is_in = [&](std::initializer_list<std::string_view> places) { return starts_with_any(file, places); };
  const auto takes = [&](std::initializer_list<std::string_view> places) { return starts_with_any(header, places); };
  if (takes({"cuda", "cublas", "cudnn", "cusolver", "cufft", "nccl", "nvml", "cub/", "thrust/", "cooperative_groups",
             "driver_types"}) &&
      !is_in({"src/cuda/driver/nvidia/", "src/cuda/vendor/nvidia/", "kernels/cuda/", "examples/custom_op.cu"}) &&
      !(is_in({"tools/"}) && file.ends_with(".cu"))) {
    return "NVIDIA's headers stay in the nvidia folders and in files for nvcc";
  }
  if (takes({"Eigen/", "unsupported/Eigen/", "eigen3/"}) &&
      !is_in({"kernels/cpu/", "src/linalg/eigen/", "include/wick/eigen.h"})) {
    return "Eigen stays in the sealed code and its opt-in header";
  }
  if (header == "wick/eigen.h") return "a built wick needs no Eigen";
  if (takes({"jpeglib.h", "png.h", "gif_lib.h", "webp/", "stb_image.h", "wick/image.h", "src/image/"}) &&
      !is_in({"src/image/", "examples/", "tools/wick/"})) {
    return "the core library does not need the image component";
  }
  if (takes({"wick/linalg.h", "src/linalg/"}) && !is_in({"src/linalg/", "examples/", "tools/conformance/"})) {
    return "the core library does not need the linalg component";
  }
  if (takes({"pcre2.h", "utf8proc.h", "wick/text.h", "src/text/"}) &&
      !is_in({"src/text/", "examples/", "tools/wick/"})) {
    return "the core library does not need the text component";
  }
  if (takes({"wick/onnx.h", "src/onnx/"}) && !is_in({"src/onnx/", "examples/", "tools/"})) {
    return "the core library does not need the onnx component";
  }
  if (header == "mpi.h" && !is_in({"src/distributed/mpi/"})) return "MPI stays in the optional component";
  if (!is_in({"include/"})) return "";
  if (header.find_first_of("./") != std::string_view::npos && !takes({"wick/", "Eigen/"})) {
    return "public headers need only each other and the C++ library";
  }
  const bool is_slow = is_any(header, {"filesystem", "chrono", "ranges", "thread", "iostream", "future", "regex"});
  return is_slow ? "public headers leave out what is slow to compile" : "";
}

/// The rule that `file` breaks by including `header`, or nothing.
std::string_view broken_rule(std::string_view file, std::string_view header) {
  const auto is_in = [&](std::initializer_list<std::string_view> places) { return starts_with_any(file, places); };
  const auto takes = [&](std::initializer_list<std::string_view> places) { return starts_with_any(header, places); };

  if (header.find("..") != std::string_view::npos) return "headers are named from the top of the tree";
  if (const std::string_view rule = broken_rule_for_dependencies(file, header); !rule.empty()) return rule;
  if (is_in({"include/"})) return "";
  if (takes({"bench/", "tests/", "include/"})) return "nothing includes the benchmarks or the tests";
  if (is_in({"examples/"})) return takes({"src/", "kernels/", "tools/"}) ? "examples use only the public API" : "";
  if (takes({"examples/"})) return "nothing includes the examples";
  if (is_in({"tools/conformance/"})) return takes({"src/", "kernels/"}) ? "the runner uses only the public API" : "";
  if (is_in({"tools/"})) return "";
  if (takes({"tools/"})) return "the library needs nothing from its programs";
  if (is_in({"src/image/", "src/linalg/"}) && header == "src/cuda/ops/for_components.h") return "";
  if (is_in({"src/linalg/eigen/"}) && takes({"src/", "kernels/", "wick/"}) && !takes({"src/linalg/eigen/"})) {
    return "what is sealed with Eigen needs nothing of wick";
  }
  if (is_in({"src/linalg/"}) && takes({"src/", "kernels/"}) &&
      !takes({"src/linalg/", "src/ops/for_components.h", "src/core/function_ref.h"})) {
    return "linalg uses only what a shared wick exports";
  }
  if (is_in({"src/text/"}) && takes({"src/", "kernels/"}) &&
      !takes({"src/text/", "src/io/text.h", "src/core/function_ref.h"})) {
    return "text uses only what a shared wick exports";
  }
  if (is_in({"src/onnx/"}) && takes({"src/", "kernels/"}) &&
      !takes({"src/onnx/", "src/ops/for_components.h", "src/core/function_ref.h", "src/io/file.h", "src/io/foreign.h",
              "src/io/text.h"})) {
    return "onnx uses only what a shared wick exports, and the code that opens files";
  }

  if (!is_in({"src/nn/", "src/io/", "src/onnx/", "src/image/", "src/text/", "src/distributed/"}) &&
      (takes({"wick/nn/"}) || is_any(header, {"wick/wick.h", "wick/nn.h", "wick/optim.h", "wick/data.h", "wick/io.h",
                                              "wick/distributed.h"}))) {
    return "the core knows nothing that is built on it";
  }
  if ((takes({"kernels/cpu/", "src/cpu/"}) && !is_in({"kernels/cpu/", "src/cpu/"})) ||
      (takes({"kernels/cuda/", "src/cuda/"}) && !is_in({"kernels/cuda/", "src/cuda/", "src/distributed/"}))) {
    return "a back end is reached only through backend.h";
  }
  if (is_in({"kernels/"})) {
    const bool is_plain_value = is_any(header, {"wick/dtype.h", "wick/shape.h", "wick/ops/activation.h"});
    return takes({"src/", "wick/"}) && !is_plain_value ? "kernels know no Tensor" : "";
  }

  const int layer = layer_of(file, "src/", layers);
  if (layer < 0) return "every file of the library is in a layer";
  if (layer_of(header, "src/", layers) > layer) return "a layer includes only those before it";
  if (is_in({"src/cuda/"})) {
    const int part = layer_of(file, "src/cuda/", cuda_layers);
    if (part < 0) return "every file of the GPU's back end is in a known folder";
    const int last = !file.ends_with(".h") && part >= first_of_runtime ? std::max(part, last_of_runtime) : part;
    if (layer_of(header, "src/cuda/", cuda_layers) > last) {
      return "a file of the GPU's back end includes only from the folders before its own";
    }
  }
  if (is_in({"src/core/", "src/backend/", "src/cpu/", "src/cuda/"}) &&
      is_any(header, {"wick/autograd.h", "wick/ops.h"})) {
    return "back ends know neither ops nor autograd";
  }
  if (is_in({"src/nn/"}) && takes({"src/", "kernels/"}) && !takes({"src/nn/"})) return "nn uses only the public API";
  if (is_in({"src/io/", "src/watch/", "src/image/"}) && takes({"src/", "kernels/"}) &&
      !takes({"src/core/", "src/io/", "src/watch/", "src/image/"})) {
    return "files, logs and images reach tensors only through the public API";
  }
  return "";
}

TEST(Layering, EveryIncludeFollowsTheLayers) {
  const std::filesystem::path root = WICK_SOURCE_DIR;
  if (!std::filesystem::exists(root / "include/wick")) GTEST_SKIP() << "the sources are no longer in " << root;
  for (const char* folder : {"include", "src", "kernels", "tools", "examples"}) {
    int includes = 0;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(root / folder)) {
      if (!is_any(entry.path().extension().string(), {".h", ".cuh", ".cpp", ".cu"})) continue;
      const std::string file = entry.path().lexically_relative(root).string();
      std::ifstream source(entry.path());
      for (std::string line; std::getline(source, line);) {
        const std::string header = included_by(line);
        if (header.empty()) continue;
        ++includes;
        EXPECT_EQ(broken_rule(file, header), "") << file << " includes " << header;
        // A name relative to the file would slip past the rules.
        EXPECT_FALSE(std::filesystem::is_regular_file(entry.path().parent_path() / header)) << file << ": " << line;
      }
    }
    EXPECT_GT(includes, 0) << folder;
  }
}

TEST(Layering, CatchesEachKindOfBreach) {
  const std::pair<const char*, const char*> breaches[] = {
      {"include/wick/tensor.h", "#include <chrono>"},
      {"include/wick/tensor.h", "#include <Eigen/Core>"},
      {"include/wick/gpu.h", "#  include <cuda_runtime.h>"},
      {"include/wick/io.h", "#include <nlohmann/json.hpp>"},
      {"include/wick/ops.h", "#include \"src/core/check.h\""},
      {"src/nn/module.cpp", "#include \"src/core/check.h\""},
      {"src/io/idx.cpp", "#include \"src/nn/checks.h\""},
      {"src/io/idx.cpp", "#include \"../tensor/check.h\""},
      {"examples/hello.cpp", "#include \"kernels/ops.h\""},
      {"examples/hello.cpp", "#include \"tools/measure/timing.h\""},
      {"src/watch/csv.cpp", "#include \"src/tensor/write.h\""},
      {"src/tensor/tensor.cpp", "#include <wick/nn.h>"},
      {"src/tensor/tensor.cpp", "#include \"src/cuda/driver/driver.h\""},
      {"src/cuda/context.cpp", "#include <cuda_runtime_api.h>"},
      {"src/cuda/context.cpp", "#include \"kernels/cpu/table.h\""},
      {"src/cuda/ops/map.cpp", "#include <wick/autograd.h>"},
      {"tools/wick/main.cpp", "#include <nvml.h>"},
      {"tools/wick/main.cpp", "#include \"bench/timing.h\""},
      {"src/core/layout.h", "#include \"src/backend/view.h\""},
      {"src/tensor/write.cpp", "#include \"src/autograd/node.h\""},
      {"src/autograd/engine.cpp", "#include \"src/ops/map.h\""},
      {"src/cuda/context.cpp", "#include \"src/cpu/tiles.h\""},
      {"src/cuda/streams/queue.h", "#include \"src/cuda/context.h\""},
      {"src/cuda/driver/libcuda.cpp", "#include \"src/cuda/context.h\""},
      {"src/cuda/launch.cpp", "#include \"src/cuda/vendor/blas.h\""},
      {"src/cuda/vendor/dnn.cpp", "#include \"src/cuda/ops/sort.h\""},
      {"src/linalg/solve.cpp", "#include \"src/core/check.h\""},
      {"src/linalg/solve.cpp", "#include <Eigen/LU>"},
      {"src/linalg/eigen/svd.cpp", "#include <wick/tensor.h>"},
      {"src/nn/init.cpp", "#include <wick/linalg.h>"},
      {"src/io/load.cpp", "#include <wick/onnx.h>"},
      {"src/onnx/model.cpp", "#include \"src/core/check.h\""},
      {"src/text/bpe.cpp", "#include \"src/core/check.h\""},
      {"src/io/idx.cpp", "#include <pcre2.h>"},
      {"src/elsewhere/new.cpp", "#include <vector>"},
      {"kernels/ops.h", "#include <wick/tensor.h>"},
      {"kernels/cpu/map.cpp", "#include \"kernels/cuda/kernel.h\""},
  };
  for (const auto& [file, line] : breaches) EXPECT_NE(broken_rule(file, included_by(line)), "") << file << ": " << line;
}

}  // namespace
