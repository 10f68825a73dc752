// Kernels that only move elements, and so go by their size.

#include "kernels/cuda/map.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

struct Copy {
  static constexpr Traits traits{.name = "copy", .dtypes = Domain::numbers};
  template <class T>
  WICK_DEVICE static T value(T x) {
    return x;
  }
};

struct Where {
  static constexpr Traits traits{.name = "where", .arity = 3, .dtypes = Domain::numbers};
  template <class T>
  WICK_DEVICE static T value(T condition, T if_true, T if_false) {
    return condition != 0 ? if_true : if_false;
  }
};

/// A block turns one tile round in shared memory, so that both its reads and its writes are coalesced.
template <class T>
struct Transpose {
  using Arguments = TransposeArguments;
  static constexpr const char* name = "transpose";
  static constexpr int max_threads = block_size;
  static constexpr int lines_at_once = block_size / transpose_tile;
  static constexpr int items = transpose_tile / lines_at_once;
  /// One bank more than a tile, so that a column is spread over all banks.
  static constexpr int pitch = transpose_tile + (sizeof(T) < 4 ? 4 / sizeof(T) : 1);

  WICK_DEVICE static void run(const Arguments& args) {
    const uint32_t band = args.column_tiles.divide(block_x()), entry = args.row_tiles.divide(band);
    const uint64_t column = uint64_t{block_x() - band * args.column_tiles.value} * transpose_tile;
    const uint64_t row = uint64_t{band - entry * args.row_tiles.value} * transpose_tile;
    const auto rows = static_cast<uint32_t>(lesser<uint64_t>(args.rows - row, transpose_tile));
    const auto columns = static_cast<uint32_t>(lesser<uint64_t>(args.columns - column, transpose_tile));
    const uint32_t across = thread_index() % transpose_tile, line = thread_index() / transpose_tile;
    const auto offsets = args.batch.at(entry);
    T* tile = shared_array<T, transpose_tile * pitch>();

    const T* in = static_cast<const T*>(args.in) + offsets.of[1] + (column + line) * args.in_pitch + row + across;
    T values[items];
    WICK_UNROLL
    for (int i = 0; i < items; ++i) {
      const bool inside = across < rows && line + i * lines_at_once < columns;
      values[i] = inside ? in[i * lines_at_once * args.in_pitch] : T{};
    }
    WICK_UNROLL
    for (int i = 0; i < items; ++i) tile[(line + i * lines_at_once) * pitch + across] = values[i];
    barrier();

    T* out = static_cast<T*>(args.out) + offsets.of[0] + (row + line) * args.out_pitch + column + across;
    WICK_UNROLL
    for (int i = 0; i < items; ++i) {
      const bool inside = across < columns && line + i * lines_at_once < rows;
      if (inside) out[i * lines_at_once * args.out_pitch] = tile[across * pitch + line + i * lines_at_once];
    }
  }
};

template <class Op>
const Kernel& moving_kernel(size_t item_bytes, Variant variant) {
  if (variant == Variant::vector) return kernel<Map<uint32_t, Variant::vector, Op>>();
  return item_bytes == 8 ? kernel<Map<uint64_t, Variant::strided, Op>>()
                         : kernel<Map<uint32_t, Variant::strided, Op>>();
}

}  // namespace

const Kernel& copy_kernel(size_t item_bytes, Variant variant) { return moving_kernel<Copy>(item_bytes, variant); }
const Kernel& where_kernel(size_t item_bytes, Variant variant) { return moving_kernel<Where>(item_bytes, variant); }

const Kernel& transpose_kernel(size_t item_bytes) {
  return with_bits<8>(item_bytes, []<class T>() -> const Kernel& { return kernel<Transpose<T>>(); });
}

}  // namespace wick::kernels::WICK_TARGET
