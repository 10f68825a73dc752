// Optimizer steps. Every entry is checked before any is changed.

#include <algorithm>
#include <cmath>

#include <wick/detail/update.h>

#include "kernels/element.h"
#include "src/core/layout.h"
#include "src/ops/autocast.h"
#include "src/tensor/write.h"

namespace wick::detail {
namespace {

void check_signal(const char* name, const Tensor& signal, DType dtype) {
  WICK_CHECK(!signal.defined() || (signal.dtype() == dtype && signal.numel() == 1), value, name, " is ", signal.dtype(),
             signal.shape(), ", but it must be one ", dtype);
}

View view_if_defined(const Tensor& tensor) { return tensor.defined() ? view_of(tensor) : View{}; }

class Step {
 public:
  Step(size_t entries, const Tensor& found_inf) : found_inf_(found_inf) {
    check_signal("found_inf", found_inf, float32);
    jobs_.reserve(entries);
  }

  /// `arrays` are the parameter, its gradient, and the state that the rule uses.
  void add(std::initializer_list<const Tensor*> arrays, int64_t step, const Tensor& skipped) {
    const TensorImpl& param = impl(**arrays.begin());
    check_floating_point(param);
    check_signal("skipped", skipped, int64);
    for (const Tensor* signal : {&found_inf_, &skipped}) {
      if (signal->defined()) check_same_device(param, impl(*signal));
    }
    Job job{.device = param.device(), .dtype = param.dtype, .step = step};
    job.slot.count = param.numel;
    int position = 0;
    for (const Tensor* array : arrays) {
      const TensorImpl& given = impl(*array);
      WICK_CHECK(given.shape == param.shape, shape, "a parameter of shape ", param.shape, " has ",
                 position == gradient ? "a gradient" : "state", " of shape ", given.shape, "; they must be equal");
      if (position == gradient) check_same_dtype(param, given);
      WICK_CHECK(position <= gradient || given.dtype == state_dtype(param.dtype), dtype, "a ", param.dtype,
                 " parameter has ", given.dtype, " state, but that must be ", state_dtype(param.dtype));
      check_same_device(param, given);
      const View view =
          accessing(operand(*array, position != gradient), position == gradient ? Access::read : Access::write);
      job.slot.data[position] = view.data;
      job.slot.storage[position++] = view.storage;
    }
    if (param.numel == 0) return;
    keep_copy_fresh(**arrays.begin(), job.slot);
    if (skipped.defined()) {
      job.slot.skipped = {writing(skipped).data, impl(skipped).storage.get()};
      written_.push_back(job.slot.skipped.storage);
    }
    jobs_.push_back(job);
  }

  /// One back-end call for each group of a device, a dtype and a step count.
  void run(UpdateSettings settings) {
    check_apart();
    if (!settle_on_cpu()) return;
    std::vector<UpdateSlot> slots;
    slots.reserve(jobs_.size());
    while (!jobs_.empty()) {
      const Job first = jobs_.front();
      slots.clear();
      std::erase_if(jobs_, [&](const Job& job) {
        if (job.device != first.device || job.dtype != first.dtype || job.step != first.step) return false;
        slots.push_back(job.slot);
        return true;
      });
      settings.step = first.step;
      backend(first.device).update(first.device, first.dtype, slots, settings, view_if_defined(found_inf_));
    }
    for (const auto& [original, copy] : write_backs_) write_elements(original, copy);
    for (Storage* storage : written_) storage->bump_version();
  }

 private:
  static constexpr int gradient = 1;

  struct Job {
    Device device;
    DType dtype;
    int64_t step;
    UpdateSlot slot = {};
  };

  /// `array` if it is contiguous, else a copy that stands in for it.
  const Tensor& operand(const Tensor& array, bool is_written) {
    if (is_written) {
      check_not_read_only(array);
      written_.push_back(impl(array).storage.get());
    }
    if (array.is_contiguous()) return array;
    if (!is_written) return copies_.emplace_back(packed(array));
    check_writable(array);
    return write_backs_.emplace_back(array, packed(array)).second;
  }

  /// Has the step also write the 16-bit copy that autocast keeps, if there is one.
  void keep_copy_fresh(const Tensor& param, UpdateSlot& slot) {
    Tensor copy = cached_copy(param);
    if (!copy.defined()) return;
    written_.push_back(impl(copy).storage.get());
    if (param.device().is_cuda() && param.dtype() == float32 && param.is_contiguous()) {
      slot.copy = {impl(copy).data(Access::write), written_.back()};
      slot.copy_dtype = copy.dtype();
      copies_.push_back(std::move(copy));
    } else {
      write_backs_.emplace_back(std::move(copy), param);
    }
  }

  /// The CPU's kernels take plain numbers, so `found_inf` and the skipped steps are read here. Returns whether the step
  /// is to run.
  bool settle_on_cpu() {
    const bool skips = found_inf_.defined() && found_inf_.device().is_cpu() && found_inf_.item<bool>();
    for (Job& job : jobs_) {
      auto* skipped = static_cast<int64_t*>(job.slot.skipped.data);
      if (!job.device.is_cpu() || skipped == nullptr) continue;
      if (skips) ++*skipped;
      job.step -= *skipped;
    }
    return !skips;
  }

  /// One kernel writes all the arrays at once, so two that share memory would race.
  void check_apart() const {
    std::vector<std::pair<uintptr_t, size_t>> ranges;
    ranges.reserve(written_.size());
    for (const Job& job : jobs_) {
      for (int i = 0; i < UpdateSlot::arrays; ++i) {
        if (i == gradient || job.slot.data[i] == nullptr) continue;
        const DType dtype = i < gradient ? job.dtype : state_dtype(job.dtype);
        ranges.emplace_back(reinterpret_cast<uintptr_t>(job.slot.data[i]), job.slot.count * element_size(dtype));
      }
    }
    std::sort(ranges.begin(), ranges.end());
    for (size_t i = 1; i < ranges.size(); ++i) {
      WICK_CHECK(ranges[i - 1].first + ranges[i - 1].second <= ranges[i].first, value,
                 "two parameters or state tensors share memory; list a tied weight once, and give each its own state");
    }
  }

  const Tensor& found_inf_;
  std::vector<Job> jobs_;
  std::vector<Storage*> written_;
  std::vector<Tensor> copies_;
  std::vector<std::pair<Tensor, Tensor>> write_backs_;  ///< Targets and sources, in the order to copy them.
};

void check_setting(const char* name, double setting, double end = INFINITY) {
  WICK_CHECK(setting >= 0 && setting < end, value, name, " is ", setting, ", but it must be in [0, ", end, ")");
}

void adam_step(std::span<const AdamWEntry> entries, const optim::AdamWOptions& options, const Tensor& found_inf,
               bool decays_gradient) {
  check_setting("lr", options.lr);
  check_setting("betas.first", options.betas.first, 1);
  check_setting("betas.second", options.betas.second, 1);
  check_setting("eps", options.eps);
  check_setting("weight_decay", options.weight_decay);
  Step step(entries.size(), found_inf);
  for (const AdamWEntry& entry : entries) {
    WICK_CHECK(entry.step >= 1, value, "the step is ", entry.step, ", but steps count from 1");
    step.add({&entry.param, &entry.grad, &entry.exp_avg, &entry.exp_avg_sq}, entry.step, entry.skipped);
  }
  step.run({.rule = kernels::UpdateRule::adamw,
            .decays_gradient = decays_gradient,
            .lr = options.lr,
            .weight_decay = options.weight_decay,
            .beta1 = options.betas.first,
            .beta2 = options.betas.second,
            .eps = options.eps});
}

}  // namespace

void sgd_update(std::span<const SGDEntry> entries, const optim::SGDOptions& options, const Tensor& found_inf) {
  const Call call("sgd_update");
  check_setting("lr", options.lr);
  check_setting("momentum", options.momentum);
  check_setting("weight_decay", options.weight_decay);
  WICK_CHECK(!options.nesterov || options.momentum > 0, value, "nesterov needs a momentum above 0");
  Step step(entries.size(), found_inf);
  for (const SGDEntry& entry : entries) {
    if (options.momentum == 0) {
      step.add({&entry.param, &entry.grad}, 1, entry.skipped);
    } else {
      step.add({&entry.param, &entry.grad, &entry.momentum_buffer}, 1, entry.skipped);
    }
  }
  step.run({.rule = kernels::UpdateRule::sgd,
            .nesterov = options.nesterov,
            .lr = options.lr,
            .weight_decay = options.weight_decay,
            .beta1 = options.momentum});
}

void adamw_update(std::span<const AdamWEntry> entries, const optim::AdamWOptions& options, const Tensor& found_inf) {
  const Call call("adamw_update");
  adam_step(entries, options, found_inf, /*decays_gradient=*/false);
}

void adam_update(std::span<const AdamWEntry> entries, const optim::AdamOptions& options, const Tensor& found_inf) {
  const Call call("adam_update");
  adam_step(entries, {options.lr, options.betas, options.eps, options.weight_decay}, found_inf,
            /*decays_gradient=*/true);
}

}  // namespace wick::detail
