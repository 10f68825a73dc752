// Pooling and resizing. Each lane is a channel, so all lanes share one window, whatever the layout.

#include <utility>

#include "kernels/cpu/conv.h"
#include "kernels/cpu/vector.h"

namespace wick::kernels::simd {
namespace {

/// Reads and writes one pixel of a task's channels. Lanes past the last channel repeat it.
template <class T, int Lanes = Vector<T>::lanes>
class Pixels {
 public:
  using Values = Raw<T, Lanes>;

  Pixels(const Channels& channels, const PoolTask& task)
      : data_(static_cast<T*>(channels.data)),
        step_(task.pixel_stride),
        is_whole_(channels.stride == 1 && task.channels == Lanes) {
    for (int lane = 0; lane < Lanes; ++lane)
      offsets_[lane] = std::min<int64_t>(lane, task.channels - 1) * channels.stride;
  }

  WICK_HD Values load(int64_t pixel) const {
    const T* first = data_ + pixel * step_;
    if (!is_whole_) return gather(first, std::make_integer_sequence<int, Lanes>{});
    Values values;
    memcpy(&values, first, sizeof values);
    return values;
  }

  WICK_HD void store(int64_t pixel, Values values) const {
    T* first = data_ + pixel * step_;
    if (is_whole_) return void(memcpy(first, &values, sizeof values));
#pragma GCC unroll 16
    for (int lane = 0; lane < Lanes; ++lane) first[offsets_[lane]] = values[lane];
  }

 private:
  template <int... Lane>
  WICK_HD Values gather(const T* first, std::integer_sequence<int, Lane...>) const {
    return Values{first[offsets_[Lane]]...};
  }

  T* data_;
  int64_t step_;
  bool is_whole_;
  int64_t offsets_[Lanes];
};

/// The first of equal values wins, and the last NaN, as in PyTorch.
template <class T>
void max(const PoolTask& task) {
  using V = Vector<T>;
  using Place = typename Mask<T>::Lane;
  const PoolAxis rows = task.rows, columns = task.columns;
  const Pixels<T> out(task.out, task), in(task.in, task);
  const Pixels<int32_t, V::lanes> winners(task.winners, task);
  for (int32_t row = task.out_rows.first; row < task.out_rows.end; ++row) {
    const Interval down = rows.taps(row);
    for (int32_t column = 0; column < columns.out; ++column) {
      const Interval across = columns.taps(column);
      V best(-std::numeric_limits<T>::infinity());
      Raw<Place> winner = Raw<Place>{} + static_cast<Place>(int64_t{down.first} * columns.in + across.first);
      for (int64_t y = down.first; y < down.end; y += rows.dilation) {
        for (int64_t x = across.first; x < across.end; x += columns.dilation) {
          const V value = in.load(y * columns.in + x);
          const Mask<T> wins = value > best || value != value;
          best = where(wins, value, best);
          winner = wins.raw ? Raw<Place>{} + static_cast<Place>(y * columns.in + x) : winner;
        }
      }
      const int64_t pixel = int64_t{row} * columns.out + column;
      out.store(pixel, best.raw);
      if (task.winners.data != nullptr) winners.store(pixel, __builtin_convertvector(winner, Raw<int32_t, V::lanes>));
    }
  }
}

template <class T>
void max_backward(const PoolTask& task) {
  const PoolAxis rows = task.rows, columns = task.columns;
  for (int32_t row = task.out_rows.first; row < task.out_rows.end; ++row) {
    const Interval down = rows.taps(row);
    if (down.first >= down.end) continue;
    const int64_t top = int64_t{down.first} * columns.in;
    for (int32_t column = 0; column < columns.out; ++column) {
      if (const Interval across = columns.taps(column); across.first >= across.end) continue;
      int64_t from = (int64_t{row} * columns.out + column) * task.pixel_stride;
      for (int64_t channel = 0; channel < task.channels; ++channel, from += task.in.stride) {
        const int64_t winner = top + static_cast<uint32_t>(static_cast<const uint32_t*>(task.winners.data)[from] - top);
        static_cast<T*>(task.out.data)[channel * task.out.stride + winner * task.pixel_stride] +=
            static_cast<const T*>(task.in.data)[from];
      }
    }
  }
}

/// Sums are kept in double, so that a window of any size stays accurate.
template <class T, bool Backward>
void blend(const PoolTask& task) {
  using Sums = Raw<double, Vector<T>::lanes>;
  const PoolAxis rows = task.rows, columns = task.columns;
  const Pixels<T> out(task.out, task), in(task.in, task);
  const int32_t out_width = Backward ? columns.in : columns.out, in_width = Backward ? columns.out : columns.in;
  const auto window = [](const PoolAxis& axis, int32_t place) {
    return Backward ? Window<T>{axis.readers<T>(place)} : axis.window<T>(place);
  };
  const auto weight = [](const PoolAxis& axis, const Window<T>& own, int32_t place, int32_t other) -> double {
    if constexpr (!Backward) return own.weight(other);
    const Window<T> reader = axis.window<T>(other);
    return double{reader.weight(place)} / reader.divisor;
  };
  for (int32_t row = task.out_rows.first; row < task.out_rows.end; ++row) {
    const Window<T> down = window(rows, row);
    for (int32_t column = 0; column < out_width; ++column) {
      const Window<T> across = window(columns, column);
      Sums total{};
      for (int32_t y = down.first; y < down.end; ++y) {
        const double row_weight = weight(rows, down, row, y);
        for (int32_t x = across.first; x < across.end; ++x) {
          total += row_weight * weight(columns, across, column, x) *
                   __builtin_convertvector(in.load(int64_t{y} * in_width + x), Sums);
        }
      }
      if (const double divisor = double{down.divisor} * across.divisor; divisor != 1) total /= divisor;
      out.store(int64_t{row} * out_width + column, __builtin_convertvector(total, Raw<T>));
    }
  }
}

}  // namespace

constinit const PoolKernels pool_kernels{
    .lanes = by_type<float, double>([]<class T>() { return int64_t{Vector<T>::lanes}; }),
    .max = by_type<float, double>([]<class T>() { return &max<T>; }),
    .max_backward = by_type<float, double>([]<class T>() { return &max_backward<T>; }),
    .blend = by_type<float, double>([]<class T>() { return &blend<T, false>; }),
    .blend_backward = by_type<float, double>([]<class T>() { return &blend<T, true>; })};

}  // namespace wick::kernels::simd
