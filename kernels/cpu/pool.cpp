// Pooling and resizing. Each lane is a channel, so all lanes share one window, whatever the layout.

#include <array>
#include <utility>

#include "kernels/cpu/conv.h"
#include "kernels/cpu/vector.h"

namespace wick::kernels::simd {
namespace {

/// Reads one pixel of a task's channels. Lanes past the last channel repeat it.
template <class T>
class Reader {
 public:
  using Values = Raw<T>;
  static constexpr int lanes = Vector<T>::lanes;

  Reader(const Channels& channels, const PoolTask& task)
      : data_(static_cast<T*>(channels.data)),
        step_(task.pixel_stride),
        is_whole_(channels.stride == 1 && task.channels == lanes) {
    for (int lane = 0; lane < lanes; ++lane)
      offsets_[lane] = std::min<int64_t>(lane, task.channels - 1) * channels.stride;
  }

  WICK_HD Values load(int64_t pixel) const {
    const T* first = data_ + pixel * step_;
    if (!is_whole_) return gather(first, std::make_integer_sequence<int, lanes>{});
    Values values;
    memcpy(&values, first, sizeof values);
    return values;
  }

 private:
  template <int... Lane>
  WICK_HD Values gather(const T* first, std::integer_sequence<int, Lane...>) const {
    return Values{first[offsets_[Lane]]...};
  }

  T* data_;
  int64_t step_;
  bool is_whole_;
  int64_t offsets_[lanes];
};

/// Writes a task's pixels in order. Planes get a few lines at a time, since theirs may all compete for one cache set.
template <class T, int Lanes = Vector<T>::lanes>
class Writer {
 public:
  Writer(const Channels& channels, const PoolTask& task, int64_t width)
      : channels_(channels), task_(task), next_(task.out_rows.first * width * task.pixel_stride) {}
  ~Writer() { flush(); }

  WICK_HD void push(Raw<T, Lanes> values) {
    if (channels_.stride == 1 && task_.channels == Lanes) {
      memcpy(static_cast<T*>(channels_.data) + next_, &values, sizeof values);
      next_ += task_.pixel_stride;
      return;
    }
    memcpy(pending_[count_], &values, sizeof values);
    if (++count_ == capacity) flush();
  }

 private:
  [[gnu::noinline]] void flush() {
    if (count_ == 0) return;
    const int64_t step = task_.pixel_stride, count = std::exchange(count_, 0);
    for (int64_t channel = 0; channel < task_.channels; ++channel) {
      T* first = static_cast<T*>(channels_.data) + channel * channels_.stride + next_;
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) first[i * step] = pending_[i][channel];
    }
    next_ += count * step;
  }

  static constexpr int capacity = 64;
  const Channels channels_;
  const PoolTask& task_;
  int64_t next_, count_ = 0;
  alignas(line_bytes) T pending_[capacity][Lanes];
};

/// The first of equal values wins, and the last NaN, as in PyTorch.
template <class T>
void max(const PoolTask& task) {
  using V = Vector<T>;
  using Place = typename Mask<T>::Lane;
  const PoolAxis rows = task.rows, columns = task.columns;
  const Reader<T> in(task.in, task);
  Writer<T> out(task.out, task, columns.out);
  Writer<int32_t, V::lanes> winners(task.winners, task, columns.out);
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
      out.push(best.raw);
      if (task.winners.data != nullptr) winners.push(__builtin_convertvector(winner, Raw<int32_t, V::lanes>));
    }
  }
}

/// As `max`, for any number of adjacent channels and no winners. Several vectors then share the work on a window.
template <class T>
void max_of_pixels(const PoolTask& task) {
  using V = Vector<T>;
  constexpr int vectors = 4;
  const PoolAxis rows = task.rows, columns = task.columns;
  const int64_t channels = task.channels;
  const T* in = static_cast<const T*>(task.in.data);
  T* out = static_cast<T*>(task.out.data) + int64_t{task.out_rows.first} * columns.out * channels;
  for (int32_t row = task.out_rows.first; row < task.out_rows.end; ++row) {
    const Interval down = rows.taps(row);
    for (int32_t column = 0; column < columns.out; ++column, out += channels) {
      const Interval across = columns.taps(column);
      for (int64_t first = 0; first < channels; first += vectors * V::lanes) {
        int64_t places[vectors];  // Those at the end overlap.
        V best[vectors];
#pragma GCC unroll 4
        for (int i = 0; i < vectors; ++i) {
          places[i] = std::min(first + i * V::lanes, channels - V::lanes);
          best[i] = V(-std::numeric_limits<T>::infinity());
        }
        for (int64_t y = down.first; y < down.end; y += rows.dilation) {
          for (int64_t x = across.first; x < across.end; x += columns.dilation) {
#pragma GCC unroll 4
            for (int i = 0; i < vectors; ++i) {
              const V value = V::load(in + (y * columns.in + x) * channels + places[i]);
              best[i] = where(value != value, value, larger(value, best[i]));
            }
          }
        }
#pragma GCC unroll 4
        for (int i = 0; i < vectors; ++i) best[i].store(out + places[i]);
      }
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

/// Moves to double every so often, so that a sum of any length stays accurate.
template <class T>
class Total {
 public:
  using V = Vector<T>;

  WICK_HD void add(T weight, V term) {
    recent_ = multiply_add(V(weight), term, recent_);
    if (++count_ % period != 0) return;
    for (int lane = 0; lane < V::lanes; ++lane)
      earlier_[lane] = (count_ > period ? earlier_[lane] : 0) + recent_.raw[lane];
    recent_ = V(0);
  }

  WICK_HD V value() const {
    if (count_ < period) return recent_;
    return recent_ + V(__builtin_convertvector(bits_as<Raw<double, V::lanes>>(earlier_), Raw<T>));
  }

 private:
  static constexpr uint64_t period = 64;
  V recent_{0};
  uint64_t count_ = 0;
  std::array<double, V::lanes> earlier_;
};

template <class T, bool Backward>
void blend(const PoolTask& task) {
  const PoolAxis rows = task.rows, columns = task.columns;
  const int32_t out_width = Backward ? columns.in : columns.out, in_width = Backward ? columns.out : columns.in;
  const Reader<T> in(task.in, task);
  Writer<T> out(task.out, task, out_width);
  const auto window = [](const PoolAxis& axis, int32_t place) {
    return Backward ? Window<T>{axis.readers<T>(place)} : axis.window<T>(place);
  };
  const auto weight = [](const PoolAxis& axis, const Window<T>& own, int32_t place, int32_t other) {
    if constexpr (!Backward) return own.weight(other);
    const Window<T> reader = axis.window<T>(other);
    return reader.weight(place) / reader.divisor;
  };
  for (int32_t row = task.out_rows.first; row < task.out_rows.end; ++row) {
    const Window<T> down = window(rows, row);
    for (int32_t column = 0; column < out_width; ++column) {
      const Window<T> across = window(columns, column);
      Total<T> total;
      for (int32_t y = down.first; y < down.end; ++y) {
        const T row_weight = weight(rows, down, row, y);
        for (int32_t x = across.first; x < across.end; ++x) {
          total.add(row_weight * weight(columns, across, column, x), in.load(int64_t{y} * in_width + x));
        }
      }
      out.push((total.value() / Vector<T>(down.divisor * across.divisor)).raw);
    }
  }
}

}  // namespace

constinit const PoolKernels pool_kernels{
    .lanes = by_type<float, double>([]<class T>() { return int64_t{Vector<T>::lanes}; }),
    .max = by_type<float, double>([]<class T>() { return &max<T>; }),
    .max_of_pixels = by_type<float, double>([]<class T>() { return &max_of_pixels<T>; }),
    .max_backward = by_type<float, double>([]<class T>() { return &max_backward<T>; }),
    .blend = by_type<float, double>([]<class T>() { return &blend<T, false>; }),
    .blend_backward = by_type<float, double>([]<class T>() { return &blend<T, true>; })};

}  // namespace wick::kernels::simd
