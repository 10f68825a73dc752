#pragma once

// One op on random inputs: how a case describes it, and how it is timed. Beyond what workloads.h lists, a `Runtime`
// supplies:
//
//   bfloat16, AdamW                      the dtype and the optimizer
//   indices(bound, shape)                on the device
//   element_bytes(t), is_floating(t)
//   gradients(...)                       `gradients` computes them all, and keeps the graph
//   allow_tf32(b), threads(), use_threads(n)
//   pack_weights(weights)                prepares an LSTM's weights, as the library's own module would
//   the ops whose arguments or results differ between the two libraries

#include <array>
#include <span>
#include <string_view>

#include "bench/cases.h"

namespace bench {

enum class Layout {
  contiguous,
  unaligned,      ///< Starts one element into its memory.
  padded_rows,    ///< Each row is followed by three unused elements.
  every_other,    ///< The last dimension has a stride of 2.
  transposed,     ///< The last two dimensions are swapped in memory.
  channels_last,  ///< Dimension 1 of four is the innermost in memory.
};

/// Normal values, or indices below `index_bound` if that is set.
struct Input {
  std::array<int64_t, 4> sizes;  ///< Ends at the first zero.
  Layout layout = Layout::contiguous;
  bool is_bfloat16 = false;
  int64_t index_bound = 0;
};

inline Input floats(std::array<int64_t, 4> sizes, Layout layout = Layout::contiguous) { return {sizes, layout}; }
inline Input bfloats(std::array<int64_t, 4> sizes, Layout layout = Layout::contiguous) { return {sizes, layout, true}; }
inline Input indices(int64_t bound, std::array<int64_t, 4> sizes) { return {.sizes = sizes, .index_bound = bound}; }

struct OpOptions {
  bool backward = false;       ///< Times the gradients of all floating-point inputs, without the forward pass.
  bool tf32 = false;           ///< Allows TF32, which is otherwise off in both libraries.
  bool reads_inputs = true;    ///< Whether the inputs count toward the bandwidth.
  bool packs_weights = false;  ///< The inputs after the first go through `pack_weights` once, before the timing.
};

/// `quick` cuts every size down to the same small one, so sizes that must agree still do.
template <class Runtime>
typename Runtime::Tensor make_input(const Runtime& runtime, const Input& input, bool quick) {
  const auto shrunk = [&](int64_t size) { return quick ? std::min<int64_t>(size, 8) : size; };
  const auto normal = [&](const std::vector<int64_t>& sizes) {
    const auto values = runtime.randn(sizes);
    return input.is_bfloat16 ? values.to(Runtime::bfloat16) : values;
  };
  std::vector<int64_t> sizes;
  int64_t count = 1;
  for (const int64_t size : input.sizes) {
    if (size != 0) count *= sizes.emplace_back(shrunk(size));
  }
  if (input.index_bound != 0) return runtime.indices(shrunk(input.index_bound), sizes);

  const int64_t width = sizes.back();
  switch (input.layout) {
    case Layout::contiguous:
      break;
    case Layout::unaligned:
      return normal({count + 1}).narrow(0, 1, count).view(sizes);
    case Layout::padded_rows:
      sizes.back() += 3;
      return normal(sizes).narrow(-1, 0, width);
    case Layout::every_other:
      sizes.back() *= 2;
      return normal(sizes).slice(-1, 0, 2 * width, 2);
    case Layout::transposed:
      std::swap(sizes.back(), sizes[sizes.size() - 2]);
      return normal(sizes).transpose(-1, -2);
    case Layout::channels_last:
      return normal({sizes[0], sizes[2], sizes[3], sizes[1]}).permute({0, 3, 1, 2});
  }
  return normal(sizes);
}

/// Collects cases under a common prefix. Each reports its time, and the bytes read and written over that time.
template <class Runtime>
class OpTable {
 public:
  using Tensor = typename Runtime::Tensor;
  using Inputs = const std::vector<Tensor>&;
  using Op = Tensor (*)(Inputs);
  /// Turns random inputs into those that an op needs, such as a mask or a symmetric matrix, before the timing.
  using Prepare = void (*)(std::vector<Tensor>&);

  OpTable(std::vector<Case>& cases, const Runtime& runtime, const Settings& settings, std::string prefix)
      : cases_(cases), runtime_(runtime), quick_(settings.quick), prefix_(std::move(prefix)) {}

  // Out of line, so that a table's rows are quick to compile.
  [[gnu::noinline]] void add(std::string_view name, std::initializer_list<Input> inputs, Op op, OpOptions options = {},
                             Prepare prepare = nullptr) {
    cases_.push_back({prefix_ + std::string(name),
                      [=, runtime = runtime_, quick = quick_, all = std::vector(inputs)] {
                        return measure(runtime, quick, all, op, options, prepare);
                      },
                      /*hang_seconds=*/15});
  }

  /// NAME, and NAME_backward.
  void add_both_passes(std::string_view name, std::initializer_list<Input> inputs, Op op, OpOptions options = {},
                       Prepare prepare = nullptr) {
    add(name, inputs, op, options, prepare);
    options.backward = true;
    add(std::string(name) + "_backward", inputs, op, options, prepare);
  }

 private:
  static Figures measure(const Runtime& runtime, bool quick, const std::vector<Input>& inputs, Op op, OpOptions options,
                         Prepare prepare) {
    const auto bytes_of = [](const Tensor& t) { return static_cast<double>(t.numel() * Runtime::element_bytes(t)); };
    const auto wait = [&] { runtime.synchronize(); };
    std::vector<Tensor> tensors;
    tensors.reserve(inputs.size());
    for (const Input& input : inputs) tensors.push_back(make_input(runtime, input, quick));
    if (prepare != nullptr) prepare(tensors);
    for (const Tensor& tensor : tensors) Runtime::evaluate(tensor);
    if (options.packs_weights) Runtime::pack_weights(std::span<Tensor>(tensors).subspan(1));

    std::vector<Tensor> leaves;
    double bytes = 0;
    for (Tensor& tensor : tensors) {
      if (options.reads_inputs) bytes += bytes_of(tensor);
      if (options.backward && Runtime::is_floating(tensor)) {
        tensor = tensor.detach();
        leaves.push_back(tensor.requires_grad_());
      }
    }

    if (options.tf32) Runtime::allow_tf32(true);
    const Tensor output = op(tensors);
    Runtime::evaluate(output);
    Figures figures;
    if (options.backward) {
      // In the layout of the output, as the gradient from the next layer would be.
      const Tensor seed = output.detach() * 0.5;
      Runtime::evaluate(seed);
      // libtorch hands each backward pass to another thread. Only a long row hides the first one's delay.
      constexpr double row_seconds = 0.02;
      const auto pass = [&] { Runtime::gradients(output, leaves, seed); };
      runtime.warm_up(pass);
      figures["seconds"] = seconds_per_call(pass, wait, quick, row_seconds);
    } else {
      const auto pass = [&] { Runtime::evaluate(op(tensors)); };
      runtime.warm_up(pass);
      figures = with_bandwidth(seconds_per_call(pass, wait, quick), bytes + bytes_of(output));
    }
    if (options.tf32) Runtime::allow_tf32(false);
    return figures;
  }

  std::vector<Case>& cases_;
  Runtime runtime_;
  bool quick_;
  std::string prefix_;
};

}  // namespace bench
