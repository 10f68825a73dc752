// GPT-2 from its published folder: generating text, and fine-tuning on a text file.

#include <cstdio>

#include "examples/common_flags.h"
#include "examples/gpt2/commands.h"
#include "examples/gpt2/folder.h"
#include "examples/text_file.h"

namespace gpt2 {
namespace {

std::string find_folder(const example::Flags& flags) {
  return example::find_model(flags.text("model", "openai-community/gpt2"));
}

void tokenize(const example::Flags& flags) {
  if (flags.words().size() != 1) throw example::UsageError("give one text file.");
  const wick::text::Tokenizer tokenizer = read_tokenizer(find_folder(flags));
  for (const int64_t token : tokenizer.encode(example::read_text(flags.words()[0]))) {
    std::puts(std::to_string(token).c_str());
  }
}

}  // namespace

Source::Source(const example::Flags& flags)
    : folder(find_folder(flags)), config(read_config(folder)), tokenizer(read_tokenizer(folder)) {
  if (tokenizer.vocab_size() > config.vocabulary) {
    throw std::runtime_error("in \"" + folder + "\" the tokenizer has " + std::to_string(tokenizer.vocab_size()) +
                             " tokens and the model only " + std::to_string(config.vocabulary) + "; get both again.");
  }
}

}  // namespace gpt2

int main(int argc, char** argv) {
  return example::run(
      "gpt2",
      {gpt2::generate_command(),
       gpt2::train_command(),
       {"tokenize", "Prints the ids of a text file's tokens.", {gpt2::model_flag}, gpt2::tokenize, "FILE"}},
      argc, argv);
}
