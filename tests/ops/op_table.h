#pragma once

// One row for each op in <wick/ops.h>. ops_test.cpp runs every row on every device, dtype and layout, and checks its
// gradient against finite differences of the reference. To add an op, add its row to its family in rows/.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <wick/tensor.h>

#include "tests/ops/reference.h"

namespace wick::test {

using Tensors = std::vector<Tensor>;

/// The dtypes that an op takes. It must refuse the others.
enum class Takes { floats, numbers, all };

/// How the result's dtype follows from the inputs'.
enum class Gives {
  same,
  floating,  ///< float32 from integers and booleans.
  total,     ///< int64 from integers and booleans.
  truth,     ///< boolean.
  flag,      ///< boolean, but uint8 from uint8.
  position,  ///< int64.
};

/// An input, filled with random values in [low, high], rounded if its dtype is integral.
struct Argument {
  Shape shape;
  double low = -3;
  double high = 3;
  std::optional<DType> dtype = {};  ///< Set for masks and indices. Unset: the dtype under test.
  bool differentiable = true;
};

/// One call of an op.
struct Sample {
  std::vector<Argument> arguments;
  std::function<Tensor(const Tensors&)> run;
  std::function<reference::Array(const reference::Arrays&)> expected;
  bool has_number = false;  ///< An operand is an integer literal, which would promote booleans, so they are left out.
};

struct OpRow {
  std::string name;  ///< As declared. Variants of an op are further samples.
  Takes takes;
  Gives gives;
  std::vector<Sample> samples;
  /// An elementwise op's first sample is also run on zeros, infinities, NaN and extreme values.
  bool elementwise = false;
};

bool takes(const OpRow& row, DType dtype);
DType result_dtype(Gives gives, DType dtype);

using Rows = std::vector<OpRow>;
using Samples = std::vector<Sample>;

inline constexpr double smallest_positive = 0.6;  // Rounds to 1 for integers.

/// The row with the samples of a variant of its op too.
inline OpRow operator+(OpRow row, const OpRow& variant) {
  row.samples.insert(row.samples.end(), variant.samples.begin(), variant.samples.end());
  return row;
}

inline Argument mask(const Shape& shape) { return {shape, 0, 1, boolean}; }
inline Argument indices(const Shape& shape, int size, DType dtype = int64) { return {shape, 0, size - 1.0, dtype}; }

// One for each header in <wick/ops>.
Rows arrange_rows();
Rows array_rows();
Rows function_rows();
Rows volume_rows();
Rows conv_rows();
Rows elementwise_rows();
Rows index_rows();
Rows loss_rows();
Rows matmul_rows();
Rows norm_rows();
Rows reduce_rows();
Rows sequence_rows();

const Rows& op_table();

}  // namespace wick::test
