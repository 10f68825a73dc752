#pragma once

#include "bench/cases.h"
#include "tools/measure/wick_runtime.h"

namespace bench {

/// The cases that libtorch's program has no twin for: memory, threads, profiles, and those whose peer is in Python.
std::vector<Case> wick_only_cases(const Wick& runtime, const Settings& settings);

/// The cases of op_workloads.h and of the folder `further`.
void add_wick_op_cases(std::vector<Case>& cases, const Wick& runtime, const Settings& settings);

/// GPT-2's generation, after a short prompt and after one that nearly fills its cache.
void add_gpt2_generation_cases(std::vector<Case>& cases, const Wick& runtime, const Settings& settings);

/// GPT-2's training step, with its vocabulary padded and as published.
void add_gpt2_training_cases(std::vector<Case>& cases, const Wick& runtime, const Settings& settings);

/// AdamW and clipping over GPT-2's parameters.
void add_update_cases(std::vector<Case>& cases, const Wick& runtime, const Settings& settings);

/// ResNet-50's inference, at batch 1 and 128.
void add_resnet_cases(std::vector<Case>& cases, const Wick& runtime, const Settings& settings);

/// The MLP's and the CNN's steps under `capture`.
void add_captured_cases(std::vector<Case>& cases, const Wick& runtime, const Settings& settings);

/// wick against itself at ten times the elements, on the CPU and, unless the settings leave it out, the GPU.
void add_scaling_cases(std::vector<Case>& cases, const Settings& settings);

}  // namespace bench
