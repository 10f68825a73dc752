#include "src/linalg/matrices.h"

#include <limits>

#include <wick/autocast.h>
#include <wick/create.h>
#include <wick/ops.h>

namespace wick::linalg {

std::string describe(const Tensor& tensor) { return to_string(tensor.dtype()) + to_string(tensor.shape()); }

Tensor wide_floats(const Tensor& input) {
  if (input.dtype() == float32 || input.dtype() == float64) return input;
  if (is_floating_point(input.dtype()) && get_autocast_dtype()) return input.to(float32);
  refuse_call(ErrorKind::dtype, "it takes float32 or float64, not " + describe(input) + "; convert with to(float32)");
}

Tensor matrices(const Tensor& input) {
  if (input.dim() < 2) {
    refuse_call(ErrorKind::shape, "it takes a matrix or a batch of them, not the shape " + to_string(input.shape()));
  }
  return wide_floats(input);
}

Tensor square_matrices(const Tensor& input) {
  Tensor checked = matrices(input);
  if (input.size(-1) != input.size(-2)) {
    refuse_call(ErrorKind::shape, "it takes square matrices, not the shape " + to_string(input.shape()));
  }
  return checked;
}

void check_alike(const Tensor& a, const Tensor& b) {
  if (a.device() != b.device()) {
    refuse_call(ErrorKind::device, "the operands are on " + to_string(a.device()) + " and " + to_string(b.device()) +
                                       "; move one with to(device)");
  }
  if (a.dtype() != b.dtype()) {
    refuse_call(ErrorKind::dtype,
                "the operands are " + describe(a) + " and " + describe(b) + "; convert one with to(dtype)");
  }
}

void refuse_matrices(const Tensor& is_bad, const Tensor& input, const Tensor& result, const std::string& complaint) {
  if (is_bad.numel() == 0) return;
  std::string subject = is_bad.numel() == 1 ? "the matrix " : "a matrix of ";
  // The CPU can tell which one it is, at no cost of a wait.
  if (is_bad.device().is_cpu()) {
    if (!any(is_bad).item<bool>()) return;
    if (is_bad.numel() > 1) subject = "matrix " + std::to_string(argmax(is_bad.to(uint8)).item<int64_t>()) + " of ";
  }
  detail::refuse_result(is_bad, result, subject + describe(input) + " " + complaint);
}

Tensor diagonals(const Tensor& matrices) { return diagonal(matrices, 0, -2, -1); }

Shape batch_of(const Tensor& matrices, const Shape& item) {
  const Shape whole = matrices.shape();
  Shape shape = std::span<const int64_t>(whole.begin(), whole.end() - 2);
  for (const int64_t size : item) shape.push_back(size);
  return shape;
}

int64_t count_matrices(const Tensor& matrices) {
  int64_t count = 1;
  for (const int64_t size : batch_of(matrices)) count *= size;
  return count;
}

double epsilon(DType dtype) {
  return dtype == float64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
}

Tensor empty_items(const Tensor& matrices, const Shape& item, DType dtype) {
  return empty(batch_of(matrices, item), {.dtype = dtype, .device = matrices.device()});
}

Tensor packed_like(const Tensor& matrices, int64_t rows, int64_t columns) {
  return transposed(empty_items(matrices, {columns, rows}, working_dtype(matrices)));
}

Tensor packed_copy(const Tensor& matrices) {
  Tensor copy = packed_like(matrices, matrices.size(-2), matrices.size(-1));
  copy.copy_(matrices.detach());
  return copy;
}

Tensor lower_part(const Tensor& packed) { return transposed(triu(transposed(packed))); }
Tensor upper_part(const Tensor& packed) { return transposed(tril(transposed(packed))); }

Tensor solve_broadcast(const Tensor& a, const Tensor& b, SolveBatch solve) {
  check_alike(a, b);
  const auto refuse = [&](const std::string& reason) {
    refuse_call(ErrorKind::shape, "a system of shape " + to_string(a.shape()) + " cannot be solved for the shape " +
                                      to_string(b.shape()) + ": " + reason);
  };
  if (b.dim() < 2) refuse("that must hold matrices");
  if (a.size(-2) != b.size(-2)) refuse("both must have the same number of rows");
  if (batch_of(a) == batch_of(b)) return solve(a, b);

  // Each dim of the batch either has systems of its own, or shares them.
  const int rank = std::max(a.dim(), b.dim());
  const auto size_at = [&](const Tensor& t, int dim) { return dim < rank - t.dim() ? 1 : t.size(dim - rank); };
  Shape whole, own;
  Dims order;
  int64_t sharing = 1;
  for (int dim = 0; dim < rank - 2; ++dim) {
    const int64_t systems = size_at(a, dim), sides = size_at(b, dim);
    if (systems != 1 && sides != 1 && systems != sides) refuse("their batches do not broadcast");
    whole.push_back(systems == 1 ? sides : systems);
    order.insert(systems == 1 ? order.size() : own.size(), dim);
    if (systems == 1) {
      sharing *= sides;
    } else {
      own.push_back(systems);
    }
  }
  const auto with = [](Shape shape, int64_t rows, int64_t columns) {
    shape.push_back(rows);
    shape.push_back(columns);
    return shape;
  };
  const int64_t m = a.size(-2), n = a.size(-1), k = b.size(-1);
  order = with(order, rank - 1, rank - 2);
  const Tensor columns = b.expand(with(whole, m, k)).permute(order);  // [own..., shared..., k, m]
  const Tensor x = solve(a.reshape(with(own, m, n)), transposed(columns.reshape(with(own, sharing * k, m))));

  Dims back = order;
  for (int dim = 0; dim < rank; ++dim) back[static_cast<int>(order[dim])] = dim;
  return transposed(x).reshape(batch_of(columns, {k, n})).permute(back);
}

Tensor solve_vectors_or_matrices(const Tensor& a, const Tensor& b, SolveBatch solve) {
  if (b.dim() != 1 && b.shape() != batch_of(a, a.size(-2))) return solve_broadcast(a, b, solve);
  return solve_broadcast(a, b.unsqueeze(-1), solve).squeeze(-1);
}

}  // namespace wick::linalg
