// Gather and scatter. Every index is checked before any element moves.

#include <vector>

#include "kernels/scatter.h"
#include "src/backend/view.h"
#include "src/cpu/cpu_backend.h"
#include "src/cpu/tiles.h"

namespace wick::detail::host {
namespace {

/// Throws for the first bad index in row-major order.
void check_indices(View index, int64_t size) {
  for (int dim = 0; dim < index.shape.size(); ++dim) {
    if (index.strides[dim] == 0) index.shape[dim] = 1;
  }
  const Tiles<1> tiles({&index}, LoopOrder::row_major);
  tiles.for_each(tiles.tile(INT64_MAX), INT64_MAX, [&](const auto& planes, Extent extent) {
    if (const int64_t* bad = table().index.find_bad(planes[0], extent, size)) refuse_index(*bad, size);
  });
}

/// The indexed view as the loop sees it: standing still along `dim`, where the index moves it instead.
View held_still(View indexed, int dim) {
  indexed.strides[dim] = 0;
  return indexed;
}

/// Repeated indices meet only along `dim`. So tasks split another dimension, and each goes through its indices in
/// order.
void scatter_in_order(simd::IndexKernels::Indexed kernel, const View& out, const View& in, int dim, const View& index) {
  const auto run = [&](const View& to, const View& from, const View& chosen) {
    const Tiles<3> tiles({&from, &to, &chosen});
    tiles.for_each(tiles.tile(INT64_MAX), INT64_MAX, [&](const auto& planes, Extent extent) {
      kernel(planes[1], planes[0], planes[2], out.strides[dim], extent);
    });
  };
  const View target = held_still(out, dim);
  int split = 0;
  while (split < in.shape.size() && (split == dim || in.shape[split] == 1)) ++split;
  if (split == in.shape.size()) return run(target, in, index);

  // Tasks should share few cache lines of the output.
  const int64_t least = items_per_task(128, std::max<int64_t>(1, out.strides[split]));
  const int64_t grain = round_up(items_per_task(cheap_grain, in.numel() / in.shape[split]), least);
  parallel_for(in.shape[split], grain, [&](int64_t begin, int64_t end) {
    const auto share = [&](const View& view) { return narrowed(view, split, begin, end - begin); };
    run(share(target), share(in), share(index));
  });
}

/// The kernel of a scatter that multiplies or keeps extremes. Those gain nothing from a build for each instruction set.
template <ScatterOp Op, class T>
void merge_indexed(const Plane& out, const Plane& in, const Plane& index, int64_t pitch, Extent extent) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    T* to = static_cast<T*>(out.data) + row * out.row_stride;
    const T* from = static_cast<const T*>(in.data) + row * in.row_stride;
    const int64_t* chosen = static_cast<const int64_t*>(index.data) + row * index.row_stride;
    for (int64_t column = 0; column < extent.columns; ++column) {
      T& place = to[column * out.column_stride + chosen[column * index.column_stride] * pitch];
      place = kernels::scatter_merged(Op, place, from[column * in.column_stride]);
    }
  }
}

simd::IndexKernels::Indexed merging_kernel(ScatterOp op, DType dtype) {
  return simd::by_type<int32_t, int64_t, float, double>([op]<class T>() {
    return op == ScatterOp::multiply ? &merge_indexed<ScatterOp::multiply, T>
           : op == ScatterOp::max    ? &merge_indexed<ScatterOp::max, T>
                                     : &merge_indexed<ScatterOp::min, T>;
  })[dtype];
}

constexpr int longest_float32_sum = 32;

/// Whether more terms may meet in one place than float32 adds accurately. The indices are counted only if they name
/// whole slices, as in `index_add`, and only if that costs little beside the sums.
bool has_long_sums(const View& index, int dim, int64_t places) {
  const int64_t terms = index.shape[dim];
  if (terms <= longest_float32_sum) return false;
  for (int other = 0; other < index.shape.size(); ++other) {
    if (other != dim && index.shape[other] > 1 && index.strides[other] != 0) return true;
  }
  if (places > index.numel()) return true;
  std::vector<uint8_t> counts(places);
  const auto* positions = static_cast<const int64_t*>(index.data);
  for (int64_t term = 0; term < terms; ++term) {
    if (++counts[positions[term * index.strides[dim]]] > longest_float32_sum) return true;
  }
  return false;
}

/// Scatters into a `wide` copy of the target. If the indices reach few of its elements, only those are copied, and the
/// copy's other pages are never touched.
void scatter_widened(ScatterOp op, DType wide, const View& out, const View& in, int dim, const View& index) {
  Backend& cpu = cpu_backend();
  const bool reaches_few = out.numel() / 4 > in.numel();
  const Temporary sums(out.shape, wide), terms(in.shape, wide);
  const Temporary reached = reaches_few ? Temporary(in.shape, in.dtype) : Temporary();
  if (reaches_few) {
    cpu.gather(reached.view(), out, dim, index);
    cpu.copy(terms.view(), reached.view());
    cpu.scatter(ScatterOp::assign, sums.view(), terms.view(), dim, index);
  } else {
    cpu.copy(sums.view(), out);
  }
  cpu.copy(terms.view(), in);
  cpu.scatter(op, sums.view(), terms.view(), dim, index);
  if (!reaches_few) return cpu.copy(out, sums.view());
  cpu.gather(terms.view(), sums.view(), dim, index);
  cpu.copy(reached.view(), terms.view());
  cpu.scatter(ScatterOp::assign, out, reached.view(), dim, index);
}

}  // namespace

void CpuBackend::gather(const View& out, const View& in, int dim, const View& index, bool /*wraps*/) {
  wait_for(out, {&in, &index});
  check_indices(index, in.shape[dim]);
  const auto kernel = table().index.gather[out.dtype];
  const View source = held_still(in, dim);
  const Tiles<3> tiles({&out, &source, &index});
  tiles.for_each(tiles.tile(cheap_grain), cheap_grain, [&](const auto& planes, Extent extent) {
    kernel(planes[0], planes[1], planes[2], in.strides[dim], extent);
  });
}

void CpuBackend::scatter(ScatterOp op, const View& out, const View& in, int dim, const View& index, bool /*wraps*/) {
  wait_for(out, {&in, &index});
  check_indices(index, out.shape[dim]);
  if (op == ScatterOp::assign) return scatter_in_order(table().index.scatter[out.dtype], out, in, dim, index);
  if (op != ScatterOp::add) {
    if (element_size(out.dtype) >= 4) return scatter_in_order(merging_kernel(op, out.dtype), out, in, dim, index);
    return scatter_widened(op, is_floating_point(out.dtype) ? float32 : int32, out, in, dim, index);
  }
  const bool needs_float64 = compute_dtype(out.dtype) == float32 && has_long_sums(index, dim, out.shape[dim]);
  const DType wide = needs_float64 ? float64 : compute_dtype(out.dtype);
  if (wide != out.dtype) return scatter_widened(op, wide, out, in, dim, index);
  scatter_in_order(table().index.scatter_add[wide], out, in, dim, index);
}

}  // namespace wick::detail::host
