#pragma once

#include <wick/adapters.h>

#include "check.h"

namespace api {

[[gnu::used]] inline void use_adapters(const nn::Module& module) {
  nn::add_adapters(module);
  nn::add_adapters(module, nn::AdapterOptions{.rank = n, .alpha = x, .dropout = x, .targets = {text}});
  nn::save_adapters(text, module);
  nn::save_adapters(text, module, text, here);
  nn::load_adapters(text, module);
  nn::merge_adapters(module);
  nn::remove_adapters(module);
}

}  // namespace api
