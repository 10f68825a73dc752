#include <cmath>
#include <unordered_set>

#include <wick/autograd.h>
#include <wick/create.h>
#include <wick/optim.h>

#include "src/nn/checks.h"

namespace wick {

/// A parameter and its state. The state tensors are the parameter's companions for as long as the record lives.
struct detail::ParameterRecord {
  Tensor param;
  std::vector<std::string> names;
  std::vector<Tensor> state;  ///< One per name, or none before the first step.
  int64_t steps = 0;

  ParameterRecord(Tensor param, std::vector<std::string> names) : param(std::move(param)), names(std::move(names)) {}
  ParameterRecord(ParameterRecord&&) noexcept = default;
  ParameterRecord& operator=(ParameterRecord&&) = delete;
  ~ParameterRecord() {
    for (const Tensor& tensor : state) param.remove_companion(tensor);
  }

  const Tensor& add_state(const Tensor& tensor) {
    param.add_companion(state.emplace_back(tensor));
    return state.back();
  }
};

namespace optim {

using detail::check_option;
using detail::ParameterRecord;

namespace {

bool is_non_negative(double value) { return std::isfinite(value) && value >= 0; }

void check_non_negative(const char* op, const char* name, double value) {
  check_option(is_non_negative(value), op, name, value, "finite and at least 0");
}

void check_parameter(const Tensor& param, size_t position) {
  const auto refuse = [&](ErrorKind kind, const std::string& problem) {
    throw Error(kind, "Optimizer: parameter " + std::to_string(position) + " is " + problem + ".");
  };
  if (!param.defined()) refuse(ErrorKind::value, "an undefined tensor");
  if (!is_floating_point(param.dtype())) refuse(ErrorKind::dtype, detail::summary_of(param) + ", not floating-point");
  if (!param.is_leaf()) {
    refuse(ErrorKind::autograd,
           "the result of an op, so it collects no gradient; call requires_grad_() last, after any to()");
  }
}

void check_state_names(const std::vector<std::string>& names) {
  std::unordered_set<std::string> used = {"step"};
  for (const std::string& name : names) {
    if (used.insert(name).second) continue;
    throw Error(ErrorKind::value, "Optimizer: the state name \"" + name + "\" is already in use; choose another.");
  }
}

template <class Settings>
void check_adam_options(const char* op, const Settings& options) {
  const auto [first, second] = options.betas;
  check_option(first >= 0 && first < 1, op, "betas.first", first, "at least 0 and below 1");
  check_option(second >= 0 && second < 1, op, "betas.second", second, "at least 0 and below 1");
  check_non_negative(op, "eps", options.eps);
  check_non_negative(op, "weight_decay", options.weight_decay);
}

AdamWEntry adam_entry(const Slot& slot) {
  return {slot.param, slot.grad, slot.state("exp_avg"), slot.state("exp_avg_sq"), slot.step};
}

std::string key_of(size_t position, const std::string& name) { return std::to_string(position) + "." + name; }

/// Clears a vector at the end of a scope, so that no gradient outlives its step.
template <class T>
struct ClearOnExit {
  std::vector<T>& list;
  ~ClearOnExit() { list.clear(); }
};

}  // namespace

const Tensor& Slot::state(std::string_view name) const {
  for (size_t i = 0; record_ != nullptr && i < record_->names.size(); ++i) {
    if (record_->names[i] == name) return record_->state[i];
  }
  throw Error(ErrorKind::value, "state: this optimizer keeps no \"" + std::string(name) +
                                    "\"; list it among the state names that you give to Optimizer's constructor.");
}

Optimizer::Optimizer(const std::vector<Tensor>& params, double lr, const std::vector<std::string>& state_names) {
  if (params.empty()) throw Error(ErrorKind::value, "Optimizer: the list of parameters is empty.");
  set_lr(lr);
  check_state_names(state_names);
  std::unordered_set<const void*> seen;
  for (size_t i = 0; i < params.size(); ++i) {
    check_parameter(params[i], i);
    if (seen.insert(params[i].id()).second) records_.emplace_back(params[i], state_names);
  }
}

Optimizer::Optimizer(Optimizer&& other) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&& other) noexcept = default;
Optimizer::~Optimizer() = default;

void Optimizer::step() {
  const NoGrad no_grad;
  const ClearOnExit<Slot> clear{slots_};
  for (ParameterRecord& record : records_) {
    if (!record.param.requires_grad()) continue;
    Tensor gradient = record.param.grad();
    if (!gradient.defined()) continue;
    while (record.state.size() < record.names.size()) record.add_state(zeros_like(record.param));
    Slot& slot = slots_.emplace_back();
    slot.param = record.param;
    slot.grad = std::move(gradient);
    slot.step = record.steps + 1;
    slot.record_ = &record;
  }
  if (slots_.empty()) return;
  update(slots_);
  for (const Slot& slot : slots_) ++records_[slot.record_ - records_.data()].steps;
}

void Optimizer::zero_grad() {
  for (const ParameterRecord& record : records_) record.param.set_grad({});
}

void Optimizer::set_lr(double lr) {
  check_non_negative("Optimizer", "lr", lr);
  lr_ = lr;
}

std::vector<Tensor> Optimizer::parameters() const {
  std::vector<Tensor> params;
  params.reserve(records_.size());
  for (const ParameterRecord& record : records_) params.push_back(record.param);
  return params;
}

std::map<std::string, Tensor> Optimizer::state_dict() const {
  std::map<std::string, Tensor> state = {{"lr", tensor(lr_)}};
  for (size_t position = 0; position < records_.size(); ++position) {
    const ParameterRecord& record = records_[position];
    if (record.steps == 0) continue;
    state.emplace(key_of(position, "step"), tensor(record.steps));
    for (size_t i = 0; i < record.names.size(); ++i) {
      state.emplace(key_of(position, record.names[i]), record.state[i].detach());
    }
  }
  return state;
}

void Optimizer::load_state_dict(const std::map<std::string, Tensor>& state, Place place) {
  detail::Mismatches mismatches;
  std::map<std::string, Tensor> unread = state;
  const auto take = [&](const std::string& key, const Shape& shape) {
    const auto entry = unread.extract(key);
    if (entry.empty()) mismatches.missing(key);
    return !entry.empty() && mismatches.check_shape(key, entry.mapped(), shape) ? entry.mapped() : Tensor();
  };
  const auto take_number = [&](const std::string& key, double least) {
    const Tensor given = take(key, {});
    const double value = given.defined() ? given.item<double>(place) : least;
    if (value >= least && value < 0x1p53) return value;
    mismatches.add("\"" + key + "\" is " + detail::number_text(value) + ", which is out of range");
    return least;
  };

  // The new records are complete before they replace the old, so that no failure leaves a mixture.
  const NoGrad no_grad;
  const double lr = take_number("lr", 0);
  std::vector<ParameterRecord> loaded;
  for (size_t position = 0; position < records_.size(); ++position) {
    ParameterRecord& record = loaded.emplace_back(records_[position].param, records_[position].names);
    bool has_state = state.contains(key_of(position, "step"));
    for (const std::string& name : record.names) has_state |= state.contains(key_of(position, name));
    if (!has_state) continue;
    record.steps = static_cast<int64_t>(take_number(key_of(position, "step"), 1));
    for (const std::string& name : record.names) {
      const Tensor given = take(key_of(position, name), record.param.shape());
      if (given.defined()) record.add_state(empty_like(record.param)).copy_(given, place);
    }
  }
  for (const auto& [key, tensor] : unread) mismatches.unexpected(key);
  mismatches.throw_if_any("optimizer");
  records_ = std::move(loaded);
  lr_ = lr;
}

SGD::SGD(const std::vector<Tensor>& params, const SgdOptions& options)
    : Optimizer(params, options.lr, std::vector<std::string>(options.momentum != 0 ? 1 : 0, "momentum_buffer")),
      options_(options) {
  check_non_negative("SGD", "momentum", options.momentum);
  check_non_negative("SGD", "weight_decay", options.weight_decay);
  check_option(!options.nesterov || options.momentum > 0, "SGD", "momentum", options.momentum, "above 0 for nesterov");
}

void SGD::update(std::span<const Slot> slots) {
  const ClearOnExit<SgdEntry> clear{entries_};
  for (const Slot& slot : slots) {
    entries_.push_back({slot.param, slot.grad, options_.momentum != 0 ? slot.state("momentum_buffer") : Tensor()});
  }
  options_.lr = lr();
  sgd_update(entries_, options_);
}

AdamW::AdamW(const std::vector<Tensor>& params, const AdamWOptions& options)
    : Optimizer(params, options.lr, {"exp_avg", "exp_avg_sq"}), options_(options) {
  check_adam_options("AdamW", options);
}

void AdamW::update(std::span<const Slot> slots) {
  const ClearOnExit<AdamWEntry> clear{entries_};
  for (const Slot& slot : slots) entries_.push_back(adam_entry(slot));
  options_.lr = lr();
  adamw_update(entries_, options_);
}

Adam::Adam(const std::vector<Tensor>& params, const AdamOptions& options)
    : Optimizer(params, options.lr, {"exp_avg", "exp_avg_sq"}), options_(options) {
  check_adam_options("Adam", options);
}

void Adam::update(std::span<const Slot> slots) {
  const ClearOnExit<AdamWEntry> clear{entries_};
  for (const Slot& slot : slots) entries_.push_back(adam_entry(slot));
  options_.lr = lr();
  adam_update(entries_, options_);
}

}  // namespace optim
}  // namespace wick
