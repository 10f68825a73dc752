#pragma once

#include <wick/tensor.h>

#include "src/io/catalog.h"

namespace wick::io {

Tensor load_entry(const Catalog& catalog, const Entry& entry, Device device);

}  // namespace wick::io
