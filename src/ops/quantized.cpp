// The ops on quantised matrices.

#include <ostream>

#include <wick/detail/quantized.h>
#include <wick/ops.h>

#include "kernels/ops.h"
#include "src/autograd/node.h"
#include "src/backend/problems/quantized.h"
#include "src/backend/temporary.h"
#include "src/ops/activation.h"
#include "src/ops/autocast.h"
#include "src/ops/long_product.h"
#include "src/ops/matmul.h"
#include "src/ops/quantized_storage.h"
#include "src/tensor/deferred.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

Quantization known_format(Quantization format) {
  WICK_CHECK(format <= Quantization::q6_k, value, "the number ", static_cast<int>(format), " is no Quantization");
  return format;
}

/// Returns the shape of the matrix.
Shape checked_matrix_shape(const QuantizedTensor& weight) {
  const TensorImpl& blocks = impl(weight.blocks);
  const int64_t bytes = block_bytes(weight.format);
  WICK_CHECK(blocks.dtype == uint8 && blocks.shape.size() == 3 && blocks.shape[2] == bytes, shape, "the blocks are ",
             blocks.dtype, blocks.shape, ", but those of ", to_string(weight.format),
             " must be uint8 [rows, blocks in a row, ", bytes, "]");
  checked_bytes({blocks.shape[0], blocks.shape[1], block_elements(weight.format)}, float32);
  return {blocks.shape[0], blocks.shape[1] * block_elements(weight.format)};
}

/// `weight` as a back end takes it, for which it may have to be copied.
class ReadyMatrix {
 public:
  explicit ReadyMatrix(const QuantizedTensor& weight) : ReadyMatrix(reading(weight.blocks), weight.format) {}
  ReadyMatrix(const View& blocks, Quantization format) : matrix_{blocks, format} {
    const bool is_aligned = reinterpret_cast<uintptr_t>(blocks.data) % kernels::block_alignment(blocks.shape[2]) == 0;
    if (is_aligned && is_contiguous(blocks.shape, blocks.strides)) return;
    copy_ = Temporary(blocks.shape, uint8, blocks.device());
    matrix_.blocks = copy_.view();
    backend(blocks.device()).copy(matrix_.blocks, blocks);
  }

  const QuantizedMatrix& whole() const { return matrix_; }
  QuantizedMatrix rows(int64_t first, int64_t count) const {
    return {narrowed(matrix_.blocks, 0, first, count), matrix_.format};
  }

 private:
  Temporary copy_;
  QuantizedMatrix matrix_;
};

/// Calls `body(first_row, tile)` for each run of a matrix's rows, which `tile` holds unpacked as [1, rows, columns].
void for_each_unpacked_tile(const ReadyMatrix& matrix, int64_t columns, DType dtype,
                            FunctionRef<void(int64_t, const View&)> body) {
  const Device device = matrix.whole().blocks.device();
  const int64_t most_bytes = unpacked_tile_bytes / (device.is_cpu() ? 8 : 1), all = matrix.whole().rows();
  const int64_t fitting = most_bytes / (columns * static_cast<int64_t>(element_size(dtype)));
  constexpr int64_t row_unit = 64;  // Products are fastest on operands whose parts are aligned.
  const int64_t step =
      std::min(all, fitting < row_unit ? std::max<int64_t>(fitting, 1) : fitting / row_unit * row_unit);
  const Temporary room({1, step, columns}, dtype, device);
  for (int64_t first = 0; first < all; first += step) {
    const View tile = narrowed(room.view(), 1, 0, std::min(step, all - first));
    backend(device).dequantize(tile, matrix.rows(first, tile.shape[1]));
    body(first, tile);
  }
}

void multiply_unpacked(const QuantizedProduct& product, const ReadyMatrix& matrix) {
  const int64_t m = product.out.shape[0], n = product.out.shape[1], k = product.input.shape[1];
  const View out = reshaped(product.out, {1, m, n}), input = reshaped(product.input, {1, m, k});
  for_each_unpacked_tile(matrix, k, out.dtype, [&](int64_t first, const View& tile) {
    const int64_t count = tile.shape[1];
    const View bias = product.bias ? narrowed(product.bias, 0, first, count) : View{};
    if (count == n) return run_product({.out = out, .a = input, .b = transposed(tile), .bias = bias});
    const Temporary columns({1, m, count}, out.dtype, out.device());
    run_product({.out = columns.view(), .a = input, .b = transposed(tile), .bias = bias});
    backend(out.device()).copy(narrowed(out, 2, first, count), columns.view());
  });
  if (!product.addend) return;
  const Input terms[] = {{product.out}, {product.addend}};
  backend(out.device()).map(kernels::map_op<kernels::Add>, product.out, terms);
}

/// Contiguous rows times the transpose of a matrix of blocks, plus a bias. Those are its operands.
class BlocksProduct final : public fusion::Product, public Recycled<BlocksProduct> {
 public:
  BlocksProduct(int rank, Quantization format) : rank_(rank), format_(format) {}

  int channel_dim() const override { return rank_ - 1; }

  bool takes(const fusion::EpilogueOutline& epilogue) const override {
    return !epilogue.scales && !epilogue.shifts && !epilogue.activation;
  }

  void run(const View& out, std::span<const View> operands, const fusion::Epilogue& epilogue) const override {
    const ReadyMatrix matrix(operands[1], format_);
    const int64_t n = out.shape.back(), k = operands[0].shape.back(), m = out.numel() / n;
    const QuantizedProduct product{reshaped(out, {m, n}), reshaped(operands[0], {m, k}), matrix.whole(), operands[2],
                                   reshaped(epilogue.residual, {m, n})};
    if (!backend(out.device()).multiply_quantized(product)) multiply_unpacked(product, matrix);
  }

 private:
  int rank_;
  Quantization format_;
};

Shape with_last(Shape shape, int64_t size) {
  shape[shape.size() - 1] = size;
  return shape;
}

Tensor times_transpose(const Tensor& source, const Tensor& values, const QuantizedTensor& weight,
                       const Tensor& bias_source = {}, const Tensor& bias = {});

/// `input` [..., rows] times the matrix itself, which is how a gradient passes back through `linear`.
Tensor times_matrix(const Tensor& input, const QuantizedTensor& weight) {
  const Shape shape = checked_matrix_shape(weight), result_shape = with_last(input.shape(), shape[1]);
  Tensor result;
  if (input.numel() == 0 || shape[1] == 0) {
    result = filled(result_shape, 0, input.dtype(), input.device());
  } else {
    const int64_t m = input.numel() / shape[0];
    const Tensor rows = packed(input);
    const View all = reshaped(reading(rows), {1, m, shape[0]});
    for_each_unpacked_tile(ReadyMatrix(weight), shape[1], all.dtype, [&](int64_t first, const View& tile) {
      // The sum over several tiles is kept in float32, so that it is rounded only once.
      if (first == 0) result = allocate(result_shape, tile.shape[1] == shape[0] ? all.dtype : float32, all.device());
      run_product({.out = reshaped(writing(result), {1, m, shape[1]}),
                   .a = narrowed(all, 2, first, tile.shape[1]),
                   .b = tile,
                   .accumulate = first > 0});
    });
    result = packed_as(result, all.dtype);
  }
  if (!tracks(input)) return result;
  attach_differentiable(
      result, {&input},
      [blocks = Saved(weight.blocks), format = weight.format](const Tensor& gradient, InputGradients in) {
        in[0].value = times_transpose(gradient, gradient, {*blocks, format});
      });
  return result;
}

/// `linear` with a bias [rows] or none. `values` and `bias` are the two sources as they are multiplied.
Tensor times_transpose(const Tensor& source, const Tensor& values, const QuantizedTensor& weight,
                       const Tensor& bias_source, const Tensor& bias) {
  const int64_t n = weight.blocks.size(0), k = values.size(-1);
  const Shape shape = with_last(values.shape(), n);
  const bool waits = values.device().is_cuda() && k != 0 && values.numel() <= QuantizedProduct::most_rows_on_gpu * k;
  Tensor result =
      waits ? allocate_later(shape, values.dtype(), values.device()) : allocate(shape, values.dtype(), values.device());
  if (k == 0) {
    bias.defined() ? write_elements(result, bias) : fill_elements(result, 0);
  } else if (result.numel() != 0) {
    compute_product(std::make_unique<BlocksProduct>(shape.size(), weight.format), result,
                    {packed(values), weight.blocks, packed_if_defined(bias)});
  }
  if (!tracks(source, bias_source)) return result;
  attach_differentiable(result, {&source, &bias_source},
                        [blocks = saved_if(tracks(source), weight.blocks), format = weight.format](
                            const Tensor& gradient, InputGradients in) {
                          if (in[0].wanted) in[0].value = times_matrix(gradient, {*blocks, format});
                          if (in[1].wanted) in[1].value = gradient;  // The engine adds up its rows.
                        });
  return result;
}

/// Whether the float16 at `offset` is finite in every block.
Tensor are_halves_finite(const Tensor& blocks, int offset) {
  constexpr int exponent = 0x7c;  // Its bits in the second byte.
  return all((blocks.select(2, offset + 1) & exponent) != exponent);
}

}  // namespace

std::string to_string(Quantization format) {
  constexpr const char* names[kernels::format_count] = {"Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"};
  return names[static_cast<int>(known_format(format))];
}

std::ostream& operator<<(std::ostream& stream, Quantization format) { return stream << to_string(format); }

int64_t block_elements(Quantization format) {
  return kernels::with_layout(known_format(format), []<class Layout>() { return Layout::elements; });
}

int64_t block_bytes(Quantization format) {
  return kernels::with_layout(known_format(format), []<class Layout>() { return Layout::bytes; });
}

Shape QuantizedTensor::shape() const {
  const Call call("shape");
  return checked_matrix_shape(*this);
}

QuantizedTensor QuantizedTensor::to(Device device) const { return {blocks.to(device), format}; }

void detail::check_can_pack(Quantization format) {
  WICK_CHECK(kernels::with_layout(known_format(format), []<class Layout>() { return kernels::can_pack<Layout>; }),
             value, "wick loads ", to_string(format),
             " weights but does not make them; use Q8_0, Q5_1, Q5_0, Q4_1 or Q4_0");
}

Shape detail::shape_of_blocks(const Tensor& matrix, Quantization format, const std::string& what) {
  const TensorImpl& self = impl(matrix);
  const int64_t elements = block_elements(format);
  WICK_CHECK(is_floating_point(self.dtype), dtype, what, " is ", self.dtype, ", but it must be floating-point");
  WICK_CHECK(self.shape.size() == 2, shape, what, " has shape ", self.shape, ", but it must be a matrix");
  WICK_CHECK(self.shape[1] % elements == 0, shape, what, " has shape ", self.shape,
             ", but a row must be a multiple of the ", elements, " weights in a block of ", to_string(format),
             "; pad its rows, or quantize only the other layers");
  return {self.shape[0], self.shape[1] / elements, block_bytes(format)};
}

Tensor detail::packed_blocks(const Tensor& matrix, Quantization format, const std::string& what, Place place) {
  const Call call("quantize", place);
  check_can_pack(format);
  Tensor blocks = allocate(shape_of_blocks(matrix, format, what), uint8, matrix.device());
  if (blocks.numel() == 0) return blocks;
  const Tensor values = packed_as(matrix, matrix.dtype() == float64 ? float32 : matrix.dtype());
  backend(matrix.device()).quantize({view_of(blocks), format}, reading(values));

  Tensor are_finite = are_halves_finite(blocks, 0);
  if (kernels::with_layout(format, []<class Layout>() { return Layout::has_minimum; })) {
    are_finite = are_finite & are_halves_finite(blocks, 2);
  }
  WICK_CHECK(are_finite.item<bool>(), value, what, " has an element of size ",
             amax(abs(matrix.detach())).item<double>(), ", for which a block of ", to_string(format),
             " has no scale, since scales are finite float16 numbers; "
             "keep it in floats, or mend its values");
  return blocks;
}

QuantizedTensor quantize(const Tensor& weight, Quantization format, Place place) {
  return {packed_blocks(weight, format, "the weight", place), format};
}

Tensor dequantize(const QuantizedTensor& weight, DType dtype) {
  const Call call("dequantize");
  WICK_CHECK(is_floating_point(dtype), dtype, "the dtype must be floating-point, not ", dtype);
  const Tensor result =
      allocate(checked_matrix_shape(weight), dtype == float64 ? float32 : dtype, weight.blocks.device());
  if (result.numel() != 0) backend(result.device()).dequantize(view_of(result), ReadyMatrix(weight).whole());
  return packed_as(result, dtype);
}

Tensor linear(const Tensor& input, const QuantizedTensor& weight, const Tensor& bias, Activation activation) {
  const Call call("linear");
  const Shape &x = impl(input).shape, w = checked_matrix_shape(weight);
  WICK_CHECK(!x.empty() && x.back() == w[1], shape, "input ", x, " does not fit weight ", w,
             "; they must be [..., in] and [out, in]");
  WICK_CHECK(!bias.defined() || broadcasts_to(bias.shape(), with_last(x, w[0])), shape, "bias ", bias.shape(),
             " does not fit weight ", w, "; they must be [out] and [out, in]");
  check_same_device(impl(input), impl(weight.blocks));
  WICK_CHECK(is_floating_point(input.dtype()) && input.dtype() != float64, dtype, "the input is ", input.dtype(),
             ", but with a quantised weight it must be float32, float16 or bfloat16; convert it with to(float32)");
  const bool joins_bias = !bias.defined() || bias.shape() == Shape(w[0]);
  const Tensor values = autocasts(call) ? shared_values_in_autocast_dtype(input) : input;
  const Tensor shift = !autocasts(call) ? bias : joins_bias ? values_in_autocast_dtype(bias) : to_autocast_dtype(bias);
  if (shift.defined()) check_factors(impl(values), impl(shift));
  return activated(
      joins_bias ? times_transpose(input, values, weight, bias, shift) : times_transpose(input, values, weight) + shift,
      activation);
}

Tensor embedding(const Tensor& input, const QuantizedTensor& weight, DType dtype) {
  const Call call("embedding");
  const int64_t columns = checked_matrix_shape(weight)[1];
  const Shape& blocks = impl(weight.blocks).shape;
  const Tensor chosen = embedding(input, weight.blocks.flatten(1)).view({input.numel(), blocks[1], blocks[2]});
  const Tensor rows = dequantize({chosen, weight.format}, dtype);
  const Shape shape = concatenated(input.shape(), columns);
  return make_tensor(impl(rows).storage, dtype, shape, contiguous_strides(shape));
}

}  // namespace wick
