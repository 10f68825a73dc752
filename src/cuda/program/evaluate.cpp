// Launches a fused formula: on its compiled kernel if that is ready, and else on the interpreter.

#include <algorithm>
#include <bitset>
#include <mutex>
#include <set>

#include "src/core/check.h"
#include "src/core/override.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/memory/tracked_storage.h"
#include "src/cuda/profile/recording.h"
#include "src/cuda/program/compiler.h"
#include "src/cuda/program/plan.h"
#include "src/cuda/runtime.h"

namespace wick::detail {
namespace {

using Action = Program::Action;

/// Such as "mul+add+relu, ended by item() at main.cpp:12". A profile keeps the pointer, so the text is never freed.
const char* name_for_profile(const Program& program) {
  constexpr size_t most_ops = 12;
  std::vector<std::string_view> ops;
  for (const Program::Step& step : program.steps) {
    if (step.name != nullptr && std::ranges::find(ops, step.name) == ops.end()) ops.emplace_back(step.name);
  }
  std::string name;
  for (size_t i = 0; i < std::min(ops.size(), most_ops); ++i) name += message(i > 0 ? "+" : "", ops[i]);
  if (ops.size() > most_ops) name += message(" and ", ops.size() - most_ops, " more");
  if (const auto& [call, place] = program.ended_by; call != nullptr) {
    name += message(", ended by ", call, "()", place.file != nullptr ? " at " : "", place_text(place));
  }
  static auto* const names = new std::set<std::string>;
  static constinit std::mutex mutex;
  const std::lock_guard lock(mutex);
  return names->insert(std::move(name)).first->c_str();
}

/// A bad index that has spoiled one array must be blamed only on the results that are computed from that array.
void name_operands(Launch& launch, const Program& program) {
  std::bitset<Program::most_arrays> sources[Program::most_steps];
  InlineVector<std::pair<const View*, PendingChecks>, 4> stores;
  for (size_t i = 0; i < program.steps.size(); ++i) {
    const Program::Step& step = program.steps[i];
    for (const int16_t operand : step.operands) {
      if (operand != Program::none) sources[i] |= sources[operand];
    }
    if (step.action == Action::load) {
      sources[i][step.array] = true;
      launch.reads(program.arrays[step.array]);
    } else if (step.action == Action::store) {
      auto& [view, checks] = stores.push_back({&program.arrays[step.array], {}});
      for (size_t array = 0; array < program.arrays.size(); ++array) {
        if (sources[i][array]) TrackedStorage::of(*program.arrays[array].storage).gather_checks(checks);
      }
    }
  }
  // A store in place changes the checks of an array that the others may have loaded, so all are gathered first.
  for (const auto& [view, checks] : stores) launch.writes_from(*view, checks);
}

}  // namespace

RowFusion CudaBackend::row_fusion(Device device, const Rows& rows) {
  const std::optional<RowSharing> sharing = share_rows(rows, Runtime::get().context(device).limits());
  if (!sharing) return RowFusion::none;
  const bool has_whole_rows = sharing->traversal == kernels::Traversal::rows && sharing->grid.blocks_y == 1;
  return has_whole_rows ? RowFusion::whole : RowFusion::results;
}

bool CudaBackend::evaluate(const Program& program) {
  Launch launch(program.arrays.back().device());
  ProgramPlan plan{};
  if (!plan_program(program, launch.limits(), plan)) return false;
  const Override named(thread_modes.call.name, is_profiling() ? name_for_profile(program) : thread_modes.call.name);
  name_operands(launch, program);
  auto& [data, code] = plan.arguments;
  if (plan.partial_bytes > 0) {
    data.partials = launch.scratch(plan.partial_bytes);
    data.counters = launch.counters();
  }
  const auto [compiled, identity] = look_up_formula(launch, code, product(program.shape));
  const auto* bytes = reinterpret_cast<const std::byte*>(&plan.arguments);
  static_assert(sizeof plan.arguments <= 4096, "Pascal's limit");
  launch.run_formula(compiled != nullptr ? *compiled : launch.kernels().program(), plan.grid,
                     {bytes, compiled != nullptr ? data_bytes(code) : sizeof plan.arguments}, identity);
  return true;
}

}  // namespace wick::detail
