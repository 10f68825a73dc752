// The toolkit's assembler accepts the PTX that wick writes for fused formulas. This needs no GPU.

#include "src/cuda/program/ptx.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "kernels/op_facts.h"
#include "src/core/layout.h"
#include "src/cuda/program/plan.h"

namespace wick::detail {
namespace {

using Action = Program::Action;
using kernels::map_op;
constexpr int16_t none = Program::none;

/// Writes a program over two dimensions. Each function returns the position of its step.
struct Builder {
  explicit Builder(const Shape& shape) { program.shape = shape; }

  int16_t add(const Program::Step& step) {
    program.steps.push_back(step);
    return static_cast<int16_t>(program.steps.size() - 1);
  }
  int16_t array(DType dtype, const Shape& strides) {
    program.arrays.push_back({.dtype = dtype, .shape = program.shape, .strides = strides});
    return static_cast<int16_t>(program.arrays.size() - 1);
  }
  int16_t load(DType dtype, const Shape& strides, int16_t box = none) {
    return add({.action = Action::load, .dtype = dtype, .array = array(dtype, strides), .box = box});
  }
  int16_t number(double value, DType dtype = float32) {
    return add({.action = Action::number, .dtype = dtype, .number = value});
  }
  int16_t map(MapOp op, DType dtype, int16_t a, int16_t b = none, int16_t c = none, int16_t d = none) {
    return add({.action = Action::map, .dtype = dtype, .operands = {a, b, c, d}, .op = op});
  }
  int16_t convert(DType dtype, int16_t a) {
    return add({.action = Action::convert, .dtype = dtype, .operands = {a, none, none, none}});
  }
  int16_t reduce(ReduceOp op, int16_t a) {
    const DType dtype = program.steps[a].dtype;
    return add({.action = Action::reduce, .dtype = dtype, .operands = {a, none, none, none}, .reduction = op});
  }
  void store(int16_t a, const Shape& strides) {
    const DType dtype = program.steps[a].dtype;
    add({.action = Action::store,
         .dtype = dtype,
         .operands = {a, none, none, none},
         .array = array(dtype, strides),
         .is_per_row = program.row_dims > 0 && strides.back() == 0});
  }

  Program program;
};

/// Every kind of operand, on a width that is no whole vector or is one.
Program mixed(int64_t width) {
  Builder b({4096, width});
  const Shape dense{width, 1};
  const int16_t x = b.load(float32, dense), half = b.load(float16, dense), transposed = b.load(int64, {1, 4096});
  const int16_t scaled = b.map(map_op<kernels::AddProduct>, float32, x, half, transposed, b.number(2));
  const int16_t is_less = b.map(map_op<kernels::Lt>, boolean, b.load(uint8, dense), b.load(int32, {1, 0}));
  b.store(b.map(map_op<kernels::Add>, float32, b.load(int8, dense), b.load(int16, dense)), dense);
  const int16_t narrow = b.convert(float16, scaled), zero = b.number(0, float16);
  const int16_t chosen = b.add({.action = Action::where, .dtype = float16, .operands = {is_less, narrow, zero, none}});
  b.store(chosen, dense);
  b.store(is_less, dense);
  return b.program;
}

/// Two parts side by side, as in a rotary embedding.
Program joined(int64_t cut) {
  Builder b({1 << 15, 64});
  b.program.boxes = {{{0, 0}, {1 << 15, cut}}, {{0, cut}, {1 << 15, 64 - cut}}};
  const int16_t left = b.map(map_op<kernels::Neg>, bfloat16, b.load(bfloat16, {64, 1}, 0));
  const int16_t right = b.load(bfloat16, {64, 1}, 1);
  const int16_t both =
      b.add({.action = Action::choose, .dtype = bfloat16, .operands = {right, left, none, none}, .box = 1});
  b.store(b.map(map_op<kernels::Mul>, bfloat16, both, b.load(bfloat16, {0, 1})), {64, 1});
  return b.program;
}

Program softmax(int64_t length, DType dtype) {
  Builder b({4096, length});
  b.program.row_dims = 1;
  b.program.rows = {4096, length, 1, dtype};
  const int16_t x = b.load(dtype, {length, 1});
  const int16_t shifted = b.map(map_op<kernels::Sub>, dtype, x, b.reduce(ReduceOp::max, x));
  const int16_t powers = b.map(map_op<kernels::Exp>, dtype, shifted), total = b.reduce(ReduceOp::sum, powers);
  const int16_t result = b.map(map_op<kernels::Div>, dtype, powers, total);
  b.store(result, {length, 1});
  b.store(total, {1, 0});
  return b.program;
}

/// Reduces the squares of a [length, columns] array along its first dimension, which is split among blocks.
Program split_reduction(ReduceOp op, int64_t columns) {
  constexpr int64_t length = 1 << 20;
  Builder b(columns > 1 ? Shape{columns, length} : Shape{length});
  b.program.row_dims = 1;
  b.program.rows = {1, length, columns, float32};
  const int16_t x = b.load(float32, columns > 1 ? Shape{1, columns} : Shape{1});
  b.store(b.reduce(op, b.map(map_op<kernels::Square>, float32, x)), columns > 1 ? Shape{1, 0} : Shape{0});
  return b.program;
}

/// The sum of one op's results in both widths. An op's PTX must stand alone, since it is copied into the kernel.
Program with_op(MapOp op) {
  Builder b(Shape{1 << 10});
  int16_t results[2];
  for (const DType dtype : {float32, bfloat16}) {
    const int16_t x = b.load(dtype, {1});
    const auto operand = [&](int position) { return position < kernels::traits_of(op).arity ? x : none; };
    results[dtype == float32 ? 0 : 1] = b.map(op, dtype, x, operand(1), operand(2), operand(3));
  }
  b.store(b.map(map_op<kernels::Add>, float32, results[0], results[1]), {1});
  return b.program;
}

/// The assembler prints its own complaints.
bool assembles(const std::string& ptx, int capability) {
  const std::string stem = message(testing::TempDir(), "wick_fused_", getpid());
  const std::string source = stem + ".ptx", object = stem + ".cubin";
  std::ofstream(source) << ptx;
  const std::string command =
      message("'" WICK_PTXAS "' --warning-as-error -arch=sm_", capability, " -o '", object, "' '", source, "'");
  const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
  for (const std::string& path : {source, object}) std::remove(path.c_str());
  return status == 0;
}

TEST(PtxOnTheCpu, IsAcceptedByTheAssembler) {
  if (system_driver() == nullptr || access(WICK_PTXAS, X_OK) != 0) GTEST_SKIP() << "needs the CUDA toolkit";
  const std::pair<const char*, Program> programs[] = {
      {"vectors", mixed(512)},
      {"single elements", mixed(33)},
      {"halves", joined(32)},
      {"uneven parts", joined(5)},
      {"short rows", softmax(64, float32)},
      {"held rows", softmax(5000, float32)},
      {"long rows", softmax(4096, bfloat16)},
      {"a total", split_reduction(ReduceOp::mean, 1)},
      {"columns", split_reduction(ReduceOp::min, 64)},
  };
  for (const int capability : {75, 80, 90}) {
    for (const auto& [name, program] : programs) {
      SCOPED_TRACE(message(name, " for sm_", capability));
      ProgramPlan plan{};
      ASSERT_TRUE(plan_program(program, {108, 2048, capability}, plan));
      EXPECT_TRUE(assembles(ptx_of(plan.arguments.code, capability, system_driver()->formula_library()), capability));
    }
  }
}

TEST(PtxOnTheCpu, HasEveryCostlyFormula) {
  if (system_driver() == nullptr || access(WICK_PTXAS, X_OK) != 0) GTEST_SKIP() << "needs the CUDA toolkit";
  for (int position = 0; position < kernels::FloatOps::size; ++position) {
    const auto op = static_cast<MapOp>(position);
    if (!kernels::is_costly(op)) continue;
    ProgramPlan plan{};
    ASSERT_TRUE(plan_program(with_op(op), {108, 2048, 80}, plan));
    EXPECT_TRUE(assembles(ptx_of(plan.arguments.code, 80, system_driver()->formula_library()), 80))
        << kernels::traits_of(op).name;
  }
}

}  // namespace
}  // namespace wick::detail
