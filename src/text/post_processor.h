#pragma once

#include <optional>
#include <span>
#include <vector>

#include <wick/text.h>

#include "src/text/description.h"

namespace wick::text::detail {

/// One input of a model, made of one text or of a pair.
struct Row {
  std::vector<int64_t> ids;
  /// The ids in runs of one type: where each run ends, and its type.
  std::vector<std::pair<size_t, int64_t>> type_runs;
};

/// The last stage, which shortens the texts if asked to, and puts the model's special tokens around them.
class PostProcessor {
 public:
  /// `file` is the whole of a tokenizer.json, and `id_end` is one more than the largest id.
  PostProcessor(const Part& file, int64_t id_end);

  /// `texts` has the ids of one text or of two.
  Row make_row(std::span<const std::vector<int64_t>> texts, const EncodeOptions& options) const;

  struct Padding {
    std::optional<int64_t> id, length;
    int64_t type_id = 0;
    int64_t multiple = 0;
    bool is_on_left = false;
  };
  /// As the file has saved it.
  const Padding& padding() const { return padding_; }
  /// The length to which rows are filled, if the longest has `longest` ids.
  size_t padded_length(size_t longest, const EncodeOptions& options) const;

 private:
  /// A part of a template: one of the texts, or else special tokens.
  struct Slot {
    std::optional<int> text = {};
    std::vector<int64_t> ids = {};
    int64_t type_id = 0;
  };
  using Template = std::vector<Slot>;

  enum class Shortened { longest_first, only_first, only_second };

  void read_templates(const Part& part);
  Template read_template(const Part& slots, const Part& special_tokens, int texts) const;
  int64_t read_id(const Part& id) const;
  void shorten(std::span<size_t> lengths, size_t special_tokens, const EncodeOptions& options) const;

  int64_t id_end_;
  Template single_ = {{.text = 0}}, pair_ = {{.text = 0}, {.text = 1, .type_id = 1}};
  std::optional<int64_t> max_length_;
  Shortened shortened_ = Shortened::longest_first;
  bool shortens_on_left_ = false;
  Padding padding_;
};

}  // namespace wick::text::detail
