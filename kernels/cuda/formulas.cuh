// The functions that compiled formulas call. The build turns this file into PTX, and embeds that text in the library.
// src/cuda/program/ptx_writer.cpp copies the text of a function into a kernel wherever that calls it.
//
// Each takes and returns a struct of words, so that one form of call serves all.

#include "kernels/cuda/program.cuh"

namespace wick::kernels::WICK_TARGET {

template <int Count>
using Words = Pack<uint32_t, Count>;

template <int Position, class Op>
__device__ Pack<float, 1> wide_formula(Pack<float, 4> x) {
  return {{formula<Op>(false, x.at[0], x.at[1], x.at[2], x.at[3])}};
}

template <int Position, class Op>
__device__ Pack<float, 1> narrow_formula(Pack<float, 4> x) {
  return {{formula<Op>(true, x.at[0], x.at[1], x.at[2], x.at[3])}};
}

using Function = Pack<float, 1> (*)(Pack<float, 4>);

/// Only the ops that compute 16-bit results in another way have a second function.
template <class Op>
constexpr Function narrow_address() {
  if constexpr (has_narrow_form<Op>) {
    return narrow_formula<static_cast<int>(map_op<Op>), Op>;
  } else {
    return nullptr;
  }
}

/// Taking a function's address is what makes nvcc keep it as it is.
template <class List>
struct Addresses;
template <class... Ops>
struct Addresses<OpList<Ops...>> {
  Function all[2 * sizeof...(Ops)] = {wide_formula<static_cast<int>(map_op<Ops>), Ops>..., narrow_address<Ops>()...};
};
__device__ Addresses<FloatOps> formula_addresses;

template <int Across>
struct Ending {
  Pack<FloatSum, Across> totals;
  RowEnd end;
};

extern "C" {

__device__ Words<1> to_float16(Pack<float, 1> x) { return {{Float16::from(x.at[0]).bits}}; }
__device__ Words<1> to_bfloat16(Pack<float, 1> x) { return {{BFloat16::from(x.at[0]).bits}}; }

/// These two take the batch, the element and the scale.
__device__ Pack<float, 1> take_sum(Pack<float, 3> x) { return {{take_element(false, x.at[0], x.at[1], x.at[2])}}; }
__device__ Pack<float, 1> take_extreme(Pack<float, 3> x) { return {{take_element(true, x.at[0], x.at[1], x.at[2])}}; }

/// These two take the total and the batch.
__device__ FloatSum merge_sum(Pack<float, 3> x) {
  return merge_totals(false, {x.at[0], x.at[1]}, FloatSum::of(x.at[2]));
}
__device__ FloatSum merge_extreme(Pack<float, 3> x) {
  return merge_totals(true, {x.at[0], x.at[1]}, FloatSum::of(x.at[2]));
}

__device__ RowResults<1> finish_row(Ending<1> ending) { return finish_rows(ending.totals, ending.end); }
__device__ RowResults<4> finish_columns(Ending<4> ending) { return finish_rows(ending.totals, ending.end); }
}

}  // namespace wick::kernels::WICK_TARGET
