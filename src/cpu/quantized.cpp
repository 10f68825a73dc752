// Quantised weights: how packing, unpacking and products are divided among threads.

#include "kernels/cpu/quantized.h"

#include <wick/detail/quantized.h>

#include "src/backend/problems/quantized.h"
#include "src/core/parallel.h"
#include "src/cpu/cpu_backend.h"
#include "src/cpu/instruction_set.h"

namespace wick::detail {
namespace host {
namespace {

const simd::QuantizedKernels::OfFormat& kernels_for(Quantization format) {
  return table().quantized.formats[static_cast<int>(format)];
}

/// In a product of few rows, a task needs long runs of weights to reach the memory's speed. No result depends on where
/// the tasks end, so they may follow the number of threads.
constexpr int64_t least_task_bytes = 32 << 10, most_task_bytes = 512 << 10;
/// Where there are no panels, up to this many rows are faster than unpacking the weights.
constexpr int64_t most_rows_without_panels = 8;
/// In a product of many rows, a task's inputs stay in the second cache, and they repay the cost of its panels.
constexpr int64_t most_rows_per_task = 256, multiplications_per_task = 1 << 21;

/// Calls `body(floats, blocks, count)` for runs of the blocks of `matrix`, and the floats in `values` that go with
/// them.
void for_each_run(const View& values, const QuantizedMatrix& matrix,
                  FunctionRef<void(float*, uint8_t*, int64_t)> body) {
  const int64_t bytes = matrix.blocks.shape[2], elements = values.numel() / matrix.block_count();
  parallel_for(matrix.block_count(), items_per_task(cheap_grain, elements), [&](int64_t begin, int64_t end) {
    body(static_cast<float*>(values.data) + begin * elements, static_cast<uint8_t*>(matrix.blocks.data) + begin * bytes,
         end - begin);
  });
}

}  // namespace

void CpuBackend::quantize(const QuantizedMatrix& out, const View& in) {
  wait_for(out.blocks, {&in});
  const Widened values(in, Access::read);
  for_each_run(values.view(), out, [&](float* floats, uint8_t* blocks, int64_t count) {
    kernels_for(out.format).pack(blocks, floats, count);
  });
}

void CpuBackend::dequantize(const View& out, const QuantizedMatrix& in) {
  wait_for(out, {&in.blocks});
  const Widened values(out, Access::write);
  for_each_run(values.view(), in, [&](float* floats, uint8_t* blocks, int64_t count) {
    kernels_for(in.format).unpack(floats, blocks, count);
  });
  values.write_back();
}

bool CpuBackend::multiply_quantized(const QuantizedProduct& product) {
  const simd::QuantizedKernels::OfFormat& own = kernels_for(product.weight.format);
  const bool is_few =
      product.out.shape[0] <= (own.multiply_many ? simd::most_rows_from_blocks : most_rows_without_panels);
  const auto multiply = is_few ? own.multiply_few : own.multiply_many;
  if (multiply == nullptr) return false;

  wait_for(product.out, {&product.input, &product.weight.blocks, &product.bias});
  const Widened out(product.out, Access::write), input(product.input, Access::read), bias(product.bias, Access::read);
  const int64_t m = product.out.shape[0], n = product.out.shape[1], k = product.input.shape[1];
  const int64_t spans = k / kernels::span_elements, row_bytes = product.weight.row_bytes();

  const Temporary room({m, spans, int64_t{sizeof(simd::RoundedSpan)}}, uint8);
  auto* rounded = room.data<simd::RoundedSpan>();
  parallel_for(m * spans, cheap_grain / kernels::span_elements, [&](int64_t begin, int64_t end) {
    table().quantized.round(rounded + begin, static_cast<const float*>(input.data()) + begin * kernels::span_elements,
                            end - begin);
  });

  const int64_t rows = divide_up(m, divide_up(m, most_rows_per_task));
  const int64_t task_bytes = std::clamp(n * row_bytes / get_num_threads(), least_task_bytes, most_task_bytes);
  const int64_t columns =
      round_up(is_few ? divide_up(task_bytes, row_bytes) : items_per_task(multiplications_per_task, rows * k),
               simd::panel_columns);
  const int64_t across = divide_up(n, columns);
  parallel_for(divide_up(m, rows) * across, 1, [&](int64_t task, int64_t /*end*/) {
    const int64_t row = task / across * rows, column = task % across * columns;
    multiply({.out = static_cast<float*>(out.data()) + row * n + column,
              .out_stride = n,
              .input = rounded + row * spans,
              .weight = static_cast<const uint8_t*>(product.weight.blocks.data) + column * row_bytes,
              .bias = product.bias ? static_cast<const float*>(bias.data()) + column : nullptr,
              .extent = {std::min(rows, m - row), std::min(columns, n - column)},
              .spans = spans});
  });
  out.write_back();
  return true;
}

}  // namespace host

void unpack_blocks(float* to, const std::byte* blocks, Quantization format, size_t count) {
  host::kernels_for(format).unpack(to, reinterpret_cast<const uint8_t*>(blocks), static_cast<int64_t>(count));
}

}  // namespace wick::detail
