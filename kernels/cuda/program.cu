// The kernel that interprets any fused formula; see program.h. A thread runs each instruction on four elements, which
// shares the cost of decoding it among them. The slots are in local memory, which the first cache holds.

#include "kernels/cuda/program.cuh"

#include "kernels/cuda/lookups.cuh"
#include "kernels/op_facts.h"

namespace wick::kernels::WICK_TARGET {
namespace {

constexpr int quad = 4;
using Floats = Pack<float, quad>;
struct alignas(vector_bytes) Words {
  uint32_t at[quad];
};

template <class Each>
WICK_DEVICE Words words_of(Each each) {
  return {{each(0), each(1), each(2), each(3)}};
}

WICK_DEVICE Floats widened(const Words& words, DType dtype) {
  const auto all = [&](auto widen) {
    return Floats{{widen(words.at[0]), widen(words.at[1]), widen(words.at[2]), widen(words.at[3])}};
  };
  if (dtype == DType::float32) return bits_as<Floats>(words);
  if (dtype == DType::bfloat16) return all([](uint32_t word) { return BFloat16{static_cast<uint16_t>(word)}.widen(); });
  if (dtype == DType::float16) return all([](uint32_t word) { return Float16{static_cast<uint16_t>(word)}.widen(); });
  return all([](uint32_t word) { return static_cast<float>(static_cast<int32_t>(word)); });
}

WICK_DEVICE Words rounded(const Floats& x, DType dtype) {
  if (dtype == DType::float32) return bits_as<Words>(x);
  if (dtype == DType::bfloat16) return words_of([&](int i) -> uint32_t { return BFloat16::from(x.at[i]).bits; });
  if (dtype == DType::float16) return words_of([&](int i) -> uint32_t { return Float16::from(x.at[i]).bits; });
  return words_of([&](int i) -> uint32_t { return x.at[i] != 0; });
}

template <class... Ops>
WICK_DEVICE bool apply_cheap(OpList<Ops...>, MapOp op, Floats (&in)[4]) {
  const auto apply = [&]<class Op>(Op) {
    WICK_UNROLL
    for (int i = 0; i < quad; ++i) in[0].at[i] = formula<Op>(false, in[0].at[i], in[1].at[i], in[2].at[i], in[3].at[i]);
    return true;
  };
  return ((op == MapOp{map_op<Ops>} && apply(Ops{})) || ...);
}

/// These take the elements in turn, since four copies of each would be too much code.
template <class... Ops>
WICK_DEVICE void apply_costly(OpList<Ops...>, MapOp op, bool is_narrow, Floats (&in)[4]) {
  WICK_NO_UNROLL
  for (int turn = 0; turn < quad; ++turn) {
    const auto apply = [&]<class Op>(Op) {
      if constexpr (is_costly(map_op<Op>)) {
        in[0].at[0] = formula<Op>(is_narrow, in[0].at[0], in[1].at[0], in[2].at[0], in[3].at[0]);
      }
      return true;
    };
    (void)((op == MapOp{map_op<Ops>} && apply(Ops{})) || ...);
    WICK_UNROLL
    for (Floats& x : in) x = {{x.at[1], x.at[2], x.at[3], x.at[0]}};
  }
}

/// Where a thread's four elements are.
class Position {
 public:
  /// `leading` counts fours through the leading dimensions, and `trailing` counts positions through the others.
  WICK_DEVICE Position(const ProgramArguments& args, uint32_t leading, uint32_t trailing) : words_(args.data.words) {
    uint32_t rest = args.data.quads.divide(leading);
    at_[0] = (leading - rest * args.data.quads.value) * quad;
    count = lesser<uint32_t>(args.data.sizes[0].value - at_[0], quad);
    WICK_UNROLL
    for (int dim = 1; dim < max_rank; ++dim) {
      if (dim >= args.code.rank) break;
      if (dim == args.code.leading_dims) rest = trailing;
      const uint32_t outer = args.data.sizes[dim].divide(rest);
      at_[dim] = rest - outer * args.data.sizes[dim].value;
      rest = outer;
    }
  }

  WICK_DEVICE uint32_t offset(const Instruction& access) const {
    uint32_t word = access.layout, offset = words_[word];
    WICK_UNROLL
    for (int dim = 0; dim < max_rank; ++dim) {
      if (access.moving >> dim == 0) break;
      if ((access.moving >> dim & 1) != 0) offset += at_[dim] * words_[++word];
    }
    return offset;
  }
  WICK_DEVICE uint32_t step(const Instruction& access) const {
    return (access.moving & 1) != 0 ? words_[access.layout + 1] : 0;
  }

  /// A bit for each of the elements that exists and is in the instruction's box.
  WICK_DEVICE uint32_t inside(const Instruction& instruction) const {
    uint32_t bits = (1U << count) - 1, word = instruction.box;
    WICK_UNROLL
    for (int dim = 0; dim < max_rank; ++dim) {
      if (instruction.bounded >> dim == 0) break;
      if ((instruction.bounded >> dim & 1) == 0) continue;
      const uint32_t from_start = at_[dim] - words_[word], size = words_[word + 1];
      word += 2;
      WICK_UNROLL
      for (uint32_t i = 0; i < quad; ++i) bits &= from_start + (dim == 0 ? i : 0) < size ? ~0U : ~(1U << i);
    }
    return bits;
  }

  template <class T>
  WICK_DEVICE T* array(const Instruction& access) const {
    return reinterpret_cast<T*>(uint64_t{words_[access.address + 1]} << 32 | words_[access.address]);
  }

  uint32_t count;  ///< Fewer than four at the end of a dimension.

 private:
  const uint32_t* words_;
  uint32_t at_[max_rank] = {};
};

template <class T>
WICK_DEVICE Words load_as(const Instruction& load, const Position& position) {
  const T* array = position.array<T>(load);
  const uint32_t offset = position.offset(load), step = position.step(load), inside = position.inside(load);
  if constexpr (sizeof(T) <= 4) {
    if (load.is_vector && inside == (1U << quad) - 1) {
      const Pack<T, quad> pack = WICK_TARGET::load<quad>(array + offset);
      return words_of([&](int i) -> uint32_t { return pack.at[i]; });
    }
  }
  return words_of([&](uint32_t i) -> uint32_t {
    if ((inside >> i & 1) == 0) return 0;
    const T element = array[static_cast<uint32_t>(offset + i * step)];
    return sizeof(T) == 8 ? bits_as<uint32_t>(static_cast<float>(element)) : static_cast<uint32_t>(element);
  });
}

/// An int64 arrives as a float32.
WICK_DEVICE Words loaded(const Instruction& load, const Position& position) {
  if (load.dtype == DType::float32 || load.dtype == DType::int32) return load_as<uint32_t>(load, position);
  if (load.dtype == DType::float16 || load.dtype == DType::bfloat16) return load_as<uint16_t>(load, position);
  return load.dtype == DType::int64 ? load_as<int64_t>(load, position) : load_as<uint8_t>(load, position);
}

template <class T>
WICK_DEVICE void store_as(const Instruction& store, const Position& position, const Words& words) {
  T* array = position.array<T>(store);
  const uint32_t offset = position.offset(store), step = position.step(store);
  Pack<T, quad> pack;
  WICK_UNROLL
  for (int i = 0; i < quad; ++i) pack.at[i] = static_cast<T>(words.at[i]);
  if (store.is_vector && position.count == quad) return WICK_TARGET::store(array + offset, pack);
  WICK_UNROLL
  for (uint32_t i = 0; i < quad; ++i) {
    if (i < position.count) array[offset + i * step] = pack.at[i];
  }
}

/// Runs the instructions from `begin` to `end`, and returns the last result.
WICK_DEVICE Words execute(const ProgramArguments& args, int begin, int end, const Position& position, Words* slots) {
  Words last{};
  WICK_NO_UNROLL
  for (int next = begin; next < end; ++next) {
    const Instruction& instruction = args.code.instructions[next];
    const auto operand = [&](int i) {
      const uint32_t source = instruction.operands[i];
      if (source == last_result) return last;
      if (source < first_number) return slots[source];
      return words_of([word = args.data.words[source - first_number]](int) { return word; });
    };
    const DType dtype = instruction.dtype;
    if (instruction.opcode == Opcode::map || instruction.opcode == Opcode::convert) {
      Floats in[4] = {};
      WICK_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (i > 0 && i >= instruction.arity) break;
        in[i] = widened(operand(i), instruction.sources[i]);
      }
      if (instruction.opcode == Opcode::map && !apply_cheap(CheapOps{}, instruction.op, in)) {
        apply_costly(MapOps{}, instruction.op, dtype != DType::float32, in);
      }
      last = rounded(in[0], dtype);
    } else if (instruction.opcode == Opcode::load) {
      last = loaded(instruction, position);
    } else if (instruction.opcode == Opcode::where) {
      const Words condition = operand(0), a = operand(1), b = operand(2);
      last = words_of([&](int i) { return condition.at[i] != 0 ? a.at[i] : b.at[i]; });
    } else if (instruction.opcode == Opcode::choose) {
      const uint32_t inside = position.inside(instruction);
      const Words a = operand(0), b = operand(1);
      last = words_of([&](int i) { return (inside >> i & 1) != 0 ? a.at[i] : b.at[i]; });
    } else if (dtype == DType::float32) {
      store_as<uint32_t>(instruction, position, operand(0));
    } else {
      dtype == DType::boolean ? store_as<uint8_t>(instruction, position, operand(0))
                              : store_as<uint16_t>(instruction, position, operand(0));
    }
    if (instruction.target != last_result) slots[instruction.target] = last;
  }
  return last;
}

/// The tiles of a pass that one thread takes, and the fours that it takes from each.
struct Share {
  uint32_t first_tile, tiles, tile_step;
  uint32_t tile_length;  ///< This and the next three count positions along a row or, for `flat`, fours.
  uint32_t length, first, spacing;
  uint32_t batch = 1, quads_per_item = 1;
};

WICK_DEVICE Share share_of(const ProgramArguments& args, Pass::Kind kind, bool is_active) {
  const auto& [data, code] = args;
  if (code.traversal == Traversal::flat) {
    return {static_cast<uint32_t>(global_thread()),
            data.tiles,
            static_cast<uint32_t>(global_threads()),
            1,
            data.tiles,
            0,
            0};
  }
  const uint32_t own_lane = code.lanes.lane_of(thread_index());
  if (kind == Pass::Kind::rows) return {0, is_active && own_lane == 0 ? 1U : 0U, 1, 0, 1, 0, 0};
  const uint32_t lane = block_y() * code.lanes.count() + own_lane, team = 1U << code.team_log2;
  const uint32_t along = code.traversal == Traversal::rows ? code.width : 1;
  return {.first_tile = lane >> code.team_log2,
          .tiles = is_active ? data.tiles : 0,
          .tile_step = blocks_y() * code.lanes.count() >> code.team_log2,
          .tile_length = data.tile_length,
          .length = data.length,
          .first = (lane & (team - 1)) * along,
          .spacing = team * along,
          .batch = code.batch,
          .quads_per_item = (along + quad - 1) / quad};
}

struct Interpreter {
  using Arguments = ProgramArguments;
  static constexpr const char* name = "program";
  static constexpr int max_threads = block_size;
  static constexpr int min_blocks = 3;

  using Totals = Pack<FloatSum, quad>;

  /// For `rows`, only the first of the totals counts.
  WICK_DEVICE static Totals run_pass(const Arguments& args, int number, uint32_t job, bool is_active, Words* slots) {
    const Pass pass = args.code.passes[number];
    const Traversal traversal = args.code.traversal;
    const bool is_extreme = pass.kind == Pass::Kind::extreme, reduces = is_extreme || pass.kind == Pass::Kind::sum;
    const auto scale = bits_as<float>(args.data.words[pass.terms]);
    const Share share = share_of(args, pass.kind, is_active);
    const float nothing = nothing_yet(is_extreme);
    Totals totals{{{nothing, 0}, {nothing, 0}, {nothing, 0}, {nothing, 0}}};
    WICK_NO_UNROLL
    for (uint32_t tile = share.first_tile; tile < share.tiles; tile += share.tile_step) {
      Floats batch{{nothing, nothing, nothing, nothing}};
      WICK_NO_UNROLL
      for (uint32_t i = 0; i < share.batch * share.quads_per_item; ++i) {
        const uint32_t item = share.quads_per_item == 2 ? i / 2 : i, half = i - item * share.quads_per_item;
        const uint32_t at = tile * share.tile_length + share.first + item * share.spacing + half * quad;
        if (at >= share.length) break;
        Position position(args,
                          traversal == Traversal::flat   ? at
                          : traversal == Traversal::rows ? at / quad
                                                         : job,
                          traversal == Traversal::rows ? job : at);
        if (traversal == Traversal::rows && pass.kind == Pass::Kind::rows) position.count = 1;
        const auto x = bits_as<Floats>(
            execute(args, number > 0 ? args.code.passes[number - 1].end : 0, pass.end, position, slots));
        if (!reduces) continue;
        WICK_UNROLL
        for (int j = 0; j < quad; ++j) {
          if (traversal == Traversal::rows) {
            batch.at[0] = take_element(is_extreme, batch.at[0], x.at[j], scale);
          } else {
            batch.at[j] = take_element(is_extreme, batch.at[j], x.at[j], scale);
          }
        }
      }
      if (!reduces) continue;
      WICK_UNROLL
      for (int j = 0; j < quad; ++j) totals.at[j] = merge_totals(is_extreme, totals.at[j], FloatSum::of(batch.at[j]));
    }
    return totals;
  }

  WICK_DEVICE static void run(const Arguments& args) {
    const auto& [data, code] = args;
    const auto job = static_cast<uint32_t>(own_job(code.lanes));
    bool is_active = job < data.jobs;
    Words slots[program_slots];
    WICK_NO_UNROLL
    for (int number = 0; number < code.pass_count; ++number) {
      const Totals totals = run_pass(args, number, job, is_active, slots);
      const Pass pass = code.passes[number];
      if (pass.kind != Pass::Kind::sum && pass.kind != Pass::Kind::extreme) continue;

      const auto word = [&](int i) { return bits_as<float>(args.data.words[pass.terms + i]); };
      const auto partials = reinterpret_cast<uint64_t>(data.partials),
                 counters = reinterpret_cast<uint64_t>(data.counters);
      const RowEnd end{pass.kind == Pass::Kind::extreme,
                       code.is_split,
                       code.lanes.count_log2,
                       code.lanes.stride_log2,
                       job,
                       is_active,
                       {static_cast<uint32_t>(partials), static_cast<uint32_t>(partials >> 32)},
                       {static_cast<uint32_t>(counters), static_cast<uint32_t>(counters >> 32)},
                       {word(0), word(1), word(2), word(3), data.words[pass.terms + 4]}};
      RowResults<quad> results;
      if (code.traversal == Traversal::rows) {
        const auto [one, is_complete] = finish_rows<1>({{totals.at[0]}}, end);
        results = {{one[0], one[0], one[0], one[0]}, is_complete};
      } else {
        results = finish_rows(totals, end);
      }
      if (results.are_complete == 0) return;
      slots[number] = rounded({{results.at[0], results.at[1], results.at[2], results.at[3]}}, pass.dtype);
    }
  }
};

}  // namespace

const Kernel& program_kernel() { return kernel<Interpreter>(); }

}  // namespace wick::kernels::WICK_TARGET
