#pragma once

// What optimizers, schedules and the scaler share.

#include <wick/create.h>
#include <wick/detail/update.h>
#include <wick/optim.h>

#include "src/nn/checks.h"
#include "src/nn/parameter_names.h"
#include "src/nn/schedule_state.h"

namespace wick::detail {

/// A parameter and its state. The state tensors move together with the parameter for as long as the record lives.
struct ParameterRecord {
  Tensor param;
  size_t group;
  std::vector<Tensor> state;  ///< One per name, or none before the first step.
  int64_t steps = 0;          ///< Those that were skipped on the device included.
  Tensor skipped;             ///< How many those are; undefined until a step could be.

  ParameterRecord(const Tensor& given, size_t group) : group(group) { Link::set_directly(param, given); }
  ParameterRecord(ParameterRecord&&) noexcept = default;
  ParameterRecord& operator=(ParameterRecord&&) = delete;
  ~ParameterRecord() {
    for (const Tensor& tensor : state) stop_moving_together(param, tensor);
    stop_moving_together(param, skipped);
  }

  /// Adds a state tensor that is filled with `value`.
  const Tensor& add_state(double value = 0) {
    move_together(param, state.emplace_back(full_like(param, value, {.dtype = state_dtype(param.dtype())})));
    return state.back();
  }
};

/// State that covers all of an optimizer's parameters at once, as that of L-BFGS does.
class JointState {
 public:
  virtual ~JointState() = default;

  /// Adds its entries to a state dict. One that belongs to a parameter has a key from `state_key`.
  virtual void save(const std::vector<ParameterRecord>& records, std::map<std::string, Tensor>& entries) const = 0;
  /// Takes those entries, and returns the state that they describe. That is meaningless if the reader finds a mismatch.
  virtual std::unique_ptr<JointState> load(const std::vector<ParameterRecord>& records, StateReader& reader,
                                           Place place) const = 0;
};

/// Such as "0.exp_avg".
inline std::string state_key(size_t position, const std::string& name) { return std::to_string(position) + "." + name; }

struct OptimizerState {
  std::vector<optim::ParameterGroup> groups;  ///< Each has its `lr`.
  double default_lr = 0;
  /// A built-in rule's check of a new group's settings. It adds the names of any state that they call for.
  std::function<void(const optim::ParameterGroup&, std::vector<std::string>& names)> admit;
  std::vector<std::string> names;
  double initial_value = 0;  ///< What each state tensor starts as.
  std::vector<ParameterRecord> records;
  std::unique_ptr<JointState> joint;  ///< Null for most rules.
  ParameterNames parameter_names;
  Schedules schedules;

  // These two are for the slots that are being updated.
  size_t active_group = 0;
  Tensor found_inf;

  /// Such a rule hands `found_inf` to a kernel.
  bool is_built_in() const { return admit != nullptr; }
  static OptimizerState& of(const optim::Optimizer& optimizer) { return optimizer.state(); }
  static const Tensor& skipped(const optim::Slot& slot) { return slot.record_->skipped; }
};

/// The gradients that there are, each once.
std::vector<Tensor> gradients_of(const std::vector<Tensor>& parameters);

}  // namespace wick::detail
