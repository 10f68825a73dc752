#include "src/autograd/recompute.h"

#include <algorithm>

#include <wick/autocast.h>

#include "src/autograd/node.h"
#include "src/core/override.h"
#include "src/tensor/weight_cache.h"

namespace wick {
namespace detail {
namespace {

void check_repeats(bool holds) {
  WICK_CHECK(holds, autograd, "the function did something else when backward() called it again; give it no state that ",
             "changes between the calls, such as a count, or train() and eval()");
}

}  // namespace

const Tensor& DroppedTensor::read() const {
  const Override<SavedLinks*> unlinked(thread_modes.saved_links, nullptr);
  source->run_again();
  return *value;
}

Recomputation::Recomputation(const std::vector<Tensor>& inputs, std::function<void(const Tensor*)> function)
    : function_(std::move(function)), autocast_(get_autocast_dtype()) {
  for (const Tensor& input : inputs) {
    const auto first =
        std::find_if(inputs.begin(), inputs.end(), [&](const Tensor& other) { return other.is_same(input); });
    inputs_.push_back({Saved(input), node_of(input) != nullptr, static_cast<size_t>(first - inputs.begin())});
  }
}

std::shared_ptr<DroppedTensor> Recomputation::note_saved(const Tensor& tensor, const Saved& saved) {
  if (!is_second_run_) {
    auto dropped =
        is_parameter(tensor) ? nullptr : std::make_shared<DroppedTensor>(DroppedTensor{shared_from_this(), saved});
    places_.push_back({dropped, tensor.shape(), tensor.dtype()});
    return dropped;
  }
  const Call call(Call::Nested{}, "recompute");
  check_repeats(next_place_ < places_.size());
  const Place& place = places_[next_place_++];
  check_repeats(place.shape == tensor.shape() && place.dtype == tensor.dtype());
  if (const auto dropped = place.dropped.lock()) dropped->value = saved;
  return nullptr;
}

Draw Recomputation::draw(FunctionRef<Draw()> fresh) {
  if (!is_second_run_) return draws_.emplace_back(outer_ != nullptr ? outer_->draw(fresh) : fresh());
  const Call call(Call::Nested{}, "recompute");
  check_repeats(next_draw_ < draws_.size());
  return draws_[next_draw_++];
}

void Recomputation::run_again() {
  const std::lock_guard lock(mutex_);
  if (!has_returned_ || !function_) return;
  const Call call(Call::Nested{}, "recompute");
  std::vector<Tensor> inputs;
  for (const Input& input : inputs_) {
    const Tensor& value = *input.value;
    const bool is_repeat = input.first_position < inputs.size();
    inputs.push_back(is_repeat             ? inputs[input.first_position]
                     : input.requires_grad ? value.detach().requires_grad_()
                                           : value);
  }
  is_second_run_ = true;
  next_place_ = next_draw_ = 0;
  {
    const Override<Recomputation*> current(thread_modes.recomputation, this);
    const Override<bool> recording(thread_modes.grad_enabled, true);
    const Autocast autocast(autocast_);
    const Call unnamed(Call::Nested{}, nullptr);
    function_(inputs.data());
  }
  check_repeats(next_place_ == places_.size() && next_draw_ == draws_.size());
  function_ = nullptr;
  inputs_.clear();
}

RecomputeScope::RecomputeScope(const std::vector<Tensor>& inputs, std::function<void(const Tensor*)> run_again) {
  if (!thread_modes.grad_enabled) return;
  recomputation_ = std::make_shared<Recomputation>(inputs, std::move(run_again));
  recomputation_->outer_ = std::exchange(thread_modes.recomputation, recomputation_.get());
}

RecomputeScope::~RecomputeScope() {
  if (!recomputation_) return;
  thread_modes.recomputation = std::exchange(recomputation_->outer_, nullptr);
  recomputation_->has_returned_ = true;
  for (const Recomputation::Place& place : recomputation_->places_) {
    if (const auto dropped = place.dropped.lock()) dropped->value = Saved();
  }
}

}  // namespace detail

bool is_recomputing() {
  const detail::Recomputation* run = detail::thread_modes.recomputation;
  while (run != nullptr && !run->is_second_run_) run = run->outer_;
  return run != nullptr;
}

}  // namespace wick
