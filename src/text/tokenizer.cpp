#include <algorithm>

#include <wick/create.h>
#include <wick/text.h>

#include "src/text/errors.h"
#include "src/text/pipeline.h"

namespace wick::text {
namespace detail {

/// The state of decoding one text.
struct Decoding {
  Decoding(std::shared_ptr<const Pipeline> owner, const DecodeOptions& chosen)
      : pipeline(std::move(owner)), options(chosen), chain(pipeline->decoder.start()) {}

  void push(int64_t id, std::string& text) {
    if (const AddedTokens::Token* added = pipeline->added_tokens.token(id)) {
      if (!added->is_special || !options.skip_special_tokens) chain.push(added->text, text);
    } else if (pipeline->vocabulary.has(id)) {
      chain.push(pipeline->vocabulary[static_cast<Id>(id)], text);
    } else {
      throw Error(ErrorKind::index, "no token has the id " + std::to_string(id) +
                                        "; the tokenizer's ids go from 0 to " + std::to_string(pipeline->id_end() - 1));
    }
  }

  std::shared_ptr<const Pipeline> pipeline;
  DecodeOptions options;
  DecodingChain chain;
};

namespace {

/// Runs `work`, and makes a sentence of any problem that it throws, which starts with `call`.
template <class Work>
auto in_call(std::string_view call, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    const std::string problem = error.what();
    throw Error(error.kind(), std::string(call) + ": " + problem + (problem.ends_with('.') ? "" : "."));
  }
}

void check_options(const EncodeOptions& options) {
  if (!options.max_length) return;
  const int64_t length = *options.max_length;
  if (!options.truncation && !options.padding) refuse_text("max_length has no effect without truncation or padding");
  if (length < 0 || length > INT32_MAX) {
    refuse_text("max_length is " + std::to_string(length) + ", but it must be from 0 to 2147483647");
  }
}

/// A model ignores what lies under a mask of 0, so any id can pad if the files name none.
int64_t id_for_padding(const Pipeline& pipeline) {
  for (const std::optional<int64_t>& id : {pipeline.pad_id, pipeline.id_of("[PAD]"), pipeline.id_of("<pad>")}) {
    if (id) return *id;
  }
  return 0;
}

/// `columns` has the first text of each row and, for pairs, the second.
Encoding encode_rows(const Pipeline& pipeline, std::initializer_list<const std::vector<std::string>*> columns,
                     const EncodeOptions& options) {
  check_options(options);
  const PostProcessor& processor = pipeline.post_processor;
  std::vector<Row> rows((*columns.begin())->size());
  size_t longest = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    rows[i] = in_call("in row " + std::to_string(i), [&] {
      std::vector<std::vector<int64_t>> texts;
      for (const auto* column : columns) texts.push_back(pipeline.encode((*column)[i], options.split_special_tokens));
      return processor.make_row(texts, options);
    });
    longest = std::max(longest, rows[i].ids.size());
  }

  const size_t width = processor.padded_length(longest, options);
  const Shape shape = {std::ssize(rows), static_cast<int64_t>(width)};
  const Options on_cpu = {.dtype = int64, .device = cpu};
  Encoding encoding = {full(shape, id_for_padding(pipeline), on_cpu), full(shape, processor.padding().type_id, on_cpu),
                       zeros(shape, on_cpu)};
  int64_t* const ids = encoding.input_ids.data<int64_t>();
  int64_t* const types = encoding.token_type_ids.data<int64_t>();
  int64_t* const mask = encoding.attention_mask.data<int64_t>();
  for (size_t i = 0; i < rows.size(); ++i) {
    const size_t start = i * width + (processor.padding().is_on_left ? width - rows[i].ids.size() : 0);
    std::ranges::copy(rows[i].ids, ids + start);
    std::fill_n(mask + start, rows[i].ids.size(), 1);
    size_t done = 0;
    for (const auto& [end, type_id] : rows[i].type_runs) {
      std::fill(types + start + done, types + start + end, type_id);
      done = end;
    }
  }
  return encoding;
}

}  // namespace
}  // namespace detail

Tokenizer::Tokenizer(std::shared_ptr<const detail::Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

Tokenizer::Tokenizer(const std::string& path)
    : pipeline_(detail::in_call("Tokenizer: cannot use " + io::quoted_path(path),
                                [&] { return std::make_shared<detail::Pipeline>(detail::describe_path(path)); })) {}

Tokenizer Tokenizer::from_json(std::string_view json) {
  return Tokenizer(detail::in_call("Tokenizer: cannot use the JSON",
                                   [&] { return std::make_shared<detail::Pipeline>(detail::describe_json(json)); }));
}

std::vector<int64_t> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  return detail::in_call("encode", [&] {
    detail::check_options(options);
    const detail::PostProcessor& processor = pipeline_->post_processor;
    const std::vector<int64_t> texts[] = {pipeline_->encode(text, options.split_special_tokens)};
    std::vector<int64_t> ids = processor.make_row(texts, options).ids;
    if (const size_t missing = processor.padded_length(ids.size(), options) - ids.size(); missing > 0) {
      ids.insert(processor.padding().is_on_left ? ids.begin() : ids.end(), missing, detail::id_for_padding(*pipeline_));
    }
    return ids;
  });
}

Encoding Tokenizer::encode_batch(const std::vector<std::string>& texts, const EncodeOptions& options) const {
  return detail::in_call("encode_batch", [&] { return detail::encode_rows(*pipeline_, {&texts}, options); });
}

Encoding Tokenizer::encode_pairs(const std::vector<std::string>& firsts, const std::vector<std::string>& seconds,
                                 const EncodeOptions& options) const {
  return detail::in_call("encode_pairs", [&] {
    if (firsts.size() != seconds.size()) {
      detail::refuse_text("there are " + std::to_string(firsts.size()) + " first texts and " +
                          std::to_string(seconds.size()) + " second ones, but each needs its partner");
    }
    return detail::encode_rows(*pipeline_, {&firsts, &seconds}, options);
  });
}

std::string Tokenizer::decode(const std::vector<int64_t>& ids, const DecodeOptions& options) const {
  return detail::in_call("decode", [&] {
    detail::Decoding decoding(pipeline_, options);
    std::string text;
    for (const int64_t id : ids) decoding.push(id, text);
    decoding.chain.finish(text);
    return text;
  });
}

int64_t Tokenizer::vocab_size() const { return pipeline_->id_end(); }

std::optional<int64_t> Tokenizer::token_to_id(std::string_view token) const { return pipeline_->id_of(token); }

std::optional<std::string> Tokenizer::id_to_token(int64_t id) const {
  if (const auto* added = pipeline_->added_tokens.token(id)) return added->content;
  if (!pipeline_->vocabulary.has(id)) return {};
  return std::string(pipeline_->vocabulary[static_cast<detail::Id>(id)]);
}

bool Tokenizer::is_special(int64_t id) const {
  return id >= 0 && id < vocab_size() && pipeline_->added_tokens.is_special()[id];
}

std::optional<int64_t> Tokenizer::bos_id() const { return pipeline_->bos_id; }
std::optional<int64_t> Tokenizer::eos_id() const { return pipeline_->eos_id; }
std::optional<int64_t> Tokenizer::pad_id() const { return pipeline_->pad_id; }

DecodeStream::DecodeStream(const Tokenizer& tokenizer, const DecodeOptions& options)
    : decoding_(std::make_unique<detail::Decoding>(tokenizer.pipeline_, options)) {}

DecodeStream::DecodeStream(DecodeStream&& other) noexcept = default;
DecodeStream& DecodeStream::operator=(DecodeStream&& other) noexcept = default;
DecodeStream::~DecodeStream() = default;

std::string DecodeStream::step(int64_t id) {
  return detail::in_call("DecodeStream::step", [&] {
    std::string text;
    decoding_->push(id, text);
    decoding_->chain.hurry(text);
    return text;
  });
}

std::string DecodeStream::finish() {
  return detail::in_call("DecodeStream::finish", [&] {
    std::string text;
    std::exchange(decoding_->chain, decoding_->pipeline->decoder.start()).finish(text);
    return text;
  });
}

}  // namespace wick::text
