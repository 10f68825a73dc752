// The target for ONNX files. It loads each one, which parses it, prepares every node, folds constants and reads the
// weights. It does not call the model, since a valid graph may loop for ever.

#include <algorithm>

#include <wick/onnx.h>

#include "src/io/text.h"
#include "tests/fuzz/input.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace wick;
  return test::parse_as_file(data, size, [](const std::string& path) {
    try {
      const onnx::Model model = onnx::load(path);
      if (model.state_dict().size() < model.parameters().size()) std::abort();
    } catch (const Error& error) {
      // Whatever the file holds, the message is safe to print.
      const std::string_view text = error.what();
      const auto is_control = [](unsigned char byte) { return byte < ' ' && byte != '\n'; };
      if (!io::is_utf8(text) || std::ranges::any_of(text, is_control)) std::abort();
      if (text.find("has parts that wick does not support") == text.npos) throw;
    }
  });
}
