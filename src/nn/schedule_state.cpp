#include "src/nn/schedule_state.h"

#include <algorithm>
#include <cmath>

#include "src/nn/optimizer_state.h"

namespace wick::detail {
namespace {

using Groups = std::vector<optim::ParameterGroup>;

constexpr const char* step_key = "schedule_step";

/// Such as "lr" for the first group and "lr.1" for the second.
std::string key_of(const std::string& name, size_t group) {
  return group == 0 ? name : name + "." + std::to_string(group);
}

Rates rates_of(const Groups& groups) {
  Rates rates;
  rates.reserve(groups.size());
  for (const optim::ParameterGroup& group : groups) rates.push_back(*group.lr);
  return rates;
}

void set_rates(Groups& groups, const Rates& rates) {
  for (size_t group = 0; group < rates.size(); ++group) groups[group].lr = rates[group];
}

/// Gives `rates` those of the groups that it lacks.
void extend(Rates& rates, const Groups& groups) {
  while (rates.size() < groups.size()) rates.push_back(*groups[rates.size()].lr);
}

}  // namespace

SavedRates SavedRates::read(StateReader& reader, size_t groups) {
  const auto take_rates = [&](const char* name) {
    Rates rates(groups);
    for (size_t group = 0; group < groups; ++group) rates[group] = reader.take_number(key_of(name, group));
    return rates;
  };
  SavedRates saved{take_rates("lr"), {}};
  if (reader.has("base_lr")) saved.origin.base_lrs = take_rates("base_lr");
  if (reader.has(step_key)) saved.origin.step = static_cast<int64_t>(reader.take_number(step_key));
  return saved;
}

std::map<std::string, Tensor> Schedules::save_rates(const Groups& groups) const {
  RateOrigin origin = origin_.value_or(RateOrigin{Rates(), 0});
  if (origin.base_lrs) extend(*origin.base_lrs, groups);
  std::map<std::string, Tensor> entries;
  for (size_t group = 0; group < groups.size(); ++group) {
    entries.emplace(key_of("lr", group), tensor(*groups[group].lr));
    if (origin.base_lrs) entries.emplace(key_of("base_lr", group), tensor((*origin.base_lrs)[group]));
  }
  if (origin.step) entries.emplace(step_key, tensor(*origin.step));
  return entries;
}

void Schedules::load_rates(SavedRates saved, Groups& groups) {
  for (ScheduleState* schedule : chain_) schedule->adopt_groups();
  // Rates that are still those that the program gives the optimizer have not decayed.
  if (!saved.origin.step && !origin_ && saved.lrs == rates_of(groups)) saved.origin.base_lrs = saved.lrs;
  set_rates(groups, saved.lrs);
  origin_ = saved.origin;
  loaded_ = std::move(saved);
}

void Schedules::note_set_by_hand(const Groups& groups) {
  loaded_.reset();
  if (chain_.empty()) origin_.reset();
  if (chain_.size() != 1 || chain_[0]->curve_) return;
  // No curve will replace these rates, so they are what later cuts start from.
  chain_[0]->base_lrs_ = rates_of(groups);
  chain_[0]->factors_.assign(groups.size(), 1);
  chain_[0]->base_problem_ = nullptr;
  note_origin();
}

int64_t Schedules::chain_steps() const {
  int64_t steps = 0;
  for (const ScheduleState* schedule : chain_) steps += schedule->step_;
  return steps;
}

void Schedules::note_origin() {
  origin_ = RateOrigin{.step = chain_steps()};
  if (chain_.size() == 1 && chain_[0]->base_problem_ == nullptr) origin_->base_lrs = chain_[0]->base_lrs_;
}

bool Schedules::is_ahead_of_chain() const {
  if (!loaded_ || chain_.empty()) return loaded_.has_value();
  return !std::ranges::all_of(chain_, &ScheduleState::is_loaded_) && chain_steps() < loaded_->origin.step.value_or(0);
}

void Schedules::note_step() {
  for (const ScheduleState* schedule : chain_) schedule->check_base();
  if (!chain_.empty() && is_ahead_of_chain()) {
    throw Error(ErrorKind::value, "step: this optimizer was loaded from step " + std::to_string(*loaded_->origin.step) +
                                      " of a schedule, but its schedule is at step " + std::to_string(chain_steps()) +
                                      ". Load each schedule too. To start a new one instead, call set_lr() after the "
                                      "load, and then build it.");
  }
  loaded_.reset();
}

ScheduleState::ScheduleState(const std::shared_ptr<OptimizerState>& optimizer, optim::Curve curve)
    : optimizer_(optimizer), curve_(std::move(curve)), base_lrs_(rates_of(optimizer->groups)), factors_(factors_at(0)) {
  Schedules& schedules = optimizer->schedules;
  if (schedules.is_ahead_of_chain()) {
    if (const std::optional<Rates>& saved = schedules.loaded_->origin.base_lrs) {
      std::copy(saved->begin(), saved->end(), base_lrs_.begin());
    } else {
      base_problem_ = "its optimizer was loaded with rates that may have decayed already";
    }
  } else {
    schedules.loaded_.reset();
    if (schedules.origin_ && schedules.origin_->step > 0 && base_lrs_ == Rates(base_lrs_.size(), 0)) {
      base_problem_ = "an earlier schedule has brought the rates down to 0, where this one would keep them";
    }
  }
  schedules.chain_.push_back(this);
  apply(*optimizer);
}

ScheduleState::~ScheduleState() {
  const std::shared_ptr<OptimizerState> optimizer = optimizer_.lock();
  if (!optimizer) return;
  std::vector<ScheduleState*>& chain = optimizer->schedules.chain_;
  if (!optimizer->schedules.is_ahead_of_chain() && this == chain.back()) optimizer->schedules.loaded_.reset();
  // One that is replaced before it was ever used leaves its factor out of the rates of the next.
  if (step_ == 0 && !is_loaded_ && this != chain.back() && !optimizer->schedules.loaded_) {
    factors_.assign(factors_.size(), 1);
    apply(*optimizer);
  }
  std::erase(chain, this);
}

Rates ScheduleState::factors_at(int64_t step) const {
  const double factor = curve_ ? curve_(step) : 1;
  if (!std::isfinite(factor) || factor < 0) {
    check_non_negative("Schedule", ("the curve at step " + std::to_string(step)).c_str(), factor);
  }
  Rates factors(base_lrs_.size(), factor);
  return factors;
}

void ScheduleState::check_base() const {
  if (base_problem_ == nullptr) return;
  throw Error(ErrorKind::value, std::string("Schedule: ") + base_problem_ +
                                    ". Load the schedule's state too, or give the optimizer the rate to start from "
                                    "with set_lr() before you build the schedule.");
}

void ScheduleState::adopt_groups() {
  const std::shared_ptr<OptimizerState> optimizer = optimizer_.lock();
  if (!optimizer) return;
  for (ScheduleState* schedule : optimizer->schedules.chain_) {
    extend(schedule->base_lrs_, optimizer->groups);
    // A curve applies to a new group too, but earlier cuts do not.
    schedule->factors_.resize(optimizer->groups.size(), schedule->curve_ ? double{schedule->factors_[0]} : 1);
  }
}

void ScheduleState::apply(OptimizerState& optimizer) {
  adopt_groups();
  const std::vector<ScheduleState*>& chain = optimizer.schedules.chain_;
  Rates rates = base_lrs_;
  for (auto next = std::find(chain.begin(), chain.end(), this); next != chain.end(); ++next) {
    (*next)->base_lrs_ = rates;
    for (size_t group = 0; group < rates.size(); ++group) rates[group] *= (*next)->factors_[group];
  }
  set_rates(optimizer.groups, rates);
  optimizer.schedules.note_origin();
}

std::shared_ptr<OptimizerState> ScheduleState::checked_optimizer() const {
  std::shared_ptr<OptimizerState> optimizer = optimizer_.lock();
  if (!optimizer) throw Error(ErrorKind::value, "Schedule: its optimizer is gone; make a new schedule for a new one.");
  check_base();
  return optimizer;
}

void ScheduleState::count_step(Schedules& schedules) {
  // Schedules that were loaded have answered the optimizer's load, whichever steps they go on from.
  if (is_loaded_ && !schedules.is_ahead_of_chain()) schedules.loaded_.reset();
  is_loaded_ = false;
  ++step_;
}

void ScheduleState::advance() {
  const std::shared_ptr<OptimizerState> optimizer = checked_optimizer();
  factors_ = factors_at(step_ + 1);
  count_step(optimizer->schedules);
  apply(*optimizer);
}

void ScheduleState::advance(const std::function<double(double rate)>& cut) {
  const std::shared_ptr<OptimizerState> optimizer = checked_optimizer();
  Schedules& schedules = optimizer->schedules;
  // The loaded rates already hold the cuts that a schedule which is catching up will make again.
  if (schedules.is_ahead_of_chain()) apply(*optimizer);
  count_step(schedules);
  const auto own_place = std::ranges::find(schedules.chain_, this);
  for (size_t group = 0; group < factors_.size(); ++group) {
    double& rate = *optimizer->groups[group].lr;
    const double old_rate = std::exchange(rate, cut(rate));
    if (rate == old_rate) continue;
    factors_[group] *= rate / old_rate;
    for (auto later = own_place + 1; later != schedules.chain_.end(); ++later)
      (*later)->base_lrs_[group] *= rate / old_rate;
  }
  schedules.note_origin();
}

void ScheduleState::load(int64_t step, Rates base_lrs, Rates factors) {
  factors_ = curve_ ? factors_at(step) : std::move(factors);
  step_ = step;
  base_lrs_ = std::move(base_lrs);
  is_loaded_ = true;
  base_problem_ = nullptr;
  const std::shared_ptr<OptimizerState> optimizer = optimizer_.lock();
  if (!optimizer) return;
  apply(*optimizer);
  // The optimizer's own rates from that step are the true ones, since `set_lr` may have changed them.
  const Schedules& schedules = optimizer->schedules;
  const int64_t steps = schedules.chain_steps();
  if (schedules.loaded_ && schedules.loaded_->origin.step.value_or(steps) == steps) {
    set_rates(optimizer->groups, schedules.loaded_->lrs);
  }
}

}  // namespace wick::detail
