#pragma once

// All that wick::image and wick::linalg need of the GPU's back end. A shared wick exports these functions, since each
// component is then a library of its own. They queue their work on the current stream at once, even in a captured step.

#include <cstdint>
#include <span>

#include <wick/device.h>

#include "kernels/cuda/resample.h"
#include "src/core/function_ref.h"
#include "src/core/storage.h"
#include "src/cuda/platform/library.h"

namespace wick::detail {

/// A `Launch` whose work is done by a vendor's library. Its GPU is the thread's current one during each callback.
class VendorLaunch {
 public:
  /// Is given the current `cudaStream_t`.
  using Calls = FunctionRef<void(void* stream)>;

  /// Name every operand before you queue any work.
  virtual void uses(Storage* storage, Access access) = 0;
  /// Device memory from wick's allocator, which lasts for this launch's work. Do not ask for it from a callback.
  virtual void* scratch(size_t bytes) = 0;

  /// For a step that queues nothing and is quick, such as asking for the size of a workspace.
  virtual void ask(FunctionRef<void()> step) = 0;
  /// For a step that only a first use needs. It counts as a wait for `cause`, and the user is told if it is slow. If it
  /// runs out of memory, it runs again once wick's cache has let go of what is idle.
  virtual void prepare(const char* cause, FunctionRef<void()> step) = 0;

  virtual void run(Calls calls) = 0;
  /// For calls that wait for the GPU.
  virtual void run_and_wait(const char* cause, Calls calls) = 0;
  /// For calls that have to load their kernels. They count as a wait, and the user is told if they are slow.
  virtual void run_first_time(const char* cause, Calls calls) = 0;

  /// For a failure that `library` does not explain: throws if the GPU has faulted or is full.
  virtual void check_gpu(const char* library) = 0;

 protected:
  ~VendorLaunch() = default;
};

}  // namespace wick::detail

namespace WICK_API wick {
namespace detail {

/// Throws in the name of `op`, with the remedy, unless both that GPU and the library can be used.
void require_vendor(const char* op, Device device, Vendor vendor);

/// The address of a function of that library, or of one that it depends on. Throws with the remedy if the library is
/// missing. So does a missing function, unless it `is_optional`, which makes the address null.
void* vendor_function(Vendor vendor, const char* name, bool is_optional = false);

void launch_vendor(Device device, FunctionRef<void(VendorLaunch&)> work);

/// Resizes, crops and flips each image into its place in `out`, which is contiguous [images, channels, rows, columns].
/// The addresses come from `Tensor::data`. It fills in the images' `first_weight` and `width` itself.
void frame_images(Device device, std::span<const kernels::FramedImage> images, uint8_t* out, int64_t channels,
                  int64_t rows, int64_t columns);

}  // namespace detail
}  // namespace wick
