// Plans a pass: the shape of its tiles, its instructions, and the block that each of them writes.

#include "src/cpu/program_pass.h"

#include <algorithm>
#include <numeric>

#include "kernels/element.h"

namespace wick::detail::host {
namespace {

using Action = Program::Action;
using Step = Program::Step;

/// A dimension other than the last along which one of the arrays has its adjacent elements, or else -1.
int find_transpose(const PlainProgram& program, const Shape& shape, std::span<const int16_t> arrays) {
  const int last = shape.size() - 1;
  for (const int16_t each : arrays) {
    const PlainProgram::Array& array = program.arrays[each];
    if (array.data == nullptr || shape[last] == 1 || array.strides[last] <= 1) continue;
    for (int dim = 0; dim < last; ++dim) {
      if (array.strides[dim] == 1 && shape[dim] > 1) return dim;
    }
  }
  return -1;
}

}  // namespace

ProgramPass::Origins ProgramPass::origins_of(const PlainProgram& program) {
  Origins origins{};
  for (size_t i = 0; i < program.arrays.size(); ++i) origins[i] = reinterpret_cast<intptr_t>(program.arrays[i].data);
  return origins;
}

ProgramPass::ProgramPass(const PlainProgram& program, const Shape& shape, std::span<const Step> stores)
    : program_(&program), shape_(shape), line_(simd::line_bytes / sizeof(float)) {
  const std::vector<bool> is_needed = program.steps_behind(stores);
  std::vector<int16_t> arrays;
  size_t widest = sizeof(float);
  for (size_t i = 0; i < program.steps.size(); ++i) {
    if (!is_needed[i]) continue;
    const Step& step = program.steps[i];
    widest = std::max(widest, element_size(step.dtype));
    if (step.action == Action::load) arrays.push_back(step.array);
    if (step.action == Action::map && step.computed == uint8) line_ = longest_line;
  }
  for (const Step& store : stores) arrays.push_back(store.array);

  // The more values are needed at once, the smaller a tile must be.
  for (int64_t capacity = Block::capacity; capacity >= longest_line; capacity /= 2) {
    block_bytes_ = capacity * static_cast<int64_t>(widest);
    choose_tile(arrays, capacity);
    translate(is_needed, stores);
    if (instructions_.size() > most_instructions) return;
    if (assign_blocks() * block_bytes_ > blocks_bytes) continue;
    write_results_directly();
    plan_prefetches();
    is_usable_ = !wastes_work();
    return;
  }
}

void ProgramPass::choose_tile(std::span<const int16_t> arrays, int64_t capacity) {
  const int last = shape_.size() - 1;
  tile_ = shape_;
  std::ranges::fill(tile_, 1);
  int64_t count = 1;
  // Returns whether the tile has the whole dimension. Where it has not, it ends on a whole line if it can.
  const auto extend = [&](int dim, int64_t room) {
    const int64_t fitting = room / count, unit = line_ / std::gcd(count, line_);
    tile_[dim] = shape_[dim] <= fitting ? shape_[dim] : fitting >= unit ? fitting / unit * unit : fitting;
    count *= tile_[dim];
    return tile_[dim] == shape_[dim];
  };

  // A square tile uses whole cache lines of every array.
  const int across = find_transpose(*program_, shape_, arrays);
  bool is_whole = extend(last, across < 0 ? capacity : capacity / std::min(shape_[across], Block::side / 2));
  if (across >= 0) is_whole &= extend(across, capacity);
  transposed_dim_ = is_whole ? -1 : across;
  for (int dim = last - 1; is_whole && dim >= 0; --dim) {
    if (dim != across) is_whole = extend(dim, capacity);
  }
}

int16_t ProgramPass::append(const Instruction& instruction) {
  instructions_.push_back(instruction);
  return static_cast<int16_t>(instructions_.size() - 1);
}

void ProgramPass::translate(const std::vector<bool>& is_needed, std::span<const Step> stores) {
  instructions_.clear();
  instructions_.reserve(is_needed.size() + stores.size());
  constants_.clear();
  std::vector<int16_t> places(is_needed.size(), none);
  for (size_t i = 0; i < is_needed.size(); ++i) {
    if (is_needed[i]) places[i] = append(instruction_for(program_->steps[i], places));
  }
  for (const Step& store : stores) append(instruction_for(store, places));
}

/// First appends the instructions that spread its operands, if it needs any.
ProgramPass::Instruction ProgramPass::instruction_for(const Step& step, const std::vector<int16_t>& places) {
  Instruction result{.kind = Kind::store, .dtype = step.dtype, .array = step.array, .box = step.box};
  const bool applies_formula = step.action == Action::map || step.action == Action::convert;
  result.repeats = applies_formula;
  for (size_t i = 0; i < operands_of(step).size(); ++i) {
    int16_t place = places[step.operands[i]];
    const Instruction operand = instructions_[place];
    const int16_t box = operand.kind == Kind::choose ? none : operand.box;
    const bool is_always_read = applies_formula || (step.action == Action::where && i == 0);
    if (is_always_read && box != none) result.box = box;
    result.repeats &= operand.repeats;
    if (operand.repeats && !applies_formula) {
      place = append({.kind = Kind::spread, .dtype = operand.dtype, .operands = {place, none, none, none}, .box = box});
    }
    result.operands[i] = place;
  }

  switch (step.action) {
    case Action::load:
      result.kind = Kind::load;
      result.repeats = true;
      for (int dim = 0; dim < tile_.size(); ++dim) {
        result.repeats &= tile_[dim] == 1 || program_->arrays[step.array].strides[dim] == 0;
      }
      break;
    case Action::number:
      result.kind = Kind::number;
      result.repeats = true;
      result.block = static_cast<int16_t>(constants_.size());
      kernels::with_element(step.dtype, [&]<class T>() {
        T element = kernels::scalar_as<T>(step.number);
        copy_->move[step.dtype]({&constants_.emplace_back(), 0, 1}, {&element, 0, 0}, {1, longest_line});
      });
      break;
    case Action::map:
      result.kind = Kind::map;
      result.map = table().map[static_cast<int>(step.op)].run[step.computed];
      result.is_costly = table().map[static_cast<int>(step.op)].is_costly;
      break;
    case Action::convert:
      result.kind = Kind::convert;
      break;
    case Action::where:
      result.kind = Kind::where;
      break;
    case Action::choose:
      result.kind = Kind::choose;
      break;
    case Action::reduce:
    case Action::store:
      break;
  }
  return result;
}

/// For each instruction, the last one that reads its values.
std::vector<size_t> ProgramPass::last_uses() const {
  std::vector<size_t> last(instructions_.size());
  for (size_t i = 0; i < instructions_.size(); ++i) {
    for (const int16_t operand : operands_of(instructions_[i])) last[operand] = i;
  }
  return last;
}

/// Returns how many blocks there are.
size_t ProgramPass::assign_blocks() {
  std::vector<size_t> last = last_uses();
  std::vector<int16_t> idle;
  int16_t count = 0;
  for (size_t i = 0; i < instructions_.size(); ++i) {
    Instruction& instruction = instructions_[i];
    const auto release = [&](int16_t operand) {
      if (last[operand] != i || instructions_[operand].kind == Kind::number) return;
      idle.push_back(instructions_[operand].block);
      last[operand] = 0;
    };
    // The parts of a `cat` are gathered in one block.
    if (instruction.kind == Kind::choose && instruction.operands[0] != instruction.operands[1]) {
      release(instruction.operands[1]);
    }
    if (instruction.kind != Kind::number && instruction.kind != Kind::store) {
      if (idle.empty()) idle.push_back(count++);
      instruction.block = idle.back();
      idle.pop_back();
    }
    std::ranges::for_each(operands_of(instruction), release);
  }
  return count;
}

/// Lets a kernel write to the array that its result is stored in, unless what the array holds is still to be read.
void ProgramPass::write_results_directly() {
  const std::vector<size_t> last = last_uses();
  for (const Instruction& store : instructions_) {
    if (store.kind != Kind::store) continue;
    const auto place = static_cast<size_t>(store.operands[0]);
    Instruction& source = instructions_[place];
    bool is_direct = source.kind == Kind::map || source.kind == Kind::convert || source.kind == Kind::where;
    const void* data = program_->arrays[store.array].data;
    for (size_t i = 0; data != nullptr && i < instructions_.size(); ++i) {
      Instruction& load = instructions_[i];
      if (load.kind != Kind::load || program_->arrays[load.array].data != data) continue;
      is_direct &= last[i] < place || (last[i] == place && source.kind == Kind::map);
      load.must_copy = instructions_[last[i]].kind == Kind::store;
    }
    if (is_direct && source.array == none) source.array = store.array;
  }
}

/// Only the first and the last kernels of a tile touch memory. So that it is not idle in between, each kernel is
/// preceded by the prefetch of a share of the next tile.
void ProgramPass::plan_prefetches() {
  int64_t kernels = 0, widest = 0;
  for (const Instruction& instruction : instructions_) {
    kernels += instruction.kind == Kind::map && !instruction.repeats ? 1 : 0;
    if ((instruction.kind != Kind::load && instruction.kind != Kind::store) || instruction.box != none) continue;
    const PlainProgram::Array& array = program_->arrays[instruction.array];
    if (array.data == nullptr || !same_strides(tile_, array.strides, contiguous_strides(tile_))) continue;
    streams_.push_back(instruction.array);
    widest = std::max(widest, static_cast<int64_t>(element_size(array.dtype)));
  }
  constexpr int64_t fewest_kernels = 3;
  if (kernels < fewest_kernels) return streams_.clear();
  if (!streams_.empty()) lines_per_kernel_ = divide_up(product(tile_) * widest, kernels * simd::line_bytes);
}

/// A tile that a box cuts is computed whole. That is too wasteful for a `cat` of many narrow parts.
bool ProgramPass::wastes_work() const {
  // The unit is the time of a cheap kernel on blocks.
  constexpr double costly_kernel = 6, pass_over_memory = 8;
  double useful = 0, wasted = 0;
  for (const Instruction& instruction : instructions_) {
    if (instruction.repeats || instruction.kind == Kind::choose) continue;
    double needed = instruction.is_costly ? costly_kernel : 1, done = needed;
    for (int dim = 0; instruction.box != none && dim < shape_.size(); ++dim) {
      const Box& box = program_->boxes[instruction.box];
      const int64_t size = shape_[dim], inside = std::min(size, box.size[dim]);
      needed *= static_cast<double>(inside) / static_cast<double>(size);
      done *= static_cast<double>(std::min(size, inside + tile_[dim] - 1)) / static_cast<double>(size);
    }
    useful += needed;
    wasted += done - needed;
  }
  return wasted > useful + pass_over_memory;
}

}  // namespace wick::detail::host
