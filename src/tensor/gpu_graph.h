#pragma once

// The seam under `capture`: recorded GPU work and the memory that it uses. Defined in src/cuda.

#include <memory>
#include <span>
#include <vector>

#include "src/tensor/gpu_memory.h"
#include "src/tensor/override.h"

namespace wick::detail {

/// The GPU on which this thread last queued work, which is how a step's device is learned.
inline constinit thread_local int last_launched_gpu = -1;

/// While one lives, this thread's work is run and not recorded.
struct Uncaptured : Override<uint64_t> {
  Uncaptured() : Override(capture_serial, 0) {}
};

template <class Work>
auto uncaptured(const Work& work) {
  const Uncaptured now;
  return work();
}

/// A graph's share in a storage, which notices when the program has gone on to other memory.
class Hold {
 public:
  explicit Hold(Storage& storage) : storage_(Ref<Storage>::share(storage)), moves_(storage.history.moves) {
    ++storage_->history.graphs;
  }
  ~Hold() { --storage_->history.graphs; }
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;

  Storage& storage() const { return *storage_; }
  bool is_moved() const { return storage_->history.moves != moves_; }
  bool is_abandoned() const { return tensors_on(*storage_) == 0 || is_moved(); }

  /// Its owners other than graphs.
  static int tensors_on(const Storage& storage) { return storage.owners() - static_cast<int>(storage.history.graphs); }

 private:
  Ref<Storage> storage_;
  uint32_t moves_;
};

/// Bytes that cross between a graph's own memory and a caller's tensor.
struct Port {
  std::byte* inside;
  Region outside;
};

/// Host values for a storage from `GpuGraph::allocate_lasting`.
struct Words {
  Ref<Storage> storage;
  std::vector<double> values;
};

/// Working memory that several graphs share, and so take turns in.
class GraphMemory;

class GpuGraph {
 public:
  /// What became of the storages that a recording met.
  struct Ending {
    std::vector<Storage*> survivors;  ///< Made in it, and still owned. Each replay writes them again.
    std::vector<Storage*> older;      ///< Used by it, but not made in it.
    bool evicts_others = false;       ///< A survivor lies where graphs that share the memory may write.
  };

  /// Sets `capture_serial`, and records this thread's work until `finish`. `memory` is replaced if it cannot serve.
  static std::unique_ptr<GpuGraph> begin(Device device, std::weak_ptr<GraphMemory>& memory);
  virtual ~GpuGraph() = default;

  // While it records.

  /// Memory that keeps its bytes from one replay to the next.
  virtual Ref<Storage> allocate_lasting(size_t bytes) = 0;
  /// Counts `storage` as read.
  virtual void hold(Storage& storage) = 0;
  virtual bool has_written(const Storage& storage) const = 0;
  /// The recording ends even if this throws.
  virtual Ending finish() = 0;

  // Afterwards.

  /// Whether it uses a storage that has been abandoned, and so will never fit again.
  virtual bool is_spent() const = 0;
  /// Whether no tensor on its storages has been moved, frozen or thawed, and this thread may replay it.
  virtual bool fits() const = 0;
  /// Whether it uses an older storage in a way that `access` conflicts with.
  virtual bool conflicts_with(const Storage& storage, Access access) const = 0;
  /// By as much as the recorded call did.
  virtual void bump_versions() = 0;
  /// Queues it on the current stream, ordered like any op.
  virtual void replay(std::span<const Words> words, std::span<const Port> inputs, std::span<const Port> outputs) = 0;
};

/// For when memory runs out: drops the graphs of all steps that are not being called. False if there were none. Defined
/// in the front end.
bool drop_idle_graphs();

}  // namespace wick::detail
