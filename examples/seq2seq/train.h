#pragma once

#include "examples/seq2seq/model.h"

namespace seq2seq {

struct TrainingOptions {
  int64_t epochs;
  int64_t batch_size;
  double lr;
};

/// Prints a line and saves the translator to `path` after each epoch. No line may be longer than `longest_line`.
void train(const Translator& translator, const Corpus& corpus, const TrainingOptions& options, const std::string& path);

}  // namespace seq2seq
