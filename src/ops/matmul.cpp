// Matrix products. A transpose is only ever a pair of swapped strides.

#include "src/ops/matmul.h"

#include <wick/ops.h>

#include "kernels/activation.h"
#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/core/parallel_branch.h"
#include "src/ops/activation.h"
#include "src/ops/autocast.h"
#include "src/ops/long_product.h"
#include "src/ops/quantized_storage.h"
#include "src/tensor/deferred.h"
#include "src/tensor/packed_weights.h"
#include "src/tensor/write.h"

namespace wick {
namespace {

using namespace detail;

/// A matrix or a batch of them as a back end takes it, with three dimensions. A size of 1 gets the stride 1 if the
/// other dimension lacks it.
View batched(View view) {
  if (view.shape.size() == 2) {
    view.shape.insert(0, 1);
    view.strides.insert(0, 0);
  }
  for (const int dim : {2, 1}) {
    if (view.shape[dim] == 1 && view.strides[3 - dim] != 1) view.strides[dim] = 1;
  }
  return view;
}

/// `matrices` itself if one of its last two strides is 1 or could be, and else a copy.
Tensor with_lines(const Tensor& matrices) {
  const TensorImpl& self = impl(matrices);
  const int last = self.shape.size() - 1;
  const auto has_lines = [&](int dim) { return self.shape[dim] == 1 || self.strides[dim] == 1; };
  return has_lines(last) || has_lines(last - 1) ? matrices : copied(matrices, self.dtype);
}

/// A factor that is ready for a back end.
class Matrices {
 public:
  explicit Matrices(const Tensor& tensor) : tensor_(with_lines(tensor)), view_(batched(reading(tensor_))) {}

  const View& plain() const { return view_; }
  View transposed() const { return detail::transposed(view_); }

 private:
  Tensor tensor_;
  View view_;
};

/// Rows times a matrix, plus a bias. Those are its operands, with the packed matrix. The last two may be left out.
class RowsProduct final : public fusion::Product, public Recycled<RowsProduct> {
 public:
  RowsProduct(int rank, bool transposes) : rank_(rank), transposes_(transposes) {}

  int channel_dim() const override { return rank_ - 1; }

  bool takes(const fusion::EpilogueOutline& epilogue) const override {
    return !epilogue.scales && !(epilogue.shifts && epilogue.has_residual) &&
           (!epilogue.activation || activation_of(epilogue.activation) != Activation::none);
  }

  void run(const View& out, std::span<const View> operands, const fusion::Epilogue& epilogue) const override {
    const View a = batched(operands[0]), b = transposes_ ? transposed(batched(operands[1])) : batched(operands[1]);
    const Shape shape{1, a.shape[1], b.shape[2]};
    const View addend = epilogue.shift ? broadcast_to(epilogue.shift, shape) : reshaped(epilogue.residual, shape);
    run_product({.out = reshaped(out, shape),
                 .a = a,
                 .b = b,
                 .bias = operands[2],
                 .addend = addend,
                 .activation = activation_of(epilogue.activation),
                 .packed_b = operands[3]});
  }

 private:
  static Activation activation_of(std::optional<MapOp> op) {
    for (const Activation each : {Activation::relu, Activation::gelu, Activation::gelu_tanh}) {
      if (op == kernels::op_of(each)) return each;
    }
    return Activation::none;
  }

  int rank_;
  bool transposes_;
};

/// `rows` times `matrix`, or its transpose, plus `bias`, as a new tensor of that `shape`. Nothing is empty. The product
/// waits if its kernel could take on the ops that follow it.
Tensor multiply_rows(const Tensor& rows, const Tensor& matrix, bool transposes, const Tensor& bias,
                     const Shape& shape) {
  const TensorImpl& self = impl(rows);
  const Device device = self.device();
  checked_bytes(shape, self.dtype);
  const Gemm sizes{.out = {.shape = {1, self.shape[0], shape.back()}},
                   .a = {.dtype = self.dtype,
                         .shape = {1, self.shape[0], self.shape[1]},
                         .strides = {0, self.strides[0], self.strides[1]}},
                   .b = {.dtype = self.dtype, .shape = {1, self.shape[1], shape.back()}}};
  const bool waits = is_floating_point(self.dtype) && self.shape[1] <= longest_plain_product &&
                     backend(device).has_gemm_epilogue(sizes);
  Tensor result = waits ? allocate_later(shape, self.dtype, device) : allocate(shape, self.dtype, device);
  const Tensor factor = with_lines(matrix);
  // Only `linear` transposes, and only there is the matrix known to be a weight.
  const Packing packing = transposes ? backend(device).packing_for(sizes) : Packing::none;
  compute_product(std::make_unique<RowsProduct>(shape.size(), transposes), result,
                  {with_lines(rows), factor, packed_if_defined(bias), kept_packed(factor, packing)});
  return result;
}

/// `a b`, as a new tensor with two or three dimensions. `dtype` is that of the factors, or float32.
Tensor multiply(int rank, const View& a, const View& b, DType dtype) {
  const Shape shape{a.shape[0], a.shape[1], b.shape[2]};
  Tensor result = allocate(sub_shape(shape, 3 - rank, 3), dtype, a.device());
  if (a.shape[2] == 0) {
    fill_elements(result, 0);
  } else if (result.numel() != 0) {
    run_product({.out = reshaped(view_of(result), shape), .a = a, .b = b});
  }
  return result;
}

bool is_column_major(const Tensor& matrices) { return matrices.stride(-2) == 1 && matrices.stride(-1) > 1; }

/// What a product of `values` writes the gradient of `source` in. So a float32 weight under autocast needs no cast.
DType gradient_dtype(const Tensor& source, const Tensor& values) {
  const Node* node = node_of(source);
  return node != nullptr && node->dtype == float32 ? float32 : values.dtype();
}

/// Of two matrices, or of two batches of one size.
Tensor product_of(const Tensor& left, const Tensor& right) {
  const int rank = left.dim();
  Tensor result = rank == 2 && left.numel() != 0 && right.numel() != 0
                      ? multiply_rows(left, right, /*transposes=*/false, {}, {left.size(0), right.size(1)})
                      : multiply(rank, Matrices(left).plain(), Matrices(right).plain(), left.dtype());
  if (!tracks(left, right)) return result;
  // The gradient of `w.t()` is computed as a transpose too, so that the one of `w` comes out contiguous.
  attach_differentiable(
      result, {&left, &right},
      [rank, a = saved_if(tracks(right), left), b = saved_if(tracks(left), right), flip_a = is_column_major(left),
       flip_b = is_column_major(right), a_dtype = gradient_dtype(left, left),
       b_dtype = gradient_dtype(right, right)](const Tensor& gradient, InputGradients in) {
        if (is_grad_enabled()) {
          if (in[0].wanted) in[0].value = product_of(gradient, (*b).transpose(-2, -1));
          if (in[1].wanted) in[1].value = product_of((*a).transpose(-2, -1), gradient);
          return;
        }
        const Matrices g(gradient);
        if (in[0].wanted) {
          const Matrices other(*b);
          in[0].value = flip_a ? multiply(rank, other.plain(), g.transposed(), a_dtype).transpose(-2, -1)
                               : multiply(rank, g.plain(), other.transposed(), a_dtype);
        }
        if (in[1].wanted) {
          const Matrices other(*a);
          in[1].value = flip_b ? multiply(rank, g.transposed(), other.plain(), b_dtype).transpose(-2, -1)
                               : multiply(rank, other.transposed(), g.plain(), b_dtype);
        }
      });
  return result;
}

Shape all_but_last(const Shape& shape, int count) { return sub_shape(shape, 0, shape.size() - count); }

/// All leading dimensions as the rows of one matrix.
Tensor as_rows(const Tensor& input) {
  const Shape shape = input.shape();
  return shape.size() == 2 ? input : input.reshape({product(all_but_last(shape, 1)), shape.back()});
}

/// The gradient function of `affine`, whose inputs are the input, the weight and the bias.
struct AffineGradients {
  void operator()(const Tensor& gradient, InputGradients in) const {
    const Tensor rows = as_rows(gradient);
    if (is_grad_enabled()) return recorded(rows, in);
    Tensor sums;
    if (in[2].wanted) in[2].value = sums = allocate(gradient.size(-1), weight_dtype, gradient.device());
    const Matrices g(rows);
    if (in[1].wanted) {
      std::optional<ParallelBranch> aside;
      if (in[0].wanted) aside.emplace(rows.numel() + (*input).numel() + (*weight).numel());
      weight_gradient(g, in[1].value, sums);
    } else if (sums.defined()) {
      in[2].value = rows;  // The engine adds them up.
    }
    if (in[0].wanted) in[0].value = multiply(2, g.plain(), Matrices(*weight).plain(), input_dtype).view(input_shape);
  }

  void recorded(const Tensor& rows, InputGradients in) const {
    if (in[0].wanted) {
      const Tensor product = product_of(rows, linked(in[1], *weight));
      in[0].value = input_shape.size() == 2 ? product : product.view(input_shape);
    }
    if (in[1].wanted) in[1].value = product_of(rows.t(), as_rows(linked(in[0], (*input).view(input_shape))));
    if (in[2].wanted) in[2].value = rows;
  }

  /// Adds to `value` if that is defined, and fills `sums` if that is.
  void weight_gradient(const Matrices& g, Tensor& value, const Tensor& sums) const {
    const Matrices x(*input);
    Gemm product{.out = {}, .a = flipped ? x.transposed() : g.transposed(), .b = flipped ? g.plain() : x.plain()};
    const Shape shape{product.a.shape[1], product.b.shape[2]};
    product.accumulate = value.defined();
    if (!product.accumulate) value = allocate(shape, weight_dtype, product.a.device());
    product.out = reshaped(writing(value), concatenated(1, shape));
    (flipped ? product.column_sums : product.row_sums) = write_if_defined(sums);
    run_product(product);
    if (flipped) value = value.t();
  }

  Saved input, weight;
  Shape input_shape;
  DType input_dtype, weight_dtype;
  bool flipped;  ///< The weight is a transpose, and its gradient is to be laid out alike.
};

struct LinearOperands {
  const Tensor &input, &weight, &bias;
};

/// `linear` of a weight [out, in] and a bias [out], none empty. `values` are the `sources` as they are multiplied.
Tensor affine(const LinearOperands& sources, const LinearOperands& values, const Shape& shape) {
  const Tensor rows = as_rows(tracks(values.input) ? values.input.detach() : values.input);
  Tensor result = multiply_rows(rows, values.weight, /*transposes=*/true, values.bias, shape);
  if (!tracks(sources.input, sources.weight, sources.bias)) return result;

  // Under autocast, a gradient that goes on to other ops stays in 16 bits, since its cast fuses with them.
  AffineGradients gradients{.input = saved_if(tracks(sources.weight), rows),
                            .weight = saved_if(tracks(sources.input), values.weight),
                            .input_shape = values.input.shape(),
                            .input_dtype = sources.input.is_leaf() ? gradient_dtype(sources.input, rows) : rows.dtype(),
                            .weight_dtype = gradient_dtype(sources.weight, rows),
                            .flipped = is_column_major(values.weight)};
  const Node* weight_node = node_of(sources.weight);
  const bool accumulates = weight_node != nullptr && weight_node->dtype == gradients.weight_dtype && !gradients.flipped;
  attach_differentiable(result, {&sources.input, &sources.weight, &sources.bias}, std::move(gradients)).adds_to =
      accumulates ? 1 : -1;
  return result;
}

Tensor as_batch(const Tensor& input, const Shape& batch) {
  const Shape matrix{input.size(-2), input.size(-1)};
  const Shape shape = concatenated(batch, matrix);
  return (input.shape() == shape ? input : input.expand(shape)).reshape(concatenated(product(batch), matrix));
}

}  // namespace

void detail::check_factors(const TensorImpl& a, const TensorImpl& b) {
  check_same_device(a, b);
  check_same_dtype(a, b);
  WICK_CHECK(a.dtype != boolean, dtype, "boolean operands are not supported; convert them with to(dtype)");
}

Tensor matmul(const Tensor& input, const Tensor& other) {
  const Call call("matmul");
  if (autocasts(call)) return matmul(to_autocast_dtype(input), to_autocast_dtype(other));
  const Shape &a = impl(input).shape, &b = impl(other).shape;
  WICK_CHECK(!a.empty() && !b.empty(), shape, "cannot multiply shapes ", a, " and ", b,
             "; both need at least one dimension, so use * for a scalar");
  const int64_t inner = b[b.size() == 1 ? 0 : b.size() - 2];
  WICK_CHECK(
      a.back() == inner, shape, "cannot multiply shapes ", a, " and ", b, ": the inner sizes ", a.back(), " and ",
      inner, " differ",
      input.dtype() == other.dtype() ? "" : message(", as do the dtypes ", input.dtype(), " and ", other.dtype()));
  check_factors(impl(input), impl(other));
  if (a.size() == 2 && b.size() == 2) return product_of(input, other);

  if (b.size() <= 2) {
    const Tensor rows = product_of(as_rows(input), b.size() == 1 ? other.unsqueeze(1) : other);
    return rows.view(concatenated(all_but_last(a, 1), sub_shape(b, 1, b.size())));
  }
  const Tensor left = a.size() == 1 ? input.unsqueeze(0) : input;
  const Shape left_batch = all_but_last(left.shape(), 2), right_batch = all_but_last(b, 2);
  for (int i = 1; i <= std::min(left_batch.size(), right_batch.size()); ++i) {
    const int64_t m = left_batch[left_batch.size() - i], n = right_batch[right_batch.size() - i];
    WICK_CHECK(m == n || m == 1 || n == 1, shape, "cannot multiply shapes ", a, " and ", b, ": the batch sizes ", m,
               " and ", n, " do not broadcast");
  }
  const Shape batch = broadcast_shapes(left_batch, right_batch);
  const Shape shape = concatenated(batch, a.size() == 1 ? Shape(b.back()) : Shape(left.size(-2), b.back()));
  checked_bytes(shape, input.dtype());
  return product_of(as_batch(left, batch), as_batch(other, batch)).view(shape);
}

Tensor mm(const Tensor& input, const Tensor& other) {
  const Call call("mm");
  if (autocasts(call)) return mm(to_autocast_dtype(input), to_autocast_dtype(other));
  WICK_CHECK(input.dim() == 2 && other.dim() == 2, shape, "shapes ", input.shape(), " and ", other.shape(),
             " are not both matrices; matmul takes vectors and batches too");
  return matmul(input, other);
}

Tensor bmm(const Tensor& input, const Tensor& other) {
  const Call call("bmm");
  if (autocasts(call)) return bmm(to_autocast_dtype(input), to_autocast_dtype(other));
  WICK_CHECK(input.dim() == 3 && other.dim() == 3 && input.size(0) == other.size(0), shape, "shapes ", input.shape(),
             " and ", other.shape(), " are not two batches of equally many matrices; matmul broadcasts them");
  return matmul(input, other);
}

Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias, Activation activation) {
  if (const QuantizedTensor* quantized = quantized_operand("linear", weight))
    return linear(input, *quantized, bias, activation);
  const Call call("linear");
  const Shape &x = impl(input).shape, &w = impl(weight).shape;
  WICK_CHECK(!x.empty() && (w.size() == 1 || w.size() == 2) && x.back() == w.back(), shape, "input ", x,
             " does not fit weight ", w, "; they must be [..., in] and [out, in]");
  const Shape shape = concatenated(all_but_last(x, 1), all_but_last(w, 1));
  WICK_CHECK(!bias.defined() || broadcasts_to(bias.shape(), shape), shape, "bias ", bias.shape(),
             " does not fit weight ", w, "; they must be [out] and [out, in]");
  const bool is_affine =
      w.size() == 2 && (!bias.defined() || bias.shape() == Shape(w[0])) && input.numel() != 0 && weight.numel() != 0;
  const auto factor = [&](const Tensor& operand) {
    return !autocasts(call) ? operand : is_affine ? values_in_autocast_dtype(operand) : to_autocast_dtype(operand);
  };
  const Tensor a = is_affine && autocasts(call) ? shared_values_in_autocast_dtype(input) : factor(input);
  const Tensor b = factor(weight), shift = factor(bias);
  check_factors(impl(a), impl(b));
  if (shift.defined()) check_factors(impl(a), impl(shift));
  if (activation != Activation::none) check_floating_point(impl(a));
  if (is_affine) return activated(affine({input, weight, bias}, {a, b, shift}, shape), activation);
  const Tensor result = matmul(a, b.t());
  return activated(shift.defined() ? result + shift : result, activation);
}

}  // namespace wick
