#include "src/cuda/streams/pending_checks.h"

#include <algorithm>

#include "src/cuda/streams/kernel_errors.h"

namespace wick::detail {
namespace {

void widen(PendingChecks::Run& run, const PendingChecks::Run& other) {
  run.first = std::min(run.first, other.first);
  run.last = std::max(run.last, other.last);
}

}  // namespace

void PendingChecks::add(Run added) {
  if (added.log->have_passed(added.first, added.last)) return;
  Run *oldest = &added, *second = nullptr, *spare = nullptr;
  int count = 0;
  for (Run& run : runs_) {
    if (run.log == added.log && run.first <= added.last + 1 && added.first <= run.last + 1) return widen(run, added);
    if (run.log->have_passed(run.first, run.last)) spare = &run;
    if (run.log != added.log) continue;
    ++count;
    if (run.first < oldest->first) {
      second = std::exchange(oldest, &run);
    } else if (second == nullptr || run.first < second->first) {
      second = &run;
    }
  }
  if (spare == nullptr && count < runs_per_log) spare = &runs_.push_back({});
  if (spare == nullptr && second != nullptr) {
    if (oldest == &added) std::swap(oldest, second);
    widen(*oldest, *second);
    oldest->first = oldest->log->skip_passed(oldest->first, oldest->last);
    spare = second;
  }
  if (spare != nullptr) *spare = added;
}

// All values of a model follow from one embedding, so nearly every list is either empty or the same as the other.
void PendingChecks::add(const PendingChecks& others) {
  if (std::ranges::equal(*this, others)) return;
  const bool was_empty = empty();
  for (const Run& run : others) {
    if (!was_empty) {
      add(run);
    } else if (!run.log->have_passed(run.first, run.last)) {
      runs_.push_back(run);
    }
  }
}

}  // namespace wick::detail
