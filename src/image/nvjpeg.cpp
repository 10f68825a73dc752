#include "src/image/nvjpeg.h"

#include <charconv>
#include <condition_variable>
#include <cstdlib>
#include <list>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "src/cuda/ops/for_components.h"

namespace wick::image {
namespace nvjpeg {
namespace {

/// Throws if the library is missing, or lacks one of the functions.
struct Api {
#define WICK_FUNCTION(name, ...) \
  Status (*name)(__VA_ARGS__) =  \
      reinterpret_cast<Status (*)(__VA_ARGS__)>(detail::vendor_function(detail::Vendor::nvjpeg, "nvjpeg" #name));
  WICK_NVJPEG_FUNCTIONS(WICK_FUNCTION)
#undef WICK_FUNCTION
};

const Api& api() {
  static const Api functions;
  return functions;
}

[[noreturn]] void throw_failure(Status status, const std::string& subject) {
  if (status == allocator_failure) {
    throw Error(ErrorKind::out_of_memory, subject +
                                              ": nvJPEG is out of memory. Drop some tensors, set "
                                              "WICK_JPEG_DECODERS=1, or decode on the CPU.");
  }
  throw Error(ErrorKind::gpu, subject + ": nvJPEG failed with status " + std::to_string(status) +
                                  ". Try WICK_JPEG_HARDWARE=0 or a newer nvJPEG, or decode on the CPU.");
}

/// Returns what `calls` does, which may use that GPU. nvJPEG takes its memory from the driver, and wick's cache may be
/// holding it idle.
Status call_on(Device device, detail::FunctionRef<Status(void* stream)> calls) {
  Status status = success;
  const auto attempt = [&] {
    detail::launch_vendor(device, [&](detail::VendorLaunch& launch) {
      launch.run_and_wait("nvJPEG", [&](void* stream) { status = calls(stream); });
    });
  };
  attempt();
  if (status != allocator_failure) return status;
  gpu::empty_cache();
  attempt();
  return status;
}

int number_in(const char* variable, int least, int most, int otherwise) {
  const char* const value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  if (value == nullptr || *value == '\0') return otherwise;
  const std::string_view text = value;
  int number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error == std::errc() && end == text.end() && number >= least && number <= most) return number;
  throw Error(ErrorKind::value, std::string(variable) + " is \"" + value + "\", but must be a number from " +
                                    std::to_string(least) + " to " + std::to_string(most) + ".");
}

}  // namespace
}  // namespace nvjpeg

struct Nvjpeg::Slot {
  /// What the slots of one GPU share. It is never destroyed, since the driver may be gone by the program's exit.
  struct Pool {
    Device device;
    nvjpeg::Library* library = nullptr;
    bool has_hardware = false;
    size_t capacity = 0;

    std::mutex mutex;  ///< Guards what follows.
    std::condition_variable has_idle;
    std::list<Slot> slots;
    std::vector<Slot*> idle;

    explicit Pool(Device gpu);
    static Pool& of(Device device);
    Slot* take();
    static void give_back(Slot* slot);
  };

  Pool& pool;
  gpu::Stream stream;
  nvjpeg::State* state = nullptr;  ///< Null until it is needed, and after a failure.
  nvjpeg::Parsed* parsed = nullptr;

  nvjpeg::Status start();
  bool can_take(const Job& job) const;
  nvjpeg::Status decode_together(std::span<Job* const> jobs);
};

Nvjpeg::Slot::Pool::Pool(Device gpu) : device(gpu) {
  using namespace nvjpeg;
  const bool may_use_hardware = number_in("WICK_JPEG_HARDWARE", 0, 1, 1) == 1;
  const int chosen_capacity = number_in("WICK_JPEG_DECODERS", 1, 1024, 0);
  int major = 0, minor = 0;
  api().GetProperty(Property::major_version, &major);
  api().GetProperty(Property::minor_version, &minor);
  const unsigned flags = major > 12 || minor >= 1 ? interpolate_colours : 0;
  const auto create = [&](Backend backend) {
    return call_on(device, [&](void*) { return api().CreateEx(backend, nullptr, nullptr, flags, &library); });
  };
  has_hardware = may_use_hardware && create(Backend::hardware) == success;
  const Status status = has_hardware ? success : create(Backend::gpu_hybrid);
  if (status != success) throw_failure(status, "Decoding on " + to_string(device));
  // Two batches keep the hardware busy. Without it, much of the work is done by the thread that holds the slot.
  capacity = static_cast<size_t>(chosen_capacity != 0 ? chosen_capacity : has_hardware ? 2 : 8);
  idle.reserve(capacity);
}

Nvjpeg::Slot::Pool& Nvjpeg::Slot::Pool::of(Device device) {
  struct All {
    std::mutex mutex;
    std::map<int, Pool> by_index;
  };
  static All& all = *new All;
  const std::lock_guard lock(all.mutex);
  return all.by_index.try_emplace(device.index(), device).first->second;
}

Nvjpeg::Slot* Nvjpeg::Slot::Pool::take() {
  std::unique_lock lock(mutex);
  has_idle.wait(lock, [&] { return !idle.empty() || slots.size() < capacity; });
  if (idle.empty()) return &slots.emplace_back(Slot{*this, gpu::Stream(device)});
  Slot* const slot = idle.back();
  idle.pop_back();
  return slot;
}

void Nvjpeg::Slot::Pool::give_back(Slot* slot) {
  const std::lock_guard lock(slot->pool.mutex);
  slot->pool.idle.push_back(slot);
  slot->pool.has_idle.notify_one();
}

nvjpeg::Status Nvjpeg::Slot::start() {
  using namespace nvjpeg;
  if (state != nullptr) return success;
  return call_on(pool.device, [&](void*) {
    Status status = parsed != nullptr ? success : api().JpegStreamCreate(pool.library, &parsed);
    State* made = nullptr;
    if (status == success) status = api().JpegStateCreate(pool.library, &made);
    if (status != success) return status;
    state = made;
    // With any size at all, this makes the hardware decoder keep its memory in a pool. It works without that too.
    if (pool.has_hardware)
      api().DecodeBatchedPreAllocate(pool.library, state, 1, 1, 1, Subsampling::none, Output::interleaved_rgb);
    return success;
  });
}

/// The hardware has limits on an image's size, and may skip one that passes them with no error.
bool Nvjpeg::Slot::can_take(const Job& job) const {
  using namespace nvjpeg;
  int is_refused = 1;
  return !pool.has_hardware ||
         (api().JpegStreamParseHeader(pool.library, job.file.data(), job.file.size(), parsed) == success &&
          api().DecodeBatchedSupported(pool.library, parsed, &is_refused) == success && is_refused == 0);
}

nvjpeg::Status Nvjpeg::Slot::decode_together(std::span<Job* const> jobs) {
  using namespace nvjpeg;
  std::vector<const unsigned char*> files;
  std::vector<size_t> lengths;
  std::vector<Image> images;
  for (const Job* job : jobs) {
    files.push_back(job->file.data());
    lengths.push_back(job->file.size());
    images.push_back({{job->pixels}, {static_cast<size_t>(3 * job->width)}});
  }
  if (const Status status = start(); status != success) return status;
  stream.synchronize();
  const Status status = call_on(pool.device, [&](void* native) {
    const Status ready = api().DecodeBatchedInitialize(pool.library, state, static_cast<int>(jobs.size()),
                                                       /*host_threads=*/1, Output::interleaved_rgb);
    return ready != success
               ? ready
               : api().DecodeBatched(pool.library, state, files.data(), lengths.data(), images.data(), native);
  });
  stream.synchronize();
  if (status == success) return success;
  // A state that has failed may go on failing.
  call_on(pool.device, [&](void*) { return api().JpegStateDestroy(std::exchange(state, nullptr)); });
  return status;
}

Nvjpeg::Nvjpeg(Device device) : slot_(Slot::Pool::of(device).take(), Slot::Pool::give_back), guard_(slot_->stream) {}

void Nvjpeg::decode(std::span<Job> jobs) const {
  if (const nvjpeg::Status status = slot_->start(); status != nvjpeg::success) {
    nvjpeg::throw_failure(status, "Decoding on " + to_string(slot_->pool.device));
  }
  std::vector<Job*> taken;
  nvjpeg::call_on(slot_->pool.device, [&](void*) {
    for (Job& job : jobs) {
      if (slot_->can_take(job)) {
        taken.push_back(&job);
      } else {
        job.status = nvjpeg::jpeg_not_supported;
      }
    }
    return nvjpeg::success;
  });
  if (taken.empty() || slot_->decode_together(taken) == nvjpeg::success) return;
  // One status stands for the whole batch, so only single files can tell which of them it is about.
  for (Job* const job : taken) job->status = slot_->decode_together({&job, 1});
}

void Nvjpeg::check_is_refusal(nvjpeg::Status status, const std::string& subject) {
  using namespace nvjpeg;
  // The other parameters are the same for every file, so an invalid one is something in the file's headers.
  if (status == bad_jpeg || status == jpeg_not_supported || status == incomplete_bitstream ||
      status == invalid_parameter)
    return;
  throw_failure(status, subject);
}

}  // namespace wick::image
