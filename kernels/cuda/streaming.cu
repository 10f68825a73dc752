// GELU, the ops on bytes and the column sums of streaming.h.

#include "kernels/cuda/cache.cuh"
#include "kernels/cuda/narrow_gelu.cuh"
#include "kernels/cuda/streaming.cuh"
#include "kernels/ops.h"

namespace wick::kernels::WICK_TARGET {
namespace {

template <class T, int Width>
WICK_DEVICE Pack<float, Width> gradient_of(Activation activation, const Pack<T, Width>& gradient,
                                           const Pack<T, Width>& saved) {
  if (activation == Activation::gelu) {
    return mapped([](float g, float x) { return FormulaFor<T, Grad<Gelu>>::value(g, x); }, gradient, saved);
  }
  return mapped([](float g, float x) { return FormulaFor<T, Grad<GeluTanh>>::value(g, x); }, gradient, saved);
}

template <class T>
struct Activate {
  using Arguments = ActivateArguments;
  static constexpr const char* name = "gelu";
  static constexpr int max_threads = block_size;
  static constexpr int width = width_of(Variant::vector, sizeof(T));
  using Vector = Pack<T, width>;

  WICK_DEVICE static Pack<float, width> results_of(const Arguments& args, const Vector& in, const Vector& gradient) {
    if (args.gradient != nullptr) return gradient_of(args.activation, gradient, in);
    return args.activation == Activation::gelu ? mapped([](float x) { return Narrow<Gelu>::value(x); }, in)
                                               : mapped([](float x) { return Narrow<GeluTanh>::value(x); }, in);
  }

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t first = uint64_t{block_x_from_end()} * (block_size * activate_items) + thread_index();
    Bits<vector_bytes> in[activate_items] = {}, gradient[activate_items] = {};
    WICK_UNROLL
    for (int item = 0; item < activate_items; ++item) {
      const uint64_t offset = lesser(first + item * block_size, args.vectors - 1) * width;
      load_once_if(true, in[item].at, static_cast<const T*>(args.in) + offset);
      if (args.gradient != nullptr) gradient[item] = load_bits<width>(static_cast<const T*>(args.gradient) + offset);
    }
    WICK_UNROLL
    for (int item = 0; item < activate_items; ++item) {
      const uint64_t vector = first + item * block_size;
      const auto results = results_of(args, bits_as<Vector>(in[item]), bits_as<Vector>(gradient[item]));
      if (vector < args.vectors) store(static_cast<T*>(args.out) + vector * width, narrowed<T>(results));
    }
  }
};

struct MapBytes {
  using Arguments = MapBytesArguments;
  static constexpr const char* name = "map";
  static constexpr int max_threads = block_size;
  using Words = Pack<uint32_t, vector_bytes / 4>;

  WICK_DEVICE static Words operand(const Arguments& args, int input, uint64_t vector) {
    const uint32_t repeated = args.numbers[input] * 0x01010101U;
    if (args.inputs[input] == nullptr) return {{repeated, repeated, repeated, repeated}};
    return load<4>(static_cast<const uint32_t*>(args.inputs[input]) + 4 * vector);
  }

  /// Whether the op to run is this one, which has then been applied.
  template <class Op>
  WICK_DEVICE static bool apply(const Arguments& args, Words& results, const Words& a, const Words& b) {
    constexpr MapOp own = map_op<Op>;
    if (args.op != own) return false;
    // Flipping the top bit and then subtracting its weight extends a sign.
    const int32_t sign = args.is_signed ? 0x80 : 0;
    const auto element = [sign](uint32_t word, int shift) {
      return (static_cast<int32_t>(word >> shift & 0xff) ^ sign) - sign;
    };
    WICK_UNROLL
    for (int i = 0; i < vector_bytes; ++i) {
      const int word = i / 4, shift = i % 4 * 8;
      const auto result = static_cast<uint32_t>(Op::value(element(a.at[word], shift), element(b.at[word], shift)));
      results.at[word] |= (result & 0xff) << shift;
    }
    return true;
  }

  template <class... Ops>
  WICK_DEVICE static Words computed(OpList<Ops...>, const Arguments& args, const Words& a, const Words& b) {
    Words results{};
    (void)(apply<Ops>(args, results, a, b) || ...);
    return results;
  }

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t vector = global_thread();
    if (vector >= args.vectors) return;
    const Words a = operand(args, 0, vector), b = operand(args, 1, vector);
    store(static_cast<uint32_t*>(args.out) + 4 * vector, computed(ByteOps{}, args, a, b));
  }
};

template <class T>
struct ColumnSums {
  using Arguments = ColumnSumsArguments;
  static constexpr const char* name = "column_sums";
  static constexpr int max_threads = block_size;
  static constexpr int width = width_of(Variant::vector, sizeof(T)), warps = block_size / warp_size;
  using Vector = Pack<T, width>;
  using Values = Pack<float, width>;

  WICK_DEVICE static void run(const Arguments& args) {
    const uint32_t warp = thread_index() / warp_size;
    const uint64_t corner = uint64_t{block_x()} * warp_size * width,
                   column = corner + thread_index() % warp_size * width;
    const uint64_t rows = column < args.columns ? args.rows : 0;

    Values sums{};
    WICK_NO_UNROLL
    for (uint64_t row = (block_y() * warps + warp) * column_sum_batch; row < rows;
         row += blocks_y() * warps * column_sum_batch) {
      Bits<vector_bytes> in[column_sum_batch];
      WICK_UNROLL
      for (int i = 0; i < column_sum_batch; ++i) {
        const uint64_t offset = lesser(row + i, rows - 1) * args.columns + column;
        in[i] = load_bits<width>(static_cast<const T*>(args.in) + offset);
      }
      WICK_UNROLL
      for (int i = 0; i < column_sum_batch; ++i) {
        if (row + i >= rows) break;
        sums = mapped(Plus{}, sums, widened(bits_as<Vector>(in[i])));
      }
    }

    auto* shares = static_cast<float*>(dynamic_shared());
    store(shares + thread_index() * width, sums);
    barrier();
    if (thread_index() >= warp_size * width || corner + thread_index() >= args.columns) return;
    float sum = 0;
    WICK_UNROLL
    for (int each = 0; each < warps; ++each) sum += shares[each * warp_size * width + thread_index()];
    args.partials[block_y() * args.columns + corner + thread_index()] = sum;
  }
};

struct ColumnTotals {
  using Arguments = ColumnTotalsArguments;
  static constexpr const char* name = "column_totals";
  static constexpr int max_threads = column_total_threads;
  static constexpr int batch = 8;

  WICK_DEVICE static void run(const Arguments& args) {
    constexpr Lanes lanes = column_total_lanes;
    const uint64_t column = own_job(lanes);
    const uint32_t lane = lanes.lane_of(thread_index()), parts = column < args.columns ? args.parts : 0;
    const float* partials = args.partials + block_y() * args.parts * args.columns;
    float total = 0;
    WICK_NO_UNROLL
    for (uint32_t first = lane; first < parts; first += batch * lanes.count()) {
      WICK_UNROLL
      for (uint32_t i = 0; i < batch; ++i) {
        const uint32_t part = first + i * lanes.count();
        total += part < parts ? partials[part * args.columns + column] : 0;
      }
    }
    total = combine<max_threads>(total, lanes, Plus{});
    if (lane == 0 && parts > 0) args.totals[block_y()].set(column, total);
  }
};

const Kernel& activate_kernel(DType dtype) {
  return dtype == float16 ? kernel<Activate<Float16>>() : kernel<Activate<BFloat16>>();
}

const Kernel& column_sums_kernel(DType dtype) {
  if (dtype == float32) return kernel<ColumnSums<float>>();
  return dtype == float16 ? kernel<ColumnSums<Float16>>() : kernel<ColumnSums<BFloat16>>();
}

}  // namespace

const StreamingKernels& streaming_kernels() {
  static constexpr StreamingKernels lookups{activate_kernel,      kernel<MapBytes>,  column_sums_kernel,
                                            kernel<ColumnTotals>, layer_norm_kernel, layer_norm_backward_kernel};
  return lookups;
}

}  // namespace wick::kernels::WICK_TARGET
