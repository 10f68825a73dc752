// Compiles a formula's code to PTX. It writes only the index arithmetic, the loads and the stores. Every op is a call
// of the function that the interpreter has too, so the two cannot differ in a bit.
//
// A thread takes a batch of items, each of `width` neighbouring elements. A pass issues the loads of the whole batch
// before it computes anything.

#include "src/cuda/program/ptx.h"

#include <algorithm>
#include <bit>
#include <cstddef>

#include "kernels/op_facts.h"
#include "src/core/check.h"
#include "src/cuda/program/plan.h"
#include "src/cuda/program/ptx_writer.h"

namespace wick::detail {
namespace {

using kernels::block_size;
using kernels::Instruction;
using kernels::Opcode;
using kernels::Pass;
using kernels::ProgramData;
using kernels::Traversal;
using Type = PtxWriter::Type;

/// One element of a value. One of 16 bits is in the low or the high half of its word, and a boolean is 0 or 1.
struct Element {
  Register word;
  bool is_high = false;
};

struct Value {
  DType dtype = float32;
  std::vector<Element> at = {};
};

struct Item {
  std::vector<Register> coordinates;
  Register exists;  ///< A predicate. An item past the end has the last one's coordinates, so it can be loaded.
  int width;
};

Register number(int64_t value) { return std::to_string(value); }

class Generator {
 public:
  Generator(const kernels::ProgramCode& code, int capability, std::string_view library)
      : code_(code),
        capability_(capability >= 90   ? 90
                    : capability >= 80 ? 80
                    : capability >= 75 ? 75
                                       : 50),
        out_(library) {}

  std::string generate() {
    // As `entry` in kernels/cuda/device.cuh does.
    if (capability_ >= 90) out_.line("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;");
    code_.traversal == Traversal::flat ? run_flat() : run_rows();
    return out_.finish(capability_, data_bytes(code_), block_size, blocks_at_once());
  }

 private:
  /// How many blocks should share a multiprocessor, which tells the assembler how many registers it can spend. Left to
  /// guess, it saves registers by putting loads off, and each such load is one more wait for memory. This is 0 where
  /// a limit might make it spill.
  int blocks_at_once() const {
    const std::span all(code_.instructions, code_.passes[code_.pass_count - 1].end);
    if (code_.traversal == Traversal::columns) return all.size() <= 24 ? 4 : 0;  // The grid is sized for four.
    if (code_.traversal == Traversal::rows)
      return code_.held_items != 0 && code_.held_items * code_.width <= 32 ? 3 : 0;
    const auto loaded_elements =
        std::ranges::count(all, Opcode::load, &Instruction::opcode) * code_.width * code_.batch;
    return capability_ >= 80 && loaded_elements <= 24 ? 6 : 0;
  }

  /// Blocks count down, as `block_x_from_end` in kernels/cuda/block.cuh does.
  Register own_block() { return out_.compute("sub.u32", {add(special("%nctaid.x"), "-1"), special("%ctaid.x")}); }

  Register word(int position) { return out_.parameter(offsetof(ProgramData, words) + position * sizeof(uint32_t)); }
  Register special(const char* name) { return out_.compute("mov.u32", {name}); }
  Register add(const Register& a, const Register& b) { return b == "0" ? a : out_.compute("add.u32", {a, b}); }
  Register mad(const Register& a, const Register& b, const Register& c) {
    return out_.compute("mad.lo.u32", {a, b, c});
  }
  Register less(const Register& a, const Register& b) { return out_.compute("setp.lt.u32", {a, b}, Type::predicate); }
  Register nonzero(const Register& a) { return out_.compute("setp.ne.u32", {a, "0"}, Type::predicate); }
  Register both(const Register& a, const Register& b) {
    return a.empty() ? b : out_.compute("and.pred", {a, b}, Type::predicate);
  }
  Register pick(const Register& condition, const Register& a, const Register& b) {
    return out_.compute("selp.b32", {a, b, condition});
  }
  Register at_most(const Register& a, const Register& end, int margin) {
    return out_.compute("min.u32", {a, add(end, number(-margin))});
  }

  // Positions.

  /// Appends the coordinates of `index` in the dimensions up to `end`.
  void split_index(Register index, int end, std::vector<Register>& coordinates) {
    using Divisor = kernels::Divisor<uint32_t>;
    for (auto dim = static_cast<int>(coordinates.size()); dim < end - 1; ++dim) {
      const auto field = [&](size_t offset) {
        return out_.parameter(offsetof(ProgramData, sizes) + dim * sizeof(Divisor) + offset);
      };
      const Register high = out_.compute("mul.hi.u32", {index, field(offsetof(Divisor, magic))});
      const Register outer = out_.compute("shr.u32", {add(high, index), field(offsetof(Divisor, shift))});
      const Register whole = out_.compute("mul.lo.u32", {outer, field(offsetof(Divisor, value))});
      coordinates.push_back(out_.compute("sub.u32", {index, whole}));
      index = outer;
    }
    if (std::ssize(coordinates) < end) coordinates.push_back(index);
  }

  Item item_at(const Register& leading, const Register& trailing, const Register& exists, int width) {
    Item item{{}, exists, width};
    split_index(leading, code_.leading_dims, item.coordinates);
    split_index(trailing, code_.rank, item.coordinates);
    return item;
  }

  /// Empty if the instruction has no box.
  Register is_inside(const Instruction& instruction, const Item& item, int element) {
    Register inside;
    for (int dim = 0, position = instruction.box; dim < code_.rank; ++dim) {
      if ((instruction.bounded >> dim & 1) == 0) continue;
      const Register from_start = out_.compute("sub.u32", {item.coordinates[dim], word(position)});
      const int shift = dim == 0 && !instruction.is_box_uniform ? element : 0;
      inside = both(inside, less(add(from_start, number(shift)), word(position + 1)));
      position += 2;
    }
    return inside;
  }

  /// The outer dimensions come first, since the items of a batch often share them.
  Register address_of(const Instruction& access, const Item& item, int element) {
    Register offset = word(access.layout);
    for (int dim = code_.rank - 1, position = access.layout + std::popcount(access.moving); dim >= 0; --dim) {
      if ((access.moving >> dim & 1) == 0) continue;
      const Register at = dim == 0 ? add(item.coordinates[0], number(element)) : item.coordinates[dim];
      offset = dim == 0 && access.is_vector ? add(offset, at) : mad(at, word(position), offset);
      --position;
    }
    const Register base =
        out_.compute("mov.b64", {vector_of({word(access.address), word(access.address + 1)})}, Type::address);
    return out_.compute("mad.wide.u32", {offset, number(static_cast<int64_t>(element_size(access.dtype))), base},
                        Type::address);
  }

  // Loads and stores. A vector moves in pieces of up to four words.

  static std::string vector_form(const char* verb, int words) {
    return message(verb, ".global", words > 1 ? message(".v", words) : "", ".b32");
  }

  Element load_element(const Instruction& load, const Item& item, int element) {
    const std::string address = "[" + address_of(load, item, element) + "]";
    const Register guard = is_inside(load, item, element);
    if (load.dtype != int64) {
      return {out_.load(message("ld.global.u", 8 * element_size(load.dtype)), address, 1, guard)[0]};
    }
    const Register whole =
        out_.compute("mov.b64", {vector_of(out_.load(vector_form("ld", 2), address, 2, guard))}, Type::address);
    return {out_.compute("cvt.rn.f32.s64", {whole})};
  }

  Value loaded(const Instruction& load, const Item& item) {
    Value value{load.dtype == int64 ? float32 : load.dtype};
    const auto bytes = static_cast<int>(element_size(load.dtype));
    if (!load.is_vector || item.width == 1) {
      for (int i = 0; i < item.width; ++i) value.at.push_back(load_element(load, item, i));
      return value;
    }
    const Register address = address_of(load, item, 0), guard = is_inside(load, item, 0);
    const int words = item.width * bytes / 4, piece = std::min(words, 4);
    for (int first = 0; first < words; first += piece) {
      for (const Register& each :
           out_.load(vector_form("ld", piece), message("[", address, "+", 4 * first, "]"), piece, guard)) {
        for (int i = 0; i < 4 / bytes; ++i) {
          value.at.push_back(bytes == 1 ? Element{out_.compute("bfe.u32", {each, number(8 * i), "8"})}
                                        : Element{each, i == 1});
        }
      }
    }
    return value;
  }

  Register in_low_half(const Element& element) {
    return element.is_high ? out_.compute("shr.u32", {element.word, "16"}) : element.word;
  }

  /// The word that holds the elements from `first` on.
  Register packed(const std::vector<Element>& value, int first, int bytes) {
    const auto merged = [&](const Register& a, const Register& b, int selector) {
      return out_.compute("prmt.b32", {a, b, number(selector)});
    };
    const Element& a = value[first];
    if (bytes == 4) return a.word;
    const Element& b = value[first + 1];
    if (bytes == 1) {
      return merged(merged(a.word, b.word, 0x40), merged(value[first + 2].word, value[first + 3].word, 0x40), 0x5410);
    }
    if (a.word == b.word && !a.is_high && b.is_high) return a.word;
    return merged(a.word, b.word, (a.is_high ? 0x32 : 0x10) | (b.is_high ? 0x7600 : 0x5400));
  }

  void store(const Instruction& store, const Item& item, const std::vector<Element>& value) {
    const auto bytes = static_cast<int>(element_size(store.dtype));
    if (!store.is_vector || item.width == 1) {
      for (int i = 0; i < item.width; ++i) {
        out_.line(message("@", item.exists, " st.global.u", 8 * bytes, " [", address_of(store, item, i), "], ",
                          in_low_half(value[i]), ";"));
      }
      return;
    }
    const int words = item.width * bytes / 4, piece = std::min(words, 4);
    for (int first = 0; first < words; first += piece) {
      std::vector<Register> part;
      for (int i = first; i < first + piece; ++i) part.push_back(packed(value, i * 4 / bytes, bytes));
      out_.line(message("@", item.exists, " ", vector_form("st", piece), " [", address_of(store, item, 0), "+",
                        4 * first, "], ", vector_of(part), ";"));
    }
  }

  // Arithmetic.

  Register widened(const Element& element, DType dtype) {
    if (dtype == float32) return element.word;
    if (dtype == bfloat16) {
      return element.is_high ? out_.compute("and.b32", {element.word, "0xffff0000"})
                             : out_.compute("shl.b32", {element.word, "16"});
    }
    if (dtype == boolean) return pick(nonzero(element.word), "0x3f800000", "0");
    if (kernels::is_short_integer(dtype)) {
      const Register bits = dtype == int8 ? "8" : "16";
      return out_.compute("cvt.rn.f32.s32",
                          {out_.compute("bfe.s32", {element.word, element.is_high ? "16" : "0", bits})});
    }
    if (dtype != float16) return out_.compute("cvt.rn.f32.s32", {element.word});
    return out_.compute("mov.b32 {%low, %high}, " + element.word + ";\ncvt.f32.f16",
                        {element.is_high ? "%high" : "%low"});
  }

  Element boolean_of(const Register& predicate) {
    const Register word = pick(predicate, "1", "0");
    out_.remember("setp.ne.u32", {word, "0"}, predicate);
    return {word};
  }

  Value rounded(const std::vector<Register>& floats, DType dtype) {
    Value value{dtype};
    for (size_t i = 0; i < floats.size(); ++i) {
      if (dtype == float32) {
        value.at.push_back({floats[i]});
      } else if (dtype == boolean) {
        value.at.push_back(boolean_of(out_.compute("setp.neu.f32", {floats[i], "0f00000000"}, Type::predicate)));
      } else if (capability_ < 80) {
        value.at.push_back({out_.call(dtype == float16 ? "to_float16" : "to_bfloat16", {floats[i]})[0]});
      } else {
        const Register &low = floats[i & ~size_t{1}], &high = floats[std::min(i | 1, floats.size() - 1)];
        const Register pair = out_.compute(dtype == float16 ? "cvt.rn.f16x2.f32" : "cvt.rn.bf16x2.f32", {high, low});
        value.at.push_back({pair, i % 2 == 1 && low != high});
      }
    }
    return value;
  }

  /// A number is a float32 until it meets elements of the dtype that it stands for.
  Value as(DType dtype, const Value& value) {
    if (value.dtype == dtype) return value;
    std::vector<Register> floats;
    floats.reserve(value.at.size());
    for (const Element& element : value.at) floats.push_back(widened(element, value.dtype));
    return rounded(floats, dtype);
  }

  /// Negating an operand of these ops negates the result exactly. Moving the sign outside lets `erf(-x / c)` share the
  /// work of `erf(x / c)`.
  Register call_with_signs_outside(MapOp op, const std::string& name, std::vector<Register> arguments) {
    using namespace kernels;
    const auto negated = [&](const Register& value) {
      if (const auto known = negations_.find(value); known != negations_.end()) return known->second;
      Register result = out_.compute("neg.f32", {value});
      negations_[result] = value;
      return result;
    };
    if (op == map_op<Neg>) return negated(arguments[0]);
    bool is_negative = false;
    for (Register& argument : arguments) {
      if (!is_in(OpList<Mul, Div, Erf>{}, op) || !negations_.contains(argument)) continue;
      argument = negated(argument);
      is_negative = !is_negative;
    }
    const Register result = out_.call(name, arguments)[0];
    return is_negative ? negated(result) : result;
  }

  /// The instruction that gives a boolean op as a predicate, which spares turning that into a float and back.
  static const char* predicate_form(const Instruction& map) {
    using namespace kernels;
    constexpr std::pair<MapOp, const char*> forms[] = {{map_op<Eq>, "setp.eq.f32"},  {map_op<Ne>, "setp.neu.f32"},
                                                       {map_op<Lt>, "setp.lt.f32"},  {map_op<Le>, "setp.le.f32"},
                                                       {map_op<Maximum>, "or.pred"}, {map_op<Minimum>, "and.pred"}};
    const auto* found = std::ranges::find(forms, map.op, &std::pair<MapOp, const char*>::first);
    return map.dtype == boolean && found != std::end(forms) ? found->second : nullptr;
  }

  Value mapped(const Instruction& instruction, std::vector<Value> operands, int width) {
    const char* form = predicate_form(instruction);
    const bool is_logic = form != nullptr && std::string_view(form).ends_with("pred");
    for (Value& operand : operands) operand = as(is_logic ? boolean : float32, operand);
    const std::string suffix = message("_formulaILi", static_cast<int>(instruction.op), "E");
    const bool is_narrow = element_size(instruction.dtype) == 2 && out_.has_function("narrow" + suffix);
    const std::string name = (is_narrow ? "narrow" : "wide") + suffix;
    Value booleans{boolean};
    std::vector<Register> floats;
    for (int i = 0; i < width; ++i) {
      std::vector<Register> arguments;
      arguments.reserve(kernels::max_arity);
      for (const Value& operand : operands)
        arguments.push_back(is_logic ? nonzero(operand.at[i].word) : operand.at[i].word);
      if (form != nullptr) {
        booleans.at.push_back(boolean_of(out_.compute(form, arguments, Type::predicate)));
      } else {
        arguments.resize(kernels::max_arity, "0");
        floats.push_back(call_with_signs_outside(instruction.op, name, arguments));
      }
    }
    return form != nullptr ? booleans : rounded(floats, instruction.dtype);
  }

  Element picked(const Register& condition, const Element& a, const Element& b) {
    if (a.is_high == b.is_high) return {pick(condition, a.word, b.word), a.is_high};
    return {pick(condition, in_low_half(a), in_low_half(b))};
  }

  /// Runs a pass's instructions on one item, and returns the last result.
  Value execute(std::span<const Instruction> instructions, const Item& item) {
    std::vector<Value> slots = row_results_;
    slots.resize(kernels::program_slots);
    Value last;
    for (const Instruction& instruction : instructions) {
      std::vector<Value> operands;
      for (const int source : std::span(instruction.operands, instruction.arity)) {
        const bool is_number = source >= kernels::first_number && source != kernels::last_result;
        if (is_number) {
          operands.push_back({float32, std::vector<Element>(item.width, {word(source - kernels::first_number)})});
        } else {
          operands.push_back(source == kernels::last_result ? last : slots[source]);
        }
      }
      const DType dtype = instruction.dtype;
      if (instruction.opcode == Opcode::store) {
        store(instruction, item, as(dtype, operands[0]).at);
      } else if (instruction.opcode == Opcode::load) {
        last = loaded(instruction, item);
      } else if (instruction.opcode == Opcode::map) {
        last = mapped(instruction, operands, item.width);
      } else if (instruction.opcode == Opcode::convert) {
        last = as(dtype, operands[0]);
      } else {
        const bool has_mask = instruction.opcode == Opcode::where;
        const Value mask = has_mask ? as(boolean, operands[0]) : Value();
        const Value a = as(dtype, operands[has_mask ? 1 : 0]), b = as(dtype, operands.back());
        last = {dtype};
        for (int i = 0; i < item.width; ++i) {
          last.at.push_back(
              picked(has_mask ? nonzero(mask.at[i].word) : is_inside(instruction, item, i), a.at[i], b.at[i]));
        }
      }
      if (instruction.target != kernels::last_result) slots[instruction.target] = last;
    }
    return last;
  }

  std::vector<Value> execute(int pass, const std::vector<Item>& items) {
    const std::span instructions(code_.instructions + (pass > 0 ? code_.passes[pass - 1].end : 0),
                                 code_.instructions + code_.passes[pass].end);
    for (const Item& item : items) {
      for (const Instruction& instruction : instructions) {
        if (instruction.opcode == Opcode::load) loaded(instruction, item);
      }
    }
    std::vector<Value> results;
    results.reserve(items.size());
    for (const Item& item : items) results.push_back(execute(instructions, item));
    return results;
  }

  // The traversals. They share the work out as the interpreter's `share_of` does.

  void run_flat() {
    const Register length = out_.parameter(offsetof(ProgramData, length));
    const Register first = mad(own_block(), number(block_size * code_.batch), special("%tid.x"));
    std::vector<Item> items;
    for (int i = 0; i < code_.batch; ++i) {
      const Register at = out_.compute("mul.lo.u32", {add(first, number(i * block_size)), number(code_.width)});
      if (i == 0) out_.line("@!" + less(at, length) + " ret;");
      items.push_back(item_at(i == 0 ? at : at_most(at, length, code_.width), "0", less(at, length), code_.width));
    }
    execute(0, items);
  }

  Item row_item(const Register& position, const Register& exists, int width) {
    if (code_.traversal == Traversal::rows) return item_at(position, job_, exists, width);
    return item_at(out_.compute("mul.lo.u32", {job_, number(code_.width)}), position, exists, width);
  }

  /// Adds `count` items from `tile` on to `totals`, which has a sum and its error for each row.
  void run_items(int pass, const Register& tile, int count, std::vector<Register>& totals) {
    const int along = code_.traversal == Traversal::rows ? code_.width : 1, team = 1 << code_.team_log2;
    const Register length = out_.parameter(offsetof(ProgramData, length));
    const Register member = out_.compute("and.b32", {lane_, number(team - 1)});
    const Register first = mad(tile, out_.parameter(offsetof(ProgramData, tile_length)),
                               out_.compute("mul.lo.u32", {member, number(along)}));
    std::vector<Item> items;
    for (int i = 0; i < count; ++i) {
      const Register at = add(first, number(i * team * along));
      items.push_back(row_item(at_most(at, length, along), both(is_active_, less(at, length)), code_.width));
    }
    const std::vector<Value> values = execute(pass, items);

    const std::string kind = code_.passes[pass].kind == Pass::Kind::sum ? "sum" : "extreme";
    for (size_t row = 0; row < totals.size() / 2; ++row) {
      Register batch = nothing_yet(pass);
      for (size_t i = 0; i < items.size(); ++i) {
        Register taken = batch;
        for (int j = 0; j < along; ++j) {
          taken = out_.call("take_" + kind, {taken, values[i].at[row + j].word, word(code_.passes[pass].terms)})[0];
        }
        batch = pick(items[i].exists, taken, batch);
        if ((i + 1) % code_.batch != 0 && i + 1 < items.size()) continue;
        const std::vector<Register> operands{totals[2 * row], totals[2 * row + 1],
                                             std::exchange(batch, nothing_yet(pass))};
        std::ranges::copy(out_.call("merge_" + kind, operands, 2), &totals[2 * row]);
      }
    }
  }

  Register nothing_yet(int pass) const { return code_.passes[pass].kind == Pass::Kind::sum ? "0" : "0xff800000"; }

  void run_tiles(int pass, std::vector<Register>& totals) {
    const Register first = out_.compute("shr.u32", {lane_, number(code_.team_log2)});
    if (code_.held_items != 0) return run_items(pass, first, code_.held_items, totals);
    const Register lanes = out_.compute("shl.b32", {special("%nctaid.y"), number(code_.lanes.count_log2)});
    const Register step = out_.compute("shr.u32", {lanes, number(code_.team_log2)}), tile = out_.fresh();
    const auto assign = [&](const Register& to, const Register& from) {
      out_.line("mov.b32 " + to + ", " + from + ";");
    };
    assign(tile, first);
    for (Register& total : totals) {
      const Register variable = out_.fresh();
      assign(variable, std::exchange(total, variable));
    }
    const std::string again = out_.label(), done = out_.label();
    PtxWriter::Known before = out_.known();
    out_.line(again + ":\n.pragma \"nounroll\";");
    out_.line("@!" + less(tile, out_.parameter(offsetof(ProgramData, tiles))) + " bra " + done + ";");
    std::vector<Register> next = totals;
    run_items(pass, tile, code_.batch, next);
    for (size_t i = 0; i < totals.size(); ++i) assign(totals[i], next[i]);
    assign(tile, add(tile, step));
    out_.line("bra " + again + ";\n" + done + ":");
    out_.restore(std::move(before));
  }

  void reduce(int number_of_pass) {
    const Pass& pass = code_.passes[number_of_pass];
    const int rows = code_.traversal == Traversal::rows ? 1 : code_.width;
    std::vector<Register> words;
    for (int row = 0; row < rows; ++row) words.insert(words.end(), {nothing_yet(number_of_pass), "0"});
    run_tiles(number_of_pass, words);

    // These are the members of `RowEnd`.
    words.insert(words.end(), {number(pass.kind == Pass::Kind::extreme ? 1 : 0), number(code_.is_split ? 1 : 0),
                               number(code_.lanes.count_log2), number(code_.lanes.stride_log2), job_,
                               out_.parameter(offsetof(ProgramData, jobs)), pick(is_active_, "1", "0")});
    for (const size_t pointer : {offsetof(ProgramData, partials), offsetof(ProgramData, counters)}) {
      words.insert(words.end(), {out_.parameter(pointer), out_.parameter(pointer + 4)});
    }
    for (int i = 0; i < static_cast<int>(sizeof(kernels::RowTerms) / 4); ++i) words.push_back(word(pass.terms + i));
    std::vector<Register> results = out_.call(rows == 1 ? "finish_row" : "finish_columns", words, rows + 1);
    if (code_.is_split) out_.line("@!" + nonzero(results.back()) + " ret;");
    results.pop_back();
    results.resize(code_.width, results[0]);
    row_results_.push_back(rounded(results, pass.dtype));
  }

  void run_rows() {
    const kernels::Lanes lanes = code_.lanes;
    const Register thread = special("%tid.x"), jobs = out_.parameter(offsetof(ProgramData, jobs));
    const auto shifted = [&](const Register& value, int bits) {
      return out_.compute("shr.u32", {value, number(bits)});
    };
    const auto masked = [&](const Register& value, uint32_t count) {
      return out_.compute("and.b32", {value, number(count - 1)});
    };
    const Register own_lane = masked(shifted(thread, lanes.stride_log2), lanes.count());
    const Register job =
        mad(own_block(), shifted(special("%ntid.x"), lanes.count_log2),
            lanes.stride_log2 == 0 ? shifted(thread, lanes.count_log2) : masked(thread, lanes.stride()));
    is_active_ = less(job, jobs);
    job_ = at_most(job, jobs, 1);
    lane_ = code_.is_split ? mad(special("%ctaid.y"), number(lanes.count()), own_lane) : own_lane;

    for (int pass = 0; pass < code_.pass_count; ++pass) {
      const Pass::Kind kind = code_.passes[pass].kind;
      std::vector<Register> no_totals;
      if (kind == Pass::Kind::elements) {
        run_tiles(pass, no_totals);
      } else if (kind == Pass::Kind::rows) {
        out_.line("@!" + both(is_active_, less(own_lane, "1")) + " ret;");
        const Register origin = out_.compute("mov.u32", {"0"});
        execute(pass, {row_item(origin, is_active_, code_.traversal == Traversal::rows ? 1 : code_.width)});
      } else {
        reduce(pass);
      }
    }
  }

  const kernels::ProgramCode& code_;
  int capability_;  ///< The least one that has the same instructions.
  PtxWriter out_;
  Register job_, lane_, is_active_;
  std::unordered_map<Register, Register> negations_;  ///< For a register that is the negative of another: that one.
  std::vector<Value> row_results_;                    ///< The slots that outlast a pass.
};

}  // namespace

std::string ptx_of(const kernels::ProgramCode& code, int capability, std::string_view library) {
  return Generator(code, capability, library).generate();
}

}  // namespace wick::detail
