// The schedule that follows a metric.

#include <algorithm>
#include <cmath>

#include <wick/create.h>

#include "src/nn/optimizer_state.h"

namespace wick::optim {

using namespace detail;

ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer, const Options& options)
    : options_(options), best_(options.mode == PlateauMode::min ? INFINITY : -INFINITY) {
  const char* op = "ReduceLROnPlateau";
  check_option(options.factor >= 0 && options.factor < 1, op, "factor", options.factor, "at least 0 and below 1");
  check_non_negative(op, "patience", static_cast<double>(options.patience));
  check_non_negative(op, "threshold", options.threshold);
  check_non_negative(op, "cooldown", static_cast<double>(options.cooldown));
  check_non_negative(op, "min_lr", options.min_lr);
  check_non_negative(op, "eps", options.eps);
  check_alive(optimizer.state_ != nullptr, "Optimizer");
  state_ = std::make_shared<ScheduleState>(optimizer.state_, Curve());
}

ScheduleState& ReduceLROnPlateau::state() const {
  check_alive(state_ != nullptr, "ReduceLROnPlateau");
  state_->adopt_groups();
  return *state_;
}

bool ReduceLROnPlateau::is_improvement(double metric) const {
  // With the size of the best metric, a negative one must really be beaten too.
  const bool is_relative = options_.threshold_mode == ThresholdMode::rel && std::isfinite(best_);
  const double margin = options_.threshold * (is_relative ? std::abs(best_) : 1);
  return options_.mode == PlateauMode::min ? metric < best_ - margin : metric > best_ + margin;
}

void ReduceLROnPlateau::step(Real metric) {
  const bool has_improved = is_improvement(metric);
  const int64_t bad_steps = has_improved || cooldown_left_ > 0 ? 0 : bad_steps_ + 1;
  const bool cuts = bad_steps > options_.patience;
  state().advance([&](double rate) {
    const double lower = std::max(rate * options_.factor, options_.min_lr);
    return cuts && rate - lower > options_.eps ? lower : rate;
  });
  if (has_improved) best_ = metric;
  bad_steps_ = cuts ? 0 : bad_steps;
  cooldown_left_ = cuts ? int64_t{options_.cooldown} : std::max<int64_t>(cooldown_left_ - 1, 0);
}

int64_t ReduceLROnPlateau::step_count() const { return state().step(); }

std::map<std::string, Tensor> ReduceLROnPlateau::state_dict() const {
  return {{"step", tensor(state().step())},       {"base_lrs", tensor(state().base_lrs())},
          {"factors", tensor(state().factors())}, {"best", tensor(best_)},
          {"num_bad_epochs", tensor(bad_steps_)}, {"cooldown_counter", tensor(cooldown_left_)}};
}

void ReduceLROnPlateau::load_state_dict(const std::map<std::string, Tensor>& entries, Place place) {
  StateReader reader(entries, place);
  const int64_t groups = std::ssize(state().base_lrs());
  const auto step = static_cast<int64_t>(reader.take_number("step"));
  Rates base_lrs = reader.take_numbers("base_lrs", groups), factors = reader.take_numbers("factors", groups, 0, 1);
  const double best = reader.take_number("best", -INFINITY, INFINITY);
  const double bad_steps = reader.take_number("num_bad_epochs"), cooldown_left = reader.take_number("cooldown_counter");
  reader.finish("schedule");
  state_->load(step, std::move(base_lrs), std::move(factors));
  best_ = best;
  bad_steps_ = static_cast<int64_t>(bad_steps);
  cooldown_left_ = static_cast<int64_t>(cooldown_left);
}

}  // namespace wick::optim
