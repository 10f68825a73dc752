#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <wick/tensor.h>
#include <wick/update.h>

namespace WICK_API wick {

namespace detail {
struct ParameterRecord;
}

namespace optim {

/// One parameter in one step.
class Slot {
 public:
  Tensor param;
  Tensor grad;
  int64_t step = 1;  ///< Which step of this parameter this is, from 1.

  /// The state of that name, to update in place: zeros like the parameter at first.
  const Tensor& state(std::string_view name) const;

 private:
  friend class Optimizer;
  const detail::ParameterRecord* record_ = nullptr;
};

/// The base of all optimizers. It keeps each parameter's state, which follows the parameter from device to device.
///
///     struct Adagrad : optim::Optimizer {
///       Adagrad(const std::vector<Tensor>& params, double lr) : Optimizer(params, lr, {"sum"}) {}
///       void update(std::span<const optim::Slot> slots) override {
///         for (const optim::Slot& slot : slots) {
///           const Tensor& sum = slot.state("sum").add_(square(slot.grad));
///           slot.param.sub_(lr() * slot.grad / (sqrt(sum) + 1e-10));
///         }
///       }
///     };
class Optimizer {
 public:
  virtual ~Optimizer();

  /// Updates every parameter that requires a gradient and has one. Does not wait for the GPU.
  void step();
  /// Makes the gradients undefined, which launches nothing.
  void zero_grad();

  double lr() const { return lr_; }
  void set_lr(double lr);
  std::vector<Tensor> parameters() const;

  /// "lr", and for each parameter that has had a step, by its position: "0.step" and aliases such as "0.exp_avg".
  std::map<std::string, Tensor> state_dict() const;
  /// Replaces the learning rate and all state by copies, each on its parameter's device. On a mismatch it lists them
  /// all and changes nothing.
  void load_state_dict(const std::map<std::string, Tensor>& state, Place place = Place::here());

 protected:
  /// `params` are floating-point leaves; one that is given twice counts once. `state_names` are the tensors to keep for
  /// each.
  Optimizer(const std::vector<Tensor>& params, double lr, const std::vector<std::string>& state_names = {});
  Optimizer(Optimizer&& other) noexcept;
  Optimizer& operator=(Optimizer&& other) noexcept;

  /// Your rule. `step()` calls it under `NoGrad`, unless there is nothing to update.
  virtual void update(std::span<const Slot> slots) = 0;

 private:
  std::vector<detail::ParameterRecord> records_;
  std::vector<Slot> slots_;  // Empty between steps; kept for its capacity.
  double lr_ = 0;
};

/// Gradient descent, with one kernel for all parameters. With momentum, its state is "momentum_buffer".
class SGD : public Optimizer {
 public:
  explicit SGD(const std::vector<Tensor>& params, const SgdOptions& options = {});

 private:
  void update(std::span<const Slot> slots) override;

  SgdOptions options_;
  std::vector<SgdEntry> entries_;
};

/// Adam with decoupled weight decay, with one kernel for all parameters. Its state is "exp_avg" and "exp_avg_sq".
class AdamW : public Optimizer {
 public:
  explicit AdamW(const std::vector<Tensor>& params, const AdamWOptions& options = {});

 private:
  void update(std::span<const Slot> slots) override;

  AdamWOptions options_;
  std::vector<AdamWEntry> entries_;
};

/// Adam with weight decay in the gradient. Its state is that of `AdamW`.
class Adam : public Optimizer {
 public:
  explicit Adam(const std::vector<Tensor>& params, const AdamOptions& options = {});

 private:
  void update(std::span<const Slot> slots) override;

  AdamOptions options_;
  std::vector<AdamWEntry> entries_;
};

}  // namespace optim
}  // namespace wick
