#pragma once

#include <wick/watch.h>

#include "check.h"

namespace api {

[[gnu::used]] inline void use_progress_bars() {
  static_assert(Guard<ProgressBar>);
  const ProgressBar endless(text, std::nullopt);
  ProgressBar bar("title", n, ProgressOptions{.done = n, .interval = x, .enabled = true});
  bar.advance();
  bar.advance(n);
  bar.show(text, t);
  bar.show("rate", x);
  bar.clear();
}

[[gnu::used]] inline void use_scalar_logs() {
  static_assert(Guard<ScalarLog>);
  ScalarLog log(text);
  log.add(text, t, n);
  log.add("rate", x, n);
  log.flush();
  log.flush(here);
}

[[gnu::used]] inline void use_plots() {
  const Series series{.name = text, .x = t, .y = t, .dashed = true};
  const Plot plot{.title = text, .x_label = text, .series = {series, {.y = t}}, .log_y = true};
  save_plot(text, {.series = {series}});
  save_plot(text, plot, here);
  save_plots(text, {plot, plot});
  save_plots(text, {plot}, here);
}

}  // namespace api
