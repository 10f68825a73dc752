#pragma once

// The elementwise steps of a program, run one tile of positions at a time. For each tile, each step calls the kernel
// that its op would call alone, and so gets the same bits. But its values go to a block in the first-level cache, which
// is used again once they are no longer needed. An operand that is contiguous over the tile is read where it lies, and
// a result that is contiguous is written straight to its array.

#include <array>

#include "src/cpu/plain_program.h"
#include "src/cpu/tiles.h"

namespace wick::detail::host {

class ProgramPass {
 public:
  using Box = Program::Box;

  /// The address at which each array has, or would have, its first position.
  using Origins = std::array<intptr_t, 3 * Program::most_arrays>;
  static Origins origins_of(const PlainProgram& program);

  /// Plans the steps that `stores` depend on, none of which is a reduction, for regions that are no larger than
  /// `shape`. The pass goes on using the program's arrays and boxes, but not its steps.
  ProgramPass(const PlainProgram& program, const Shape& shape, std::span<const Program::Step> stores);

  /// False if too many values are needed at once, or if most of the work would fall outside the boxes that need it.
  bool is_usable() const { return is_usable_; }

  /// Runs on the calling thread.
  void run(const Box& region, const Origins& origins) const;
  /// Runs over the whole shape, on any threads.
  void run_in_parallel() const;

 private:
  static constexpr int16_t none = Program::none;
  static constexpr size_t most_instructions = 4 * Program::most_steps;
  static constexpr size_t blocks_bytes = 32 << 10;
  /// The kernels take whole lines, which is at most so many elements.
  static constexpr int64_t longest_line = simd::line_bytes;

  /// `spread` fills a tile with a value that repeats.
  enum class Kind : uint8_t { load, number, map, convert, where, choose, spread, store };

  struct Instruction {
    Kind kind;
    DType dtype;
    int16_t operands[4] = {none, none, none, none};
    /// What is loaded or stored. For another kind, it is an array that may receive the values in place of the block.
    int16_t array = none;
    /// For `choose`, where it takes its first operand. For another kind, no tile outside this box needs its values.
    int16_t box = none;
    int16_t block = none;  ///< For a number, its constant.
    /// The value is the same all over a tile, so only `line_` elements hold it.
    bool repeats = false;
    bool is_costly = false;
    bool must_copy = false;  ///< For a load: a store reads the values after another may have overwritten the array.
    void (*map)(void* out, const simd::MapInput* inputs, int64_t count) = nullptr;
  };

  struct alignas(simd::line_bytes) Constant {
    std::byte bytes[longest_line * sizeof(double)];
  };

  class Runner;

  void choose_tile(std::span<const int16_t> arrays, int64_t capacity);
  void translate(const std::vector<bool>& is_needed, std::span<const Program::Step> stores);
  Instruction instruction_for(const Program::Step& step, const std::vector<int16_t>& places);
  int16_t append(const Instruction& instruction);
  std::vector<size_t> last_uses() const;
  void write_results_directly();
  size_t assign_blocks();
  void plan_prefetches();
  bool wastes_work() const;

  const PlainProgram* program_;
  const simd::CopyKernels* copy_ = &table().copy;
  Shape shape_, tile_;
  int transposed_dim_ = -1;  ///< If a tile is square: the dimension that it has beside the last.
  int64_t line_ = 0;         ///< Each kernel gets a multiple of so many elements.
  int64_t block_bytes_ = 0;
  std::vector<Instruction> instructions_;
  std::vector<Constant> constants_;
  std::vector<int16_t> streams_;  ///< The arrays in which the next tile follows this one.
  int64_t lines_per_kernel_ = 0;  ///< How much of each stream to prefetch before each kernel.
  bool is_usable_ = false;
};

}  // namespace wick::detail::host
