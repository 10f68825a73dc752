#pragma once

#include "examples/seq2seq/model.h"

namespace seq2seq {

/// The likeliest translation of each line that a beam search finds; an empty line stays empty. It tells of unknown
/// symbols on standard error, and throws for a line that is too long.
Lines translate(const Translator& translator, const Lines& lines, int64_t beams);

}  // namespace seq2seq
