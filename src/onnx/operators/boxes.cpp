// The operators of detectors: suppressing boxes that overlap, and pooling the features within boxes.

#include <algorithm>

#include "src/onnx/operators/network.h"

namespace wick::onnx::network {
namespace {

/// The lower and then the upper corner of each box, as `nms` takes them. The format allows any two opposite corners.
Tensor corners_of(const Tensor& boxes, bool is_centred) {
  const Tensor first = boxes.narrow(-1, 0, 2), second = boxes.narrow(-1, 2, 2);
  if (is_centred) return cat({first - second / 2, first + second / 2}, -1);
  return cat({minimum(first, second), maximum(first, second)}, -1);
}

/// The first `limit` boxes that `nms` keeps. A box is only ever dropped by a better one, so the best few are tried
/// first. The time then depends on the limit, and not on the square of the number of boxes.
Tensor best_boxes(const Tensor& boxes, const Tensor& scores, double overlap, int64_t limit) {
  for (int64_t tried = std::max<int64_t>(std::min(limit, scores.numel()) * 4, 256); tried * 2 < scores.numel();
       tried *= 4) {
    const auto [best_scores, best] = topk(scores, tried);
    const Tensor kept = nms(index_select(boxes, 0, best), best_scores, overlap);
    if (kept.numel() >= limit) return index_select(best, 0, kept.narrow(0, 0, limit));
  }
  return nms(boxes, scores, overlap).slice(0, 0, limit);
}

/// The positions of the boxes that stay, group by group. `groups` rises, and has a number for each box.
Tensor best_of_each_group(const Tensor& boxes, const Tensor& scores, const Tensor& groups, double overlap,
                          int64_t limit) {
  // One call for all groups waits least, but its time grows with the square of the number of boxes.
  constexpr int64_t most_boxes_at_once = 4096;
  if (scores.numel() <= most_boxes_at_once) {
    const Tensor kept = batched_nms(boxes, scores, groups, overlap);
    const auto [owners, order] = sort(index_select(groups, 0, kept));
    Tensor grouped = index_select(kept, 0, order);
    if (limit >= kept.numel()) return grouped;
    return masked_select(grouped, positions_up_to(kept.numel(), kept) - searchsorted(owners, owners) < limit);
  }
  std::vector<Tensor> parts;
  int64_t first = 0;
  for (const int64_t count : bincount(groups).to_vector<int64_t>()) {
    if (count == 0) continue;
    parts.push_back(best_boxes(boxes.narrow(0, first, count), scores.narrow(0, first, count), overlap, limit) + first);
    first += count;
  }
  return cat(parts);
}

Compute prepare_non_max_suppression(Setup& node) {
  return [is_centred = node.flag("center_point_box")](Run& run) {
    require_rank(run.input(1), 3, "scores", "[batch, classes, boxes]");
    const Tensor scores = in_computing_dtype(run.input(1).detach());
    const int64_t batch = scores.size(0), classes = scores.size(1), count = scores.size(2);
    require_shape(run.input(0), {batch, count, 4}, "boxes");
    const auto is_given = [&](int i) { return run.has_input(i) && run.input(i).numel() != 0; };
    const int64_t limit = is_given(2) ? run.integer(2) : 0;
    const double overlap = is_given(3) ? run.real(3) : 0;
    require(overlap >= 0 && overlap <= 1, ErrorKind::value, "iou_threshold is ", overlap,
            ", but it must be from 0 to 1");
    if (limit <= 0 || scores.numel() == 0) return run.set(0, empty({0, 3}, {.dtype = int64, .device = run.device()}));

    const Tensor boxes = corners_of(in_computing_dtype(run.input(0).detach()), is_centred).flatten(0, 1);
    Tensor chosen;  // Positions among all the scores.
    if (batch * classes == 1 && !is_given(4)) {
      chosen = best_boxes(boxes, scores.flatten(), overlap, limit);
      return run.set(0, pad(chosen.unsqueeze(1), {2, 0}));
    }
    const Tensor candidates =
        is_given(4) ? nonzero(scores.flatten() > run.real(4)).squeeze(1) : positions_up_to(scores.numel(), scores);
    const Tensor sources = floor_divide(candidates, classes * count) * count + candidates % count;
    chosen =
        index_select(candidates, 0,
                     best_of_each_group(index_select(boxes, 0, sources), index_select(scores.flatten(), 0, candidates),
                                        floor_divide(candidates, count), overlap, limit));
    run.set(0,
            stack({floor_divide(chosen, classes * count), floor_divide(chosen, count) % classes, chosen % count}, 1));
  };
}

/// Joins what `pool(first, count)` gives for runs of the boxes. `cost` is the elements that it needs for each box.
Tensor a_few_boxes_at_a_time(int64_t boxes, double cost, const std::function<Tensor(int64_t, int64_t)>& pool) {
  const auto step = static_cast<int64_t>(std::max(0x1p24 / std::max(cost, 1.0), 1.0));
  std::vector<Tensor> parts;
  for (int64_t first = 0; first == 0 || first < boxes; first += step) {
    parts.push_back(pool(first, std::min(step, boxes - first)));
  }
  return cat(parts);
}

struct RoiAlign {
  explicit RoiAlign(Setup& node)
      : height(read_count(node, "output_height", 1)),
        width(read_count(node, "output_width", 1)),
        ratio(read_count(node, "sampling_ratio", 0, /*least=*/-1)),
        scale(node.real("spatial_scale", 1)),
        is_aligned(node.opset() >= 16 &&
                   node.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0),
        takes_maximum(node.choice("mode", {"avg", "max"}) == 1) {}

  void operator()(Run& run) const {
    const Tensor &input = run.input(0), &owners = run.input(2);
    require_rank(input, 4, "the input", "[batch, channels, height, width]");
    require_rank(owners, 1, "batch_indices", "[boxes]");
    require_shape(run.input(1), {owners.numel(), 4}, "rois");
    const Tensor boxes = run.input(1).detach().to(computing_dtype(input));
    if (takes_maximum && owners.numel() != 0)
      return run.set(0, maxima(in_computing_dtype(input), boxes, owners).to(input.dtype()));
    run.set(0, roi_align(input, cat({owners.to(boxes.dtype()).unsqueeze(1), boxes}, 1), {height, width},
                         {.spatial_scale = scale, .sampling_ratio = ratio, .aligned = is_aligned}));
  }

  /// The pixels that the samples of each bin read along one side, and their weights. Both are [boxes, bins, taps].
  ValuesAndIndices taps_along(const Tensor& boxes, int column, int64_t bins, int64_t size) const {
    const Tensor corners = boxes.view({-1, 4, 1, 1}) * scale - (is_aligned ? 0.5 : 0);
    const Tensor start = corners.select(1, column), length = corners.select(1, column + 2) - start;
    const Tensor bin = (is_aligned ? length : clamp(length, 1)) / bins;
    const Tensor counts = ratio > 0 ? full_like(bin, ratio) : ceil(bin);
    // With no sampling_ratio, the size of what follows depends on the boxes.
    const double most = ratio > 0 ? static_cast<double>(ratio) : amax(counts).item<double>();
    require(most <= 4096, ErrorKind::value, "a bin would take ", most, " samples along a side, but the limit is 4096");
    // A box with fewer samples repeats its last one.
    const Tensor samples = minimum(positions_up_to(static_cast<int64_t>(std::max(most, 1.0)), boxes), counts - 1);
    const Tensor at = start + positions_up_to(bins, boxes).unsqueeze(1) * bin + (samples + 0.5) * bin / counts;
    const Tensor is_read = (at >= -1) & (at <= size) & (counts > 0);
    const Tensor inside = clamp(where(is_read, at, 0), 0, size - 1), low = floor(inside), share = inside - low;
    return {cat({(1 - share) * is_read, share}, 2), cat({low, clamp(low + 1, {}, size - 1)}, 2).to(int64)};
  }

  /// The format takes the largest of the weighted pixels, and not the largest of the interpolated samples.
  Tensor maxima(const Tensor& input, const Tensor& boxes, const Tensor& owners) const {
    const ValuesAndIndices rows = taps_along(boxes.contiguous(), 1, height, input.size(2));
    const ValuesAndIndices columns = taps_along(boxes.contiguous(), 0, width, input.size(3));
    const Tensor pixels = input.permute({0, 2, 3, 1}).flatten(0, 2);
    const Tensor first_rows = index_select(positions_up_to(input.size(0), input), 0, owners) * input.size(2);
    const double cost = static_cast<double>(rows.values[0].numel()) * static_cast<double>(columns.values[0].numel()) *
                        static_cast<double>(input.size(1));
    return a_few_boxes_at_a_time(boxes.size(0), cost, [&](int64_t first, int64_t count) {
      // These give [boxes, height, taps, width, taps].
      const auto down = [&](const Tensor& all) { return all.narrow(0, first, count).unsqueeze(3).unsqueeze(4); };
      const auto across = [&](const Tensor& all) { return all.narrow(0, first, count).unsqueeze(1).unsqueeze(1); };
      const Tensor lines = down(rows.indices) + down(first_rows.view({-1, 1, 1}));
      const Tensor values = embedding(lines * input.size(3) + across(columns.indices), pixels);
      return amax(values * (down(rows.values) * across(columns.values)).unsqueeze(5), {2, 4}).permute({0, 3, 1, 2});
    });
  }

  int64_t height, width, ratio;
  double scale;
  bool is_aligned, takes_maximum;
};

/// [boxes, bins, size]: which pixels each bin of `MaxRoiPool` covers along one side.
Tensor pixels_in_bins(const Tensor& boxes, int column, double scale, int64_t bins, int64_t size) {
  const auto pixel_of = [&](int at) {
    const Tensor exact = boxes.select(1, at).unsqueeze(1).unsqueeze(2) * scale;
    return trunc(exact + copysign(0.5, exact));  // Halves are rounded away from zero.
  };
  const Tensor start = pixel_of(column), bin = clamp(pixel_of(column + 2) - start + 1, 1) / bins;
  const Tensor index = positions_up_to(bins, boxes).unsqueeze(1), pixels = positions_up_to(size, boxes) - start;
  return (pixels >= floor(index * bin)) & (pixels < ceil((index + 1) * bin));
}

Compute prepare_max_roi_pool(Setup& node) {
  const Shape bins = node.integers("pooled_shape");
  require(bins.size() == 2 && bins[0] > 0 && bins[1] > 0, ErrorKind::value, "pooled_shape is ", bins,
          ", but it must be a positive height and width");
  return [bins, scale = node.real("spatial_scale", 1)](Run& run) {
    const Tensor& input = run.input(0);
    require_rank(input, 4, "the input", "[batch, channels, height, width]");
    require_rank(run.input(1), 2, "rois", "[boxes, 5]");
    const Tensor boxes = in_computing_dtype(run.input(1).detach());
    require_shape(boxes, {boxes.size(0), 5}, "rois");
    const double cost = static_cast<double>(input.slice(0, 0, 1).numel()) * static_cast<double>(bins[0]);
    run.set(0, a_few_boxes_at_a_time(boxes.size(0), cost, [&](int64_t first, int64_t count) {
              const Tensor some = boxes.narrow(0, first, count);
              const Tensor rows = pixels_in_bins(some, 2, scale, bins[0], input.size(2)).unsqueeze(1).unsqueeze(4);
              const Tensor columns = pixels_in_bins(some, 1, scale, bins[1], input.size(3)).unsqueeze(1).unsqueeze(1);
              const Tensor images = index_select(input, 0, some.select(1, 0).to(int64));
              const Tensor lines = amax(where(rows, images.unsqueeze(2), -infinity), 3);
              const Tensor maxima = amax(where(columns, lines.unsqueeze(3), -infinity), 4);
              return where(any(rows, 3) & any(columns, 4), maxima, 0);
            }));
  };
}

}  // namespace

void add_box_operators(std::vector<Operator>& table) {
  table.insert(table.end(),
               {
                   {.name = "NonMaxSuppression",
                    .prepare = prepare_non_max_suppression,
                    .inputs = {2, 5},
                    .host_inputs = {2, 3, 4},
                    .untrained_inputs = {0, 1}},
                   {.name = "RoiAlign",
                    .prepare = [](Setup& node) -> Compute { return RoiAlign(node); },
                    .inputs = {3},
                    .untrained_inputs = {1}},
                   {.name = "MaxRoiPool", .prepare = prepare_max_roi_pool, .inputs = {2}, .untrained_inputs = {1}},
               });
}

}  // namespace wick::onnx::network
