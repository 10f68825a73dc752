// Pooling and resizing, cut into bundles of channels and then into rows.

#include "kernels/cpu/conv.h"
#include "src/backend/problems/conv.h"
#include "src/cpu/cpu_backend.h"
#include "src/cpu/tiles.h"

namespace wick::detail::host {

void CpuBackend::pool(const Pooling& problem) {
  wait_for(problem.out, {&problem.in, &problem.winners});
  const Widened out(problem.out, Access::write), in(problem.in, Access::read);
  const DType dtype = out.view().dtype;
  const simd::PoolKernels& kernels = table().pool;
  const bool is_max = problem.rows.kind == PoolKind::max, scatters = is_max && problem.backward;
  const int64_t inner = problem.out.shape[3];
  const bool takes_pixels = is_max && !problem.winners && inner >= kernels.lanes[dtype];
  const auto& maximum = takes_pixels ? kernels.max_of_pixels : problem.backward ? kernels.max_backward : kernels.max;
  const simd::PoolKernels::Run run = (is_max             ? maximum
                                      : problem.backward ? kernels.blend_backward
                                                         : kernels.blend)[dtype];

  // With no inner dimension, the outer one holds the channels.
  const int64_t lanes = takes_pixels ? inner : kernels.lanes[dtype];
  const int64_t images = inner == 1 ? 1 : problem.out.shape[0], channels = inner == 1 ? problem.out.shape[0] : inner;
  const int64_t bundles = divide_up(channels, lanes), height = (scatters ? problem.in : problem.out).shape[1];
  const int64_t row_cost = std::max(problem.in.numel(), problem.out.numel()) / (images * bundles * height) + 1;
  // Windows may overlap, so one task does all the scattering into a channel.
  const int64_t band = scatters ? height : std::min(height, items_per_task(costly_grain, row_cost));
  const int64_t bands = divide_up(height, band);

  parallel_for(
      images * bundles * bands, items_per_task(2 * costly_grain, band * row_cost), [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t image = task / bundles / bands, top = task / bundles % bands * band,
                        first = task % bundles * lanes;
          const auto channels_of = [&](const View& view) -> simd::Channels {
            if (!view) return {};
            const int64_t pixels = view.shape[1] * view.shape[2], stride = inner == 1 ? pixels : 1;
            return {element_at(view.data, view.dtype, image * pixels * inner + first * stride), stride};
          };
          const simd::PoolTask work{
              .out = channels_of(out.view()),
              .in = channels_of(in.view()),
              .winners = channels_of(problem.winners),
              .channels = std::min(lanes, channels - first),
              .pixel_stride = inner,
              .out_rows = {static_cast<int32_t>(top), static_cast<int32_t>(std::min(height, top + band))},
              .rows = problem.rows,
              .columns = problem.columns};
          if (scatters) {
            const int64_t pixels = problem.out.shape[1] * problem.out.shape[2];
            const Extent extent = inner == 1 ? Extent{1, work.channels * pixels} : Extent{pixels, work.channels};
            double zero = 0;
            table().copy.move[dtype]({work.out.data, inner, 1}, {&zero, 0, 0}, extent);
          }
          run(work);
        }
      });
  out.write_back();
}

}  // namespace wick::detail::host
