#pragma once

// One recorded call of a step: the GPU's graph, and what the call did on the host.

#include <map>
#include <set>

#include <wick/capture.h>
#include <wick/create.h>

#include "src/tensor/gpu_graph.h"
#include "src/tensor/graph.h"

namespace wick::detail {

using StepArguments = std::span<const StepArgument>;

/// Whether it is a number for which a graph is kept, rather than one that a graph is given. `beside` is where numbers
/// become tensors.
bool is_constant(const StepArgument& argument, Device beside);
Scalar constant_of(const StepArgument& argument);

/// Calls the step, with no graph, and gives results that are detached and alias nothing.
std::vector<Tensor> run_step(const StepGraphs::Body& body, std::span<const Tensor> tensors);

/// Whether a graph can stand for the next call.
enum class Fit : uint8_t {
  fits,
  other_gradients,  ///< It would, but for the gradients that the leaves have now.
  other_state,
};

class StepGraph {
 public:
  /// What a recording left behind besides the gradients.
  struct Leftovers {
    uint64_t serial = 0;         ///< Of the recording, if it made tensors that are still alive.
    size_t replaced_bytes = 0;   ///< The size of a tensor that it used and then replaced by one of those, if any.
    bool evicts_others = false;  ///< See `GpuGraph::Ending`.
  };

  /// The one that this thread is recording, even while that is suspended.
  static StepGraph* open() { return open_; }

  StepGraph(Device device, std::weak_ptr<GraphMemory>& memory);

  /// Runs the step under capture. Whether or not this throws, `finish` comes next, and then `launch`.
  void record(const StepGraphs::Body& body, StepArguments arguments, Device beside);
  /// `previous` is the `Leftovers::serial` of the recording before.
  Leftovers finish(uint64_t previous);
  /// Queues the GPU's part of a call whose host part has been done.
  std::vector<Tensor> launch(StepArguments arguments);

  /// Whether it uses a tensor that has been moved or dropped, and so will never fit again.
  bool is_spent() const;
  Fit fit() const;
  /// Throws if copying an argument would hide that it shares memory with something that the step writes.
  void check_aliases(StepArguments arguments) const;
  std::vector<Tensor> replay(StepArguments arguments);

  // While it records.

  void add_action(std::function<void()> action) { actions_.push_back(std::move(action)); }
  void add_guard(std::function<bool()> holds) { guards_.push_back(std::move(holds)); }
  Tensor add_values(Device device, int64_t count, std::function<void(std::span<double>)> read);
  void note_host_read(Storage& storage);
  void note_source(Storage& storage);
  void note_gradient(Leaf& leaf, Access access);
  void note_rng_read(const RngState* generator, RngState state);
  void note_rng_write(const RngState* generator, RngState state);
  const uint64_t* rng_words(const RngState* generator);

 private:
  /// A run of `words_[part]`.
  struct WordRange {
    size_t part, first, count;
  };

  /// The graph's copy of an argument, or of the gradient that one came with.
  struct Input {
    size_t argument;
    bool is_gradient;
    std::byte* data;
    bool is_written = false;
  };

  /// A result, or the new gradient of an argument. With no `dtype` it is undefined.
  struct Output {
    std::optional<DType> dtype = {};
    Shape shape = {}, strides = {};
    std::byte* data = nullptr;
    std::optional<size_t> gradient_of = {};
  };

  struct Gradient {
    Ref<Leaf> leaf;
    bool is_read = false;  ///< Whether the step depends on what it was before.
    View before = {};
    bool is_frozen = false;
    bool is_replaced = false;
    Tensor after = {};
    bool is_made_here = false;  ///< Whether each replay writes `after` afresh.
    int sharers = 0;            ///< If so, how many tensors were on its storage.
  };

  /// The default generator, as the step saw it.
  struct Randomness {
    RngState start, end;
    std::optional<WordRange> words;
    std::vector<RngState> handed_out;     ///< States that the step has read, which move on with each replay.
    std::set<const RngState*> restarted;  ///< The generators that it has set to any other state, which do not.
  };

  WordRange add_words(size_t count);
  std::span<double> host_words(WordRange range);
  Tensor device_words(WordRange range, DType dtype, const Shape& shape) const;
  Tensor stand_in(size_t position, const Tensor& given, bool is_gradient);
  void add_output(const Tensor& result, std::optional<size_t> gradient_of);
  void settle_gradients();
  void advance_rng();

  static inline constinit thread_local StepGraph* open_ = nullptr;

  Device device_;
  Randomness rng_;
  const RngState* own_generator_;
  std::unique_ptr<GpuGraph> gpu_;
  std::vector<Words> words_;
  std::vector<std::pair<size_t, WordRange>> numbers_;  ///< By the argument's position.
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  std::map<const Leaf*, Gradient> gradients_;
  std::map<const Storage*, std::pair<Hold, std::vector<std::byte>>> host_reads_;
  std::vector<std::function<void()>> actions_;
  std::vector<std::function<bool()>> guards_;
};

}  // namespace wick::detail
