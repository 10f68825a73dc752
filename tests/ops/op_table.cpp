#include "tests/ops/op_table.h"

namespace wick::test {

bool takes(const OpRow& row, DType dtype) {
  return row.takes == Takes::all || (row.takes == Takes::numbers ? dtype != boolean : is_floating_point(dtype));
}

DType result_dtype(Gives gives, DType dtype) {
  if (gives == Gives::truth) return boolean;
  if (gives == Gives::flag) return dtype == uint8 ? uint8 : boolean;
  if (gives == Gives::position) return int64;
  if (gives == Gives::same || is_floating_point(dtype)) return dtype;
  return gives == Gives::floating ? float32 : int64;
}

const Rows& op_table() {
  static const Rows table = [] {
    Rows rows;
    for (const Rows& family :
         {arrange_rows(), conv_rows(), elementwise_rows(), index_rows(), loss_rows(), matmul_rows(), norm_rows(),
          reduce_rows(), sequence_rows(), array_rows(), function_rows(), volume_rows()}) {
      rows.insert(rows.end(), family.begin(), family.end());
    }
    return rows;
  }();
  return table;
}

}  // namespace wick::test
