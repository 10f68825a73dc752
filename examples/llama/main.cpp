// Language models of the Llama and Qwen2 families, from a hub folder or a GGUF file: generating text, chatting, and
// fine-tuning with low-rank adapters.

#include <filesystem>

#include <wick/adapters.h>

#include "examples/common_flags.h"
#include "examples/generation.h"
#include "examples/llama/commands.h"
#include "examples/text_file.h"

using namespace wick;

namespace llama {
namespace {

LoadSettings choose_settings(const example::Flags& flags) {
  LoadSettings settings;
  if (flags.has("quantize")) {
    const std::vector<std::string> names = {"q8_0", "q4_0", "q4_1", "q5_0", "q5_1"};  // In the order of the enum.
    settings.quantization =
        static_cast<Quantization>(std::ranges::find(names, flags.choice("quantize", names)) - names.begin());
  }
  const int64_t mebibytes = flags.integer("gpu-memory", 0, 1, INT32_MAX);
  settings.device = example::choose_device(flags);
  settings.dtype = example::choose_dtype(flags, settings.device.is_cuda() ? bfloat16 : float32);
  if (mebibytes > 0 && settings.device.is_cuda()) gpu::set_memory_limit(mebibytes << 20, settings.device);
  return settings;
}

Source read_source(const example::Flags& flags) {
  const std::string name = flags.text("model", "HuggingFaceTB/SmolLM2-135M-Instruct");
  std::error_code ignored;
  const bool is_file = name.ends_with(".gguf") || std::filesystem::is_regular_file(name, ignored);
  return is_file ? read_gguf(name) : read_folder(example::find_model(name));
}

}  // namespace

std::vector<example::Flag> with_model_flags(const std::vector<example::Flag>& flags) {
  std::vector<example::Flag> all = {
      {"model", "NAME|DIR|FILE",
       "A folder, a GGUF file or a name on the hub. Default: HuggingFaceTB/SmolLM2-135M-Instruct."},
      example::device_flag,
      {"dtype", "TYPE", "float32, bfloat16 or float16. Default: bfloat16 on a GPU, and else float32."},
      {"quantize", "FORMAT", "Quantises float weights as they load: q8_0, q4_0, q4_1, q5_0 or q5_1."},
      {"adapters", "DIR", "Low-rank adapters from `finetune` or from the PEFT library."},
      {"gpu-memory", "MIB", "The most that tensors may take of the GPU. Default: what is free."}};
  all.insert(all.end(), flags.begin(), flags.end());
  return all;
}

Setup::Setup(const example::Flags& flags)
    : settings(choose_settings(flags)),
      adapters(flags.text("adapters", "")),
      source(read_source(flags)),
      tokenizer(source.path) {
  if (tokenizer.vocab_size() > source.config.vocabulary) {
    throw std::runtime_error("in \"" + source.path + "\" the tokenizer has " + std::to_string(tokenizer.vocab_size()) +
                             " tokens and the model only " + std::to_string(source.config.vocabulary) +
                             "; get both again.");
  }
  if (tokenizer.eos_id()) source.stop_tokens.insert(*tokenizer.eos_id());
}

Model Setup::load_model(int64_t cached_tokens, int64_t tokens_at_once) const {
  Model model = load(source, {settings.device, settings.dtype, settings.quantization, cached_tokens, tokens_at_once});
  if (!adapters.empty()) nn::load_adapters(adapters, model);
  return model;
}

int64_t Setup::context(const example::Flags& flags, int64_t fallback) const {
  const int64_t positions = source.config.positions;
  const int64_t length = flags.integer("context", std::min(fallback, positions), 4, INT32_MAX);
  if (length <= positions) return length;
  throw example::UsageError("--context is " + std::to_string(length) + ", but the model has only " +
                            std::to_string(positions) + " positions.");
}

std::vector<int64_t> Setup::read_tokens(const example::Flags& flags) const {
  if (flags.words().size() + (flags.has("data") ? 1 : 0) != 1) throw example::UsageError("give one text file.");
  const std::string path = flags.has("data") ? flags.text("data", "") : flags.words()[0];
  return tokenizer.encode(example::read_text(path, example::Encodings::unicode));
}

}  // namespace llama

int main(int argc, char** argv) {
  using namespace llama;
  return example::run("llama",
                      {generate_command(), chat_command(), finetune_command(), perplexity_command(), bench_command()},
                      argc, argv);
}
