#pragma once

// How schedules and loaded state together decide an optimizer's learning rates.
//
// Suppose that a run starts at a rate of 0.1, decays to 0.01 and is saved. If the program loads the optimizer and then
// builds its schedule, that schedule must start from 0.1, or the decay would be applied twice.
//
// - The optimizer's state dict records the base rates and the step that its rates came from. A schedule that is built
//   after a load starts from those base rates.
// - An optimizer's schedules form a chain, in the order in which they were made. Each multiplies the rates from the one
//   before it, and the last one's rates go to the optimizer.
// - A schedule that follows a metric has no curve. Its factors are the cuts that it has made so far.
// - If the right rate cannot be known, the next step throws.

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <wick/optim.h>

#include "src/nn/checks.h"

namespace wick::detail {

using Rates = std::vector<double>;  ///< One for each group.

/// How an optimizer's rates came about.
struct RateOrigin {
  std::optional<Rates> base_lrs = {};  ///< Unknown after several schedules, and in the state of version 1.
  std::optional<int64_t> step = {};    ///< Those of all its schedules together. Unknown in version 1.
};

/// The rates in an optimizer's state dict.
struct SavedRates {
  Rates lrs;
  RateOrigin origin;

  static SavedRates read(StateReader& reader, size_t groups);
};

/// The optimizer's side.
class Schedules {
 public:
  std::map<std::string, Tensor> save_rates(const std::vector<optim::ParameterGroup>& groups) const;
  void load_rates(SavedRates saved, std::vector<optim::ParameterGroup>& groups);
  void note_set_by_hand(const std::vector<optim::ParameterGroup>& groups);
  /// To call before each of the optimizer's steps. Throws if a schedule would set wrong rates.
  void note_step();

 private:
  friend struct ScheduleState;

  /// Whether rates were loaded that no schedule has caught up with.
  bool is_ahead_of_chain() const;
  /// The steps of all schedules together, so that none can be left out of a load unnoticed.
  int64_t chain_steps() const;
  /// To call when the chain has changed the rates or taken a step.
  void note_origin();

  std::vector<ScheduleState*> chain_;
  std::optional<RateOrigin> origin_;  ///< Unset if no schedule has had a part in the rates.
  std::optional<SavedRates> loaded_;  ///< Kept from a load until the optimizer's next step.
};

/// The schedule's side.
struct ScheduleState {
  /// `curve` is empty for a schedule that follows a metric.
  ScheduleState(const std::shared_ptr<OptimizerState>& optimizer, optim::Curve curve);
  ~ScheduleState();
  ScheduleState(const ScheduleState&) = delete;
  ScheduleState& operator=(const ScheduleState&) = delete;

  int64_t step() const { return step_; }
  const Rates& base_lrs() const { return base_lrs_; }
  const Rates& factors() const { return factors_; }

  /// Takes in the groups that the optimizer has gained.
  void adopt_groups();
  /// Moves on by one step of the curve.
  void advance();
  /// Moves on by one step, at which each group's present rate becomes `cut(rate)`.
  void advance(const std::function<double(double rate)>& cut);
  /// `factors` is for a schedule with no curve.
  void load(int64_t step, Rates base_lrs, Rates factors = {});

 private:
  friend class Schedules;

  Rates factors_at(int64_t step) const;
  /// Returns the optimizer, or throws if this schedule cannot take a step.
  std::shared_ptr<OptimizerState> checked_optimizer() const;
  void count_step(Schedules& schedules);
  void check_base() const;
  /// Passes this schedule's rates down the chain, and on to the optimizer.
  void apply(OptimizerState& optimizer);

  std::weak_ptr<OptimizerState> optimizer_;
  optim::Curve curve_;
  Rates base_lrs_;
  int64_t step_ = 0;
  Rates factors_;
  bool is_loaded_ = false;              ///< Since its last step.
  const char* base_problem_ = nullptr;  ///< Why `base_lrs_` cannot be used unless a load replaces them.
};

}  // namespace wick::detail
