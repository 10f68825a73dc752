#pragma once

// Ops that rank, count, index and rearrange. A view is timed together with a copy of it.

#include "bench/further/table.h"

namespace bench::further {

inline void add_array_scans_and_ranks(Table& table) {
  const Input matrix = floats({4096, 8192}), list = floats({1 << 24});
  const auto near_one = [](std::vector<Tensor>& x) { x[0] = x[0] * 0.01 + 1; };
  table.add_both_passes(
      "cumprod", {matrix}, [](In x) { return cumprod(x[0], 1); }, {}, near_one);
  table.add(
      "cumprod_columns", {matrix}, [](In x) { return cumprod(x[0], 0); }, {}, near_one);
  table.add_both_passes("logcumsumexp", {matrix}, [](In x) { return logcumsumexp(x[0], 1); });
  table.add_both_passes("cummax", {matrix},
                        [](In x) { return EITHER(cummax(x[0], 1).values, std::get<0>(cummax(x[0], 1))); });
  table.add_both_passes("max_of_all", {matrix}, [](In x) { return max(x[0]); });
  table.add("median", {matrix}, [](In x) { return EITHER(median(x[0], 1).values, std::get<0>(median(x[0], 1))); });
  table.add("median_short_rows", {floats({1 << 20, 25})},
            [](In x) { return EITHER(median(x[0], 1).values, std::get<0>(median(x[0], 1))); });
  table.add("median_of_all", {list}, [](In x) { return median(x[0]); });
  table.add("kthvalue", {matrix},
            [](In x) { return EITHER(kthvalue(x[0], 5, 1).values, std::get<0>(kthvalue(x[0], 5, 1))); });
  table.add("quantile", {floats({2048, 8192})}, [](In x) { return quantile(x[0], 0.3, 1); });
}

inline void add_array_counts(Table& table) {
  const Input list = floats({1 << 25}), labels = indices(1000, {1 << 25});
  const auto sorts_first = [](std::vector<Tensor>& x) { x[0] = Runtime::sort(x[0]); };
  const auto coarse = [](std::vector<Tensor>& x) { x[0] = round(x[0] * 1000); };
  table.add(
      "unique", {floats({1 << 24})}, [](In x) { return EITHER(unique(x[0]), std::get<0>(at::_unique2(x[0]))); }, {},
      coarse);
  table.add(
      "unique_with_inverse", {floats({1 << 24})},
      [](In x) {
        return EITHER((unique(x[0], {.return_inverse = true, .return_counts = true}).inverse_indices),
                      std::get<1>(at::_unique2(x[0], true, true, true)));
      },
      {}, coarse);
  table.add("bincount", {labels}, [](In x) { return bincount(x[0]); });
  table.add("bincount_one_bin", {indices(1, {1 << 25})}, [](In x) { return bincount(x[0]); });
  table.add("bincount_many_bins", {indices(1 << 20, {1 << 25})}, [](In x) { return bincount(x[0]); });
  table.add("bincount_weighted", {labels, list}, [](In x) { return bincount(x[0], x[1]); });
  table.add("histc", {list}, [](In x) { return histc(x[0], 256, -4, 4); });
  table.add(
      "searchsorted", {floats({4096, 1000}), floats({4096, 4096})}, [](In x) { return searchsorted(x[0], x[1]); }, {},
      sorts_first);
  table.add(
      "bucketize", {floats({255}), list}, [](In x) { return bucketize(x[1], x[0]); }, {}, sorts_first);
}

inline void add_array_placing(Table& table) {
  const Input matrix = floats({4096, 8192}), chosen = indices(8192, {4096, 8192});
  table.add("take_along_dim", {matrix, chosen}, [](In x) { return take_along_dim(x[0], x[1], 1); });
  table.add("index_copy", {matrix, indices(4096, {2048}), floats({2048, 8192})},
            [](In x) { return index_copy(x[0], 0, x[1], x[2]); });
  table.add("index_fill", {matrix, indices(4096, {2048})}, [](In x) { return index_fill(x[0], 0, x[1], 1); });
  table.add_both_passes("scatter_reduce_amax", {matrix, chosen, matrix},
                        [](In x) { return scatter_reduce(x[0], 1, x[1], x[2], EITHER(wick::Reduce::amax, "amax")); });
  table.add("scatter_reduce_prod", {matrix, chosen, matrix},
            [](In x) { return scatter_reduce(x[0], 1, x[1], x[2], EITHER(wick::Reduce::prod, "prod")); });
  table.add("scatter_reduce_mean", {matrix, chosen, matrix},
            [](In x) { return scatter_reduce(x[0], 1, x[1], x[2], EITHER(wick::Reduce::mean, "mean")); });
  table.add("scatter_reduce_mean_of_rows",
            {floats({1 << 16, 64}), indices(1 << 16, {1 << 19, 1}), floats({1 << 19, 64})}, [](In x) {
              return scatter_reduce(x[0], 0, x[1].expand({-1, x[0].size(1)}), x[2], EITHER(wick::Reduce::mean, "mean"),
                                    false);
            });
  table.add_both_passes(
      "masked_scatter", {matrix, matrix, matrix}, [](In x) { return masked_scatter(x[0], x[1], x[2]); }, {},
      [](std::vector<Tensor>& x) { x[1] = x[1] > 0; });
  table.add("repeat_interleave", {floats({4096, 2048})}, [](In x) { return repeat_interleave(x[0], 4, 1); });
  table.add("repeat_interleave_by_counts", {floats({1 << 22}), indices(8, {1 << 22})},
            [](In x) { return repeat_interleave(x[0], x[1], 0); });
}

inline void add_array_rearranging(Table& table) {
  const Input images = floats({32, 64, 128, 128});
  table.add("diag", {floats({8192})}, [](In x) { return diag(x[0]); });
  table.add("diagonal", {floats({16384, 64, 64})}, [](In x) { return diagonal(x[0], 0, 1, 2).contiguous(); });
  table.add("diag_embed", {floats({16384, 64})}, [](In x) { return diag_embed(x[0]); });
  table.add("meshgrid", {floats({8192}), floats({4096})},
            [](In x) { return stack(EITHER(wick::meshgrid(x), at::meshgrid(x, "ij"))); });
  table.add("movedim", {images}, [](In x) { return movedim(x[0], 1, 3).contiguous(); });
  table.add_both_passes("unfold", {floats({1024, 16384})},
                        [](In x) { return EITHER(unfold(x[0], 1, 8, 4), x[0].unfold(1, 8, 4)).contiguous(); });
  table.add_both_passes("pad_reflect", {images}, [](In x) {
    return pad(x[0], {3, 3, 3, 3}, EITHER(wick::PadMode::reflect, "reflect"));
  });
  table.add_both_passes("pad_replicate", {images}, [](In x) {
    return pad(x[0], {3, 3, 3, 3}, EITHER(wick::PadMode::replicate, "replicate"));
  });
  table.add_both_passes("pad_circular", {images}, [](In x) {
    return pad(x[0], {3, 3, 3, 3}, EITHER(wick::PadMode::circular, "circular"));
  });
}

inline void add_array_products(Table& table) {
  const Input list = floats({1 << 25}), vectors = floats({1 << 23, 3}), points = floats({4096, 128});
  table.add("trace", {floats({8192, 8192})}, [](In x) { return trace(x[0]); });
  table.add("dot", {list, list}, [](In x) { return dot(x[0], x[1]); });
  table.add("outer", {floats({8192}), floats({8192})}, [](In x) { return outer(x[0], x[1]); });
  table.add("kron", {floats({128, 128}), floats({64, 64})}, [](In x) { return kron(x[0], x[1]); });
  table.add("cross", {vectors, vectors}, [](In x) { return cross(x[0], x[1], 1); });
  table.add_both_passes("cdist", {points, points}, [](In x) { return cdist(x[0], x[1]); });
  table.add("cdist_3d", {floats({8192, 3}), floats({8192, 3})}, [](In x) { return cdist(x[0], x[1]); });
  table.add_both_passes("cdist_manhattan", {floats({1024, 128}), floats({1024, 128})},
                        [](In x) { return cdist(x[0], x[1], 1); });
  table.add("einsum", {floats({2048, 2048}), floats({2048, 2048}), floats({2048, 2048})},
            [](In x) { return einsum("ij,jk,kl->il", x); });
}

inline void add_arrays(Table& table) {
  add_array_scans_and_ranks(table);
  add_array_counts(table);
  add_array_placing(table);
  add_array_rearranging(table);
  add_array_products(table);
}

}  // namespace bench::further
