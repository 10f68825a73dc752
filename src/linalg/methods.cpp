// The definitions of the methods in <wick/methods.inc> that need this component.

#include <wick/linalg.h>

namespace wick {

#define WICK_LINALG_METHOD(Result, name, parameters, ...) \
  Result Tensor::name parameters const {                  \
    const Tensor& self = *this;                           \
    return __VA_ARGS__;                                   \
  }
#define WICK_METHOD(...)
#define WICK_WRITE(...)
#define WICK_WRITE_OVERLOAD(...)
#define WICK_OWN_WRITE(...)
#define WICK_OR(value)
#include <wick/methods.inc>

}  // namespace wick
