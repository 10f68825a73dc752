#pragma once

#include <functional>
#include <vector>

#include "src/text/normalizer.h"

namespace wick::text::detail {

using TakePiece = FunctionRef<void(Piece)>;

/// The second stage, which cuts the text into words. No token spans two of them.
class PreTokenizer {
 public:
  explicit PreTokenizer(const Part& part);

  /// Calls `take` with each word, in order. No word is empty.
  void split(Piece piece, TakePiece take) const { split_from(0, piece, take); }

  using Step = std::function<void(Piece, TakePiece)>;

 private:
  void add_step(const Part& part);
  void add_byte_level_steps(const Part& part);
  void add_metaspace_steps(const Part& part);
  void split_from(size_t step, Piece piece, TakePiece take) const;

  std::vector<Step> steps_;
};

/// Which pieces "Metaspace" puts its mark before.
enum class PrependScheme { always, first, never };
PrependScheme prepend_scheme_of(const Part& metaspace);

}  // namespace wick::text::detail
