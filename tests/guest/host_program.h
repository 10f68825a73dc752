#pragma once

// The host program's side of a test: streams and copies that go to the driver behind wick's back.

#ifdef WICK_TEST_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

#include "tests/movement/fixtures.h"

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

 private:
  static detail::StreamHandle handle_of(CUstream_st* stream) { return {stream != nullptr ? stream : legacy()}; }
};

}  // namespace wick::test
