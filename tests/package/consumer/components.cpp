// Uses wick::image, wick::linalg, wick::onnx, wick::text and wick::distributed.

#include <cstdio>
#include <fstream>
#include <string_view>

#include <wick/create.h>
#include <wick/distributed.h>
#include <wick/image.h>
#include <wick/linalg.h>
#include <wick/onnx.h>
#include <wick/ops.h>
#include <wick/text.h>

using namespace wick;

int main() {
  save_image("gray.png", full({3, 2, 2}, 7, uint8));
  const Tensor total = sum(load_image("gray.png"));
  const distributed::ProcessGroup group({.device = cpu});
  group.all_reduce(total);
  const Tensor solution = linalg::solve(full({1, 1}, 2.0), total.to(float32).view(1));
  std::printf("%d over %d rank, solved %d, ", total.item<int>(), group.size(), solution.item<int>());
  // A model whose only output is its weight "w", which holds the uint8 5.
  std::ofstream("five.onnx")
      << "\x08\x0a\x3a\x0f\x2a\x08\x10\x02\x42\x01w\x4a\x01\x05\x62\x03\x0a\x01w\x42\x02\x10\x15";
  std::printf("imported %d, ", onnx::load("five.onnx")({}).at("w").item<int>());
  // It takes PCRE2 to find the words, and utf8proc to put them in lower case.
  const auto tokenizer = text::Tokenizer::from_json(R"({"normalizer": {"type": "Lowercase"},
    "pre_tokenizer": {"type": "Whitespace"}, "model": {"vocab": {"?": 0, "é": 3}, "unk_token": "?"}})");
  std::printf("token %d, ", static_cast<int>(tokenizer.encode("É!").at(0)));
  try {
    static_cast<void>(linalg::inv(zeros({1, 1})));
  } catch (const Error& error) {
    // The core writes the op's name, which it must have got from the component even across shared libraries.
    std::puts(std::string_view(error.what()).starts_with("inv: ") ? "singular" : error.what());
  }
}
