// Gather and scatter. Every index is checked before any element moves.

#include "src/tensor/cpu/cpu_backend.h"
#include "src/tensor/cpu/tiles.h"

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

View narrowed(View view, int dim, int64_t begin, int64_t end) {
  view.data = element_at(view.data, view.dtype, begin * view.strides[dim]);
  view.shape[dim] = end - begin;
  return view;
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
    run(narrowed(target, split, begin, end), narrowed(in, split, begin, end), narrowed(index, split, begin, end));
  });
}

/// Adds to a few of many 16-bit floats. It widens only those, into memory whose other pages are never touched.
void add_to_few(const View& out, const View& in, int dim, const View& index) {
  Backend& cpu = cpu_backend();
  const Temporary sums(out.shape, float32), narrow(in.shape, in.dtype), wide(in.shape, float32);
  cpu.gather(narrow.view(), out, dim, index);
  cpu.copy(wide.view(), narrow.view());
  cpu.scatter(ScatterOp::assign, sums.view(), wide.view(), dim, index);
  cpu.copy(wide.view(), in);
  cpu.scatter(ScatterOp::add, sums.view(), wide.view(), dim, index);
  cpu.gather(wide.view(), sums.view(), dim, index);
  cpu.copy(narrow.view(), wide.view());
  cpu.scatter(ScatterOp::assign, out, narrow.view(), dim, index);
}

}  // namespace

void CpuBackend::gather(const View& out, const View& in, int dim, const View& index) {
  wait_for(out, {&in, &index});
  check_indices(index, in.shape[dim]);
  const auto kernel = table().index.gather[out.dtype];
  const View source = held_still(in, dim);
  const Tiles<3> tiles({&out, &source, &index});
  tiles.for_each(tiles.tile(cheap_grain), cheap_grain, [&](const auto& planes, Extent extent) {
    kernel(planes[0], planes[1], planes[2], in.strides[dim], extent);
  });
}

void CpuBackend::scatter(ScatterOp op, const View& out, const View& in, int dim, const View& index) {
  wait_for(out, {&in, &index});
  check_indices(index, out.shape[dim]);
  if (op == ScatterOp::assign) return scatter_in_order(table().index.scatter[out.dtype], out, in, dim, index);
  if (compute_dtype(out.dtype) != out.dtype && out.numel() / 16 > in.numel()) return add_to_few(out, in, dim, index);
  const Widened sums(out, Access::read), terms(in, Access::read);
  scatter_in_order(table().index.scatter_add[sums.view().dtype], sums.view(), terms.view(), dim, index);
  sums.write_back();
}

}  // namespace wick::detail::host
