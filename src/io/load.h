#pragma once

#include <wick/tensor.h>

#include "src/io/catalog.h"

namespace wick::io {

/// Those whose names start with `prefix`, by the rest of their names.
std::map<std::string, Tensor> load_entries(const Catalog& catalog, Device device, std::string_view prefix = "");

}  // namespace wick::io
