#pragma once

#include "bench/further/arrays.h"
#include "bench/further/elementwise.h"
#include "bench/further/layers.h"
#include "bench/further/linalg.h"
#include "bench/further/modules.h"
#include "bench/further/second.h"

namespace bench::further {

inline void add_all(std::vector<Case>& cases, const Runtime& runtime, const Settings& settings) {
  Table table(cases, runtime, settings, "further/");
  add_elementwise(table);
  add_arrays(table);
  add_layers(table);
  add_linalg(table);
  add_modules(cases, runtime, settings);
  add_second(cases, runtime, settings);
}

}  // namespace bench::further
