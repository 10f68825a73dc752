// Optimizer steps. Every entry is checked before any is changed.

#include <algorithm>
#include <cmath>

#include <wick/detail/update.h>

#include "kernels/element.h"
#include "src/core/layout.h"
#include "src/ops/autocast.h"
#include "src/tensor/paging.h"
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

  /// `arrays` are the parameter, its gradient, and the rule's state, with null for what the settings do not use.
  void add(std::initializer_list<const Tensor*> arrays, int64_t step, const Tensor& skipped) {
    const TensorImpl& param = impl(**arrays.begin());
    check_floating_point(param);
    check_signal("skipped", skipped, int64);
    for (const Tensor* signal : {&found_inf_, &skipped}) {
      if (signal->defined()) check_same_device(param, impl(*signal));
    }
    Job job{.device = param.device(), .dtype = param.dtype, .step = step};
    int position = 0;
    for (const Tensor* array : arrays) {
      if (array == nullptr) {
        ++position;
        continue;
      }
      const TensorImpl& given = impl(*array);
      WICK_CHECK(given.shape == param.shape, shape, "a parameter of shape ", param.shape, " has ",
                 position == gradient ? "a gradient" : "state", " of shape ", given.shape, "; they must be equal");
      if (position == gradient) check_same_dtype(param, given);
      WICK_CHECK(position <= gradient || given.dtype == state_dtype(param.dtype), dtype, "a ", param.dtype,
                 " parameter has ", given.dtype, " state, but that must be ", state_dtype(param.dtype));
      check_same_device(param, given);
      const bool is_written = position != gradient;
      job.arrays[position++] = flat_array(operand(*array, is_written), is_written ? Access::write : Access::read);
    }
    if (param.numel == 0) return;
    keep_copy_fresh(**arrays.begin(), job);
    if (skipped.defined()) {
      job.skipped = flat_array(skipped, Access::write);
      written_.push_back(job.skipped.storage);
    }
    jobs_.push_back(job);
  }

  /// One back-end call for each group of a device, a dtype and a step count, or several if that is paged.
  void run(UpdateSettings settings) {
    check_apart();
    if (!settle_on_cpu()) return;
    // If any is too large for the GPU, the step then fails before it has changed anything.
    if (Storage::is_any_paged() && !jobs_.empty()) {
      std::swap(jobs_.front(), *std::ranges::max_element(jobs_, {}, &Job::paged_bytes));
    }
    for (auto next = jobs_.begin(); next != jobs_.end();) {
      const Job first = *next;
      const auto is_alike = [&](const Job& job) {
        return job.device == first.device && job.dtype == first.dtype && job.step == first.step;
      };
      const auto end =
          std::all_of(next, jobs_.end(), is_alike) ? jobs_.end() : std::stable_partition(next, jobs_.end(), is_alike);
      settings.step = first.step;
      while (next != end) next += run_batch({next, end}, settings);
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
    FlatArray arrays[UpdateSlot::arrays] = {}, copy = {}, skipped = {};

    size_t paged_bytes() const {
      const auto bytes_of = [](const FlatArray& array) {
        return array.storage != nullptr && array.storage->is_paged() ? array.storage->bytes() : 0;
      };
      size_t bytes = bytes_of(copy) + bytes_of(skipped);
      for (const FlatArray& array : arrays) bytes += bytes_of(array);
      return bytes;
    }

    UpdateSlot held_slot() const {
      UpdateSlot slot{.data = {},
                      .storage = {},
                      .count = arrays[0].count,
                      .copy = {copy.held_data(), copy.storage},
                      .copy_dtype = copy.storage != nullptr ? copy.dtype : bfloat16,
                      .skipped = {skipped.held_data(), skipped.storage}};
      for (int i = 0; i < UpdateSlot::arrays; ++i) {
        slot.data[i] = arrays[i].held_data();
        slot.storage[i] = arrays[i].storage;
      }
      return slot;
    }
  };

  /// Runs as many of the jobs as paging allows, and returns how many that is.
  ptrdiff_t run_batch(std::span<const Job> jobs, const UpdateSettings& settings) {
    constexpr int most_holds = 512;  // Each new hold is compared with those before it.
    const Device device = jobs[0].device;
    const size_t most_bytes = device.is_cuda() ? cuda_backend().paging(device).batch_bytes() : SIZE_MAX;
    const HoldScope scope;
    std::vector<UpdateSlot> slots;
    slots.reserve(jobs.size());
    size_t bytes = 0;
    for (const Job& job : jobs) {
      bytes += job.paged_bytes();
      if (!slots.empty() && (bytes > most_bytes || thread_modes.holds > most_holds)) break;
      slots.push_back(job.held_slot());
    }
    backend(device).update(device, jobs[0].dtype, slots, settings, view_if_defined(found_inf_));
    return std::ssize(slots);
  }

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
  void keep_copy_fresh(const Tensor& param, Job& job) {
    Tensor copy = cached_copy(param);
    if (!copy.defined()) return;
    written_.push_back(impl(copy).storage.get());
    if (param.device().is_cuda() && param.dtype() == float32 && param.is_contiguous()) {
      job.copy = flat_array(copy, Access::write);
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
      if (!job.device.is_cpu() || job.skipped.storage == nullptr) continue;
      auto* skipped = static_cast<int64_t*>(job.skipped.held_data());
      if (skips) ++*skipped;
      job.step -= *skipped;
    }
    return !skips;
  }

  /// One kernel writes all the arrays at once, so two that share memory would race.
  void check_apart() const {
    std::vector<std::pair<Address, Address>> ranges;
    ranges.reserve(written_.size());
    for (const Job& job : jobs_) {
      for (int i = 0; i < UpdateSlot::arrays; ++i) {
        const FlatArray& array = job.arrays[i];
        if (i == gradient || array.storage == nullptr) continue;
        ranges.emplace_back(address_in(*array.storage, array.offset),
                            address_in(*array.storage, array.offset + array.bytes()));
      }
    }
    std::sort(ranges.begin(), ranges.end());
    for (size_t i = 1; i < ranges.size(); ++i) {
      WICK_CHECK(ranges[i - 1].second <= ranges[i].first, value,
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
    step.add({&entry.param, &entry.grad, options.momentum != 0 ? &entry.momentum_buffer : nullptr}, 1, entry.skipped);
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

void rmsprop_update(std::span<const RMSpropEntry> entries, const optim::RMSpropOptions& options,
                    const Tensor& found_inf) {
  const Call call("rmsprop_update");
  Step step(entries.size(), found_inf);
  for (const RMSpropEntry& entry : entries) {
    step.add({&entry.param, &entry.grad, &entry.square_avg, options.momentum != 0 ? &entry.momentum_buffer : nullptr,
              options.centered ? &entry.grad_avg : nullptr},
             1, entry.skipped);
  }
  step.run({.rule = kernels::UpdateRule::rmsprop,
            .lr = options.lr,
            .weight_decay = options.weight_decay,
            .beta1 = options.momentum,
            .beta2 = options.alpha,
            .eps = options.eps,
            .centered = options.centered});
}

void adagrad_update(std::span<const AdagradEntry> entries, const optim::AdagradOptions& options,
                    const Tensor& found_inf) {
  const Call call("adagrad_update");
  Step step(entries.size(), found_inf);
  for (const AdagradEntry& entry : entries)
    step.add({&entry.param, &entry.grad, &entry.sum}, entry.step, entry.skipped);
  step.run({.rule = kernels::UpdateRule::rmsprop,
            .lr = options.lr,
            .weight_decay = options.weight_decay,
            .eps = options.eps,
            .sums_squares = true,
            .lr_decay = options.lr_decay});
}

}  // namespace wick::detail
