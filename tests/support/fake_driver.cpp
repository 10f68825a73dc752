#include "tests/support/fake_driver.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "src/core/check.h"
#include "src/cuda/profile/recording.h"
#include "src/cuda/runtime.h"
#include "tests/emulator/emulator.h"

namespace wick::test {
namespace {

using namespace detail;

// A real queue is finite too, and holds the host when it is full.
constexpr size_t queue_depth = 4096;
// Larger allocations are left untouched, so that tests can ask for gigabytes.
constexpr size_t poisoned_up_to = size_t{32} << 20;

std::function<void()> emulated(const Kernel& kernel, const Grid& grid, const void* arguments, size_t bytes) {
  std::vector<std::max_align_t> copied(bytes / sizeof(std::max_align_t) + 1);
  std::memcpy(copied.data(), arguments, bytes);
  return [&kernel, grid, copied = std::move(copied)] { emulate(kernel, grid, copied.data()); };
}

}  // namespace

FakeDriver::FakeDriver(const FakeOptions& options) : options_(options), random_(options.seed.value_or(0)) {}

FakeDriver& install_fake_gpu(const FakeOptions& options) {
  static auto& all = *new std::vector<Runtime*>;  // Keeps them reachable, for the leak checker.
  auto* driver = new FakeDriver(options);
  Runtime::install(all.emplace_back(new Runtime(driver)));
  return *driver;
}

FakeDriver::Counts FakeDriver::counts() {
  const std::lock_guard lock(mutex_);
  Counts counts = counts_;
  for (int device = 0; device < options_.devices; ++device) counts.device_bytes += held_by(device);
  counts.pinned_bytes = held_by(pinned);
  return counts;
}

void FakeDriver::fail_call(int n) {
  const std::lock_guard lock(mutex_);
  failing_call_ = counts_.calls + n;
}

bool FakeDriver::disarm() {
  const std::lock_guard lock(mutex_);
  return std::exchange(failing_call_, 0) <= counts_.calls;
}

void FakeDriver::drain() {
  const std::lock_guard lock(mutex_);
  for (Stream& stream : streams_) run_to(stream.end());
}

void FakeDriver::destroy_stream(StreamHandle stream) {
  const std::lock_guard lock(mutex_);
  stream_of(stream).is_destroyed = true;
}

std::unique_lock<std::mutex> FakeDriver::enter(const char* call) {
  std::unique_lock lock(mutex_);
  WICK_CHECK(++counts_.calls != failing_call_, gpu, "the fake driver failed ", call);
  while (options_.seed && random_() % 3 == 0) run_at_random();
  return lock;
}

gpu::Diagnosis FakeDriver::diagnose(int device) {
  if (device >= 0 && device < options_.devices) return {.message = "The fake GPU is usable.", .fix = ""};
  return {gpu::Cause::no_such_device, message("There is no cuda:", device, "."), "Use cuda:0."};
}

DeviceLimits FakeDriver::start(int device) {
  const auto lock = enter("start");
  contexts_ |= uint64_t{1} << device;
  return {.multiprocessors = 4, .threads_per_multiprocessor = 2048, .capability = 90};
}

void FakeDriver::activate(int device) {
  contexts_ |= uint64_t{1} << device;
  make_current(primary_context(device));
}

ContextHandle FakeDriver::primary_context(int device) noexcept {
  // All fakes share these, since a thread keeps its context from one fake to the next.
  static std::array<int, max_devices> numbers = [] {
    std::array<int, max_devices> all{};
    std::iota(all.begin(), all.end(), 0);
    return all;
  }();
  return {has_context(device) ? &numbers[device] : nullptr};
}

const KernelLibrary& FakeDriver::kernels() { return emulated_kernels(); }

void* FakeDriver::map(size_t bytes, int owner) {
  const size_t capacity = owner == pinned ? options_.pinned_memory : options_.device_memory;
  if (bytes > capacity - held_by(owner)) return nullptr;
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) return nullptr;
  if (options_.poisons && bytes <= poisoned_up_to) std::memset(data, 0xFF, bytes);
  ++counts_.fetches;
  ranges_[static_cast<std::byte*>(data)] = {bytes, owner};
  return data;
}

// Like a real driver at its laziest, it does not wait for queued work first. Such work would then fault.
void FakeDriver::unmap(void* data, int owner) {
  const std::lock_guard lock(mutex_);
  const auto range = ranges_.find(static_cast<std::byte*>(data));
  ASSERT_TRUE(range != ranges_.end() && range->second.owner == owner) << "freed what was not allocated";
  munmap(data, range->second.bytes);
  ++counts_.frees;
  ranges_.erase(range);
}

int FakeDriver::owner_of(const void* data, size_t bytes) const {
  const auto* start = static_cast<const std::byte*>(data);
  auto range = ranges_.upper_bound(start);
  if (range == ranges_.begin()) return pageable;
  --range;
  while (start + bytes > range->first + range->second.bytes) {
    const auto last = range++;
    const bool goes_on = range != ranges_.end() && range->first == last->first + last->second.bytes;
    if (!goes_on || !last->second.is_piece || !range->second.is_piece) return pageable;
  }
  return range->second.owner;
}

size_t FakeDriver::held_by(int owner) const {
  size_t bytes = 0;
  for (const auto& [data, range] : ranges_) bytes += range.owner == owner ? range.bytes : 0;
  return bytes;
}

void* FakeDriver::allocate(int device, size_t bytes) {
  const auto lock = enter("allocate");
  return map(bytes, device);
}

void FakeDriver::free(int device, void* data) noexcept { unmap(data, device); }

DeviceMemory FakeDriver::memory(int device) {
  const auto lock = enter("memory");
  return {options_.device_memory - held_by(device), options_.device_memory};
}

AddressRange FakeDriver::reserve_addresses(int /*device*/, size_t at_least) {
  const auto lock = enter("reserve_addresses");
  if (!options_.maps_memory || at_least > options_.device_memory) return {};
  const size_t bytes = BlockCache::rounded(options_.device_memory, driver_page);
  void* data = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return data != MAP_FAILED ? AddressRange{data, bytes} : AddressRange{};
}

void FakeDriver::free_addresses(int /*device*/, AddressRange range) noexcept {
  const std::lock_guard lock(mutex_);
  const auto* start = static_cast<const std::byte*>(range.data);
  EXPECT_TRUE(ranges_.lower_bound(start) == ranges_.lower_bound(start + range.bytes)) << "freed mapped addresses";
  munmap(range.data, range.bytes);
}

bool FakeDriver::map_memory(int device, void* data, size_t bytes, size_t piece) {
  const auto lock = enter("map_memory");
  auto* start = static_cast<std::byte*>(data);
  EXPECT_TRUE(bytes % driver_page == 0 && piece % driver_page == 0) << "mapped a part of a page";
  EXPECT_TRUE(owner_of(start, 1) == pageable && ranges_.lower_bound(start) == ranges_.lower_bound(start + bytes))
      << "mapped an address twice";
  if (bytes > options_.device_memory - held_by(device)) return false;
  if (mprotect(data, bytes, PROT_READ | PROT_WRITE) != 0) return false;
  if (options_.poisons && bytes <= poisoned_up_to) std::memset(data, 0xFF, bytes);
  for (size_t done = 0; done < bytes; done += piece) {
    ranges_[start + done] = {std::min(piece, bytes - done), device, /*is_piece=*/true};
    ++counts_.fetches;
  }
  return true;
}

void FakeDriver::unmap_memory(int device, void* data, size_t bytes) noexcept {
  const std::lock_guard lock(mutex_);
  const auto range = ranges_.find(static_cast<std::byte*>(data));
  ASSERT_TRUE(range != ranges_.end() && range->second.is_piece && range->second.owner == device &&
              range->second.bytes == bytes)
      << "unmapped what was not one piece";
  EXPECT_EQ(mmap(data, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0), data);
  ranges_.erase(range);
  ++counts_.frees;
}

void* FakeDriver::allocate_pinned(int /*device*/, size_t bytes) {
  const auto lock = enter("allocate_pinned");
  return map(bytes, pinned);
}

void FakeDriver::free_pinned(void* data, size_t /*bytes*/) noexcept { unmap(data, pinned); }

bool FakeDriver::pin(int /*device*/, void* data, size_t bytes) {
  const auto lock = enter("pin");
  if (owner_of(data, bytes) == pinned) return false;
  ranges_[static_cast<std::byte*>(data)] = {bytes, pinned};
  ++counts_.user_pins;
  return true;
}

void FakeDriver::unpin(void* data) noexcept {
  const std::lock_guard lock(mutex_);
  EXPECT_EQ(ranges_.erase(static_cast<std::byte*>(data)), 1u) << "unpinned what was not pinned";
  --counts_.user_pins;
}

int FakeDriver::device_of(const void* data) {
  const auto lock = enter("device_of");
  return std::max(owner_of(data, 1), -1);
}

StreamHandle FakeDriver::create_stream(int device) {
  const auto lock = enter("create_stream");
  return {&streams_.emplace_back(Stream{device}), device};
}

bool FakeDriver::is_done(StreamHandle stream) {
  const auto lock = enter("is_done");
  return poll(point_of(stream));
}

void FakeDriver::synchronize(StreamHandle stream) {
  const auto lock = enter("synchronize");
  run_to(point_of(stream));
}

EventHandle FakeDriver::create_event(int device, bool /*timed*/) {
  const auto lock = enter("create_event");
  return {&events_.emplace_back(Event{device})};
}

void FakeDriver::record(EventHandle handle, StreamHandle stream) {
  const auto lock = enter("record");
  auto* event = static_cast<Event*>(handle.native);
  EXPECT_EQ(event->device, stream.device) << "an event was recorded on another device's stream";
  WICK_CHECK(stream_of(stream).device == stream.device, gpu, "the fake driver got another device's stream");
  const Frontier& captured = stream_of(stream).captured;
  event->captured = captured.is_open() ? captured : Frontier();
  if (captured.is_open()) return;
  enqueue(stream, {{}, [event] { event->milliseconds = profile_clock() / 1000; }});
  event->point = stream_of(stream).end();
  ++counts_.records;
}

void FakeDriver::wait(StreamHandle stream, EventHandle event) {
  const auto lock = enter("wait");
  Frontier& own = stream_of(stream).captured;
  const Frontier& other = static_cast<Event*>(event.native)->captured;
  if (!other.is_open()) {
    EXPECT_FALSE(own.is_open()) << "a capture waited for an event from outside it";
    return enqueue(stream, {point_of(event), [] {}});
  }
  if (!own.is_open()) own = {other.graph, {}};
  EXPECT_EQ(own.graph, other.graph) << "two captures were joined";
  own.nodes.insert(own.nodes.end(), other.nodes.begin(), other.nodes.end());
}

bool FakeDriver::is_done(EventHandle event) {
  const auto lock = enter("is_done");
  return poll(point_of(event));
}

void FakeDriver::synchronize(EventHandle event) {
  const auto lock = enter("synchronize");
  run_to(point_of(event));
}

float FakeDriver::milliseconds_between(EventHandle start, EventHandle end) {
  const auto lock = enter("milliseconds_between");
  const auto *first = static_cast<Event*>(start.native), *second = static_cast<Event*>(end.native);
  EXPECT_TRUE(is_reached(first->point) && is_reached(second->point)) << "timed an event that is still to come";
  return static_cast<float>(second->milliseconds - first->milliseconds);
}

void FakeDriver::copy(void* to, const void* from, size_t bytes, Direction direction, StreamHandle stream) {
  const auto lock = enter("copy");
  const bool up = direction == Direction::upload, down = direction == Direction::download;
  ++(up ? counts_.uploads : down ? counts_.downloads : counts_.peer_copies);
  if (up || down) (up ? counts_.bytes_up : counts_.bytes_down) += bytes;
  std::vector<std::byte> taken;
  if (up && bytes <= inline_limit && owner_of(from, bytes) != pinned) {
    EXPECT_FALSE(stream_of(stream).captured.is_open()) << "a capture read pageable memory";
    taken.assign(static_cast<const std::byte*>(from), static_cast<const std::byte*>(from) + bytes);
  }
  const auto run = [=, this] {
    const int target = owner_of(to, bytes), source = taken.empty() ? owner_of(from, bytes) : pinned;
    ASSERT_TRUE((down ? target == pinned : target >= 0) && (up ? source == pinned : source >= 0))
        << "a copy ran on memory that was freed, not pinned, or on the wrong side";
    std::memcpy(to, taken.empty() ? from : taken.data(), bytes);
  };
  enqueue(stream, {{}, run});
}

void FakeDriver::enable_peer_access(int /*device*/, int /*peer*/) { const auto lock = enter("enable_peer_access"); }

void FakeDriver::clear(void* data, size_t bytes, StreamHandle stream) {
  const auto lock = enter("clear");
  enqueue(stream, {{}, [=] { std::memset(data, 0, bytes); }});
}

void FakeDriver::load(const Kernel& /*kernel*/, int device) {
  const auto lock = enter("load");
  WICK_CHECK(options_.device_memory - held_by(device) >= options_.kernel_bytes, out_of_memory, "no room for a kernel");
}

void FakeDriver::launch(const Kernel& kernel, const Grid& grid, const void* arguments, size_t bytes,
                        StreamHandle stream) {
  const auto lock = enter("launch");
  ++counts_.launches;
  enqueue(stream, {{}, options_.runs_kernels ? emulated(kernel, grid, arguments, bytes) : [] {}});
}

void FakeDriver::enqueue_call(StreamHandle stream, std::function<void()> work) {
  const auto lock = enter("enqueue_call");
  enqueue(stream, {{}, std::move(work)});
}

void FakeDriver::begin_capture(StreamHandle stream) {
  const auto lock = enter("begin_capture");
  Frontier& captured = stream_of(stream).captured;
  EXPECT_FALSE(captured.is_open()) << "the stream is being captured already";
  captured = {std::make_shared<Graph>(), {}};
}

bool FakeDriver::is_capturing(StreamHandle stream) {
  const auto lock = enter("is_capturing");
  return stream_of(stream).captured.is_open();
}

// A handle is a node's position plus one.
NodeHandle FakeDriver::last_node(StreamHandle stream) {
  const auto lock = enter("last_node");
  return {reinterpret_cast<void*>(stream_of(stream).captured.nodes.at(0) + 1)};  // NOLINT(performance-no-int-to-ptr)
}

void FakeDriver::abandon_capture(StreamHandle stream) noexcept {
  const std::lock_guard lock(mutex_);
  std::exchange(stream_of(stream).captured, {}).graph->is_open = false;
}

void FakeDriver::patch(GraphHandle handle, NodeHandle node, const Kernel& kernel, const Grid& grid,
                       std::span<const std::byte> arguments, int /*device*/) {
  const auto lock = enter("patch");
  ++counts_.patches;
  auto& graph = *static_cast<std::shared_ptr<Graph>*>(handle.native);
  if (graph.use_count() > 1) graph = std::make_shared<Graph>(*graph);  // Replays that are queued keep the old one.
  graph->nodes.at(reinterpret_cast<size_t>(node.native) - 1).run =
      options_.runs_kernels ? emulated(kernel, grid, arguments.data(), arguments.size()) : [] {};
}

GraphHandle FakeDriver::end_capture(StreamHandle stream) {
  std::unique_lock lock(mutex_);
  const Frontier last = std::exchange(stream_of(stream).captured, {});
  last.graph->is_open = false;
  std::vector<bool> joined(last.graph->nodes.size());
  for (const size_t node : last.nodes) joined[node] = true;
  for (const Graph::Node& node : last.graph->nodes) {
    for (const size_t earlier : node.after) joined[earlier] = true;
  }
  lock.unlock();
  lock = enter("end_capture");
  WICK_CHECK(std::find(joined.begin(), joined.end(), false) == joined.end(), capture, "a stream was left unjoined");
  ++counts_.captures;
  ++counts_.graphs;
  return {new std::shared_ptr<Graph>(last.graph)};
}

void FakeDriver::replay(GraphHandle handle, StreamHandle stream) {
  const auto lock = enter("replay");
  ++counts_.replays;
  EXPECT_FALSE(stream_of(stream).captured.is_open()) << "a graph was launched into a capture";
  enqueue(stream, {{}, [this, graph = *static_cast<std::shared_ptr<Graph>*>(handle.native)] { run_graph(*graph); }});
}

void FakeDriver::destroy(GraphHandle graph) noexcept {
  const std::lock_guard lock(mutex_);
  --counts_.graphs;
  delete static_cast<std::shared_ptr<Graph>*>(graph.native);
}

// Of the nodes that may run, the one recorded last goes first, or a random one: either exposes a missing edge.
void FakeDriver::run_graph(const Graph& graph) {
  std::vector<std::vector<size_t>> followers(graph.nodes.size());
  std::vector<size_t> awaited, ready;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const size_t earlier : graph.nodes[i].after) followers[earlier].push_back(i);
    if (awaited.emplace_back(graph.nodes[i].after.size()) == 0) ready.push_back(i);
  }
  while (!ready.empty()) {
    const auto chosen = options_.seed ? ready.begin() + static_cast<ptrdiff_t>(random_() % ready.size())
                                      : std::max_element(ready.begin(), ready.end());
    const size_t node = *chosen;
    ready.erase(chosen);
    graph.nodes[node].run();
    for (const size_t follower : followers[node]) {
      if (--awaited[follower] == 0) ready.push_back(follower);
    }
  }
}

FakeDriver::Point FakeDriver::point_of(StreamHandle handle) {
  Stream* stream = &stream_of(handle);
  EXPECT_FALSE(stream->captured.is_open()) << "the host asked about a stream under capture";
  return stream->end();
}

FakeDriver::Point FakeDriver::point_of(EventHandle handle) {
  const auto* event = static_cast<Event*>(handle.native);
  EXPECT_EQ(event->captured.graph, nullptr) << "an event of a capture was used outside it";
  return event->point;
}

FakeDriver::Stream& FakeDriver::stream_of(StreamHandle handle) {
  if (handle.native == legacy_stream || handle.native == per_thread_stream) {
    const std::thread::id thread = handle.native == legacy_stream ? std::thread::id() : std::this_thread::get_id();
    Stream*& stream = default_streams_[{handle.device, thread}];
    if (stream == nullptr) stream = &streams_.emplace_back(Stream{handle.device});
    return *stream;
  }
  Stream& stream = *static_cast<Stream*>(handle.native);
  EXPECT_FALSE(stream.is_destroyed) << "a destroyed stream was used";
  return stream;
}

void FakeDriver::enqueue(StreamHandle handle, Step step) {
  Stream& stream = stream_of(handle);
  if (handle.native == legacy_stream || handle.native == per_thread_stream) {
    // The legacy stream waits for the per-thread ones, and they for it.
    for (const auto& [key, other] : default_streams_) {
      const bool is_of_other_kind = (key.second == std::thread::id()) != (handle.native == legacy_stream);
      if (key.first == handle.device && is_of_other_kind) stream.steps.push_back({other->end(), [] {}});
    }
  }
  if (Frontier& captured = stream.captured; captured.is_open()) {
    const size_t node = captured.graph->nodes.size();
    captured.graph->nodes.push_back({std::exchange(captured.nodes, {node}), std::move(step.run)});
    return;
  }
  if (stream.steps.size() >= queue_depth) run_to({&stream, stream.finished + 1});
  stream.steps.push_back(std::move(step));
  fruitless_polls_ = 0;
}

bool FakeDriver::poll(Point point) {
  // A host that does nothing but ask must get its answer in the end.
  if (!is_reached(point) && ++fruitless_polls_ > 1000) run_to(point);
  return is_reached(point);
}

void FakeDriver::run_to(Point point) {
  while (!is_reached(point)) {
    // Other streams get well ahead, which is what exposes a write that overtakes a read.
    while (options_.seed && random_() % 8 != 0) run_at_random();
    if (is_reached(point)) break;
    const Point after = point.stream->steps.front().after;
    is_reached(after) ? run_step(*point.stream) : run_to(after);
  }
}

void FakeDriver::run_step(Stream& stream) {
  stream.steps.front().run();
  stream.steps.pop_front();
  ++stream.finished;
}

void FakeDriver::run_at_random() {
  if (streams_.empty()) return;
  Stream& stream = streams_[random_() % streams_.size()];
  if (!stream.steps.empty() && is_reached(stream.steps.front().after)) run_step(stream);
}

}  // namespace wick::test
