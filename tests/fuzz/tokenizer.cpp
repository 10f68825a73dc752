// The target for tokenizer.json and GGUF's vocabularies. It loads each file, and then uses the tokenizer.

#include <algorithm>

#include <wick/text.h>

#include "src/io/text.h"
#include "tests/fuzz/input.h"

namespace {

void require_text(const std::string& text) {
  if (!wick::io::is_utf8(text)) std::abort();
}

void use(const wick::text::Tokenizer& tokenizer) {
  std::vector<int64_t> ids =
      tokenizer.encode(" Aab  aa<s> b's 12,\r\n\u00e9e\u0301\ufb01 \u65e5\U0001F600 aaaaaaaaaaaaaaaaaabababababababab");
  for (int64_t id = 0; id < std::min<int64_t>(tokenizer.vocab_size(), 32); ++id) ids.push_back(id);
  std::erase_if(ids, [&](int64_t id) { return !tokenizer.id_to_token(id); });
  require_text(tokenizer.decode(ids));
  wick::text::DecodeStream stream(tokenizer);
  for (const int64_t id : ids) require_text(stream.step(id));
  require_text(stream.finish());
  if (tokenizer.encode_pairs({"a b"}, {"ab"}, {.truncation = true, .max_length = 5}).input_ids.size(0) != 1)
    std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace wick;
  return test::parse_as_file(data, size, [](const std::string& path) {
    try {
      use(text::Tokenizer(path));
    } catch (const Error& error) {
      // Whatever the file holds, the message is safe to print.
      const std::string_view message = error.what();
      if (!io::is_utf8(message) || std::ranges::any_of(message, [](unsigned char byte) { return byte < ' '; }))
        std::abort();
      if (error.kind() != ErrorKind::value) throw;  // A sound tokenizer may lack tokens for the text.
    }
  });
}
