// L-BFGS: the loop of its step, and its saved state. It treats all parameters as one long vector.
//
// Everything that the host must know of a point comes back in one read, the products of curvature.h included. So the
// host waits once for each loss, and the number of kernels does not grow with the history.

#include <algorithm>
#include <cmath>
#include <numeric>

#include <wick/autocast.h>
#include <wick/autograd.h>
#include <wick/ops.h>

#include "src/nn/curvature.h"
#include "src/nn/line_search.h"
#include "src/nn/optimizer_state.h"

namespace wick {

using namespace detail;

/// What lasts from one step to the next.
class detail::QuasiNewton final : public JointState {
 public:
  explicit QuasiNewton(const optim::LBFGSOptions& options) : options(options) {}

  void save(const std::vector<ParameterRecord>& records, std::map<std::string, Tensor>& entries) const override;
  std::unique_ptr<JointState> load(const std::vector<ParameterRecord>& records, StateReader& reader,
                                   Place place) const override;

  const optim::LBFGSOptions options;
  int64_t iterations = 0, evaluations = 0;
  Curvature curvature;
  // The parameters lie `distance` times `direction` from the point that had `start_gradient`. The two tensors are
  // undefined until the first iteration.
  Tensor direction, start_gradient;
  double distance = 0;
};

namespace {

/// The optimizer's own ops ignore the modes in which the closure runs.
struct PlainArithmetic {
  NoGrad no_grad;
  Autocast off{std::nullopt};
};

void check_alike_for_lbfgs(const std::vector<ParameterRecord>& records) {
  const Tensor& first = records[0].param;
  for (const ParameterRecord& record : records) {
    if (record.param.dtype() != state_dtype(record.param.dtype())) {
      throw Error(ErrorKind::dtype, "LBFGS: a parameter is " + summary_of(record.param) +
                                        ", which would round its small moves away; keep them in float32 or float64.");
    }
    if (record.param.dtype() == first.dtype() && record.param.device() == first.device()) continue;
    throw Error(ErrorKind::value, "LBFGS: one parameter is " + summary_of(first) + " and another is " +
                                      summary_of(record.param) + "; give them all one dtype and device.");
  }
}

/// What the host knows of the point where the parameters are. The *change* is its gradient less `start_gradient`.
struct Measurement {
  double loss = 0;
  Tensor gradient;
  Tensor change;
  double largest_gradient = 0, largest_direction = 0;
  double gradient_square = 0, gradient_by_change = 0, gradient_by_direction = 0;
  double change_square = 0, change_by_direction = 0;
  PairProducts of_gradient, of_change;

  bool is_finite() const { return std::isfinite(loss) && std::isfinite(gradient_square); }
};

/// One call of `LBFGS::step`.
class LbfgsStep {
 public:
  LbfgsStep(optim::Optimizer& optimizer, QuasiNewton& state, const std::function<Tensor()>& closure, Place place)
      : optimizer_(optimizer),
        own_(OptimizerState::of(optimizer)),
        state_(state),
        options_(state.options),
        most_evaluations_(state.evaluations + options_.max_eval.value_or(options_.max_iter + options_.max_iter / 4)),
        closure_(closure),
        place_(place) {}

  Tensor run() {
    follow_parameters();
    const Tensor first_loss = evaluate_loss();
    Measurement here = measure(first_loss, flat_gradient());
    check_finite(here);
    for (int64_t iteration = 1; here.largest_gradient > options_.tolerance_grad; ++iteration) {
      const LinePoint start{.loss = here.loss, .slope = turn(here)};
      if (start.slope > -options_.tolerance_change) break;
      const bool is_last = iteration == options_.max_iter;
      if (options_.line_search_fn == optim::LineSearch::strong_wolfe) {
        here = search_line(start, here);
      } else {
        move_to(first_distance(here));
        if (is_last) break;  // The next step may have other data, so it begins with a loss of its own.
        here = measure_anew();
        check_finite(here);
      }
      if (is_last || state_.evaluations >= most_evaluations_) break;
      if (state_.distance * here.largest_direction <= options_.tolerance_change) break;
      if (std::abs(here.loss - start.loss) < options_.tolerance_change) break;
    }
    return first_loss;
  }

 private:
  /// The module may have been moved or converted since the last step.
  void follow_parameters() {
    const Tensor& param = own_.records[0].param;
    for (Tensor* kept : {&state_.direction, &state_.start_gradient, &state_.curvature.pairs}) {
      if (kept->defined()) *kept = kept->to(param.device(), param.dtype(), place_);
    }
  }

  bool is_trained(const Tensor& param) const {
    return param.requires_grad() && !own_.parameter_names.is_dropped(param);
  }

  Tensor evaluate_loss() {
    optimizer_.zero_grad();
    const Tensor loss = closure_();
    ++state_.evaluations;
    if (loss.defined() && loss.numel() == 1) return loss.detach();
    throw Error(ErrorKind::shape,
                "LBFGS: the closure returned " + summary_of(loss) + ", but must return the loss, which is one number.");
  }

  /// What `part` gives for each parameter as one vector, with zeros where it gives nothing. `cat` would take a kernel
  /// for each part, while a step of gradient descent subtracts them all from zeros in one.
  Tensor joined(const std::function<Tensor(const Tensor& param)>& part) const {
    const PlainArithmetic plain;
    const Tensor& first = own_.records[0].param;
    int64_t elements = 0;
    for (const ParameterRecord& record : own_.records) elements += record.param.numel();
    const Tensor negated = zeros({elements}, {.dtype = first.dtype(), .device = first.device()});
    std::vector<SGDEntry> entries;
    entries.reserve(own_.records.size());
    int64_t end = 0;
    for (const ParameterRecord& record : own_.records) {
      const int64_t start = std::exchange(end, end + record.param.numel());
      const Tensor values = part(record.param);
      if (values.defined()) entries.push_back({negated.slice(0, start, end).view(values.shape()), values});
    }
    sgd_update(entries, {.lr = 1});
    return -negated;
  }

  Tensor flat_gradient() const {
    size_t reached = 0;
    Tensor gradient = joined([&](const Tensor& param) {
      Tensor part = is_trained(param) ? param.grad() : Tensor();
      reached += part.defined();
      return part;
    });
    if (reached == 0) {
      throw Error(ErrorKind::autograd,
                  "LBFGS: no parameter has a gradient; call backward() on the loss in the closure.");
    }
    own_.parameter_names.check_suspects(own_.records, reached);
    return gradient;
  }

  Measurement measure_anew() {
    const Tensor loss = evaluate_loss();
    return measure(loss, flat_gradient());
  }

  Measurement measure(const Tensor& loss, const Tensor& gradient) const {
    const PlainArithmetic plain;
    const bool has_moved = state_.direction.defined();
    const Tensor vectors =
        has_moved ? stack({gradient, gradient - state_.start_gradient, state_.direction}) : gradient.expand({3, -1});
    const auto products_with = [&](const Tensor& rows) {
      return sum(rows.unsqueeze(1) * vectors.narrow(0, 0, 2), 2).flatten();
    };
    std::vector<Tensor> parts{loss.to(gradient.device(), place_).flatten(), amax(abs(vectors), 1),
                              products_with(vectors)};
    if (state_.curvature.count() > 0) parts.push_back(products_with(state_.curvature.rows()));
    const std::vector<double> numbers = cat(parts).to_vector<double>(place_);

    Measurement point{.loss = numbers[0],
                      .gradient = gradient,
                      .change = vectors[1],
                      .largest_gradient = numbers[1],
                      .largest_direction = numbers[3],
                      .gradient_square = numbers[4],
                      .gradient_by_change = numbers[5],
                      .gradient_by_direction = numbers[8],
                      .change_square = numbers[7],
                      .change_by_direction = numbers[9],
                      .of_gradient = {},
                      .of_change = {}};
    for (size_t first = 10; first < numbers.size(); first += 4) {
      point.of_gradient.with_move.push_back(numbers[first]);
      point.of_change.with_move.push_back(numbers[first + 1]);
      point.of_gradient.with_change.push_back(numbers[first + 2]);
      point.of_change.with_change.push_back(numbers[first + 3]);
    }
    return point;
  }

  static void check_finite(const Measurement& point) {
    if (point.is_finite()) return;
    throw Error(ErrorKind::value, "LBFGS: the loss is " + number_text(point.loss) + " and its gradient's norm is " +
                                      number_text(std::sqrt(point.gradient_square)) +
                                      ", but both must be finite. If earlier moves led here, lower lr or set "
                                      "line_search_fn to LineSearch::strong_wolfe.");
  }

  /// Remembers the move that led `here`, unless the loss did not curve upwards along it.
  void learn_from(Measurement& here) {
    const double curving = state_.distance * here.change_by_direction;
    if (!state_.direction.defined() || !(curving > 1e-10)) return;
    Curvature& curvature = state_.curvature;
    const int64_t slot = curvature.add(state_.distance * state_.direction, here.change, options_.history_size);
    const auto put = [&](PairProducts& products, double with_move, double with_change) {
      products.with_move.resize(curvature.count());
      products.with_change.resize(curvature.count());
      products.with_move[slot] = with_move;
      products.with_change[slot] = with_change;
    };
    put(here.of_gradient, state_.distance * here.gradient_by_direction, here.gradient_by_change);
    put(here.of_change, curving, here.change_square);
    curvature.products[slot] = here.of_change;
  }

  /// Begins an iteration from `here` in a new direction, and returns the slope along that.
  double turn(Measurement& here) {
    const PlainArithmetic plain;
    learn_from(here);
    const Descent descent = state_.curvature.descent(here.gradient, here.gradient_square, here.of_gradient);
    state_.direction = descent.direction;
    state_.start_gradient = here.gradient;
    state_.distance = 0;
    ++state_.iterations;
    for (ParameterRecord& record : own_.records) record.steps = state_.iterations;
    return descent.slope;
  }

  /// The very first move knows nothing of the curvature, so it is kept short. That takes one more wait.
  double first_distance(const Measurement& here) const {
    if (state_.iterations > 1) return optimizer_.lr();
    const PlainArithmetic plain;
    return optimizer_.lr() * std::min(1.0, 1 / sum(abs(here.gradient)).item<double>(place_));
  }

  Measurement search_line(const LinePoint& start, const Measurement& at_start) {
    start_values_ = joined([](const Tensor& param) { return param; });
    Measurement last;
    std::map<double, Tensor> gradients{{0, at_start.gradient}};  // By distance.
    const auto try_at = [&](double distance) {
      move_to(distance);
      last = measure_anew();
      gradients[distance] = last.gradient;
      return LinePoint{distance, last.loss, last.is_finite() ? last.gradient_by_direction : NAN};
    };
    const int64_t trials = most_evaluations_ - state_.evaluations;
    const LinePoint first = try_at(first_distance(at_start));
    const LinePoint best =
        search_strong_wolfe(start, first, try_at, {trials, options_.tolerance_change / last.largest_direction});
    if (best.distance == state_.distance) return last;
    move_to(best.distance);
    const Tensor& gradient = gradients.at(best.distance);
    last = measure(full({}, 0, {.dtype = gradient.dtype(), .device = gradient.device()}), gradient);
    last.loss = best.loss;
    return last;
  }

  /// Puts the parameters at that distance from the iteration's start. The first move from there is one kernel. A later
  /// one copies the start back first, since moving back would leave rounding errors or NaN behind.
  void move_to(double distance) {
    const PlainArithmetic plain;
    const Tensor uphill = -state_.direction;
    std::vector<SGDEntry> entries;
    entries.reserve(own_.records.size());
    int64_t end = 0;
    for (const ParameterRecord& record : own_.records) {
      const Tensor& param = record.param;
      const int64_t first = std::exchange(end, end + param.numel());
      if (!is_trained(param)) continue;
      if (state_.distance != 0) param.copy_(start_values_.slice(0, first, end).view(param.shape()));
      entries.push_back({param, uphill.slice(0, first, end).view(param.shape())});
    }
    if (distance != 0) sgd_update(entries, {.lr = distance});
    state_.distance = distance;
  }

  optim::Optimizer& optimizer_;
  OptimizerState& own_;
  QuasiNewton& state_;
  const optim::LBFGSOptions& options_;
  const int64_t most_evaluations_;
  const std::function<Tensor()>& closure_;
  const Place place_;
  Tensor start_values_;  ///< The parameters at the start of a line search.
};

}  // namespace

// Each parameter's columns of the long vectors are saved under its own key, so that they follow its name.

void QuasiNewton::save(const std::vector<ParameterRecord>& records, std::map<std::string, Tensor>& entries) const {
  if (iterations == 0) return;
  const PlainArithmetic plain;
  const int64_t count = curvature.count();
  std::vector<double> products;
  for (PairProducts of_slot : curvature.products) {
    for (std::vector<double>* row : {&of_slot.with_move, &of_slot.with_change}) {
      row->resize(count);
      products.insert(products.end(), row->begin(), row->end());
    }
  }
  entries.insert({{"n_iter", tensor(iterations)},
                  {"func_evals", tensor(evaluations)},
                  {"distance", tensor(distance)},
                  {"pair_count", tensor(count)},
                  {"pair_order", tensor(curvature.order)},
                  {"pair_products", tensor(products).view({count, 2, count})}});
  int64_t end = 0;
  for (size_t position = 0; position < records.size(); ++position) {
    const int64_t first = std::exchange(end, end + records[position].param.numel());
    std::vector<Tensor> rows{direction.slice(0, first, end).unsqueeze(0),
                             start_gradient.slice(0, first, end).unsqueeze(0)};
    if (count > 0) rows.push_back(curvature.rows().slice(1, first, end));
    entries.emplace(state_key(position, "history"), cat(rows));
  }
}

std::unique_ptr<JointState> QuasiNewton::load(const std::vector<ParameterRecord>& records, StateReader& reader,
                                              Place place) const {
  auto loaded = std::make_unique<QuasiNewton>(options);
  if (!reader.has("n_iter")) return loaded;
  const PlainArithmetic plain;
  loaded->iterations = static_cast<int64_t>(reader.take_number("n_iter", 1));
  loaded->evaluations = static_cast<int64_t>(reader.take_number("func_evals"));
  loaded->distance = reader.take_number("distance", 0, INFINITY);
  const auto count = static_cast<int64_t>(reader.take_number("pair_count"));
  const Tensor order = reader.take("pair_order", count), products = reader.take("pair_products", {count, 2, count});
  const Tensor& like = records[0].param;
  std::vector<Tensor> columns;
  for (size_t position = 0; position < records.size(); ++position) {
    const Tensor given = reader.take(state_key(position, "history"), {2 + 2 * count, records[position].param.numel()});
    if (given.defined()) columns.push_back(given.to(like.device(), like.dtype(), place));
  }
  if (!order.defined() || !products.defined() || columns.size() < records.size()) return loaded;

  Curvature& curvature = loaded->curvature;
  curvature.order = order.to_vector<int64_t>(place);
  std::vector<int64_t> slots(count);
  std::iota(slots.begin(), slots.end(), 0);
  if (!std::ranges::is_permutation(curvature.order, slots))
    reader.refuse("\"pair_order\" does not name each pair once");
  const std::vector<double> numbers = products.to_vector<double>(place);
  for (auto row = numbers.begin(); row != numbers.end(); row += 2 * count) {
    curvature.products.push_back({{row, row + count}, {row + count, row + 2 * count}});
  }
  const Tensor rows = cat(columns, 1);
  loaded->direction = rows[0].clone();
  loaded->start_gradient = rows[1].clone();
  if (count > 0) curvature.pairs = rows.slice(0, 2).clone().view({count, 2, rows.size(1)});
  return loaded;
}

namespace optim {

LBFGS::LBFGS(const ParameterGroups& params, const LBFGSOptions& options) : Optimizer(params, options.lr) {
  const auto check_count = [](const char* name, int64_t count) {
    check_option(count >= 1 && count <= int64_t{1} << 60, "LBFGS", name, static_cast<double>(count), "from 1 to 2^60");
  };
  check_count("max_iter", options.max_iter);
  check_count("max_eval", options.max_eval.value_or(1));
  check_count("history_size", options.history_size);
  check_non_negative("LBFGS", "tolerance_grad", options.tolerance_grad);
  check_non_negative("LBFGS", "tolerance_change", options.tolerance_change);
  OptimizerState& own = OptimizerState::of(*this);
  own.admit = [](const ParameterGroup&, std::vector<std::string>&) {
    throw Error(ErrorKind::value,
                "LBFGS: it was given a second group, but moves all its parameters as one vector; give it one list.");
  };
  if (own.groups.size() > 1) own.admit(own.groups[1], own.names);
  check_alike_for_lbfgs(own.records);
  own.joint = std::make_unique<QuasiNewton>(options);
}

QuasiNewton& LBFGS::search() const { return static_cast<QuasiNewton&>(*OptimizerState::of(*this).joint); }

Tensor LBFGS::step(const std::function<Tensor()>& closure, Place place) {
  OptimizerState& own = OptimizerState::of(*this);
  if (!closure) throw Error(ErrorKind::value, "LBFGS: the closure is an empty function.");
  own.parameter_names.check("step", own.records);
  own.schedules.note_step();
  check_alike_for_lbfgs(own.records);
  return LbfgsStep(*this, search(), closure, place).run();
}

void LBFGS::update(std::span<const Slot> /*slots*/) {
  throw Error(
      ErrorKind::value,
      "LBFGS: it computes the loss several times in a step, so call its step(closure). A GradScaler cannot step it.");
}

int64_t LBFGS::iteration_count() const { return search().iterations; }
int64_t LBFGS::evaluation_count() const { return search().evaluations; }

}  // namespace optim
}  // namespace wick
