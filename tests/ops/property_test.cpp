// Random shapes, layouts, dtypes and chains of ops. Each result is held to the reference, and a GPU's to the CPU's too.

#include <algorithm>
#include <cmath>

#include "tests/ops/property/steps.h"
#include "tests/support/rounds.h"

namespace wick::test::property {
namespace {

using Call = std::function<Tensor(const Tensors&)>;

/// Mostly small. A few fill many blocks of a GPU, or several tasks of the CPU.
Shape draw_sized_shape(Dice& dice) {
  const int64_t most = one_in(40, dice) ? 80'000 : one_of({12, 60, 300, 300, 2500}, dice);
  return draw_shape(is_emulated() ? std::min<int64_t>(most, 2500) : most, dice);
}

DType draw_dtype(Dice& dice) { return one_in(3, dice) ? float32 : one_of(all_dtypes, dice); }

bool is_half(DType dtype) { return dtype == float16 || dtype == bfloat16; }
double last_place(DType dtype) { return dtype == float16 ? 0x1p-10 : dtype == bfloat16 ? 0x1p-7 : 0x1p-23; }

/// `scale` is the size of the numbers that met on the way to the result.
Tolerance tolerance(DType dtype, double scale, bool rounds_often) {
  if (!is_floating_point(dtype)) return {};
  if (dtype == float64) return {0, 1e-11 * scale};
  return {last_place(dtype), scale * (rounds_often && is_half(dtype) ? 4 * last_place(dtype) : 5e-5)};
}

/// `values` as an integer or boolean dtype would hold them.
Values wrapped(Values values, DType dtype) {
  for (double& value : values) {
    if (dtype == boolean) value = value != 0;
    if (dtype == uint8) value = static_cast<uint8_t>(static_cast<int64_t>(value));
    if (dtype == int8) value = static_cast<int8_t>(static_cast<int64_t>(value));
    if (dtype == int16) value = static_cast<int16_t>(static_cast<int64_t>(value));
  }
  return values;
}

bool is_within(const Values& values, double bound) {
  return std::all_of(values.begin(), values.end(), [&](double value) { return std::abs(value) <= bound; });
}

/// Contiguous copies on the CPU, with `widened`, if given, as float64.
Tensors plain_copies(const Tensors& tensors, std::optional<DType> widened = {}) {
  Tensors copies;
  for (const Tensor& each : tensors) {
    copies.push_back(each.to(cpu).to(each.dtype() == widened ? float64 : each.dtype()).contiguous().clone());
  }
  return copies;
}

void expect_what_the_cpu_gives(const Call& call, const Tensors& inputs, const Tensor& actual, Tolerance allowed) {
  const Tolerance both_ways{2 * allowed.relative, 2 * allowed.absolute};
  EXPECT_TRUE(matches(actual, call(plain_copies(inputs)), both_ways)) << "against contiguous inputs on the CPU";
}

/// The op table holds the CPU's gradients in float64 to finite differences. This holds all others to those.
void expect_float64_gradients(const Call& call, const Tensors& inputs, const std::vector<size_t>& chosen,
                              const Tensor& seed) {
  const DType dtype = inputs[chosen[0]].dtype();
  const auto gradients = [&](Tensors operands, const Tensor& seed_there) {
    Tensors leaves;
    for (const size_t i : chosen) leaves.push_back(operands[i] = operands[i].detach().requires_grad_());
    const Tensor output = call(operands);
    return grad({output}, leaves, {.grad_outputs = {seed_there.to(output.dtype())}, .allow_unused = true});
  };
  const Tensors actual = gradients(inputs, seed);
  const Tensors expected = gradients(plain_copies(inputs, dtype), seed.to(cpu).contiguous());
  double scale = 1;
  for (const Tensor& each : expected) scale = each.defined() ? std::max(scale, scale_of(read(each).values)) : scale;
  if (scale > 1e4) return;  // Near float16's overflow.

  const double precision = is_half(dtype) ? 16 * last_place(dtype) : dtype == float32 ? 2e-4 : 1e-10;
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_EQ(actual[i].defined(), expected[i].defined()) << "gradient of input " << chosen[i];
    if (!actual[i].defined()) continue;
    ASSERT_EQ(actual[i].shape(), expected[i].shape()) << "gradient of input " << chosen[i];
    const double terms = 1 + static_cast<double>(seed.numel()) / static_cast<double>(actual[i].numel() + 1);
    ASSERT_TRUE(holds(actual[i], read(expected[i]).values, {0, precision * scale * std::sqrt(terms)}))
        << "gradient of input " << chosen[i] << ", given" << describe({seed});
  }
}

/// Runs `step` on `x` and returns its result, or nothing if that would be too large to hold. The reference starts from
/// the values that `x` really has, so rounding does not add up along a chain.
Tensor checked_step(const Step& step, const Tensor& x, const Array& held, Dice& dice) {
  Tensors inputs{x};
  Arrays arrays{held};
  std::vector<size_t> differentiable{0};
  for (const Argument& other : step.others) {
    if (!other.dtype && other.differentiable) differentiable.push_back(inputs.size());
    inputs.push_back(draw_tensor(other, other.dtype.value_or(x.dtype()), here(), dice));
    arrays.push_back(read(inputs.back()));
  }
  const Array expected = step.expected(arrays);
  if (!is_within(expected.values, is_floating_point(step.gives) ? 6e4 : 1e9)) return {};

  SCOPED_TRACE(step.text + describe(inputs));
  Tensor actual = step.run(inputs);
  const double scale = std::max(scale_of(held.values), scale_of(expected.values));
  const Tolerance allowed = tolerance(step.gives, scale, step.rounds_often);
  EXPECT_EQ(actual.shape(), expected.shape);
  EXPECT_EQ(actual.dtype(), step.gives);
  EXPECT_TRUE(holds(actual, wrapped(expected.values, step.gives), allowed));
  EXPECT_TRUE(holds(x, held.values)) << "the input changed";
  if (here().is_cuda()) expect_what_the_cpu_gives(step.run, inputs, actual, allowed);
  if (is_floating_point(x.dtype()) && step.gives == x.dtype() && !testing::Test::HasFailure()) {
    expect_float64_gradients(step.run, inputs, differentiable, draw_tensor({expected.shape}, step.gives, here(), dice));
  }
  return actual;
}

void run_chain(uint64_t seed, Dice& dice) {
  // The seeds take the kinds of step in turn for the first link, so that a choosy one is not crowded out.
  Tensor x;
  std::optional<Step> step;
  Array held;
  while (!step) {
    const DType dtype = draw_dtype(dice);
    x = draw_tensor({draw_sized_shape(dice)}, dtype, here(), dice);
    held = read(x);
    step = steps()[seed % steps().size()](held, dtype, dice);
  }
  for (int links = 0; links < 4; ++links) {
    x = checked_step(*step, x, held, dice);
    if (!x.defined() || testing::Test::HasFailure()) return;
    held = read(x);
    if (!is_within(held.values, 64) || held.values.size() > 20'000) return;
    step.reset();
    while (!step) step = steps()[dice.below(std::ssize(steps()))](held, x.dtype(), dice);
  }
}

/// The target and the sources are windows on one buffer, all of which is compared, so a stray write shows too.
void write_in_place(uint64_t, Dice& dice) {
  const DType dtype = draw_dtype(dice);
  const Shape shape = draw_sized_shape(dice);
  const Array outline{shape, Values(count_of(shape))};
  const std::optional<Step> step = in_place_steps()[dice.below(std::ssize(in_place_steps()))](outline, dtype, dice);
  if (!step) return;

  std::vector<Window> windows{Window(shape, /*may_repeat=*/false, dice).shifted(dice.below(3))};
  int64_t extent = windows[0].extent();
  for (const Argument& other : step->others) {
    const bool is_alike = other.shape == shape && one_in(2, dice);
    windows.push_back(is_alike ? windows[0].shifted(dice.below(3)) : Window(other.shape, /*may_repeat=*/true, dice));
    extent = std::max(extent, windows.back().extent());
  }
  // Small whole numbers keep the arithmetic exact in every dtype.
  Values model = draw_values({}, dtype == uint8 || dtype == boolean ? dtype : int64, extent + 4, dice);
  const Tensor buffer = values(model, dtype);
  Tensors inputs;
  Arrays arrays;
  for (size_t i = 0; i < windows.size(); ++i) {
    const std::optional<DType> own = i > 0 ? step->others[i - 1].dtype : std::nullopt;
    inputs.push_back(own ? draw_tensor(step->others[i - 1], *own, here(), dice) : windows[i].of(buffer));
    arrays.push_back(own ? read(inputs[i]) : windows[i].of(model));
  }

  SCOPED_TRACE(step->text + describe(inputs));
  const Array expected = step->expected(arrays);
  if (!is_within(expected.values, 128)) return;
  windows[0].write(expected, model);
  step->run(inputs);
  EXPECT_TRUE(holds(buffer, wrapped(model, dtype)));
}

/// The op table gives all operands of a call one layout. Here each has its own.
void run_table_sample(uint64_t seed, Dice& dice) {
  const OpRow& row = op_table()[seed % op_table().size()];
  const int number = dice.below(std::ssize(row.samples));
  const Sample& sample = row.samples[number];
  DType dtype = draw_dtype(dice);
  while (!accepts(row, sample, dtype)) dtype = draw_dtype(dice);
  Tensors inputs;
  std::vector<size_t> differentiable;
  for (const Argument& argument : sample.arguments) {
    if (!argument.dtype && argument.differentiable) differentiable.push_back(inputs.size());
    inputs.push_back(draw_tensor(argument, argument.dtype.value_or(dtype), here(), dice));
  }

  SCOPED_TRACE(row.name + " sample " + std::to_string(number) + describe(inputs));
  const Tensor actual = sample.run(inputs);
  const Tolerance allowed = tolerance(actual.dtype(), scale_of(read(actual).values), /*rounds_often=*/true);
  expect_what_the_cpu_gives(sample.run, inputs, actual, allowed);
  if (is_floating_point(dtype) && actual.dtype() == dtype && !differentiable.empty()) {
    expect_float64_gradients(sample.run, inputs, differentiable, draw_tensor({actual.shape()}, dtype, here(), dice));
  }
}

WICK_SUITE_ON_EACH_DEVICE(Property);

TEST_P(Property, ChainsOfOpsMatchTheReference) { for_each_seed(16 * steps().size(), run_chain); }

TEST_P(Property, WritesInPlaceReadTheirSourcesFirstAndTouchOnlyTheirTarget) { for_each_seed(300, write_in_place); }

TEST_P(Property, NoOpDependsOnTheLayoutOfItsOperands) { for_each_seed(8 * op_table().size(), run_table_sample); }

}  // namespace
}  // namespace wick::test::property
