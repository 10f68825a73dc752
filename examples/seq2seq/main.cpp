// Learns to turn the lines of one text file into those of another, such as spellings into pronunciations.

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <set>

#include "examples/common_flags.h"
#include "examples/seq2seq/search.h"
#include "examples/seq2seq/train.h"

namespace seq2seq {
namespace {

using example::Flags;

std::string required(const Flags& flags, const std::string& name) {
  if (!flags.has(name)) throw example::UsageError("--" + name + " is needed.");
  return flags.text(name, "");
}

std::string model_path(const Flags& flags) { return flags.text("model", "seq2seq.safetensors"); }

/// Checked before training, so that no epoch is lost to it.
std::string writable_model_path(const Flags& flags) {
  std::string path = model_path(flags);
  if (!path.ends_with(".safetensors")) throw example::UsageError("--model must end in .safetensors.");
  if (access((std::filesystem::absolute(path).parent_path() / ".").c_str(), W_OK) != 0) {
    throw std::runtime_error("cannot save \"" + path + "\": its folder is missing or cannot be written.");
  }
  return path;
}

Corpus read_pairs(const Flags& flags) {
  const std::string source = required(flags, "source");
  return read_corpus(source, required(flags, "target"));
}

void run_train(const Flags& flags) {
  const TrainingOptions options{.epochs = flags.integer("epochs", 12, 1, 100000),
                                .batch_size = flags.integer("batch-size", 256, 1, 65536),
                                .lr = flags.number("lr", 3e-3, 0, 1)};
  const int64_t width = flags.integer("width", 256, 8, 4096), layers = flags.integer("layers", 2, 1, 16);
  if (width % Network::heads != 0) throw example::UsageError("--width must be a multiple of 4.");
  const double dropout = flags.number("dropout", 0.2, 0, 0.9);
  const int64_t most_symbols = flags.integer("max-symbols", 20000, 1, 1000000);
  const std::vector<std::string> units = {"auto", "words", "characters"};
  const std::string source_unit = flags.choice("source-unit", units), target_unit = flags.choice("target-unit", units);
  wick::manual_seed(flags.integer("seed", 0, 0, INT64_MAX));
  const std::string path = writable_model_path(flags);
  const Corpus all = read_pairs(flags);
  const wick::Device device = example::choose_device(flags);

  const Vocabulary source(all.sources, source_unit, most_symbols), target(all.targets, target_unit, most_symbols);
  Corpus corpus;
  int64_t longest_target = 0;
  for (size_t i = 0; i < all.sources.size(); ++i) {
    const int64_t target_length = std::ssize(target.split(all.targets[i]));
    if (std::max(std::ssize(source.split(all.sources[i])), target_length) > longest_line) continue;
    corpus.sources.push_back(all.sources[i]);
    corpus.targets.push_back(all.targets[i]);
    longest_target = std::max(longest_target, target_length);
  }
  const std::string too_long = "a line of more than " + std::to_string(longest_line) + " symbols";
  if (corpus.sources.empty()) throw std::runtime_error("every pair has " + too_long + "; split the lines.");
  if (const size_t count = all.sources.size() - corpus.sources.size()) {
    std::fprintf(stderr, "Pairs left out for %s: %zu.\n", too_long.c_str(), count);
  }

  const Network network{nn::root(device), {source.size(), target.size(), width, layers, dropout}};
  std::printf("%s\n%zu pairs, from %s to %s\n", network.summary().c_str(), corpus.sources.size(),
              source.description().c_str(), target.description().c_str());
  train({source, target, longest_target, network}, corpus, options, path);
  std::printf("saved %s\n", path.c_str());
}

Lines translations_of(const Lines& lines, const Flags& flags) {
  const int64_t beams = flags.integer("beams", 4, 1, 64);
  if (!std::filesystem::exists(model_path(flags))) {
    throw std::runtime_error("there is no model \"" + model_path(flags) + "\"; make one with seq2seq train, or name " +
                             "one with --model.");
  }
  return translate(Translator::load(model_path(flags), example::choose_device(flags)), lines, beams);
}

void run_translate(const Flags& flags) {
  if (flags.has("source") != flags.words().empty()) throw example::UsageError("give either --source or lines.");
  Lines lines = flags.has("source") ? read_lines(flags.text("source", "")) : Lines();
  for (const std::string& line : flags.words()) lines.push_back(tidied(line));
  for (const std::string& line : translations_of(lines, flags)) std::puts(line.c_str());
}

void run_test(const Flags& flags) {
  const Corpus corpus = read_pairs(flags);
  const Lines translations = translations_of(corpus.sources, flags);
  std::set<std::string> all, right;
  for (size_t i = 0; i < translations.size(); ++i) {
    all.insert(corpus.sources[i]);
    if (translations[i] == corpus.targets[i]) right.insert(corpus.sources[i]);
  }
  const size_t wrong = all.size() - right.size();
  std::printf("%zu of %zu wrong: %.2f%%\n", wrong, all.size(),
              100 * static_cast<double>(wrong) / static_cast<double>(all.size()));
}

}  // namespace
}  // namespace seq2seq

int main(int argc, char** argv) {
  using example::device_flag, example::Flag;
  const Flag source{"source", "FILE", "The lines to translate."};
  const Flag target{"target", "FILE", "Their translations, line for line."};
  const Flag model{"model", "FILE", "The model. Default: seq2seq.safetensors."};
  const Flag beams{"beams", "N", "Hypotheses that the search keeps; 1 is greedy. Default: 4."};
  return example::run(
      "seq2seq",
      {{"train",
        "Trains an LSTM encoder and decoder with attention on two parallel text files.",
        {source,
         target,
         model,
         {"source-unit", "U",
          "What a symbol is: words, characters or auto. Default: auto, for words if most lines have a space."},
         {"target-unit", "U", "The same for the target."},
         {"max-symbols", "N", "On each side; rarer ones count as unknown. Default: 20000."},
         {"epochs", "N", "Default: 12."},
         {"batch-size", "N", "Default: 256."},
         {"lr", "X", "The highest learning rate. Default: 0.003."},
         {"width", "N", "Of the decoder's state. Default: 256."},
         {"layers", "N", "In each LSTM. Default: 2."},
         {"dropout", "P", "Default: 0.2."},
         {"seed", "N", "Default: 0."},
         device_flag},
        seq2seq::run_train},
       {"translate",
        "Prints a translation of each line of a file, or of each argument.",
        {source, model, beams, device_flag},
        seq2seq::run_translate,
        "[LINE...]"},
       {"test",
        "Counts the wrong translations. A line that is listed several times may have any of its targets.",
        {source, target, model, beams, device_flag},
        seq2seq::run_test}},
      argc, argv);
}
