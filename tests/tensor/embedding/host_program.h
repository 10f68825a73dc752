#pragma once

// The host program's side of a test: streams and copies that go to the driver behind wick's back.

#ifdef WICK_TEST_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

#include "src/cuda/platform/library.h"
#include "tests/cuda/fixtures.h"

namespace wick::test {

class AsHostProgram : public OnEachGpu {
 public:
  /// Copies as many bytes as `like` has.
  static void copy_on(CUstream_st* stream, void* to, const void* from, const Tensor& like) {
    const size_t bytes = like.numel() * element_size(like.dtype());
    driver().copy(to, from, bytes, detail::Direction::between_devices, handle_of(stream));
  }

 protected:
  static detail::Driver& driver() { return detail::Runtime::get().context(cuda).driver(); }

  static CUstream_st* legacy() { return static_cast<CUstream_st*>(detail::legacy_stream); }
  static CUstream_st* per_thread() { return static_cast<CUstream_st*>(detail::per_thread_stream); }
  static CUstream_st* new_stream() { return static_cast<CUstream_st*>(driver().create_stream(0).native); }
  static std::vector<CUstream_st*> every_kind_of_stream() { return {new_stream(), nullptr, per_thread()}; }

  static void finish(CUstream_st* stream) { driver().synchronize(handle_of(stream)); }

  static void destroy(CUstream_st* stream) {
    if (!is_real()) return static_cast<FakeDriver&>(driver()).destroy_stream({stream});
#ifdef WICK_TEST_HAS_CUDA
    EXPECT_EQ(cudaStreamDestroy(stream), cudaSuccess);
#endif
  }

  /// Keeps the stream's later work from starting for a while.
  static void hold_up(CUstream_st* stream) {
    const gpu::Stream busy;
    const gpu::StreamGuard guard(busy);
    keep_busy(20);
    const detail::EventHandle event = driver().create_event(0, /*timed=*/false);
    driver().record(event, {busy.native()});
    driver().wait(handle_of(stream), event);
  }

  /// The tensor's memory, with nothing queued on it.
  static void* settled(const Tensor& tensor) {
    void* data = tensor.data<void>();
    tensor.wait();
    return data;
  }

  /// While it lives, this thread's current context is a new one on the first GPU, as from `cuCtxCreate`.
  class OwnContext {
   public:
    OwnContext() {
      if (is_real()) {
        EXPECT_EQ(call("cuCtxCreate_v2", &context_, 0U, device_), 0);
      } else {
        driver().make_current({context_});
      }
    }
    ~OwnContext() {
      if (is_real()) {
        EXPECT_EQ(call("cuCtxDestroy_v2", context_), 0);
      } else {
        driver().make_current(outer_);
      }
    }
    OwnContext(const OwnContext&) = delete;
    OwnContext& operator=(const OwnContext&) = delete;

    bool is_current() const {
      if (!is_real()) return driver().current_context().native == context_;
      void* current = nullptr;
      return call("cuCtxGetCurrent", &current) == 0 && current == context_;
    }

   private:
    template <class... Arguments>
    static int call(const char* name, Arguments... arguments) {
      return detail::SharedLibrary("libcuda.so.1").symbol<int(Arguments...)>(name)(arguments...);
    }

    detail::ContextHandle outer_ = driver().current_context();
    int device_ = 0;
    void* context_ = &device_;  ///< That is what a context is to the fake driver.
  };

 private:
  static detail::StreamHandle handle_of(CUstream_st* stream) { return {stream != nullptr ? stream : legacy()}; }
};

}  // namespace wick::test
