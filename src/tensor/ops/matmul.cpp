// Matrix products. A transpose is only ever a pair of swapped strides.

#include "src/tensor/ops/matmul.h"

#include <wick/ops.h>

#include "src/tensor/graph.h"
#include "src/tensor/layout.h"
#include "src/tensor/write.h"

namespace wick {
namespace {

using namespace detail;

/// A matrix or a batch of them, as a back end takes it: three dimensions, one of the last two with stride 1.
class Matrices {
 public:
  explicit Matrices(const Tensor& tensor) : view_(batched(tensor)) {
    if (view_.strides[1] == 1 || view_.strides[2] == 1) return;
    copy_ = copied(tensor, view_.dtype);
    view_ = batched(copy_);
  }

  const View& plain() const { return view_; }

  View transposed() const { return detail::transposed(view_); }

 private:
  static View batched(const Tensor& tensor) {
    View view = reading(tensor);
    if (view.shape.size() == 2) {
      view.shape.insert(0, 1);
      view.strides.insert(0, 0);
    }
    for (const int dim : {2, 1}) {
      if (view.shape[dim] == 1 && view.strides[3 - dim] != 1) view.strides[dim] = 1;
    }
    return view;
  }

  View view_;
  Tensor copy_;
};

/// `a b + bias`, with two or three dimensions. `row_sums` may be given only if the operands are not empty.
Tensor multiply(int rank, const View& a, const View& b, const Tensor& bias = {}, const Tensor& row_sums = {}) {
  const Shape shape{a.shape[0], a.shape[1], b.shape[2]};
  Tensor result = allocate(sub_shape(shape, 3 - rank, 3), a.dtype, a.device());
  if (a.shape[2] == 0) {
    bias.defined() ? write_elements(result, bias) : fill_elements(result, 0);
  } else if (result.numel() != 0) {
    backend(a.device())
        .gemm({.out = reshaped(view_of(result), shape),
               .a = a,
               .b = b,
               .bias = bias.defined() ? reading(bias) : View{},
               .row_sums = row_sums.defined() ? view_of(row_sums) : View{}});
  }
  return result;
}

bool is_column_major(const Tensor& matrices) { return matrices.stride(-2) == 1 && matrices.stride(-1) > 1; }

/// Of two matrices, or of two batches of one size.
Tensor product_of(const Tensor& left, const Tensor& right) {
  const int rank = left.dim();
  Tensor result = multiply(rank, Matrices(left).plain(), Matrices(right).plain());
  if (!tracks(left, right)) return result;
  // The gradient of `w.t()` is computed as a transpose too, so that the one of `w` comes out contiguous.
  attach(result, {&left, &right},
         [rank, a = saved_if(tracks(right), left), b = saved_if(tracks(left), right), flip_a = is_column_major(left),
          flip_b = is_column_major(right)](const Tensor& gradient, InputGradients in) {
           const Matrices g(gradient);
           if (in[0].wanted) {
             const Matrices other(*b);
             in[0].value = flip_a ? multiply(rank, other.plain(), g.transposed()).transpose(-2, -1)
                                  : multiply(rank, g.plain(), other.transposed());
           }
           if (in[1].wanted) {
             const Matrices other(*a);
             in[1].value = flip_b ? multiply(rank, g.transposed(), other.plain()).transpose(-2, -1)
                                  : multiply(rank, other.transposed(), g.plain());
           }
         });
  return result;
}

/// `input` [rows, in] times the transpose of `weight` [out, in], plus `bias` [out].
Tensor affine(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  Tensor result =
      multiply(2, Matrices(input).plain(), Matrices(weight).transposed(), bias.defined() ? packed(bias) : bias);
  if (!tracks(input, weight, bias)) return result;
  attach(result, {&input, &weight, &bias},
         [x = saved_if(tracks(weight), input), w = saved_if(tracks(input), weight)](const Tensor& gradient,
                                                                                    InputGradients in) {
           const Matrices g(gradient);
           if (in[0].wanted) in[0].value = multiply(2, g.plain(), Matrices(*w).plain());
           if (in[1].wanted) {
             if (in[2].wanted && (*x).numel() != 0) {
               in[2].value = allocate(gradient.size(1), gradient.dtype(), gradient.device());
             }
             in[1].value = multiply(2, g.transposed(), Matrices(*x).plain(), {}, in[2].value);
           }
           if (in[2].wanted && !in[2].value.defined()) in[2].value = gradient;
         });
  return result;
}

Shape all_but_last(const Shape& shape, int count) { return sub_shape(shape, 0, shape.size() - count); }

/// All leading dimensions as the rows of one matrix.
Tensor as_rows(const Tensor& input) {
  const Shape shape = input.shape();
  return input.reshape({product(all_but_last(shape, 1)), shape.back()});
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
  WICK_CHECK(input.dim() == 2 && other.dim() == 2, shape, "shapes ", input.shape(), " and ", other.shape(),
             " are not both matrices; matmul takes vectors and batches too");
  return matmul(input, other);
}

Tensor bmm(const Tensor& input, const Tensor& other) {
  const Call call("bmm");
  WICK_CHECK(input.dim() == 3 && other.dim() == 3 && input.size(0) == other.size(0), shape, "shapes ", input.shape(),
             " and ", other.shape(), " are not two batches of equally many matrices; matmul broadcasts them");
  return matmul(input, other);
}

Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  const Call call("linear");
  const Shape &x = impl(input).shape, &w = impl(weight).shape;
  WICK_CHECK(!x.empty() && (w.size() == 1 || w.size() == 2) && x.back() == w.back(), shape, "input ", x,
             " does not fit weight ", w, "; they must be [..., in] and [out, in]");
  check_factors(impl(input), impl(weight));
  const Shape shape = concatenated(all_but_last(x, 1), all_but_last(w, 1));
  if (bias.defined()) {
    check_factors(impl(input), impl(bias));
    WICK_CHECK(broadcasts_to(bias.shape(), shape), shape, "bias ", bias.shape(), " does not fit weight ", w,
               "; they must be [out] and [out, in]");
  }
  if (w.size() == 1 || (bias.defined() && bias.shape() != Shape(w[0]))) {
    const Tensor result = matmul(input, weight.t());
    return bias.defined() ? result + bias : result;
  }
  return x.size() == 2 ? affine(input, weight, bias) : affine(as_rows(input), weight, bias).view(shape);
}

}  // namespace wick
