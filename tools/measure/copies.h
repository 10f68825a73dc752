#pragma once

// The launch and copy workloads, written once over a `Runtime` (see bench/workloads.h). `wick bench` runs them too.

#include "tools/measure/sizes.h"
#include "tools/measure/timing.h"

namespace bench {

template <class Runtime>
double small_op_seconds(const Runtime& runtime) {
  const auto a = runtime.randn({small_op_elements});
  const auto b = runtime.randn({small_op_elements});
  const auto add = [&] { Runtime::evaluate(a + b); };
  runtime.warm_up(add);
  return median_seconds_each(small_ops_in_a_row, add, [&] { runtime.synchronize(); });
}

/// One op, and its result read on the host.
template <class Runtime>
double round_trip_seconds(const Runtime& runtime) {
  const auto number = runtime.randn({1});
  return median_seconds([&] { (number + number).template item<float>(); });
}

/// One copy, until it has landed.
template <class Runtime>
double copy_seconds(const Runtime& runtime, Route route, size_t bytes) {
  std::vector<float> memory = pageable_floats(bytes);
  auto host = runtime.borrow(memory);
  if (route == Route::pinned_up || route == Route::pinned_down) host = runtime.pin(host);
  if (route == Route::pageable_up || route == Route::pinned_up) {
    return median_seconds([&] { runtime.land(runtime.upload(host)); });
  }

  const auto source = runtime.upload(host);
  runtime.synchronize();
  if (route == Route::plain_down) return median_seconds([&] { runtime.land(runtime.download(source)); });
  if (route != Route::on_device) return median_seconds([&] { runtime.land(host.copy_(source)); });
  const auto copy = [&] { Runtime::evaluate(source.clone()); };
  runtime.warm_up(copy);
  return median_seconds([&] {
    copy();
    runtime.synchronize();
  });
}

}  // namespace bench
