#include "src/tensor/capture/step_graph.h"

#include <algorithm>
#include <cstring>

#include "kernels/element.h"
#include "src/tensor/capture/hooks.h"
#include "src/tensor/random.h"
#include "src/tensor/transfer.h"
#include "src/tensor/write.h"

namespace wick {
namespace detail {
namespace {

// A host tensor that a step reads is compared before each replay, so it has to be small.
constexpr size_t host_read_limit = 4096;
// As many as one upload takes with no staging.
constexpr size_t words_per_part = 512;

bool is_dense(const TensorImpl& self) { return detail::is_dense(self.shape, self.strides); }

bool is_same_view(const View& a, const View& b) {
  return a.storage == b.storage && a.data == b.data && a.strides == b.strides;
}

/// What `full` makes of it.
DType dtype_for(Scalar number) { return number.dtype() == float64 ? float32 : number.dtype(); }

}  // namespace

bool is_constant(const StepArgument& argument, Device beside) {
  const Tensor* tensor = argument.value.tensor();
  if (tensor == nullptr) return !argument.as_tensor || beside.is_cpu();
  return tensor->defined() && tensor->device().is_cpu() && tensor->dim() == 0 && !tensor->requires_grad();
}

Scalar constant_of(const StepArgument& argument) {
  const Tensor* tensor = argument.value.tensor();
  if (tensor == nullptr) return argument.value.scalar();
  const Uncaptured now;
  return is_floating_point(tensor->dtype()) ? Scalar(tensor->item<double>()) : Scalar(tensor->item<int64_t>());
}

std::vector<Tensor> run_step(const StepGraphs::Body& body, std::span<const Tensor> tensors) {
  std::vector<Tensor> results = [&] {
    const Call ops_name_themselves(Call::Nested{}, nullptr);
    current_call.place = {};
    return body(tensors);
  }();
  for (Tensor& result : results) {
    if (result.defined()) result = result.detach();
  }
  for (Tensor& result : results) {
    if (!result.defined()) continue;
    const TensorImpl& self = impl(result);
    if (!self.storage->is_unique() || self.storage->is_borrowed() || !is_dense(self)) result = result.clone();
  }
  return results;
}

StepGraph::StepGraph(Device device, std::weak_ptr<GraphMemory>& memory)
    : device_(device), own_generator_(current_generator()) {
  rng_.start = get_rng_state();
  gpu_ = GpuGraph::begin(device, memory);
  open_ = this;
}

StepGraph::WordRange StepGraph::add_words(size_t count) {
  if (words_.empty() || (words_.back().values.size() + count) * sizeof(double) > words_.back().storage->bytes()) {
    words_.push_back({gpu_->allocate_lasting(std::max(count, words_per_part) * sizeof(double)), {}});
  }
  std::vector<double>& values = words_.back().values;
  values.resize(values.size() + count);
  return {words_.size() - 1, values.size() - count, count};
}

std::span<double> StepGraph::host_words(WordRange range) {
  return std::span(words_[range.part].values).subspan(range.first, range.count);
}

Tensor StepGraph::device_words(WordRange range, DType dtype, const Shape& shape) const {
  const auto offset = static_cast<int64_t>(range.first * sizeof(double) / element_size(dtype));
  return make_tensor(words_[range.part].storage, dtype, shape, contiguous_strides(shape), offset);
}

Tensor StepGraph::add_values(Device device, int64_t count, std::function<void(std::span<double>)> read) {
  WICK_CHECK(device == device_, capture, "the values are for ", device, ", but the step is captured on ", device_);
  const WordRange range = add_words(count);
  repeat_on_replay([this, range, read = std::move(read)] { read(host_words(range)); });
  return device_words(range, float64, count);
}

void StepGraph::note_host_read(Storage& storage) {
  WICK_CHECK(storage.bytes() <= host_read_limit, capture, "a captured step cannot read a CPU tensor of ",
             Bytes{storage.bytes()}, " from outside it, since a replay would miss any change. Move the tensor to ",
             device_, " first, or pass it as an argument on that device");
  storage.wait(Access::read);
  host_reads_.try_emplace(&storage, std::piecewise_construct, std::tie(storage),
                          std::tuple(storage.data(), storage.data() + storage.bytes()));
}

void StepGraph::note_source(Storage& storage) {
  storage.device().is_cpu() ? note_host_access(storage, Access::read) : gpu_->hold(storage);
}

void StepGraph::note_gradient(Leaf& leaf, Access access) {
  const auto [entry, is_first] = gradients_.try_emplace(&leaf, Gradient{Ref<Leaf>::share(leaf)});
  if (!is_first || access == Access::write) return;
  entry->second.is_read = true;
  if (!leaf.gradient.defined()) return;
  entry->second.before = view_of(leaf.gradient);
  note_source(*entry->second.before.storage);
}

void StepGraph::note_rng_read(const RngState* generator, RngState state) {
  if (!rng_.restarted.contains(generator)) rng_.handed_out.push_back(state);
}

void StepGraph::note_rng_write(const RngState* generator, RngState state) {
  rng_.restarted.erase(generator);
  if (std::count(rng_.handed_out.begin(), rng_.handed_out.end(), state) == 0) rng_.restarted.insert(generator);
}

const uint64_t* StepGraph::rng_words(const RngState* generator) {
  if (rng_.restarted.contains(generator)) return nullptr;
  if (!rng_.words) {
    rng_.words = add_words(2);
    std::memcpy(host_words(*rng_.words).data(), &rng_.start.seed, sizeof(uint64_t));
  }
  return reinterpret_cast<const uint64_t*>(words_[rng_.words->part].storage->data()) + rng_.words->first;
}

void StepGraph::advance_rng() {
  const bool is_restarted = rng_.restarted.contains(own_generator_);
  if (rng_.words) {
    const RngState now = take_draws(is_restarted ? 0 : rng_.end.draws - rng_.start.draws);
    const uint64_t words[] = {now.seed, now.draws - rng_.start.draws};
    std::memcpy(host_words(*rng_.words).data(), words, sizeof words);
  }
  if (is_restarted) set_rng_state(rng_.end);
}

Tensor StepGraph::stand_in(size_t position, const Tensor& given, bool is_gradient) {
  const TensorImpl& self = impl(given);
  WICK_CHECK(self.device() == device_, capture, "argument ", position, ", ", self.dtype, self.shape, ", is on ",
             self.device(), ", but the step runs on ", device_, "; move it there before the call");
  const Shape strides = is_dense(self) ? self.strides : contiguous_strides(self.shape);
  Tensor copy = allocate_strided(self.shape, strides, self.dtype, device_);
  inputs_.push_back({position, is_gradient, impl(copy).data()});
  return copy;
}

void StepGraph::add_output(const Tensor& result, std::optional<size_t> gradient_of) {
  if (!result.defined()) return outputs_.push_back({.gradient_of = gradient_of});
  const TensorImpl& self = impl(result);
  WICK_CHECK(self.device() == device_, capture, "the step returns a ", self.dtype, self.shape, " tensor on ",
             self.device(), ", but runs on ", device_, "; make that result outside the step");
  outputs_.push_back({self.dtype, self.shape, self.strides, self.data(), gradient_of});
}

void StepGraph::record(const StepGraphs::Body& body, StepArguments arguments, Device beside) {
  std::vector<Tensor> tensors(arguments.size());
  std::vector<Tensor> copies;  // One for each of `inputs_`. With them alive, no other tensor takes their memory.
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Tensor* given = arguments[i].value.tensor();
    const Scalar number = arguments[i].value.scalar();
    if (!arguments[i].as_tensor || (given != nullptr && !given->defined())) continue;
    if (is_constant(arguments[i], beside)) {
      tensors[i] = filled({}, constant_of(arguments[i]), given == nullptr ? dtype_for(number) : given->dtype(), cpu);
    } else if (given == nullptr) {
      tensors[i] = device_words(numbers_.emplace_back(i, add_words(1)).second, dtype_for(number), {});
    } else {
      WICK_CHECK(given->is_leaf() || !grad_enabled, capture, "argument ", i, ", ", given->dtype(), given->shape(),
                 ", is the result of a recorded op, and no gradient leaves a captured step; detach() it");
      tensors[i] = copies.emplace_back(stand_in(i, *given, false));
      if (!given->requires_grad() || !given->is_leaf()) continue;
      tensors[i].requires_grad_();
      const Tensor gradient = uncaptured([&] { return given->grad(); });
      if (gradient.defined()) tensors[i].set_grad(copies.emplace_back(stand_in(i, gradient, true)));
    }
  }

  std::vector<Tensor> results = run_step(body, tensors);
  for (const Tensor& result : results) add_output(result, {});
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Input& input = inputs_[i];
    input.is_written = gpu_->has_written(*impl(copies[i]).storage);
    if (input.is_gradient || !arguments[input.argument].value.tensor()->requires_grad()) continue;
    const bool had_gradient = i + 1 < inputs_.size() && inputs_[i + 1].is_gradient;
    const Tensor gradient = copies[i].grad();
    if (had_gradient ? gradient.is_same(copies[i + 1]) : !gradient.defined()) continue;
    add_output(gradient.defined() ? results.emplace_back(gradient.clone()) : gradient, input.argument);
  }
}

void StepGraph::settle_gradients() {
  std::erase_if(gradients_, [](const auto& entry) { return entry.second.leaf->is_unique(); });
  for (auto& [leaf, gradient] : gradients_) {
    const std::lock_guard lock(gradient.leaf->mutex);
    const View now = leaf->gradient.defined() ? view_of(leaf->gradient) : View();
    gradient.is_frozen = leaf->frozen;
    gradient.is_replaced = !gradient.is_read || !is_same_view(now, gradient.before);
    if (!gradient.is_replaced) continue;
    gradient.after = leaf->gradient;
    gradient.is_made_here = now && now.storage->history.made_in_capture == capture_serial;
  }
}

StepGraph::Leftovers StepGraph::finish(uint64_t previous) {
  const uint64_t serial = capture_serial;
  settle_gradients();
  open_ = nullptr;
  GpuGraph::Ending ending;
  try {
    ending = gpu_->finish();
  } catch (...) {
    for (const auto& [leaf, gradient] : gradients_) {
      const std::lock_guard lock(gradient.leaf->mutex);
      if (gradient.is_made_here) gradient.leaf->gradient = Tensor();  // Nothing will compute it.
    }
    throw;
  }
  rng_.end = get_rng_state();

  std::set<const Storage*> of_gradients;
  for (auto& [leaf, gradient] : gradients_) {
    of_gradients.insert(gradient.before.storage);
    if (!gradient.is_made_here) continue;
    const Storage& storage = *impl(gradient.after).storage;
    of_gradients.insert(&storage);
    gradient.sharers = Hold::tensors_on(storage);
  }
  Leftovers leftovers{.evicts_others = ending.evicts_others};
  std::set<size_t> kept_sizes;
  for (const Storage* storage : ending.survivors) {
    if (!of_gradients.contains(storage)) kept_sizes.insert(storage->bytes());
  }
  if (kept_sizes.empty()) return leftovers;
  leftovers.serial = serial;
  for (const Storage* storage : ending.older) {
    // Even if the program keeps the old tensor, each call reading what the last one left gives the pattern away.
    const bool is_carried =
        previous != 0 && storage->history.made_in_capture == previous && kept_sizes.contains(storage->bytes());
    if (of_gradients.contains(storage)) continue;
    if (is_carried || Hold::tensors_on(*storage) == 0) leftovers.replaced_bytes = storage->bytes();
  }
  return leftovers;
}

bool StepGraph::is_spent() const {
  return gpu_->is_spent() || std::any_of(host_reads_.begin(), host_reads_.end(),
                                         [](const auto& read) { return read.second.first.is_abandoned(); });
}

Fit StepGraph::fit() const {
  if (!gpu_->fits()) return Fit::other_state;
  for (const auto& [storage, read] : host_reads_) {
    const auto& [hold, bytes] = read;
    hold.storage().wait(Access::read);
    if (!std::equal(bytes.begin(), bytes.end(), storage->data())) return Fit::other_state;
  }
  if (!std::all_of(guards_.begin(), guards_.end(), [](const auto& holds) { return holds(); })) return Fit::other_state;

  for (const auto& [leaf, gradient] : gradients_) {
    const std::lock_guard lock(gradient.leaf->mutex);
    if (leaf->frozen != gradient.is_frozen) return Fit::other_state;
    const Tensor& now = leaf->gradient;
    if (gradient.is_read && !is_same_view(now.defined() ? view_of(now) : View(), gradient.before)) {
      return Fit::other_gradients;
    }
    if (!gradient.is_made_here) continue;
    // A replay would overwrite a gradient that the program has kept from an earlier one.
    const TensorImpl& after = impl(gradient.after);
    if (after.owners() > (now.is_same(gradient.after) ? 2 : 1) || Hold::tensors_on(*after.storage) > gradient.sharers) {
      return Fit::other_gradients;
    }
  }
  return is_spent() ? Fit::other_state : Fit::fits;
}

void StepGraph::check_aliases(StepArguments arguments) const {
  const auto storage_of = [&](const Input& input) {
    return impl(*arguments[input.argument].value.tensor()).storage.get();
  };
  for (const Input& input : inputs_) {
    if (input.is_gradient) continue;
    const Tensor& given = *arguments[input.argument].value.tensor();
    if (input.is_written) check_not_read_only(given);
    const auto is_twin = [&](const Input& other) {
      if (other.argument == input.argument || storage_of(other) != storage_of(input)) return false;
      return input.is_written || (tracks(given) && given.is_same(*arguments[other.argument].value.tensor()));
    };
    const bool conflicts = gpu_->conflicts_with(*storage_of(input), input.is_written ? Access::write : Access::read) ||
                           (tracks(given) && gradients_.contains(impl(given).autograd->leaf.get()));
    WICK_CHECK(
        !conflicts && std::none_of(inputs_.begin(), inputs_.end(), is_twin), capture, "argument ", input.argument, ", ",
        given.dtype(), given.shape(), ", shares memory with another tensor of the step, ",
        "which changes one of the two or its gradient. A graph works on a copy of each argument; pass a clone()");
  }
}

std::vector<Tensor> StepGraph::replay(StepArguments arguments) {
  check_aliases(arguments);
  gpu_->bump_versions();
  advance_rng();
  for (const std::function<void()>& action : actions_) action();
  std::vector<Tensor> results = launch(arguments);
  for (const auto& [leaf, gradient] : gradients_) {
    const std::lock_guard lock(gradient.leaf->mutex);
    if (gradient.is_replaced) gradient.leaf->gradient = gradient.after;
  }
  return results;
}

std::vector<Tensor> StepGraph::launch(StepArguments arguments) {
  for (const auto& [position, range] : numbers_) {
    const Scalar number = arguments[position].value.scalar();
    kernels::with_element(dtype_for(number), [&, word = host_words(range).data()]<class T>() {
      const T value = kernels::scalar_as<T>(number);
      std::memcpy(word, &value, sizeof value);
    });
  }

  std::vector<Port> sources, targets;
  std::vector<std::pair<Tensor, Tensor>> given_and_dense;
  for (const Input& input : inputs_) {
    const Tensor& argument = *arguments[input.argument].value.tensor();
    const Tensor given = input.is_gradient ? argument.grad() : argument;
    const Tensor dense = is_dense(impl(given)) ? given : copied(given, given.dtype());
    sources.push_back({input.data, region_of(impl(dense))});
    if (input.is_written) targets.push_back(sources.back());
    given_and_dense.emplace_back(given, dense);
  }
  std::vector<Tensor> made(outputs_.size());
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Output& output = outputs_[i];
    if (!output.dtype) continue;
    made[i] = allocate_strided(output.shape, output.strides, *output.dtype, device_);
    targets.push_back({output.data, region_of(impl(made[i]))});
  }

  gpu_->replay(words_, sources, targets);

  for (size_t i = 0; i < inputs_.size(); ++i) {
    const auto& [given, dense] = given_and_dense[i];
    if (!inputs_[i].is_written) continue;
    if (!dense.is_same(given)) write_elements(given, dense);
    note_written(given);
  }
  while (!made.empty() && outputs_[made.size() - 1].gradient_of) {
    arguments[*outputs_[made.size() - 1].gradient_of].value.tensor()->set_grad(made.back());
    made.pop_back();
  }
  return made;
}

void note_captured_host_access(Storage& storage, Access access) {
  if (storage.history.made_in_capture == capture_serial) return;
  WICK_CHECK(access == Access::read, capture, "a captured step cannot write to a CPU tensor from outside it, since a ",
             "replay runs no host code. Keep the tensor on the GPU, or write it in repeat_on_replay");
  StepGraph::open()->note_host_read(storage);
}

void note_captured_gradient(Leaf& leaf, Access access) { StepGraph::open()->note_gradient(leaf, access); }

void note_captured_source(Storage& storage) { StepGraph::open()->note_source(storage); }

void note_captured_rng_read(const RngState* generator, RngState state) {
  StepGraph::open()->note_rng_read(generator, state);
}

void note_captured_rng_write(const RngState* generator, RngState state) {
  StepGraph::open()->note_rng_write(generator, state);
}

const uint64_t* captured_rng_words(const RngState* generator) { return StepGraph::open()->rng_words(generator); }

}  // namespace detail

using namespace detail;

bool is_capturing() { return capture_serial != 0; }
uint64_t capture_id() { return capture_serial; }

void repeat_on_replay(std::function<void()> action) {
  if (action == nullptr) throw Error(ErrorKind::value, "repeat_on_replay: the action is empty");
  uncaptured(action);
  if (is_capturing()) StepGraph::open()->add_action(std::move(action));
}

Tensor values_on_replay(Device device, int64_t count, std::function<void(std::span<double>)> read) {
  const Call call("values_on_replay");
  WICK_CHECK(read != nullptr, value, "the function that reads the values is empty");
  checked_bytes(count, float64);
  if (is_capturing()) return StepGraph::open()->add_values(device, count, std::move(read));
  std::vector<double> values(count);
  read(values);
  return tensor(values, {.dtype = float64, .device = device});
}

void replay_only_while(std::function<bool()> holds) {
  const Call call("replay_only_while");
  WICK_CHECK(holds != nullptr, value, "the condition is empty");
  if (is_capturing()) StepGraph::open()->add_guard(std::move(holds));
}

}  // namespace wick
