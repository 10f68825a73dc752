// Copies, formulas and `where`, in any layout.

#include <cstring>

#include "kernels/element.h"
#include "src/tensor/cpu/cpu_backend.h"
#include "src/tensor/cpu/tiles.h"

namespace wick::detail::host {
namespace {

constexpr int max_inputs = 2;

/// From this length on, a row is worth a kernel call of its own; shorter ones are gathered into blocks.
constexpr int64_t long_row = 128;

struct alignas(simd::line_bytes) Line {
  std::byte bytes[simd::line_bytes];

  void fill(Scalar value, DType dtype) {
    kernels::with_element(dtype, [&]<class T>() {
      const T element = kernels::scalar_as<T>(value);
      for (size_t at = 0; at < sizeof bytes; at += sizeof element) std::memcpy(bytes + at, &element, sizeof element);
    });
  }
};

const View* view_of(const Input& input) { return input.view ? &input.view : nullptr; }

template <int Operands>
Extent block_tile(Tiles<Operands>& tiles) {
  if (tiles.find_transpose()) {
    const int64_t rows = tiles.tile(Block::capacity, Block::side).rows;
    return tiles.tile(Block::capacity, Block::capacity / std::min(rows, Block::side));
  }
  return tiles.columns() >= long_row ? Extent{1, std::min(tiles.columns(), Block::capacity)}
                                     : tiles.tile(Block::capacity);
}

/// One formula on tiles. Its kernel takes whole lines, so the rest goes through a padded one: by the same instructions,
/// and thus to the same bits, wherever a tile happens to end.
class Formula {
 public:
  Formula(const simd::MapKernel& kernel, DType out_dtype, std::span<const Input> inputs)
      : arity_(static_cast<int>(inputs.size())),
        out_dtype_(out_dtype),
        dtype_((inputs[0].view ? inputs[0] : inputs[1]).view.dtype),
        computed_(compute_dtype(dtype_)),
        kernel_(kernel.run[computed_]) {
    for (int i = 0; i < arity_; ++i) {
      if (!inputs[i].view) scalar_.fill(inputs[i].scalar, computed_);
    }
  }

  bool needs_conversion() const { return dtype_ != computed_; }

  void operator()(const Tiles<1 + max_inputs>::Planes& planes, Extent extent) const {
    Block blocks[1 + max_inputs];
    simd::MapInput inputs[max_inputs];
    for (int i = 0; i < arity_; ++i) inputs[i] = read(blocks[1 + i], planes[1 + i], extent);
    void* results = blocks[0].target(planes[0], extent, out_dtype_, compute_dtype(out_dtype_));
    run(results, inputs, extent.rows * extent.columns);
    Block::write(planes[0], extent, out_dtype_, results, compute_dtype(out_dtype_));
  }

 private:
  int64_t line_length() const { return simd::line_bytes >> __builtin_ctzl(element_size(computed_)); }

  simd::MapInput read(Block& block, const Plane& tile, Extent extent) const {
    if (tile.data == nullptr) return {&scalar_, true};
    const bool repeats = tile.column_stride == 0 && (extent.rows == 1 || tile.row_stride == 0);
    return {block.read(tile, repeats ? Extent{1, line_length()} : extent, dtype_, computed_), repeats};
  }

  void run(void* results, simd::MapInput* inputs, int64_t count) const {
    const int64_t rest = count & (line_length() - 1), whole = count - rest;
    if (whole > 0) kernel_(results, inputs, whole);
    if (rest == 0) return;
    Line lines[1 + max_inputs] = {};
    for (int i = 0; i < arity_; ++i) {
      if (inputs[i].repeats) continue;
      std::memcpy(&lines[1 + i], element_at(inputs[i].data, computed_, whole), rest * element_size(computed_));
      inputs[i].data = &lines[1 + i];
    }
    kernel_(&lines[0], inputs, line_length());
    const DType result_dtype = compute_dtype(out_dtype_);
    std::memcpy(element_at(results, result_dtype, whole), &lines[0], rest * element_size(result_dtype));
  }

  Line scalar_;  ///< At most one input is not a view.
  int arity_;
  DType out_dtype_, dtype_, computed_;
  void (*kernel_)(void*, const simd::MapInput*, int64_t);
};

}  // namespace

void CpuBackend::copy(const View& out, const View& in) {
  wait_for(out, {&in});
  const simd::CopyKernels& kernels = table().copy;
  Tiles<2> tiles({&out, &in});
  if (out.dtype == in.dtype) {
    const Extent tile = tiles.find_transpose() ? tiles.tile(4096, 64) : tiles.tile(2 * cheap_grain);
    return tiles.for_each(tile, 2 * cheap_grain, [&](const auto& planes, Extent extent) {
      kernels.move[out.dtype](planes[0], planes[1], extent);
    });
  }
  tiles.for_each(block_tile(tiles), cheap_grain, [&](const auto& planes, Extent extent) {
    Block block;
    Block::write(planes[0], extent, out.dtype, block.read(planes[1], extent, in.dtype, in.dtype), in.dtype);
  });
}

void CpuBackend::map(MapOp op, const View& out, std::span<const Input> inputs) {
  wait_for(out, {&inputs.front().view, &inputs.back().view});
  const simd::MapKernel& kernel = table().map[static_cast<int>(op)];
  const Formula formula(kernel, out.dtype, inputs);
  Tiles<1 + max_inputs> tiles({&out, view_of(inputs[0]), inputs.size() > 1 ? view_of(inputs[1]) : nullptr});
  const int64_t grain = kernel.is_costly ? costly_grain : cheap_grain;
  const bool needs_no_block = !formula.needs_conversion() && tiles.columns() >= long_row &&
                              tiles.column_stride(0) == 1 && tiles.column_stride(1) <= 1 && tiles.column_stride(2) <= 1;
  tiles.for_each(needs_no_block ? Extent{1, std::min(tiles.columns(), grain)} : block_tile(tiles), grain, formula);
}

void CpuBackend::where(const View& out, const View& condition, const Input& if_true, const Input& if_false) {
  wait_for(out, {&condition, &if_true.view, &if_false.view});
  const DType dtype = out.dtype;
  const auto select = table().copy.select[dtype];
  Line scalars[2];
  scalars[0].fill(if_true.scalar, dtype);
  scalars[1].fill(if_false.scalar, dtype);
  Tiles<4> tiles({&out, &condition, view_of(if_true), view_of(if_false)});
  tiles.for_each(block_tile(tiles), cheap_grain, [&](const auto& planes, Extent extent) {
    Block blocks[4];
    const auto choice = [&](int i) {
      const Plane& tile = planes[2 + i];
      return blocks[2 + i].read(tile.data != nullptr ? tile : Plane{&scalars[i], 0, 0}, extent, dtype, dtype);
    };
    void* results = blocks[0].target(planes[0], extent, dtype, dtype);
    const void* conditions = blocks[1].read(planes[1], extent, boolean, boolean);
    select(results, conditions, choice(0), choice(1), extent.rows * extent.columns);
    Block::write(planes[0], extent, dtype, results, dtype);
  });
}

}  // namespace wick::detail::host
