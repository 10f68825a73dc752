// Runs the op table: values, dtypes, layouts and gradients of every op, on every device.

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

#include "tests/ops/op_table.h"
#include "tests/support/derivatives.h"
#include "tests/support/paging.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

using reference::Array;
using reference::Arrays;
using reference::Values;

enum class Layout { contiguous, misaligned, stepped, reversed, repeated };
constexpr Layout layouts[] = {Layout::contiguous, Layout::misaligned, Layout::stepped, Layout::reversed,
                              Layout::repeated};
constexpr const char* layout_names[] = {"contiguous", "misaligned", "stepped", "reversed", "repeated"};

/// A tensor that holds `array` in that layout. The gaps hold a value that would spoil any result that read them.
Tensor lay_out(const Array& array, DType dtype, Device device, Layout layout) {
  const Shape& shape = array.shape;
  const Tensor plain = tensor(array.values).to(dtype).reshape(shape);
  if (layout == Layout::contiguous || shape.empty() || array.values.empty()) return plain.to(device).detach();
  if (layout == Layout::repeated) return plain.slice(0, 0, 1).clone().to(device).expand(shape).detach();
  if (layout == Layout::reversed) {
    Dims order;
    for (int d = 0; d < shape.size(); ++d) order.insert(0, d);
    return plain.permute(order).contiguous().to(device).permute(order).detach();
  }
  const int step = layout == Layout::stepped ? 2 : 1;
  const auto window = [&](const Tensor& buffer) { return buffer.slice(0, 1, -1, step).view(shape); };
  const Tensor buffer = full({plain.numel() * step + 2}, dtype == boolean ? 1 : 99, dtype);
  window(buffer).copy_(plain);
  return window(buffer.to(device)).detach();
}

/// Random values that `dtype` holds exactly, so that the reference starts from the same numbers.
Array draw(const Argument& argument, DType dtype, Layout layout, Dice& dice) {
  const Array array = reference::generate(argument.shape, [&](const Shape&) -> double {
    const double value = dice.between(argument.low, argument.high);
    if (dtype == boolean) return dice.below(2);
    if (dtype == uint8) return std::round(std::abs(value));
    if (!is_floating_point(dtype)) return static_cast<double>(std::lround(value));
    if (dtype == float64) return value;
    return dtype == float32 ? static_cast<float>(value) : std::round(value * 64) / 64;
  });
  return reference::generate(array.shape, [&](Shape position) {
    if (layout == Layout::repeated && !position.empty()) position[0] = 0;
    return array.at(position);
  });
}

/// One sample with its inputs drawn.
struct Trial {
  const Sample& sample;
  DType dtype;
  Layout layout;
  Arrays inputs;

  Trial(const Sample& sample, DType dtype, Layout layout) : sample(sample), dtype(dtype), layout(layout) {
    Dice dice(static_cast<int>(dtype) * 10 + static_cast<int>(layout));
    for (const Argument& argument : sample.arguments) {
      inputs.push_back(draw(argument, argument.dtype.value_or(dtype), layout, dice));
    }
  }

  Tensors tensors(Device device) const {
    Tensors result;
    for (size_t i = 0; i < inputs.size(); ++i) {
      result.push_back(lay_out(inputs[i], sample.arguments[i].dtype.value_or(dtype), device, layout));
    }
    return result;
  }

  bool is_differentiable(size_t i) const { return !sample.arguments[i].dtype && sample.arguments[i].differentiable; }

  /// The gradient of each differentiable input, given the result's. Others are undefined.
  Tensors gradients(Device device, const Array& seed) const {
    const Tensors leaves = tensors(device);
    for (size_t i = 0; i < leaves.size(); ++i) {
      if (is_differentiable(i)) leaves[i].requires_grad_();
    }
    sample.run(leaves).backward(lay_out(seed, dtype, device, layout));
    Tensors result;
    for (const Tensor& input : leaves) result.push_back(input.grad());
    return result;
  }

  std::string describe(const OpRow& row) const {
    std::string text = row.name + " sample " + std::to_string(&sample - row.samples.data()) + ", " + to_string(dtype) +
                       ", " + layout_names[static_cast<int>(layout)];
    for (const Array& input : inputs) text += " " + to_string(input.shape);
    return text;
  }
};

/// `values` after the wrapping or overflow that storing them as `dtype` brings.
Values stored_as(DType dtype, Values values) {
  for (double& value : values) {
    if (dtype == boolean) value = value != 0;
    if (dtype == uint8) value = static_cast<uint8_t>(static_cast<int64_t>(value));
    if (dtype == int8) value = static_cast<int8_t>(static_cast<int64_t>(value));
    if (dtype == int16) value = static_cast<int16_t>(static_cast<int64_t>(value));
    if (dtype == float32 && std::abs(value) > std::numeric_limits<float>::max()) value *= inf;
  }
  return values;
}

/// 16-bit floats are computed in float32 and rounded once, so they may be off by one unit in the last place.
Tolerance tolerance(const OpRow& row, DType dtype) {
  const double float32_noise = row.elementwise ? 2e-6 : 1e-4;
  if (dtype == float16) return {0x1p-10, float32_noise};
  if (dtype == bfloat16) return {0x1p-7, float32_noise};
  if (dtype == float32) return {1e-5, float32_noise};
  return dtype == float64 ? Tolerance{1e-12, 1e-12} : Tolerance{};
}

void expect_reference_result(const OpRow& row, const Trial& trial, Device device) {
  SCOPED_TRACE(trial.describe(row));
  const Tensors inputs = trial.tensors(device);
  const Tensor actual = trial.sample.run(inputs);
  const Array expected = trial.sample.expected(trial.inputs);
  const DType dtype = result_dtype(row.gives, trial.dtype);
  ASSERT_EQ(actual.shape(), expected.shape);
  ASSERT_EQ(actual.dtype(), dtype);
  ASSERT_EQ(actual.device(), device);
  ASSERT_TRUE(holds(actual, stored_as(dtype, expected.values), tolerance(row, dtype)));
  if (trial.dtype != float32) return;
  for (size_t i = 0; i < inputs.size(); ++i) ASSERT_TRUE(holds(inputs[i], trial.inputs[i].values)) << "input changed";
}

/// Float32 meets every layout in every sample. The other dtypes take the layouts in turn.
void check_values(const OpRow& row, Device device) {
  size_t turn = 0;
  for (const Sample& sample : row.samples) {
    for (const Layout layout : layouts) expect_reference_result(row, {sample, float32, layout}, device);
    for (const DType dtype : all_dtypes) {
      const Layout layout = layouts[turn++ % std::size(layouts)];
      if (dtype == float32 || !takes(row, dtype) || (dtype == boolean && sample.has_number)) continue;
      expect_reference_result(row, {sample, dtype, layout}, device);
    }
  }
}

void check_refused_dtypes(const OpRow& row, Device device) {
  const Sample& sample = row.samples[0];
  for (const DType dtype : all_dtypes) {
    if (takes(row, dtype)) continue;
    const Tensors inputs = Trial(sample, dtype, Layout::contiguous).tensors(device);
    const std::string name = row.name.starts_with("reduce_") ? row.name.substr(7) : row.name;
    EXPECT_REFUSED(sample.run(inputs), dtype, name, to_string(dtype));
  }
}

void check_special_values(const OpRow& row, Device device) {
  const Values special{0, -0.0, 1, -1, 0.5, -2.5, 3, 20, -20, 200, -200, 0x1p-60, 0x1p40, inf, -inf, nan};
  const auto count = static_cast<int64_t>(special.size());
  for (const DType dtype : {float32, float64}) {
    Trial trial(row.samples[0], dtype, Layout::contiguous);
    trial.inputs[0] = {{count}, special};
    if (trial.inputs.size() > 1) trial.inputs[1] = {{count, 1}, special};
    expect_reference_result(row, trial, device);
  }
}

/// The slope of `seed` · result along one element of one input, by central differences of the reference.
double slope(const Trial& trial, const Array& seed, size_t input, size_t element) {
  constexpr double step = 1e-6;
  Arrays inputs = trial.inputs;
  inputs[input].values[element] += step;
  const Values above = trial.sample.expected(inputs).values;
  inputs[input].values[element] -= 2 * step;
  const Values below = trial.sample.expected(inputs).values;
  double change = 0;
  for (size_t i = 0; i < above.size(); ++i) change += seed.values[i] * (above[i] - below[i]);
  return change / (2 * step);
}

Array draw_seed(const Trial& trial) {
  Dice dice(1000);
  return draw({trial.sample.expected(trial.inputs).shape}, trial.dtype, trial.layout, dice);
}

void expect_finite_differences(const Trial& trial, Device device) {
  const Array seed = draw_seed(trial);
  const Tensors gradients = trial.gradients(device, seed);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!trial.is_differentiable(i)) continue;
    ASSERT_EQ(gradients[i].shape(), trial.inputs[i].shape) << "input " << i;
    const Values actual = gradients[i].to_vector<double>();
    // Each slope runs the reference twice, so large inputs are only probed.
    const size_t stride = actual.size() <= 64 && seed.values.size() <= 64 ? 1 : actual.size() / 4 + 1;
    for (size_t element = 0; element < actual.size(); element += stride) {
      const double expected = slope(trial, seed, i, element);
      ASSERT_NEAR(actual[element], expected, 1e-6 * (1 + std::abs(expected))) << "input " << i << "[" << element << "]";
    }
  }
}

/// Narrow dtypes are too coarse for differences, so their gradients are held to the CPU's in float64.
void expect_float64_gradients(const Trial& trial, Device device) {
  const Array seed = draw_seed(trial);
  Trial exact = trial;
  exact.dtype = float64;
  const Tensors actual = trial.gradients(device, seed), expected = exact.gradients(cpu, seed);
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!trial.is_differentiable(i)) continue;
    ASSERT_EQ(actual[i].dtype(), trial.dtype);
    ASSERT_EQ(actual[i].device(), device);
    const Values values = expected[i].to_vector<double>();
    double scale = 1;
    for (const double value : values) scale = std::fmax(scale, std::abs(value));
    const double precision = trial.dtype == float32 ? 1e-5 : trial.dtype == float16 ? 0x1p-7 : 0x1p-4;
    ASSERT_TRUE(holds(actual[i], values, {0, precision * scale})) << "input " << i;
  }
}

void check_gradients(const OpRow& row, Device device) {
  size_t turn = 0;
  for (const Sample& sample : row.samples) {
    // Repeated values would tie in a maximum, where differences say nothing.
    const Trial wide(sample, float64, layouts[turn % 4]);
    const Trial narrow(sample, float_dtypes[(turn + 2) % 3], layouts[turn % 5]);
    ++turn;
    {
      SCOPED_TRACE(wide.describe(row));
      expect_finite_differences(wide, device);
    }
    SCOPED_TRACE(narrow.describe(row));
    expect_float64_gradients(narrow, device);
  }
}

/// An op either has higher derivatives, or says that it has none. The emulator is too slow for the third.
void check_higher_derivatives(const OpRow& row, Device device) {
  size_t turn = 0;
  bool refuses = false;
  for (const Sample& sample : row.samples) {
    const Trial trial(sample, float64, layouts[turn++ % 4]);
    SCOPED_TRACE(trial.describe(row));
    const Tensors inputs = trial.tensors(device);
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i].requires_grad_(trial.is_differentiable(i));
    try {
      expect_derivatives(sample.run, inputs, device.is_cpu() ? 3 : 2);
    } catch (const Error& error) {
      ASSERT_NE(std::string(error.what()).find("has no second derivative"), std::string::npos) << error.what();
      refuses = true;
    }
  }
  // docs/derivatives.md lists these too.
  const std::set<std::string> first_order_only{"cdist", "ctc_loss",     "cumprod", "grid_sample",
                                               "gru",   "logcumsumexp", "lstm",    "scatter_reduce"};
  EXPECT_EQ(refuses, first_order_only.contains(row.name));
}

void check_no_gradient(const OpRow& row, Device device) {
  const Tensors inputs = Trial(row.samples[0], float32, Layout::contiguous).tensors(device);
  inputs[0].requires_grad_();
  EXPECT_FALSE(row.samples[0].run(inputs).requires_grad());
}

/// Overwriting a result reaches an input only for `dropout`, as declared. The rows of `split` and its like join their
/// views into a copy.
void check_aliasing(const OpRow& row, Device device) {
  std::string aliasing;
  for (const Sample& sample : row.samples) {
    const Trial trial(sample, float32, Layout::contiguous);
    const Tensors inputs = trial.tensors(device);
    sample.run(inputs).fill_(77);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!holds(inputs[i], trial.inputs[i].values)) aliasing = trial.describe(row);
    }
  }
  EXPECT_EQ(!aliasing.empty(), row.name == "dropout") << aliasing;
}

/// Only the ops whose declarations say so wait, once a first call has loaded their kernels and got their memory.
void check_waiting(const OpRow& row, Device device) {
  std::string waiting;
  for (const Sample& sample : row.samples) {
    const Tensors inputs = Trial(sample, float32, Layout::contiguous).tensors(device);
    sample.run(inputs);
    gpu::synchronize(device);
    try {
      const NoHostWait guard;
      sample.run(inputs);
    } catch (const Error& error) {
      ASSERT_EQ(error.kind(), ErrorKind::host_wait) << error.what();
      waiting = error.what();
    }
  }
  const bool may_wait =
      std::set<std::string>{"allclose", "batched_nms", "bincount", "equal", "masked_select", "nms", "nonzero", "unique"}
          .contains(row.name);
  // Real hardware may have a small result ready before the host asks for it.
  if (may_wait && !gpu_is_fake()) return;
  EXPECT_EQ(!waiting.empty(), may_wait) << waiting;
}

/// Its operands are at home when the op is called, and so is all that it has saved when the backward pass begins.
void check_paging(const OpRow& row, Device device) {
  use_deterministic_algorithms(true);
  for (const Sample& sample : row.samples) {
    const Trial trial(sample, takes(row, float32) ? float32 : int64, Layout::contiguous);
    SCOPED_TRACE(trial.describe(row));
    const auto run = [&](bool pages) {
      const Tensors inputs = trial.tensors(cpu);
      pages ? offload(inputs, device) : move_to(inputs, device);
      for (size_t i = 0; i < inputs.size(); ++i) inputs[i].requires_grad_(trial.is_differentiable(i));
      Tensors results{sample.run(inputs)};
      page_all_out();
      if (results[0].requires_grad()) results[0].backward(ones_like(results[0]));
      page_all_out();
      for (const Tensor& input : inputs) results.push_back(input.grad().defined() ? input.grad() : input);
      return results;
    };
    const Tensors resident = run(false), paged = run(true);
    for (size_t i = 0; i < resident.size(); ++i) EXPECT_TRUE(matches(paged[i], resident[i])) << "result " << i;
  }
  use_deterministic_algorithms(false);
}

using Check = void (*)(const OpRow&, Device);

class RowTest : public testing::Test {
 public:
  RowTest(Check check, const OpRow& row, Device device) : check_(check), row_(row), device_(device) {}

 private:
  void SetUp() override {
    if (device_.is_cuda()) need_gpu();
  }
  void TestBody() override { check_(row_, device_); }

  Check check_;
  const OpRow& row_;
  Device device_;
};

/// Registers `suite.op/cpu` and `suite.op/cuda`.
void add_tests(const char* suite, Check check, const OpRow& row, std::initializer_list<Device> devices = {cpu, cuda}) {
  for (const Device device : devices) {
    const std::string name = row.name + (device.is_cpu() ? "/cpu" : "/cuda");
    testing::RegisterTest(suite, name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                          [=, &row] { return new RowTest(check, row, device); });
  }
}

[[maybe_unused]] const bool registered = [] {
  for (const OpRow& row : op_table()) {
    add_tests("MatchesReference", check_values, row);
    if (row.takes != Takes::all) add_tests("RefusesOtherDtypes", check_refused_dtypes, row);
    add_tests("AliasesAsDeclared", check_aliasing, row);
    add_tests("WaitsAsDeclared", check_waiting, row, {cuda});
    add_tests("GivesTheSameWhenPaged", check_paging, row, {cuda});
    if (row.elementwise) add_tests("HandlesSpecialValues", check_special_values, row);
    if (is_floating_point(result_dtype(row.gives, float32))) {
      add_tests("GradientMatchesDifferences", check_gradients, row);
      // The samples of `bernoulli` lie at the ends of its domain, and differences would step outside.
      if (row.name != "bernoulli") add_tests("HigherDerivativesMatchDifferences", check_higher_derivatives, row);
    } else {
      add_tests("RecordsNoGradient", check_no_gradient, row);
    }
  }
  return true;
}();

TEST(OpTable, HasOneRowForEachDeclaredOp) {
  std::vector<std::string> declared;
  std::istringstream names(WICK_DECLARED_OPS);
  for (std::string name; std::getline(names, name, ',');) declared.push_back(name);
  for (const std::string& name : declared) {
    const auto is_its_row = [&](const OpRow& row) { return row.name == name && !row.samples.empty(); };
    EXPECT_EQ(std::count_if(op_table().begin(), op_table().end(), is_its_row), 1) << name << " in op_table.cpp";
  }
  for (const OpRow& row : op_table()) {
    EXPECT_NE(std::find(declared.begin(), declared.end(), row.name), declared.end()) << row.name << " in ops.h";
  }
}

TEST(OpTable, LayoutsAreWhatTheyClaim) {
  const Array array{{2, 3}, {1, 2, 3, 1, 2, 3}};
  const Shape strides[] = {{3, 1}, {3, 1}, {6, 2}, {1, 2}, {0, 1}};
  for (const Layout layout : layouts) {
    const Tensor x = lay_out(array, float32, cpu, layout);
    EXPECT_TRUE(holds(x, array.values));
    EXPECT_EQ(x.strides(), strides[static_cast<int>(layout)]);
  }
  EXPECT_EQ(reinterpret_cast<uintptr_t>(lay_out(array, float32, cpu, Layout::misaligned).data<float>()) % 16, 4U);
}

TEST(Comparer, FailsOnANanOrAnInfinityOnOneSide) {
  const Tolerance loose{1e9, 1e9};
  for (const double odd : {nan, inf, -inf}) {
    EXPECT_TRUE(holds(tensor({1.0, odd}), {1, odd}));
    EXPECT_FALSE(holds(tensor({1.0, odd}), {1, 2}, loose));
    EXPECT_FALSE(holds(tensor({1.0, 2.0}), {1, odd}, loose));
    EXPECT_FALSE(matches(tensor({odd}), tensor({2.0}), loose));
  }
  EXPECT_FALSE(holds(tensor({inf}), {-inf}, loose));
  EXPECT_FALSE(holds(tensor({inf}), {nan}, loose));
}

TEST(Comparer, KeepsToItsTolerance) {
  EXPECT_FALSE(holds(tensor({1 + 0x1p-52}), {1}));
  EXPECT_TRUE(holds(tensor({101.0}), {100}, {.relative = 0.02}));
  EXPECT_FALSE(holds(tensor({103.0}), {100}, {.relative = 0.02}));
  EXPECT_TRUE(holds(tensor({-0.5}), {0}, {.absolute = 0.6}));
  EXPECT_FALSE(holds(tensor({-0.5}), {0}, {.absolute = 0.4}));
}

TEST(Comparer, SeesCountsShapesDtypesAndLargeIntegers) {
  EXPECT_FALSE(holds(ones({2}), {1}));
  EXPECT_FALSE(holds(ones({0}), {1}));
  EXPECT_TRUE(matches(ones({2}), ones({2})));
  EXPECT_FALSE(matches(ones({2}), ones({1, 2})));
  EXPECT_FALSE(matches(ones({2}), ones({2}, float64)));
  EXPECT_FALSE(matches(tensor({int64_t{1} << 60}), tensor({(int64_t{1} << 60) + 1})));
}

TEST(Comparer, WantsTheErrorsKindAndEveryWord) {
  const auto fail = [] { throw Error(ErrorKind::shape, "add: [2] and [3]"); };
  EXPECT_TRUE(throws(ErrorKind::shape, {"add", "[3]"}, fail));
  EXPECT_FALSE(throws(ErrorKind::dtype, {"add"}, fail));
  EXPECT_FALSE(throws(ErrorKind::shape, {"add", "[4]"}, fail));
  EXPECT_FALSE(throws(ErrorKind::shape, {}, [] {}));
}

}  // namespace
}  // namespace wick::test
