#pragma once

// The flags and the output that the language models' commands share.

#include <string>
#include <string_view>
#include <vector>

#include "examples/command_line.h"
#include "examples/sampling.h"

namespace example {

/// `flags` and those that `choose_sampling` reads.
std::vector<Flag> with_sampling_flags(std::vector<Flag> flags);
/// It also seeds the draws.
Sampling choose_sampling(const Flags& flags);

/// The dtype that `--dtype` names.
wick::DType choose_dtype(const Flags& flags, wick::DType fallback);

inline constexpr Flag prompt_flag{"prompt", "TEXT", "The prompt, which may also follow the flags. Default: none."};
std::string read_prompt(const Flags& flags);

/// How many of the `wanted` new tokens fit after a prompt, in a context of `positions`. It says so if that is fewer,
/// and throws if it is none.
int64_t room_for_tokens(int64_t wanted, int64_t prompt_length, int64_t positions);

/// Prints at once. A terminal gets no control characters but line ends and tabs, since a vocabulary has them all.
void print_text(std::string_view text);

}  // namespace example
