#pragma once

// Optimizers, learning rate schedules, gradient clipping and loss scaling.
//
//     optim::AdamW optimizer(net.parameters(), {.lr = 3e-4});
//     optimizer.zero_grad();
//     mse_loss(net(x), target).backward();
//     optimizer.step();
//
// An optimizer holds the parameters that you give it, not copies of them, and updates them in place. Nothing here waits
// for the GPU unless it says so.

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <wick/optim/options.h>
#include <wick/tensor.h>

namespace WICK_API wick {

namespace detail {
class QuasiNewton;
struct OptimizerState;
struct ParameterRecord;
struct ScheduleState;
}  // namespace detail

namespace optim {

/// Parameters with settings of their own. One that is unset is the optimizer's; one that it does not have is unused.
struct ParameterGroup {
  std::vector<Tensor> params;
  std::optional<double> lr = {};
  std::optional<double> momentum = {};
  std::optional<Betas> betas = {};
  std::optional<double> eps = {};
  std::optional<double> weight_decay = {};
};

/// What an optimizer is given: a list of parameters, or of groups as in `{{.params = a}, {.params = b, .lr = 0.1}}`.
/// Parameters are floating-point leaves. One that is twice in a group counts once, and none may be in two.
struct ParameterGroups {
  ParameterGroups(std::vector<Tensor> params);
  ParameterGroups(std::initializer_list<Tensor> params);
  ParameterGroups(std::vector<ParameterGroup> groups);
  ParameterGroups(std::initializer_list<ParameterGroup> groups);
  ParameterGroups() = default;

  std::vector<ParameterGroup> groups;
};

/// One parameter in one step.
class Slot {
 public:
  Tensor param;
  Tensor grad;       ///< For a 16-bit parameter, your rule gets a float32 copy, so that its square does not round to 0.
  int64_t step = 1;  ///< Which step of this parameter this is, from 1.

  /// The state of that name, to update in place: zeros like the parameter at first, but float32 if that has
  /// 16 bits.
  const Tensor& state(std::string_view name) const;

 private:
  friend class Optimizer;
  friend struct detail::OptimizerState;
  const detail::OptimizerState* optimizer_ = nullptr;
  detail::ParameterRecord* record_ = nullptr;
};

/// The base of all optimizers. It keeps each parameter's state, which follows the parameter from device to device.
///
///     struct Signum : optim::Optimizer {
///       Signum(const optim::ParameterGroups& params, double lr) : Optimizer(params, lr, {"average"}) {}
///       void update(std::span<const optim::Slot> slots) override {
///         for (const optim::Slot& slot : slots) {
///           const Tensor& average = slot.state("average").lerp_(slot.grad, 0.1);
///           slot.param.sub_(lr() * sign(average));
///         }
///       }
///     };
class Optimizer {
 public:
  virtual ~Optimizer();

  /// Updates every parameter that requires a gradient and has one. If `found_inf`, which is one float32, is given and
  /// is not 0, nothing changes, step counts included; only a rule of your own waits to learn that. It throws
  /// if a module has had one of the parameters replaced by a tensor that this optimizer lacks.
  void step(const Tensor& found_inf = {}, Place place = Place::here());
  /// Makes the gradients undefined, which launches nothing.
  void zero_grad();

  /// Adds a last group, as for layers that are thawed later. A schedule takes its rate as the base, from its next step.
  void add_param_group(const ParameterGroup& group);
  int64_t group_count() const;
  /// The learning rate of the first group or, within `update`, of the slots' group.
  double lr() const;
  double lr(Integer group) const;
  /// Sets the rate of all groups, or of one. A `Schedule`'s next step replaces it.
  void set_lr(Real lr, std::optional<Integer> group = {});
  /// Those of all groups, in order.
  std::vector<Tensor> parameters() const;

  /// "lr", with "lr.1" and so on for later groups; and for each parameter that has had a step, by its position:
  /// "0.step", aliases such as "0.exp_avg", and "names.0" with the bytes of its name in its module. "base_lr",
  /// "base_lr.1" and "schedule_step" say how a schedule arrived at the rates. `clone_state` keeps the present values.
  std::map<std::string, Tensor> state_dict() const;
  /// Replaces the learning rates and all state by copies, each on its parameter's device. State goes to the parameter
  /// of its name, and by position only if no name is known here. On a mismatch it lists them all and changes nothing.
  /// An alias that a later step has changed is a mismatch. Waits for numbers that are on a GPU.
  void load_state_dict(const std::map<std::string, Tensor>& entries, Place place = Place::here());

 protected:
  /// `state_names` are the tensors to keep for each parameter.
  Optimizer(const ParameterGroups& params, double lr, const std::vector<std::string>& state_names = {});
  Optimizer(Optimizer&& other) noexcept;
  Optimizer& operator=(Optimizer&& other) noexcept;

  /// Your rule, for slots of one group and device. `step()` calls it under `NoGrad` and with autocast off.
  virtual void update(std::span<const Slot> slots) = 0;
  /// Within `update`: the slots' group.
  const ParameterGroup& group() const;

 private:
  friend class Schedule;
  friend class ReduceLROnPlateau;
  friend struct detail::OptimizerState;

  detail::OptimizerState& state() const;
  void step_slots(std::span<Slot> slots, const Tensor& found_inf);

  std::shared_ptr<detail::OptimizerState> state_;
};

/// Gradient descent, with one kernel for a group's parameters. With momentum, its state is "momentum_buffer".
class SGD : public Optimizer {
 public:
  explicit SGD(const ParameterGroups& params, const SGDOptions& options = {});

 private:
  void update(std::span<const Slot> slots) final;

  SGDOptions options_;
};

/// Adam with decoupled weight decay, with one kernel for a group's parameters. Its state is "exp_avg" and "exp_avg_sq".
class AdamW : public Optimizer {
 public:
  explicit AdamW(const ParameterGroups& params, const AdamWOptions& options = {});

 private:
  void update(std::span<const Slot> slots) final;

  AdamWOptions options_;
};

/// Adam with weight decay in the gradient. Its state is that of `AdamW`.
class Adam : public Optimizer {
 public:
  explicit Adam(const ParameterGroups& params, const AdamOptions& options = {});

 private:
  void update(std::span<const Slot> slots) final;

  AdamOptions options_;
};

/// Divides each gradient by its running root mean square, with one kernel for a group's parameters. Its state is
/// "square_avg", with "grad_avg" if it is centered and "momentum_buffer" if it has momentum.
class RMSprop : public Optimizer {
 public:
  explicit RMSprop(const ParameterGroups& params, const RMSpropOptions& options = {});

 private:
  void update(std::span<const Slot> slots) final;

  RMSpropOptions options_;
};

/// Divides each gradient by the root of the sum of its squares so far, with one kernel for a group's parameters. Its
/// state is "sum".
class Adagrad : public Optimizer {
 public:
  explicit Adagrad(const ParameterGroups& params, const AdagradOptions& options = {});

 private:
  void update(std::span<const Slot> slots) final;

  AdagradOptions options_;
};

/// Limited-memory BFGS, for a smooth loss over all of the data. Its parameters are one group on one device, and are all
/// float32 or all float64.
///
///     optim::LBFGS optimizer(net.parameters(), {.line_search_fn = optim::LineSearch::strong_wolfe});
///     optimizer.step([&] {
///       Tensor loss = mse_loss(net(x), target);
///       loss.backward();
///       return loss;
///     });
class LBFGS : public Optimizer {
 public:
  explicit LBFGS(const ParameterGroups& params, const LBFGSOptions& options = {});

  /// Makes up to `max_iter` moves, and returns the loss from before them. `closure` computes the loss, calls its
  /// `backward()` and returns it. The gradients are cleared before each of its calls, and the host waits for the GPU
  /// after each. A line search backs away from a loss that is not finite, and anywhere else such a loss throws.
  Tensor step(const std::function<Tensor()>& closure, Place place = Place::here());
  int64_t iteration_count() const;   ///< The iterations of all steps so far.
  int64_t evaluation_count() const;  ///< How often those steps have called their closures.

 private:
  void update(std::span<const Slot> slots) final;
  detail::QuasiNewton& search() const;
};

/// Scales the gradients in place so that, as one vector, their norm is at most `max_norm`. Returns the norm that they
/// had, on the first one's device. Parameters without a gradient are left out, and one given twice counts once.
Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, Real max_norm, Real norm_type = 2);
/// Clamps each element of the gradients to [-clip_value, clip_value], in place.
void clip_grad_value_(const std::vector<Tensor>& parameters, Real clip_value);

/// The factor of the learning rates after that many steps of a schedule, from 0. It is finite and not negative.
using Curve = std::function<double(int64_t step)>;

/// Falls by the factor `gamma` every `step_size` steps.
Curve step_decay(Integer step_size, Real gamma = 0.1);
/// Half a cosine from 1 down to `final_factor`, which it reaches after `steps` and then keeps.
Curve cosine(Integer steps, Real final_factor = 0);
/// Rises evenly from `1 / steps` to 1. After `steps`, `then` begins at its own step 0; with none, it stays at 1.
Curve warm_up(Integer steps, Curve then = {});

/// Sets each group's learning rate to the one that it had at first, times a curve. A later schedule on the same
/// optimizer multiplies the rates that the earlier ones give.
class Schedule {
 public:
  /// Sets the rates for step 0. For an optimizer that has just been loaded, it starts from the first rates of the saved
  /// run, and the optimizer refuses to step until this schedule is loaded too, or has been stepped as far.
  Schedule(Optimizer& optimizer, Curve curve);
  Schedule(Schedule&&) noexcept = default;
  Schedule& operator=(Schedule&&) noexcept = default;
  ~Schedule() = default;

  /// Moves on by one. Call it after each of the optimizer's steps or after each epoch, whichever the curve counts.
  void step();
  int64_t step_count() const;

  /// "step" and "base_lrs".
  std::map<std::string, Tensor> state_dict() const;
  /// Sets the rates for the saved step, unless the optimizer has just loaded them. On a mismatch it lists them all and
  /// changes nothing. Waits for numbers that are on a GPU.
  void load_state_dict(const std::map<std::string, Tensor>& entries, Place place = Place::here());

 private:
  detail::ScheduleState& state() const;

  std::shared_ptr<detail::ScheduleState> state_;
};

enum class PlateauMode { min, max };    ///< Whether a lower or a higher metric is better.
enum class ThresholdMode { rel, abs };  ///< Whether a threshold is a fraction of the best metric, or an amount.

struct ReduceLROnPlateauOptions {
  PlateauMode mode = PlateauMode::min;
  double factor = 0.1;
  Integer patience = 10;    ///< How many steps in a row may bring no improvement. The one after them cuts the rates.
  double threshold = 1e-4;  ///< A metric is an improvement if it beats the best one by more than this.
  ThresholdMode threshold_mode = ThresholdMode::rel;
  Integer cooldown = 0;  ///< How many steps after a cut do not count against the patience.
  double min_lr = 0;     ///< No cut takes a rate below this.
  double eps = 1e-8;     ///< A cut that would change a rate by no more than this is left out.
};

/// Multiplies the learning rates by `factor` whenever a metric has stopped improving. Between cuts it leaves them
/// alone, so a rate from `set_lr` stays. It combines with other schedules and with loads as a `Schedule` does.
class ReduceLROnPlateau {
 public:
  using Options = ReduceLROnPlateauOptions;
  explicit ReduceLROnPlateau(Optimizer& optimizer, const Options& options = {});
  ReduceLROnPlateau(ReduceLROnPlateau&&) noexcept = default;
  ReduceLROnPlateau& operator=(ReduceLROnPlateau&&) noexcept = default;
  ~ReduceLROnPlateau() = default;

  /// Takes the next metric, such as an epoch's validation loss. NaN counts as no improvement.
  void step(Real metric);
  int64_t step_count() const;

  /// "step", "base_lrs", "factors", "best", "num_bad_epochs" and "cooldown_counter".
  std::map<std::string, Tensor> state_dict() const;
  /// As for a `Schedule`.
  void load_state_dict(const std::map<std::string, Tensor>& entries, Place place = Place::here());

 private:
  detail::ScheduleState& state() const;
  bool is_improvement(double metric) const;

  Options options_;
  double best_;
  int64_t bad_steps_ = 0;
  int64_t cooldown_left_ = 0;
  std::shared_ptr<detail::ScheduleState> state_;
};

struct GradScalerOptions {
  double init_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  Integer growth_interval = 2000;  ///< How many steps in a row without an overflow make the scale grow.
  bool enabled = true;             ///< If not, the loss is left as it is and every step is taken.
};

/// Loss scaling, which keeps small float16 gradients from rounding to 0. The scale, and the decision to skip a step
/// that overflowed, stay on the device of the loss.
///
///     scaler.scale(loss).backward();
///     scaler.step(optimizer);
///     scaler.update();
class GradScaler {
 public:
  GradScaler();
  explicit GradScaler(const GradScalerOptions& options);
  GradScaler(GradScaler&&) noexcept = default;
  GradScaler& operator=(GradScaler&&) noexcept = default;
  ~GradScaler() = default;

  /// `loss` times the scale, as float32 or wider; `loss` itself if the scaler is not enabled.
  Tensor scale(const Tensor& loss);
  /// Divides the optimizer's gradients, which may not be float16, by the scale. Call it to clip them before `step`.
  void unscale_(const Optimizer& optimizer);
  /// Unscales, unless that is done, and takes the optimizer's step if all its gradients are finite. It waits as that
  /// step does.
  void step(Optimizer& optimizer, Place place = Place::here());
  /// Lowers the scale after an overflow, and raises it after enough steps with none. Call it once all have stepped.
  void update();

  /// An alias of one float32: 1 if the optimizer's gradients overflowed when they were last unscaled, and else 0. What
  /// you write there between `unscale_` and `step` decides, so several processes can agree on it.
  Tensor found_inf(const Optimizer& optimizer) const;
  /// The present scale. Waits for it.
  double get_scale(Place place = Place::here()) const;

  /// Copies of "scale" and "growth_tracker".
  std::map<std::string, Tensor> state_dict() const;
  /// On a mismatch it lists them all and changes nothing. Waits for numbers that are on a GPU.
  void load_state_dict(const std::map<std::string, Tensor>& entries, Place place = Place::here());

 private:
  struct State;
  State& state() const;

  std::shared_ptr<State> state_;
};

}  // namespace optim
}  // namespace wick
