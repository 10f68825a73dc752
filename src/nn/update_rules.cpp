// The built-in optimizers: their settings, and the fused updates that they call.

#include "src/nn/optimizer_state.h"

namespace wick::optim {

using namespace detail;

namespace {

template <class Options>
Options in_group(Options options, const ParameterGroup& group) {
  options.lr = *group.lr;
  options.weight_decay = group.weight_decay.value_or(options.weight_decay);
  if constexpr (requires { options.momentum; }) options.momentum = group.momentum.value_or(options.momentum);
  if constexpr (requires { options.betas; }) options.betas = group.betas.value_or(options.betas);
  if constexpr (requires { options.eps; }) options.eps = group.eps.value_or(options.eps);
  return options;
}

using Names = std::vector<std::string>;

// Each of these checks the settings that only its rule has, and returns the names of the state that they call for.

Names state_for(const char* op, const SGDOptions& options) {
  check_option(!options.nesterov || options.momentum > 0, op, "momentum", options.momentum, "above 0 for nesterov");
  return options.momentum != 0 ? Names{"momentum_buffer"} : Names{};
}

template <class Options>
requires requires(Options options) { options.betas; }
Names state_for(const char* op, const Options& options) {
  const auto [first, second] = options.betas;
  check_option(first >= 0 && first < 1, op, "betas.first", first, "at least 0 and below 1");
  check_option(second >= 0 && second < 1, op, "betas.second", second, "at least 0 and below 1");
  return {"exp_avg", "exp_avg_sq"};
}

Names state_for(const char* op, const RMSpropOptions& options) {
  check_fraction(op, "alpha", options.alpha);
  Names names{"square_avg"};
  if (options.centered) names.emplace_back("grad_avg");
  if (options.momentum != 0) names.emplace_back("momentum_buffer");
  return names;
}

Names state_for(const char* op, const AdagradOptions& options) {
  check_non_negative(op, "lr_decay", options.lr_decay);
  check_non_negative(op, "initial_accumulator_value", options.initial_accumulator_value);
  return {"sum"};
}

/// Has each of a built-in optimizer's groups checked, now and when it is added.
template <class Options>
void build_in(const char* op, const Options& common, const Optimizer& optimizer) {
  OptimizerState& state = OptimizerState::of(optimizer);
  state.admit = [op, common](const ParameterGroup& group, Names& names) {
    const Options options = in_group(common, group);
    check_non_negative(op, "weight_decay", options.weight_decay);
    if constexpr (requires { options.momentum; }) check_non_negative(op, "momentum", options.momentum);
    if constexpr (requires { options.eps; }) check_non_negative(op, "eps", options.eps);
    // Only a momentum differs between groups, and its state comes last.
    if (Names needed = state_for(op, options); needed.size() > names.size()) names = std::move(needed);
  };
  for (const ParameterGroup& group : state.groups) state.admit(group, state.names);
}

const Tensor& found_inf_of(const Optimizer& optimizer) { return OptimizerState::of(optimizer).found_inf; }

Tensor state_if(bool is_used, const Slot& slot, std::string_view name) { return is_used ? slot.state(name) : Tensor(); }

std::vector<AdamWEntry> adam_entries(std::span<const Slot> slots) {
  std::vector<AdamWEntry> entries;
  entries.reserve(slots.size());
  for (const Slot& slot : slots) {
    entries.push_back({slot.param, slot.grad, slot.state("exp_avg"), slot.state("exp_avg_sq"), slot.step,
                       OptimizerState::skipped(slot)});
  }
  return entries;
}

}  // namespace

SGD::SGD(const ParameterGroups& params, const SGDOptions& options) : Optimizer(params, options.lr), options_(options) {
  build_in("SGD", options, *this);
}

void SGD::update(std::span<const Slot> slots) {
  const SGDOptions options = in_group(options_, group());
  std::vector<SGDEntry> entries;
  entries.reserve(slots.size());
  for (const Slot& slot : slots) {
    entries.push_back({slot.param, slot.grad, state_if(options.momentum != 0, slot, "momentum_buffer"),
                       OptimizerState::skipped(slot)});
  }
  sgd_update(entries, options, found_inf_of(*this));
}

AdamW::AdamW(const ParameterGroups& params, const AdamWOptions& options)
    : Optimizer(params, options.lr), options_(options) {
  build_in("AdamW", options, *this);
}

void AdamW::update(std::span<const Slot> slots) {
  adamw_update(adam_entries(slots), in_group(options_, group()), found_inf_of(*this));
}

Adam::Adam(const ParameterGroups& params, const AdamOptions& options)
    : Optimizer(params, options.lr), options_(options) {
  build_in("Adam", options, *this);
}

void Adam::update(std::span<const Slot> slots) {
  adam_update(adam_entries(slots), in_group(options_, group()), found_inf_of(*this));
}

RMSprop::RMSprop(const ParameterGroups& params, const RMSpropOptions& options)
    : Optimizer(params, options.lr), options_(options) {
  build_in("RMSprop", options, *this);
}

void RMSprop::update(std::span<const Slot> slots) {
  const RMSpropOptions options = in_group(options_, group());
  std::vector<RMSpropEntry> entries;
  entries.reserve(slots.size());
  for (const Slot& slot : slots) {
    entries.push_back({slot.param, slot.grad, slot.state("square_avg"),
                       state_if(options.momentum != 0, slot, "momentum_buffer"),
                       state_if(options.centered, slot, "grad_avg"), OptimizerState::skipped(slot)});
  }
  rmsprop_update(entries, options, found_inf_of(*this));
}

Adagrad::Adagrad(const ParameterGroups& params, const AdagradOptions& options)
    : Optimizer(params, options.lr), options_(options) {
  build_in("Adagrad", options, *this);
  OptimizerState::of(*this).initial_value = options.initial_accumulator_value;
}

void Adagrad::update(std::span<const Slot> slots) {
  std::vector<AdagradEntry> entries;
  entries.reserve(slots.size());
  for (const Slot& slot : slots) {
    entries.push_back({slot.param, slot.grad, slot.state("sum"), slot.step, OptimizerState::skipped(slot)});
  }
  adagrad_update(entries, in_group(options_, group()), found_inf_of(*this));
}

}  // namespace wick::optim
