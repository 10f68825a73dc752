// The kernel that interprets any fused formula; see program.h. A thread runs each instruction on four elements, which
// shares the cost of decoding it among them. It holds every value as a float, and a boolean as 0 or 1. The slots are in
// local memory, which the first cache holds.

#include "kernels/cuda/program.cuh"

#include <tuple>

#include "kernels/cuda/lookups.cuh"
#include "kernels/op_facts.h"

namespace wick::kernels::WICK_TARGET {
namespace {

constexpr int quad = 4;
struct alignas(vector_bytes) Floats {
  float at[quad];
};

template <class Each>
WICK_DEVICE Floats floats_of(Each each) {
  return {{each(0), each(1), each(2), each(3)}};
}

/// A NaN keeps its payload here and in `element_of`, so that a copy moves any bits as they are.
template <class T>
WICK_DEVICE float float_of(T element) {
  const auto value = convert<float>(element);
  if constexpr (std::is_same_v<T, Float16>) {
    const uint32_t bits = element.bits;
    if (is_nan(value)) return bits_as<float>((bits & 0x8000) << 16 | 0x7f800000 | (bits & 0x3ff) << 13);
  }
  return value;
}

/// `value` has been rounded to a `T`.
template <class T>
WICK_DEVICE T element_of(float value) {
  const auto bits = bits_as<uint32_t>(value);
  if constexpr (std::is_same_v<T, BFloat16>) return {static_cast<uint16_t>(bits >> 16)};
  if constexpr (std::is_same_v<T, Float16>) {
    if (is_nan(value)) return {static_cast<uint16_t>((bits >> 16 & 0x8000) | 0x7c00 | (bits >> 13 & 0x3ff))};
  }
  return convert<T>(value);
}

/// Leaves all but 16-bit floats as they are.
WICK_DEVICE void round_to(DType dtype, Floats& x) {
  if (dtype == DType::bfloat16) {
    x = floats_of([&](int i) { return BFloat16::from(x.at[i]).widen(); });
  } else if (dtype == DType::float16) {
    x = floats_of([&](int i) { return Float16::from(x.at[i]).widen(); });
  }
}

WICK_DEVICE Floats rotated(const Floats& x) { return {{x.at[1], x.at[2], x.at[3], x.at[0]}}; }

/// `x` is the first operand, and becomes the result. A costly op takes the elements in turn, since four copies of it
/// would be too much code.
template <class Op, class Operand>
WICK_DEVICE void apply(Floats& x, bool is_narrow, const Operand& operand) {
  constexpr int arity = Op::traits.arity;
  Floats b = arity > 1 ? operand(1) : x, c = arity > 2 ? operand(2) : x, d = arity > 3 ? operand(3) : x;
  if constexpr (is_costly(map_op<Op>)) {
    WICK_NO_UNROLL
    for (int turn = 0; turn < quad; ++turn) {
      x.at[0] = formula<Op>(is_narrow, x.at[0], b.at[0], c.at[0], d.at[0]);
      x = rotated(x), b = rotated(b), c = rotated(c), d = rotated(d);
    }
  } else {
    x = floats_of([&](int i) { return formula<Op>(false, x.at[i], b.at[i], c.at[i], d.at[i]); });
  }
}

/// Finds `op` by halving the list from `First` up to `End`.
template <int First, int End, class... Ops, class Operand>
WICK_DEVICE void apply_among(OpList<Ops...> list, int op, Floats& x, bool is_narrow, const Operand& operand) {
  if constexpr (End - First == 1) {
    apply<std::tuple_element_t<First, std::tuple<Ops...>>>(x, is_narrow, operand);
  } else {
    // The four commonest ops come first, and are reached soonest.
    constexpr int middle = First == 0 && End > 4 ? 4 : (First + End) / 2;
    op < middle ? apply_among<First, middle>(list, op, x, is_narrow, operand)
                : apply_among<middle, End>(list, op, x, is_narrow, operand);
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
WICK_DEVICE Floats load_as(const Instruction& load, const Position& position) {
  const T* array = position.array<T>(load);
  const uint32_t offset = position.offset(load), inside = position.inside(load);
  if constexpr (sizeof(T) <= 4) {
    if (load.is_vector && inside == (1U << quad) - 1) {
      const Pack<T, quad> pack = WICK_TARGET::load<quad>(array + offset);
      return floats_of([&](int i) { return float_of(pack.at[i]); });
    }
  }
  const uint32_t step = position.step(load);
  Pack<T, quad> pack{};
  WICK_UNROLL
  for (uint32_t i = 0; i < quad; ++i) {
    if ((inside >> i & 1) != 0) pack.at[i] = array[static_cast<uint32_t>(offset + i * step)];
  }
  return floats_of([&](int i) { return float_of(pack.at[i]); });
}

WICK_DEVICE Floats loaded(const Instruction& load, const Position& position) {
  if (load.dtype == DType::float32) return load_as<float>(load, position);
  if (load.dtype == DType::bfloat16) return load_as<BFloat16>(load, position);
  if (load.dtype == DType::float16) return load_as<Float16>(load, position);
  if (load.dtype == DType::int8) return load_as<int8_t>(load, position);
  if (load.dtype == DType::int16) return load_as<int16_t>(load, position);
  if (load.dtype == DType::int32) return load_as<int32_t>(load, position);
  return load.dtype == DType::int64 ? load_as<int64_t>(load, position) : load_as<uint8_t>(load, position);
}

template <class T>
WICK_DEVICE void store_as(const Instruction& store, const Position& position, const Floats& x) {
  T* array = position.array<T>(store);
  const uint32_t offset = position.offset(store);
  const Pack<T, quad> pack{
      {element_of<T>(x.at[0]), element_of<T>(x.at[1]), element_of<T>(x.at[2]), element_of<T>(x.at[3])}};
  if (store.is_vector && position.count == quad) return WICK_TARGET::store(array + offset, pack);
  const uint32_t step = position.step(store);
  WICK_UNROLL
  for (uint32_t i = 0; i < quad; ++i) {
    if (i < position.count) array[offset + i * step] = pack.at[i];
  }
}

WICK_DEVICE void stored(const Instruction& store, const Position& position, const Floats& x) {
  if (store.dtype == DType::float32) return store_as<float>(store, position, x);
  if (store.dtype == DType::bfloat16) return store_as<BFloat16>(store, position, x);
  store.dtype == DType::float16 ? store_as<Float16>(store, position, x) : store_as<bool>(store, position, x);
}

/// Runs the instructions from `begin` to `end`, and returns the last result.
WICK_DEVICE Floats execute(const ProgramArguments& args, int begin, int end, const Position& position, Floats* slots) {
  using Halves = Pack<uint64_t, 2>;
  const auto* halves = reinterpret_cast<const Halves*>(args.code.instructions);
  Floats x{};
  uint64_t coming = halves[begin].at[0];
  WICK_NO_UNROLL
  for (int number = begin; number < end; ++number) {
    // The next instruction is on its way while this one runs.
    const uint64_t half = coming;
    coming = halves[lesser(number + 1, end - 1)].at[0];
    const auto head = bits_as<Instruction>(Halves{{half, 0}});
    const auto whole = [&] { return bits_as<Instruction>(Halves{{half, halves[number].at[1]}}); };
    const Floats last = x;
    const auto operand = [&](int i) {
      const uint32_t source = head.operands[i];
      Floats value = last;
      if (source < first_number) value = slots[source];
      if (source - first_number < last_result - first_number) {
        value = floats_of([word = bits_as<float>(args.data.words[source - first_number])](int) { return word; });
      }
      return value;
    };
    x = operand(0);
    if (head.opcode == Opcode::map) {
      apply_among<0, FloatOps::size>(FloatOps{}, static_cast<int>(head.op), x, head.dtype != DType::float32, operand);
      if (head.dtype != DType::float32) round_to(head.dtype, x);
    } else if (head.opcode == Opcode::load) {
      x = loaded(whole(), position);
    } else if (head.opcode == Opcode::convert) {
      if (head.dtype == DType::boolean) x = floats_of([&](int i) { return x.at[i] != 0 ? 1.F : 0.F; });
      round_to(head.dtype, x);
    } else if (head.opcode == Opcode::where) {
      const Floats a = operand(1), b = operand(2);
      x = floats_of([&](int i) { return x.at[i] != 0 ? a.at[i] : b.at[i]; });
    } else if (head.opcode == Opcode::choose) {
      const uint32_t inside = position.inside(whole());
      const Floats b = operand(1);
      x = floats_of([&](int i) { return (inside >> i & 1) != 0 ? x.at[i] : b.at[i]; });
    } else {
      stored(whole(), position, x);
    }
    if (head.target != last_result) slots[head.target] = x;
  }
  return x;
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
  static constexpr int min_blocks = 4;

  using Totals = Pack<FloatSum, quad>;

  /// For `rows`, only the first of the totals counts.
  WICK_DEVICE static Totals run_pass(const Arguments& args, int number, uint32_t job, bool is_active, Floats* slots) {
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
        const Floats x = execute(args, number > 0 ? args.code.passes[number - 1].end : 0, pass.end, position, slots);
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
    Floats slots[program_slots];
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
                       data.jobs,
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
      Floats result{{results.at[0], results.at[1], results.at[2], results.at[3]}};
      round_to(pass.dtype, result);
      slots[number] = result;
    }
  }
};

}  // namespace

const Kernel& program_kernel() { return kernel<Interpreter>(); }

}  // namespace wick::kernels::WICK_TARGET
