#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "src/text/description.h"

namespace wick::text::detail {

/// A stretch of the text on its way through the tokenizer.
struct Piece {
  std::string_view text;
  bool is_first = false;  ///< Whether it starts with the input's first character, which matters to "Metaspace".

  Piece part(size_t start, size_t end) const { return {text.substr(start, end - start), is_first && start == 0}; }
};

/// The first stage, which rewrites characters: it lowers their case, removes accents and so on.
class Normalizer {
 public:
  explicit Normalizer(const Part& part);

  /// The result may lie in `storage`.
  Piece normalize(Piece piece, std::string& storage) const;

  /// Returns the new text. It clears `is_first` if it removes the first character.
  using Step = std::function<std::string(std::string_view text, bool& is_first)>;

 private:
  void add_step(const Part& part);
  void add_bert_steps(const Part& part);

  std::vector<Step> steps_;
};

}  // namespace wick::text::detail
