#include "src/core/denormals.h"

#include <wick/numerics.h>

#include "src/core/call.h"
#include "src/fusion/pending.h"

namespace wick {

using namespace detail;

bool set_flush_denormal(bool flush) {
  const Call call("set_flush_denormal");
  if (DenormalScope::flush_bits == 0) return false;
  const Denormals wanted = flush ? Denormals::flushed : Denormals::kept;
  // A pending value must have the bits that it would have had at its own call.
  if (denormals != wanted) fusion::evaluate_all_on_cpu();
  denormals = wanted;
  return true;
}

bool is_flush_denormal_enabled() { return denormals == Denormals::flushed; }

}  // namespace wick
