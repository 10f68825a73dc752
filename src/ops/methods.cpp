// The definitions of the methods that <wick/methods.inc> lists.

#include <algorithm>

#include <wick/create.h>
#include <wick/ops.h>

#include "src/core/call.h"
#include "src/core/check.h"
#include "src/ops/in_place.h"
#include "src/ops/index.h"

namespace wick {

using namespace detail;

namespace {

Integer only_dim_of_three(const Tensor& input) {
  const Call call("cross");
  const Shape& shape = input.sizes();
  WICK_CHECK(std::count(shape.begin(), shape.end(), 3) == 1, shape, "shape ", shape,
             " must have exactly one dimension of size 3, or else name the dim that holds the vectors");
  return std::find(shape.begin(), shape.end(), 3) - shape.begin();
}

}  // namespace

// These two write only the slices that they change, which is what a loop that fills a cache needs.

const Tensor& Tensor::index_copy_(Integer dim, const Tensor& index, const Tensor& source) const {
  const Call call("index_copy_");
  return by_slice(ScatterOp::assign, *this, dim, index, source).in_place(*this);
}

const Tensor& Tensor::index_fill_(Integer dim, const Tensor& index, Scalar value) const {
  const Call call("index_fill_");
  return slices_to_fill(*this, dim, index, value).in_place(*this);
}

#define WICK_METHOD(Result, name, parameters, ...) \
  Result Tensor::name parameters const {           \
    const Tensor& self = *this;                    \
    return __VA_ARGS__;                            \
  }
#define WICK_WRITE(name, parameters, ...)                                               \
  const Tensor& Tensor::name parameters const {                                         \
    return write_result(#name, *this, [&](const Tensor& self) { return __VA_ARGS__; }); \
  }
#define WICK_WRITE_OVERLOAD WICK_WRITE
#define WICK_OWN_WRITE(name, parameters)
#define WICK_LINALG_METHOD(...)
#define WICK_OR(value)
#include <wick/methods.inc>

}  // namespace wick
