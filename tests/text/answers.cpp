// Answers questions about tokenizers, so that a script can compare the answers with another library's. Each line of the
// input is a request in JSON, and each line of the output is its answer.

#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>

#include <wick/text.h>

namespace {

using nlohmann::json;
using wick::text::Tokenizer;

wick::text::EncodeOptions encode_options(const json& request) {
  wick::text::EncodeOptions options = {.add_special_tokens = request.value("add_special_tokens", true),
                                       .split_special_tokens = request.value("split_special_tokens", false),
                                       .truncation = request.value("truncation", false),
                                       .padding = request.value("padding", false)};
  if (request.contains("max_length")) options.max_length = request["max_length"].get<int64_t>();
  return options;
}

json describe(const wick::text::Encoding& encoding) {
  return {encoding.input_ids.to_vector<int64_t>(), encoding.token_type_ids.to_vector<int64_t>(),
          encoding.attention_mask.to_vector<int64_t>()};
}

json answer(const Tokenizer& tokenizer, const json& request) {
  if (request.contains("text")) return tokenizer.encode(request["text"].get<std::string>(), encode_options(request));
  if (request.contains("seconds")) {
    return describe(tokenizer.encode_pairs(request["texts"], request["seconds"], encode_options(request)));
  }
  if (request.contains("texts")) return describe(tokenizer.encode_batch(request["texts"], encode_options(request)));

  const std::vector<int64_t> ids = request.at("ids");
  const wick::text::DecodeOptions options = {.skip_special_tokens = request.value("skip_special_tokens", false)};
  if (!request.value("stream", false)) return tokenizer.decode(ids, options);
  wick::text::DecodeStream stream(tokenizer, options);
  json pieces = json::array();
  for (const int64_t id : ids) pieces.push_back(stream.step(id));
  pieces.push_back(stream.finish());
  return pieces;
}

}  // namespace

int main() {
  std::ios::sync_with_stdio(false);
  std::optional<Tokenizer> tokenizer;
  for (std::string line; std::getline(std::cin, line);) {
    const json request = json::parse(line);
    json result;
    try {
      if (request.contains("path")) {
        tokenizer = Tokenizer(request["path"].get<std::string>());
      } else if (request.contains("json")) {
        tokenizer = Tokenizer::from_json(request["json"].get<std::string>());
      } else {
        result = answer(tokenizer.value(), request);
      }
    } catch (const wick::Error& error) {
      result = {{"error", error.what()}};
    }
    std::cout << result.dump() << '\n' << std::flush;
  }
}
