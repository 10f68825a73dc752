// Fused programs. One without reductions is a single pass over its positions.
//
// One with reductions takes a few rows at a time through several stages. A stage computes the operands of its
// reductions into working memory that fits in the cache, and folds them as `CpuBackend::reduce` would. The stages after
// it load the results, and those operands too. So a softmax has three: the maximum, the exponentials with their sum,
// and the quotients. What is the same all along a row is computed once for each row, in passes of its own.

#include <algorithm>
#include <atomic>
#include <optional>

#include "src/cpu/cpu_backend.h"
#include "src/cpu/program_pass.h"
#include "src/cpu/reduction_groups.h"

namespace wick::detail::host {
namespace {

using Action = Program::Action;
using Box = Program::Box;
using Step = Program::Step;

/// A row up to this length can stay in the cache from one stage to the next.
constexpr int64_t longest_whole_row = 32768;

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
};

ReductionGroups groups_for(const Rows& rows) {
  const View layout{.dtype = rows.dtype};
  return {reshaped(layout, {rows.outer, 1, rows.inner}), reshaped(layout, {rows.outer, rows.length, rows.inner})};
}

bool keeps_whole_rows(const Rows& rows) {
  return rows.inner == 1 && rows.length <= longest_whole_row && groups_for(rows).parts() == 1;
}

class RowProgram {
 public:
  RowProgram(PlainProgram& program, const Rows& rows) : program_(program), order_(groups_for(rows)) {
    classify_steps();
    int last_stage = 0;
    for (size_t i = 0; i < program.steps.size(); ++i) {
      if (program.steps[i].action == Action::reduce) last_stage = std::max(last_stage, facts_[i].stage - 1);
    }
    std::vector<Step> stores, row_stores;
    for (const Step& store : program.stores) {
      const Facts& facts = facts_[store.operands[0]];
      (store.is_per_row ? row_stores : stores).push_back(store);
      if (store.is_per_row) is_usable_ &= facts.is_per_row;
      if (!store.is_per_row) last_stage = std::max(last_stage, facts.stage);
    }
    is_usable_ &= last_stage == 0 || keeps_whole_rows(rows);
    if (!is_usable_) return;

    choose_sizes(rows, /*needs_whole_rows=*/last_stage > 0);
    // Nothing is stored before the last stage, since the others may load what a store overwrites.
    for (int stage = 0; stage <= last_stage; ++stage)
      add_stage(stage, stage == last_stage ? stores : std::vector<Step>{});
    row_stores_ = plan_pass(row_stores, /*is_per_row=*/true);
    is_usable_ &= program.arrays.size() <= std::tuple_size_v<ProgramPass::Origins>;
  }

  bool is_usable() const { return is_usable_; }

  void run() const {
    const int64_t groups = divide_up(row_count_, width_), parts = order_.parts();
    const int64_t grain = items_per_task(cheap_grain, width_ * order_.part_length);
    const int64_t workers = std::min<int64_t>(get_num_threads(), divide_up(groups * parts, grain));
    // All memory is taken first, since a program that has begun to write in place could not be run again.
    const Temporary memory({workers, working_bytes_}, uint8);
    const Temporary partials =
        parts > 1 ? Temporary({std::ssize(stages_[0].folds), parts, row_count_}, float64) : Temporary();
    const auto rows_of = [&](int64_t group) {
      return Range{group * width_, std::min(row_count_, (group + 1) * width_)};
    };

    std::atomic<int64_t> next{0};
    parallel_for(workers, 1, [&](int64_t index, int64_t /*end*/) {
      Worker worker(*this, memory.data<std::byte>() + index * working_bytes_, partials.data<double>());
      for (int64_t task = next.fetch_add(grain); task < groups * parts; task = next.fetch_add(grain)) {
        for (const int64_t end = std::min(groups * parts, task + grain); task < end; ++task) {
          parts == 1 ? worker.run_rows(rows_of(task)) : worker.run_part(rows_of(task % groups), task / groups);
        }
      }
    });
    if (parts == 1) return;
    Worker worker(*this, memory.data<std::byte>(), partials.data<double>());
    for (int64_t group = 0; group < groups; ++group) worker.merge_parts(rows_of(group));
  }

 private:
  struct Facts {
    int stage;        ///< The first stage that can use the value.
    bool is_per_row;  ///< It is the same all along a row.
  };

  /// An array in working memory. It holds the current rows, and either one value or the current positions of each.
  struct Working {
    int16_t array;
    int64_t start;                        ///< In bytes.
    int64_t row_stride, position_stride;  ///< In elements.
  };

  struct Fold {
    Accumulation accumulation;
    Working operand, results;
  };

  struct Stage {
    std::optional<ProgramPass> for_rows, for_positions;
    std::vector<Fold> folds;
  };

  /// One thread's share of the work.
  class Worker {
   public:
    Worker(const RowProgram& plan, std::byte* memory, double* partials)
        : plan_(plan), memory_(memory), partials_(partials), origins_(ProgramPass::origins_of(plan.program_)) {}

    void run_rows(Range rows) {
      for (const Stage& stage : plan_.stages_) {
        run_stage(stage, rows, {0, plan_.order_.length});
        for (const Fold& fold : stage.folds)
          fold.accumulation.finish(results_of(fold), rows.size(), plan_.order_.length);
      }
      run_pass(plan_.row_stores_, rows, {0, 1});
    }

    /// A program whose rows are cut into parts has one stage.
    void run_part(Range rows, int64_t part) {
      const ReductionGroups& order = plan_.order_;
      const Stage& stage = plan_.stages_.front();
      run_stage(stage, rows, {part * order.part_length, std::min(order.length, (part + 1) * order.part_length)});
      double* partials = partials_ + part * plan_.row_count_ + rows.begin;
      for (const Fold& fold : stage.folds) {
        std::copy_n(results_of(fold), rows.size(), partials);
        partials += order.parts() * plan_.row_count_;
      }
    }

    void merge_parts(Range rows) {
      const ReductionGroups& order = plan_.order_;
      const Stage& stage = plan_.stages_.front();
      run_pass(stage.for_rows, rows, {0, 1});
      double* partials = partials_ + rows.begin;
      for (const Fold& fold : stage.folds) {
        fold.accumulation.merge({results_of(fold), nullptr}, {partials, plan_.row_count_, 1},
                                {order.parts(), rows.size()});
        fold.accumulation.finish(results_of(fold), rows.size(), order.length);
        partials += order.parts() * plan_.row_count_;
      }
      run_pass(plan_.row_stores_, rows, {0, 1});
    }

   private:
    double* results_of(const Fold& fold) const { return reinterpret_cast<double*>(memory_ + fold.results.start); }

    void run_stage(const Stage& stage, Range rows, Range positions) {
      run_pass(stage.for_rows, rows, {0, 1});
      for (const Fold& fold : stage.folds) fold.accumulation.reset({results_of(fold), nullptr}, rows.size());
      for (int64_t first = positions.begin; first < positions.end; first += plan_.stretch_) {
        const Range stretch{first, std::min(positions.end, first + plan_.stretch_)};
        run_pass(stage.for_positions, rows, stretch);
        for (const Fold& fold : stage.folds) fold_stretch(fold, {rows.size(), stretch.size()});
      }
    }

    void fold_stretch(const Fold& fold, Extent extent) const {
      const ReductionGroups& order = plan_.order_;
      const Working& operand = fold.operand;
      const DType dtype = plan_.program_.arrays[operand.array].dtype;
      const auto kernel = fold.accumulation.kernel(order.across_outputs);
      const int64_t pitch = order.across_outputs ? operand.position_stride : operand.row_stride;
      for (int64_t first = 0; first < extent.columns; first += order.longest_run) {
        const int64_t run = std::min(order.longest_run, extent.columns - first);
        const Plane tile{element_at(memory_ + operand.start, dtype, first * operand.position_stride), pitch, 1};
        kernel({results_of(fold), nullptr}, tile,
               order.across_outputs ? Extent{run, extent.rows} : Extent{extent.rows, run}, 0);
      }
    }

    void run_pass(const std::optional<ProgramPass>& pass, Range rows, Range positions) {
      if (!pass) return;
      for (const Working& each : plan_.working_) {
        const int64_t first = rows.begin * each.row_stride + positions.begin * each.position_stride;
        const auto item_bytes = static_cast<int64_t>(element_size(plan_.program_.arrays[each.array].dtype));
        origins_[each.array] = reinterpret_cast<intptr_t>(memory_ + each.start) - first * item_bytes;
      }
      Box region{plan_.program_.shape, plan_.program_.shape};
      while (rows.size() > 0) {
        rows.begin += take_box(region, rows, /*along_row=*/false);
        for (Range rest = positions; rest.size() > 0;) {
          rest.begin += take_box(region, rest, /*along_row=*/true);
          pass->run(region, origins_);
        }
      }
    }

    /// Sets the dimensions that number the rows, or those along a row, to the largest box that `range` starts with.
    /// Returns how much of the range that is.
    int64_t take_box(Box& region, Range range, bool along_row) const {
      const Shape& shape = plan_.program_.shape;
      int64_t taken = 1, rest = range.begin;
      bool is_whole = true;
      for (int dim = shape.size() - 1; dim >= 0; --dim) {
        if (plan_.program_.is_along_row(dim) != along_row) continue;
        region.start[dim] = rest % shape[dim];
        rest /= shape[dim];
        region.size[dim] = is_whole ? std::min(shape[dim] - region.start[dim], range.size() / taken) : 1;
        taken *= region.size[dim];
        is_whole &= region.size[dim] == shape[dim];
      }
      return taken;
    }

    const RowProgram& plan_;
    std::byte* memory_;
    double* partials_;  ///< [folds, parts, rows].
    ProgramPass::Origins origins_;
  };

  void classify_steps() {
    for (const Step& step : program_.steps) {
      Facts facts{0, true};
      for (const int16_t operand : operands_of(step)) {
        facts = {std::max(facts.stage, facts_[operand].stage), facts.is_per_row && facts_[operand].is_per_row};
      }
      for (int dim = program_.row_begin; dim < program_.row_end; ++dim) {
        if (step.action == Action::load) facts.is_per_row &= program_.arrays[step.array].strides[dim] == 0;
        if (step.box != Program::none) facts.is_per_row &= program_.boxes[step.box].size[dim] == program_.shape[dim];
      }
      facts_.push_back(step.action == Action::reduce ? Facts{facts.stage + 1, true} : facts);
    }
  }

  void choose_sizes(const Rows& rows, bool needs_whole_rows) {
    constexpr int64_t cached_elements = 4096, narrowest = 256;
    // Neighbours in memory are taken together.
    const int64_t neighbours = std::min(rows.inner, std::max(order_.width, narrowest));
    const int64_t runs = items_per_task(cached_elements, neighbours * order_.longest_run);
    stretch_ = needs_whole_rows ? order_.length : std::min(order_.part_length, runs * order_.longest_run);
    row_count_ = rows.outer * rows.inner;
    width_ = std::min(row_count_, neighbours * items_per_task(cached_elements, neighbours * stretch_));
  }

  Working add_working(DType dtype, bool is_per_row) {
    Working working{static_cast<int16_t>(program_.arrays.size()), working_bytes_, 1, 0};
    if (!is_per_row) {
      working.row_stride = order_.across_outputs ? 1 : stretch_;
      working.position_stride = order_.across_outputs ? width_ : 1;
    }
    Shape strides = program_.shape;
    int64_t row_stride = working.row_stride, position_stride = working.position_stride;
    for (int dim = strides.size() - 1; dim >= 0; --dim) {
      int64_t& stride = program_.is_along_row(dim) ? position_stride : row_stride;
      strides[dim] = std::exchange(stride, stride * program_.shape[dim]);
    }
    program_.arrays.push_back({nullptr, dtype, strides});
    const int64_t count = width_ * (is_per_row ? 1 : stretch_);
    working_bytes_ += round_up(count * static_cast<int64_t>(element_size(dtype)), simd::line_bytes);
    return working_.emplace_back(working);
  }

  Step store_of(int16_t step, const Working& working) const {
    Step store{.action = Action::store, .dtype = program_.steps[step].dtype, .array = working.array};
    store.operands[0] = step;
    return store;
  }

  /// The passes that are planned from now on load the step's value rather than compute it.
  void load_from(int16_t array, int16_t step) {
    program_.steps[step] = {.action = Action::load, .dtype = program_.steps[step].dtype, .array = array};
  }

  std::optional<ProgramPass> plan_pass(const std::vector<Step>& stores, bool is_per_row) {
    if (stores.empty()) return std::nullopt;
    Shape shape = program_.shape;
    if (is_per_row) std::fill(shape.begin() + program_.row_begin, shape.begin() + program_.row_end, 1);
    ProgramPass pass(program_, shape, stores);
    is_usable_ &= pass.is_usable();
    return pass;
  }

  /// Plans the pass that computes those values for `stores` which are the same all along a row.
  std::optional<ProgramPass> plan_row_values(const std::vector<Step>& stores) {
    std::vector<Step> kept;
    const auto keep_operands = [&](const Step& reader) {
      for (const int16_t operand : operands_of(reader)) {
        const Step& step = program_.steps[operand];
        const auto stores_it = [&](const Step& store) { return store.operands[0] == operand; };
        if (!facts_[operand].is_per_row || operands_of(step).empty() || std::ranges::any_of(kept, stores_it)) continue;
        kept.push_back(store_of(operand, add_working(step.dtype, /*is_per_row=*/true)));
      }
    };
    const std::vector<bool> is_needed = program_.steps_behind(stores);
    for (size_t i = 0; i < is_needed.size(); ++i) {
      if (is_needed[i] && !facts_[i].is_per_row) keep_operands(program_.steps[i]);
    }
    std::ranges::for_each(stores, keep_operands);
    std::optional<ProgramPass> pass = plan_pass(kept, /*is_per_row=*/true);
    for (const Step& store : kept) load_from(store.array, store.operands[0]);
    return pass;
  }

  void add_stage(int number, std::vector<Step> stores) {
    Stage& stage = stages_.emplace_back();
    const size_t first_operand = stores.size();
    for (size_t i = 0; i < program_.steps.size(); ++i) {
      const Step step = program_.steps[i];
      if (step.action != Action::reduce || facts_[i].stage != number + 1) continue;
      const DType dtype = program_.steps[step.operands[0]].dtype;
      stage.folds.push_back({{step.reduction, dtype},
                             add_working(dtype, /*is_per_row=*/false),
                             add_working(float64, /*is_per_row=*/true)});
      stores.push_back(store_of(step.operands[0], stage.folds.back().operand));
      load_from(stage.folds.back().results.array, static_cast<int16_t>(i));
    }
    stage.for_rows = plan_row_values(stores);
    stage.for_positions = plan_pass(stores, /*is_per_row=*/false);
    for (const Step& store : std::span(stores).subspan(first_operand)) {
      if (!facts_[store.operands[0]].is_per_row) load_from(store.array, store.operands[0]);
    }
  }

  PlainProgram& program_;
  ReductionGroups order_;
  std::vector<Facts> facts_;  ///< For each step.
  int64_t row_count_ = 0;
  int64_t width_ = 0, stretch_ = 0;  ///< How many rows, and how many positions of each, a pass takes at once.
  std::vector<Working> working_;
  int64_t working_bytes_ = 0;
  std::vector<Stage> stages_;
  std::optional<ProgramPass> row_stores_;
  bool is_usable_ = true;
};

/// Whether nothing but loads feeds the reductions, and only what follows them is stored. They are then faster alone,
/// since they read their operands where those lie.
bool only_reduces_arrays(const Program& program) {
  return std::ranges::all_of(program.steps, [&](const Step& step) {
    if (step.action == Action::reduce) return program.steps[step.operands[0]].action == Action::load;
    return step.action != Action::store || step.is_per_row;
  });
}

void wait_for_arrays(const Program& program) {
  for (const Step& step : program.steps) {
    if (step.array == Program::none) continue;
    program.arrays[step.array].storage->wait(step.action == Action::store ? Access::write : Access::read);
  }
}

}  // namespace

RowFusion CpuBackend::row_fusion(Device /*device*/, const Rows& rows) {
  return keeps_whole_rows(rows) ? RowFusion::whole : RowFusion::results;
}

bool CpuBackend::evaluate(const Program& program) {
  if (only_reduces_arrays(program)) return false;
  PlainProgram plain(program);
  if (program.row_dims > 0) {
    const RowProgram rows(plain, program.rows);
    if (!rows.is_usable()) return false;
    wait_for_arrays(program);
    rows.run();
    return true;
  }
  const ProgramPass pass(plain, plain.shape, plain.stores);
  if (!pass.is_usable()) return false;
  wait_for_arrays(program);
  pass.run_in_parallel();
  return true;
}

}  // namespace wick::detail::host
