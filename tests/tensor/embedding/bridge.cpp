// The module that peers_test.py loads: wick behind a C interface, as an extension of a Python library would have it.
// It needs no dlpack.h.

#include <algorithm>
#include <optional>
#include <string>

#include <wick/dlpack.h>
#include <wick/wick.h>

using namespace wick;

namespace {

std::string last_error;
std::optional<gpu::StreamGuard> guard;

/// Runs `work`, and gives null or 0 if it throws.
template <class Work>
auto reporting(const Work& work) -> decltype(work()) {
  last_error.clear();
  try {
    return work();
  } catch (const Error& error) {
    last_error = error.what();
    return {};
  }
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* bridge_error() { return last_error.c_str(); }

Tensor* bridge_import(void* managed, bool is_versioned) {
  return reporting([&] {
    return new Tensor(is_versioned ? from_dlpack(static_cast<DLManagedTensorVersioned*>(managed))
                                   : from_dlpack(static_cast<DLManagedTensor*>(managed)));
  });
}

void* bridge_export(const Tensor* x, bool is_versioned) {
  return reporting([&] { return is_versioned ? static_cast<void*>(to_dlpack(*x)) : to_dlpack_unversioned(*x); });
}

void bridge_drop(const Tensor* x) { delete x; }

/// 0 to 11 as a [3, 4] matrix, of which this gives the transpose less its first row.
Tensor* bridge_sample(int dtype, bool on_gpu) {
  return reporting([&] {
    const Tensor whole = arange(12, on_gpu ? cuda : cpu).to(static_cast<DType>(dtype));
    return new Tensor(whole.reshape({3, 4}).t().slice(0, 1));
  });
}

const char* bridge_describe(const Tensor* x) {
  static std::string text;
  text = to_string(x->dtype()) + to_string(x->shape()) + (x->device().is_cuda() ? " cuda" : " cpu");
  return text.c_str();
}

bool bridge_read(const Tensor* x, double* values) {
  return reporting([&] {
    std::ranges::copy(x->to_vector<double>(), values);
    return true;
  });
}

bool bridge_fill(const Tensor* x, double value) {
  return reporting([&] { return x->fill_(value).defined(); });
}

/// `2 * x` on the GPU, behind products that take it some milliseconds.
Tensor* bridge_double_slowly(const Tensor* x) {
  return reporting([&] {
    const Tensor factor = zeros({4096, 4096}, cuda);
    for (int i = 0; i < 10; ++i) evaluate({matmul(factor, factor)});
    return new Tensor(*x * 2);
  });
}

bool bridge_enter_stream(CUstream_st* stream) {
  return reporting([&] {
    guard.emplace(gpu::Stream::from_native(stream));
    return true;
  });
}

void bridge_leave_stream() { guard.reset(); }

CUstream_st* bridge_current_stream() {
  return reporting([] { return gpu::current_stream().native(); });
}

bool bridge_synchronize() {
  return reporting([] {
    gpu::synchronize();
    return true;
  });
}

bool bridge_has_gpu() { return gpu::is_available(); }

}  // extern "C"
#pragma GCC visibility pop
