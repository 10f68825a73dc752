#pragma once

// A GPU driver made of host memory. It runs queued work as late as CUDA's rules permit, or in a seeded random order
// that they permit, so a missing wait or an early reuse shows as wrong bytes. It fails the current test on misuse.

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <thread>

#include "src/cuda/driver/driver.h"

namespace wick::test {

struct FakeOptions {
  int devices = 1;
  size_t device_memory = size_t{16} << 30;  ///< Address space only, until it is touched.
  size_t pinned_memory = size_t{4} << 30;
  std::optional<unsigned> seed = {};  ///< Unset: nothing runs until the host waits for it.
  size_t kernel_bytes = 0;            ///< The free device memory that loading a kernel needs.
  bool maps_memory = true;            ///< Whether it has growable segments.
  bool poisons = true;                ///< Whether new memory is filled with ones, which touches it.
  bool runs_kernels = true;           ///< If not, results are meaningless, but work of any size is quick.
};

class FakeDriver final : public detail::Driver {
 public:
  struct Counts {
    int calls = 0;
    int launches = 0;
    int uploads = 0;
    int downloads = 0;
    int peer_copies = 0;
    int records = 0;
    int captures = 0;
    int replays = 0;
    int patches = 0;
    int graphs = 0;  ///< Alive now.
    size_t bytes_up = 0;
    size_t bytes_down = 0;
    size_t device_bytes = 0;  ///< Held now, on all devices.
    size_t pinned_bytes = 0;
    int user_pins = 0;
    int fetches = 0;  ///< Allocations and mapped pieces, of device and pinned memory.
    int frees = 0;    ///< Those that have been given back.
  };

  explicit FakeDriver(const FakeOptions& options);

  Counts counts();
  /// Makes the nth call from now, counting from 1, throw.
  void fail_call(int n);
  /// Whether that has happened. Disarms it either way.
  bool disarm();
  /// Runs all that is queued.
  void drain();
  /// Has a stream run `work` in its turn, as a vendor's library has it run a kernel.
  void enqueue_call(detail::StreamHandle stream, std::function<void()> work);
  /// As a host program may do with its own. Queued work still runs, and any later use fails the test.
  void destroy_stream(detail::StreamHandle stream);

  gpu::Diagnosis diagnose(int device) override;
  int device_count() override { return options_.devices; }
  DeviceInfo describe(int device) override { return {cuda(device), "Fake GPU", options_.device_memory, 4, 90}; }
  detail::DeviceLimits start(int device) override;
  int current_device() override { return current_context_ != nullptr ? *current_context_ : 0; }
  void activate(int device) override;
  bool has_context(int device) override { return (contexts_ >> device & 1) != 0; }
  detail::ContextHandle current_context() noexcept override { return {current_context_}; }
  detail::ContextHandle primary_context(int device) noexcept override;
  void make_current(detail::ContextHandle context) noexcept override {
    current_context_ = static_cast<int*>(context.native);
  }
  const detail::KernelLibrary& kernels() override;
  void* allocate(int device, size_t bytes) override;
  void free(int device, void* data) noexcept override;
  detail::DeviceMemory memory(int device) override;
  detail::AddressRange reserve_addresses(int device, size_t at_least) override;
  void free_addresses(int device, detail::AddressRange range) noexcept override;
  bool map_memory(int device, void* data, size_t bytes, size_t piece) override;
  void unmap_memory(int device, void* data, size_t bytes) noexcept override;
  void* allocate_pinned(int device, size_t bytes) override;
  void free_pinned(void* data, size_t bytes) noexcept override;
  bool pin(int device, void* data, size_t bytes) override;
  void unpin(void* data) noexcept override;
  int device_of(const void* data) override;
  detail::StreamHandle create_stream(int device) override;
  bool is_done(detail::StreamHandle stream) override;
  void synchronize(detail::StreamHandle stream) override;
  detail::EventHandle create_event(int device, bool timed) override;
  void record(detail::EventHandle handle, detail::StreamHandle stream) override;
  void wait(detail::StreamHandle stream, detail::EventHandle event) override;
  bool is_done(detail::EventHandle event) override;
  void synchronize(detail::EventHandle event) override;
  float milliseconds_between(detail::EventHandle start, detail::EventHandle end) override;
  void copy(void* to, const void* from, size_t bytes, detail::Direction direction,
            detail::StreamHandle stream) override;
  void enable_peer_access(int device, int peer) override;
  void clear(void* data, size_t bytes, detail::StreamHandle stream) override;
  void load(const detail::Kernel& kernel, int device) override;
  int code_capability(const detail::Kernel& /*kernel*/, int /*device*/) override { return 90; }
  void launch(const detail::Kernel& kernel, const detail::Grid& grid, const void* arguments, size_t bytes,
              detail::StreamHandle stream) override;
  void begin_capture(detail::StreamHandle stream) override;
  bool is_capturing(detail::StreamHandle stream) override;
  detail::NodeHandle last_node(detail::StreamHandle stream) override;
  void abandon_capture(detail::StreamHandle stream) noexcept override;
  void patch(detail::GraphHandle handle, detail::NodeHandle node, const detail::Kernel& kernel,
             const detail::Grid& grid, std::span<const std::byte> arguments, int device) override;
  detail::GraphHandle end_capture(detail::StreamHandle stream) override;
  void replay(detail::GraphHandle handle, detail::StreamHandle stream) override;
  void destroy(detail::GraphHandle graph) noexcept override;
  bool has_vendor_libraries() const override { return false; }

 private:
  struct Stream;
  /// The moment when a stream has run this many of its steps.
  struct Point {
    Stream* stream = nullptr;
    uint64_t steps = 0;
  };
  struct Step {
    Point after;
    std::function<void()> run;
  };
  /// Recorded work. A node's dependencies come before it.
  struct Graph {
    struct Node {
      std::vector<size_t> after;
      std::function<void()> run;
    };
    std::vector<Node> nodes;
    bool is_open = true;
  };
  /// What comes next on a stream, or after an event, under capture.
  struct Frontier {
    std::shared_ptr<Graph> graph;
    std::vector<size_t> nodes;
    bool is_open() const { return graph != nullptr && graph->is_open; }
  };
  struct Stream {
    int device;
    Frontier captured = {};
    bool is_destroyed = false;
    uint64_t finished = 0;
    std::deque<Step> steps = {};
    Point end() { return {this, finished + steps.size()}; }
  };
  struct Event {
    int device;
    Frontier captured = {};
    Point point = {};
    double milliseconds = 0;
  };
  /// `owner` is a device, or `pinned`.
  struct Range {
    size_t bytes;
    int owner;
    bool is_piece = false;
  };
  static constexpr int pinned = -1;
  static constexpr int pageable = -2;

  /// Takes the lock, counts the call, fails it if it is the chosen one, and lets a random amount of work run.
  std::unique_lock<std::mutex> enter(const char* call);
  void* map(size_t bytes, int owner);
  void unmap(void* data, int owner);
  int owner_of(const void* data, size_t bytes) const;
  size_t held_by(int owner) const;
  /// Also for the names of the default streams, which are made at first use.
  Stream& stream_of(detail::StreamHandle handle);
  void enqueue(detail::StreamHandle handle, Step step);
  /// These fail the test for a stream or event under capture, which the host may not ask about.
  Point point_of(detail::StreamHandle handle);
  static Point point_of(detail::EventHandle handle);
  void run_graph(const Graph& graph);
  static bool is_reached(Point point) { return point.stream == nullptr || point.stream->finished >= point.steps; }
  bool poll(Point point);
  void run_to(Point point);
  void run_step(Stream& stream);
  void run_at_random();

  /// A context is the address of its device's number, so a test makes one of the host program's from any `int`.
  static inline constinit thread_local int* current_context_ = nullptr;

  FakeOptions options_;
  std::atomic<uint64_t> contexts_{0};  ///< A bit for each device.
  std::mutex mutex_;
  std::mt19937 random_;
  std::map<const std::byte*, Range> ranges_;
  std::deque<Stream> streams_;
  std::map<std::pair<int, std::thread::id>, Stream*> default_streams_;  ///< The legacy ones have no thread.
  std::deque<Event> events_;
  Counts counts_;
  int failing_call_ = 0;
  int fruitless_polls_ = 0;
};

/// Makes `cuda` mean a new fake, until the next `Runtime::install`. Neither it nor its runtime is ever destroyed.
FakeDriver& install_fake_gpu(const FakeOptions& options);

}  // namespace wick::test
