#include "tests/tensor/op_table.h"

namespace wick::test {

const Rows& op_table() {
  static const Rows table = [] {
    Rows rows;
    for (const Rows& family : {arrange_rows(), conv_rows(), elementwise_rows(), index_rows(), loss_rows(),
                               matmul_rows(), norm_rows(), reduce_rows(), sequence_rows()}) {
      rows.insert(rows.end(), family.begin(), family.end());
    }
    return rows;
  }();
  return table;
}

}  // namespace wick::test
