// Runs the instructions of a pass, tile by tile.

#include <algorithm>
#include <cstring>

#include "kernels/ops.h"
#include "src/cpu/program_pass.h"

namespace wick::detail::host {
namespace {

using Box = Program::Box;

enum class Overlap : uint8_t { none, partial, whole };

Overlap overlap_of(const Box& tile, const Box& box) {
  Overlap overlap = Overlap::whole;
  for (int dim = 0; dim < tile.size.size(); ++dim) {
    const int64_t begin = tile.start[dim] - box.start[dim], end = begin + tile.size[dim];
    if (end <= 0 || begin >= box.size[dim]) return Overlap::none;
    if (begin < 0 || end > box.size[dim]) overlap = Overlap::partial;
  }
  return overlap;
}

Box intersection(Box tile, const Box& box) {
  for (int dim = 0; dim < tile.size.size(); ++dim) {
    const int64_t end = std::min(tile.start[dim] + tile.size[dim], box.start[dim] + box.size[dim]);
    tile.start[dim] = std::max(tile.start[dim], box.start[dim]);
    tile.size[dim] = end - tile.start[dim];
  }
  return tile;
}

int64_t offset_of(const Shape& position, const Shape& strides) {
  int64_t offset = 0;
  for (int dim = 0; dim < position.size(); ++dim) offset += position[dim] * strides[dim];
  return offset;
}

Shape tiles_in(Shape size, const Shape& tile) {
  for (int dim = 0; dim < size.size(); ++dim) size[dim] = divide_up(size[dim], tile[dim]);
  return size;
}

}  // namespace

/// One thread's blocks, and its place among the tiles.
class ProgramPass::Runner {
 public:
  Runner(const ProgramPass& pass, const Origins& origins)
      : pass_(pass), program_(*pass.program_), copy_(*pass.copy_), origins_(origins), strides_(pass.tile_) {}

  /// The region's tiles from `first` to `end`, counted row-major.
  void run(const Box& region, int64_t first, int64_t end) {
    const Shape& full = pass_.tile_;
    const Shape grid = tiles_in(region.size, full);
    const int last = grid.size() - 1;
    tile_ = region;
    int64_t rest = first;
    for (int dim = last; rest > 0; rest /= grid[dim--]) tile_.start[dim] += rest % grid[dim] * full[dim];

    for (; first < end; ++first) {
      const auto left_along = [&](int dim) { return region.start[dim] + region.size[dim] - tile_.start[dim]; };
      count_ = 1;
      for (int dim = last; dim >= 0; --dim) {
        tile_.size[dim] = std::min(full[dim], left_along(dim));
        strides_[dim] = count_;
        count_ *= tile_.size[dim];
      }
      padded_ = (count_ + pass_.line_ - 1) & -pass_.line_;
      if (pass_.transposed_dim_ >= 0 && left_along(last) > full[last]) prefetch_next_square();
      run_tile();
      for (int dim = last; dim >= 0; --dim) {
        tile_.start[dim] += full[dim];
        if (left_along(dim) > 0) break;
        tile_.start[dim] = region.start[dim];
      }
    }
  }

 private:
  /// The addresses of the next tile that are still to be prefetched.
  struct Stream {
    uintptr_t next, end;
  };

  void run_tile() {
    Stream* stream = streams_;
    for (const int16_t array : pass_.streams_) {
      const size_t bytes = count_ * element_size(program_.arrays[array].dtype);
      const auto start = reinterpret_cast<uintptr_t>(address(array, tile_.start));
      *stream++ = {start + bytes, start + 2 * bytes};
    }
    simd::MapInput* value = values_;
    for (const Instruction& instruction : pass_.instructions_) *value++ = {execute(instruction), instruction.repeats};
  }

  /// Returns where the values are.
  const void* execute(const Instruction& instruction) {
    if (instruction.kind == Kind::number) return &pass_.constants_[instruction.block];
    const auto operand = [&](int i) { return values_[instruction.operands[i]].data; };
    const DType dtype = instruction.dtype;
    if (instruction.kind == Kind::store) {
      void* target = address(instruction.array, tile_.start);
      const Shape& strides = program_.arrays[instruction.array].strides;
      if (target != operand(0)) move(dtype, tile_.size, target, strides, operand(0), strides_);
      return target;
    }

    void* out = blocks_ + instruction.block * pass_.block_bytes_;
    const Overlap overlap =
        instruction.box == none ? Overlap::whole : overlap_of(tile_, program_.boxes[instruction.box]);
    if (instruction.kind == Kind::choose) return choose(instruction, out, overlap);
    if (overlap == Overlap::none) return out;
    if (instruction.kind == Kind::load) return load(instruction, out, overlap);

    if (instruction.array != none && can_use_in_place(instruction.array)) out = address(instruction.array, tile_.start);
    const int64_t count = instruction.repeats ? pass_.line_ : padded_;
    if (instruction.kind == Kind::map) {
      simd::MapInput inputs[kernels::max_arity];
      for (int i = 0; i < kernels::max_arity && instruction.operands[i] != none; ++i) {
        inputs[i] = values_[instruction.operands[i]];
      }
      if (!instruction.repeats) prefetch_streams();
      instruction.map(out, inputs, count);
    } else if (instruction.kind == Kind::convert) {
      copy_.convert[dtype][pass_.instructions_[instruction.operands[0]].dtype](out, operand(0), count);
    } else if (instruction.kind == Kind::where) {
      copy_.select[dtype](out, operand(0), operand(1), operand(2), count);
    } else {
      repeat(dtype, out, operand(0), count);
    }
    return out;
  }

  const void* load(const Instruction& instruction, void* block, Overlap overlap) const {
    const DType dtype = instruction.dtype;
    const Shape& strides = program_.arrays[instruction.array].strides;
    const Box* box = instruction.box != none ? &program_.boxes[instruction.box] : nullptr;
    const int64_t skipped = box != nullptr ? offset_of(box->start, strides) : 0;
    const auto gather = [&](const Box& part, void* target) {
      const void* source = address(instruction.array, part.start, skipped);
      instruction.repeats ? repeat(dtype, block, source, pass_.line_)
                          : move(dtype, part.size, target, strides_, source, strides);
    };
    // The kernels also compute the positions that nothing is loaded to, where stale bytes could be slow subnormals.
    const auto clear_from = [&](int64_t first) {
      if (first < padded_) std::memset(element_at(block, dtype, first), 0, (padded_ - first) * element_size(dtype));
    };
    if (overlap == Overlap::partial) {
      const Box part = intersection(tile_, program_.boxes[instruction.box]);
      clear_from(0);
      gather(part, element_at(block, dtype, offset_in_tile(part)));
      return block;
    }
    if (!instruction.repeats && !instruction.must_copy && can_use_in_place(instruction.array)) {
      return address(instruction.array, tile_.start, skipped);
    }
    clear_from(count_);
    gather(tile_, block);
    return block;
  }

  const void* choose(const Instruction& instruction, void* block, Overlap overlap) const {
    const DType dtype = instruction.dtype;
    const void *inside = values_[instruction.operands[0]].data, *outside = values_[instruction.operands[1]].data;
    const void* most = overlap == Overlap::whole ? inside : outside;
    if (most != block) std::memcpy(block, most, padded_ * element_size(dtype));
    if (overlap == Overlap::partial) {
      const Box part = intersection(tile_, program_.boxes[instruction.box]);
      const int64_t offset = offset_in_tile(part);
      move(dtype, part.size, element_at(block, dtype, offset), strides_, element_at(inside, dtype, offset), strides_);
    }
    return block;
  }

  int64_t offset_in_tile(const Box& part) const {
    return offset_of(part.start, strides_) - offset_of(tile_.start, strides_);
  }

  void* address(int16_t array, const Shape& position, int64_t skipped = 0) const {
    const PlainProgram::Array& layout = program_.arrays[array];
    const auto item_bytes = static_cast<int64_t>(element_size(layout.dtype));
    return reinterpret_cast<void*>(origins_[array] + (offset_of(position, layout.strides) - skipped) * item_bytes);
  }

  /// Whether the array has the tile just as a block would.
  bool can_use_in_place(int16_t array) const {
    const Shape& strides = program_.arrays[array].strides;
    for (int dim = 0; dim < strides.size(); ++dim) {
      if (tile_.size[dim] > 1 && strides[dim] != strides_[dim]) return false;
    }
    return count_ == padded_;
  }

  void repeat(DType dtype, void* out, const void* element, int64_t count) const {
    copy_.move[dtype]({out, 0, 1}, {const_cast<void*>(element), 0, 0}, {1, count});
  }

  void move(DType dtype, const Shape& size, void* out, const Shape& out_strides, const void* in,
            const Shape& in_strides) const {
    Loop<2> loop = plan_loop<2>(size, {&out_strides, &in_strides}, LoopOrder::row_major);
    const bool has_rows = loop.rank > 1;
    const Extent extent{has_rows ? std::exchange(loop.sizes[1], 1) : 1, std::exchange(loop.sizes[0], 1)};
    const auto plane = [&](const void* data, int operand, int64_t offset) {
      return Plane{element_at(data, dtype, offset), has_rows ? loop.strides[operand][1] : 0, loop.strides[operand][0]};
    };
    if (loop.rank <= 2) return copy_.move[dtype](plane(out, 0, 0), plane(in, 1, 0), extent);
    Cursor at(loop, 0);
    for (int64_t planes = loop.count(); planes > 0; --planes, at.advance()) {
      copy_.move[dtype](plane(out, 0, at.offsets[0]), plane(in, 1, at.offsets[1]), extent);
    }
  }

  void prefetch_streams() {
    for (Stream& stream : std::span(streams_, pass_.streams_.size())) {
      const uintptr_t end = std::min<uintptr_t>(stream.end, stream.next + pass_.lines_per_kernel_ * simd::line_bytes);
      for (; stream.next < end; stream.next += simd::line_bytes) {
        __builtin_prefetch(reinterpret_cast<const void*>(stream.next), 0, /*to the second-level cache*/ 2);
      }
    }
  }

  /// Each line of a square tile is on a page of its own, where the processor would not fetch ahead.
  void prefetch_next_square() const {
    const int across = pass_.transposed_dim_;
    for (const Instruction& instruction : pass_.instructions_) {
      if ((instruction.kind != Kind::load && instruction.kind != Kind::store) || instruction.box != none) continue;
      const Shape& strides = program_.arrays[instruction.array].strides;
      prefetch_beside({address(instruction.array, tile_.start), strides[across], strides.back()},
                      {tile_.size[across], tile_.size.back()}, instruction.dtype);
    }
  }

  const ProgramPass& pass_;
  const PlainProgram& program_;
  const simd::CopyKernels& copy_;
  const Origins& origins_;
  Box tile_;
  Shape strides_;                   ///< Of the tile in a block.
  int64_t count_ = 0, padded_ = 0;  ///< The tile's positions, and the same in whole lines.
  Stream streams_[Program::most_steps];
  simd::MapInput values_[most_instructions];
  alignas(simd::line_bytes) std::byte blocks_[blocks_bytes];
};

void ProgramPass::run(const Box& region, const Origins& origins) const {
  Runner(*this, origins).run(region, 0, product(tiles_in(region.size, tile_)));
}

void ProgramPass::run_in_parallel() const {
  constexpr size_t many_instructions = 16;
  const bool is_costly =
      instructions_.size() > many_instructions || std::ranges::any_of(instructions_, &Instruction::is_costly);
  const Origins origins = origins_of(*program_);
  const Box whole{zero_per_dim(shape_), shape_};
  parallel_for(product(tiles_in(shape_, tile_)), items_per_task(is_costly ? costly_grain : cheap_grain, product(tile_)),
               [&](int64_t first, int64_t end) { Runner(*this, origins).run(whole, first, end); });
}

}  // namespace wick::detail::host
