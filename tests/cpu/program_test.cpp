// Fused programs, which must have the bits of their ops run one by one.

#include "src/backend/problems/program.h"

#include <algorithm>
#include <deque>
#include <random>

#include <wick/wick.h>

#include "kernels/op_facts.h"
#include "tests/cpu/arrays.h"

namespace wick::test {
namespace {

namespace k = kernels;
using detail::Input;
using detail::Program;
using detail::RowFusion;
using Action = Program::Action;
using k::ReduceOp;

WICK_ON_EACH_INSTRUCTION_SET(Programs);

/// Writes a program step by step, and runs each step's op alone to learn what the program must give.
class Script {
 public:
  struct Value {
    int16_t step;
    Input alone;
  };

  /// The last `row_dims` dimensions make a row. In memory, `inner` of the rows lie side by side.
  explicit Script(const Shape& shape, int row_dims = 0, int64_t inner = 1) {
    program_.shape = per_row_ = shape;
    program_.row_dims = row_dims;
    std::fill(per_row_.end() - row_dims, per_row_.end(), 1);
    const int64_t rows = detail::product(per_row_);
    program_.rows = {rows / inner, detail::product(shape) / rows, inner};
  }

  /// The bits of `still` are the dimensions along which the array is broadcast.
  Value load(DType dtype, Layout layout = Layout::contiguous, unsigned still = 0) {
    const View view = sample(program_.shape, dtype, layout, still);
    return {add({.action = Action::load, .dtype = dtype, .array = add_array(view)}, {}), {view}};
  }
  Value load_per_row(DType dtype) {
    return load(dtype, Layout::contiguous, ~0U << (program_.shape.size() - program_.row_dims));
  }

  Value number(double value, DType dtype = float32) {
    return {add({.action = Action::number, .dtype = dtype, .number = value}, {}), {.scalar = value}};
  }

  template <class Op>
  Value map(DType dtype, const std::vector<Value>& operands) {
    DType common = dtype;
    for (const Value& each : operands) common = each.alone.view ? promote_types(common, each.alone.view.dtype) : common;
    const DType computed = common == boolean ? uint8 : detail::wide_dtype(common);
    const auto as_given = [&](const View& view) { return computed == uint8 ? detail::as_numbers(view) : view; };
    std::vector<Input> inputs;
    inputs.reserve(operands.size());
    for (const Value& each : operands) inputs.push_back({as_given(each.alone.view), each.alone.scalar});
    const View out = fresh(dtype);
    cpu_backend().map(k::map_op<Op>, Op::traits.gives_boolean ? out : as_given(out), inputs);
    return {add({.action = Action::map, .dtype = dtype, .op = k::map_op<Op>, .computed = computed}, operands), {out}};
  }

  Value convert(const Value& value, DType dtype) {
    const View out = fresh(dtype);
    cpu_backend().copy(out, value.alone.view);
    return {add({.action = Action::convert, .dtype = dtype}, {value}), {out}};
  }

  Value where(const Value& condition, const Value& if_true, const Value& if_false) {
    const View out = fresh(dtype_of(if_true));
    cpu_backend().where(out, condition.alone.view, if_true.alone, if_false.alone);
    return {add({.action = Action::where, .dtype = out.dtype}, {condition, if_true, if_false}), {out}};
  }

  /// Has the negation of a new array inside the box, and `outside` elsewhere.
  Value paste(const Program::Box& box, const Value& outside, Layout layout = Layout::contiguous, unsigned still = 0) {
    const DType dtype = dtype_of(outside);
    View part = sample(box.size, dtype, layout, still);
    const View out = fresh(dtype);
    outside.alone.view ? cpu_backend().copy(out, outside.alone.view) : cpu_backend().fill(out, outside.alone.scalar);
    View place = out;
    for (int dim = 0; dim < box.size.size(); ++dim) place = detail::narrowed(place, dim, box.start[dim], box.size[dim]);
    cpu_backend().map(k::map_op<k::Neg>, place, std::vector<Input>{{part}});

    const auto index = static_cast<int16_t>(program_.boxes.size());
    program_.boxes.push_back(box);
    part.shape = program_.shape;
    const Value loaded{add({.action = Action::load, .dtype = dtype, .array = add_array(part), .box = index}, {}), {}};
    const DType computed = detail::wide_dtype(dtype);
    const Value inside{
        add({.action = Action::map, .dtype = dtype, .op = k::map_op<k::Neg>, .computed = computed}, {loaded}), {}};
    return {add({.action = Action::choose, .dtype = dtype, .box = index}, {inside, outside}), {out}};
  }

  Value reduce(ReduceOp op, const Value& value) {
    const DType dtype = program_.rows.dtype = dtype_of(value);
    const auto [outer, length, inner, unused] = program_.rows;
    const View by_rows = fresh(dtype), in = fresh(dtype);
    cpu_backend().copy(by_rows, value.alone.view);
    cpu_backend().copy(detail::reshaped(in, {outer, length, inner}),
                       detail::transposed(detail::reshaped(by_rows, {outer, inner, length})));
    const View out = arrays_.emplace_back(per_row_, dtype);
    cpu_backend().reduce(op, detail::reshaped(out, {outer, 1, inner}), detail::reshaped(in, {outer, length, inner}));
    return {add({.action = Action::reduce, .dtype = dtype, .reduction = op}, {value}),
            {detail::broadcast_to(out, program_.shape)}};
  }

  void store(const Value& value, Layout layout = Layout::contiguous) {
    add_store(value, arrays_.emplace_back(program_.shape, dtype_of(value), layout), false);
  }
  void store_per_row(const Value& value) { add_store(value, arrays_.emplace_back(per_row_, dtype_of(value)), true); }
  void store_over(const Value& value, const Value& loaded) {
    add_store(value, *std::ranges::find(arrays_, loaded.alone.view.data, &Array::data), false);
  }

  bool is_taken() const { return cpu_backend().evaluate(program_); }
  RowFusion row_fusion() const { return cpu_backend().row_fusion(cpu, program_.rows); }

  void check() const {
    const int usual = get_num_threads();
    for (const int threads : {1, 3}) {
      set_num_threads(threads);
      for (const Result& each : results_) put(*each.array, each.before);
      EXPECT_TRUE(is_taken());
      for (size_t i = 0; i < results_.size(); ++i) {
        EXPECT_TRUE(results_[i].array->bytes() == results_[i].after)
            << "store " << i << " of " << program_.shape << " differs on " << threads << " threads";
      }
    }
    set_num_threads(usual);
  }

  DType dtype_of(const Value& value) const { return program_.steps[value.step].dtype; }

 private:
  struct Result {
    const Array* array;
    std::string before, after;
  };

  static void put(const Array& array, const std::string& bytes) {
    std::memcpy(array.storage->data(), bytes.data(), bytes.size());
  }

  View fresh(DType dtype) { return arrays_.emplace_back(program_.shape, dtype); }

  View sample(const Shape& shape, DType dtype, Layout layout, unsigned still) {
    Shape own = shape;
    for (int dim = 0; dim < own.size(); ++dim) own[dim] = (still >> dim & 1) != 0 ? 1 : own[dim];
    return detail::broadcast_to(arrays_.emplace_back(Array::sample(own, dtype, layout, arrays_.size() + 1)), shape);
  }

  int16_t add_array(const View& view) {
    program_.arrays.push_back(view);
    return static_cast<int16_t>(program_.arrays.size() - 1);
  }

  int16_t add(Program::Step step, const std::vector<Value>& operands) {
    for (size_t i = 0; i < operands.size(); ++i) step.operands[i] = operands[i].step;
    program_.steps.push_back(step);
    return static_cast<int16_t>(program_.steps.size() - 1);
  }

  void add_store(const Value& value, const Array& array, bool is_per_row) {
    const std::string before = array.bytes();
    View source = value.alone.view;
    source.shape = array.shape;
    cpu_backend().copy(array, source);
    results_.push_back({&array, before, array.bytes()});
    put(array, before);
    const int16_t index = add_array(detail::broadcast_to(array, program_.shape));
    add({.action = Action::store, .dtype = array.dtype, .array = index, .is_per_row = is_per_row}, {value});
  }

  Program program_;
  Shape per_row_;
  std::deque<Array> arrays_;
  std::vector<Result> results_;
};

using Value = Script::Value;

/// A formula of random steps over arrays of any dtypes and layouts.
Value random_formula(Script& script, const Shape& shape, std::mt19937& random) {
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  const auto any_float = [&] { return below(2) == 0 ? float32 : float_dtypes[below(4)]; };
  const auto any_layout = [&] { return below(2) == 0 ? Layout::contiguous : all_layouts[below(3)]; };
  const auto any_still = [&] { return static_cast<unsigned>(below(2) == 0 ? 0 : below(16)); };
  std::vector<Value> values{script.load(any_float(), any_layout())};
  for (int64_t steps = 1 + below(7); steps > 0; --steps) {
    const Value last = values.back(), earlier = values[below(std::ssize(values))];
    const DType dtype = script.dtype_of(last);
    const auto other = [&](DType wanted) {
      const Layout layout = any_layout();
      return script.load(wanted, layout, any_still());
    };
    const auto any_box = [&] {
      Program::Box box{detail::zero_per_dim(shape), shape};
      for (int dim = 0; dim < shape.size(); ++dim) {
        if (below(2) == 0) continue;
        box.start[dim] = below(shape[dim]);
        box.size[dim] = 1 + below(shape[dim] - box.start[dim]);
      }
      return box;
    };
    const std::function<Value()> choices[] = {
        [&] {
          return script.map<k::Add>(dtype, {last, other(all_dtypes[below(std::size(all_dtypes))])});
        },
        [&] {
          return script.map<k::Mul>(dtype, {last, earlier});
        },
        [&] {
          return script.map<k::Sub>(dtype, {script.number(0.1, detail::wide_dtype(dtype)), last});
        },
        [&] { return script.map<k::Tanh>(dtype, {last}); },
        [&] {
          return script.map<k::Lerp>(dtype, {last, earlier, script.map<k::Sigmoid>(dtype, {other(dtype)})});
        },
        [&] { return script.convert(last, any_float()); },
        [&] { return script.where(other(boolean), script.number(0.3, dtype), last); },
        [&] {
          const Value both = script.map<k::Mul>(boolean, {script.map<k::Lt>(boolean, {last, earlier}), other(boolean)});
          return script.where(both, other(dtype), last);
        },
        [&] { return script.paste(any_box(), last, Layout::spaced, any_still()); },
        [&] {
          return script.map<k::Add>(dtype, {last, script.paste(any_box(), script.number(2.7, dtype))});
        }};
    values.push_back(choices[below(std::size(choices))]());
  }
  return values.back();
}

TEST_P(Programs, RandomFormulasHaveTheBitsOfTheirOps) {
  std::mt19937 random(1);
  const Shape shapes[] = {{}, {5}, {4096}, {3, 2100}, {70, 64}, {130, 3, 2}, {37, 3, 41}, {3, 4, 16, 32}, {150, 130}};
  for (const Shape& shape : shapes) {
    for (int round = 0; round < 12; ++round) {
      SCOPED_TRACE(round);
      Script script(shape);
      const Value first = random_formula(script, shape, random), second = random_formula(script, shape, random);
      const Value is_less = script.map<k::Lt>(boolean, {first, second});
      script.store(first, all_layouts[round % 3]);
      script.store(second);
      script.store(is_less);
      script.check();
    }
  }
}

TEST_P(Programs, AStoreInPlaceComesAfterEveryUseOfTheOldValues) {
  for (const DType dtype : {float32, bfloat16}) {
    Script script(Shape{40000});
    const Value a = script.load(dtype), b = script.load(dtype), c = script.load(dtype), d = script.load(dtype);
    const Value new_a = script.map<k::Add>(dtype, {a, b}), new_b = script.map<k::Sub>(dtype, {a, b});
    const Value new_c = script.map<k::Mul>(dtype, {new_a, d});
    script.store_over(new_a, a);
    script.store_over(new_b, b);
    script.store_over(new_c, c);
    script.store_over(c, d);
    script.check();
  }
}

TEST_P(Programs, ManyValuesAtOnceMakeSmallerTilesAndTooManyAreRefused) {
  for (const int count : {30, 80}) {
    Script script(Shape{3000});
    std::vector<Value> values{script.load(float64)};
    while (std::ssize(values) < count) values.push_back(script.map<k::Cube>(float64, {values.front()}));
    Value total = values.front();
    for (const Value& each : values) total = script.map<k::Add>(float64, {total, each});
    script.store(total);
    if (count == 30) script.check();
    EXPECT_EQ(script.is_taken(), count == 30);
  }
}

TEST_P(Programs, ManyNarrowPartsAreLeftToSeparateCopies) {
  for (const int dim : {0, 1}) {
    Script script(Shape{2400, 24});
    Value joined = script.number(0);
    for (int64_t part = 0; part < 24; ++part) {
      joined = script.paste(dim == 0 ? Program::Box{{100 * part, 0}, {100, 24}} : Program::Box{{0, part}, {2400, 1}},
                            joined);
    }
    script.store(joined);
    if (dim == 0) script.check();
    EXPECT_EQ(script.is_taken(), dim == 0);
  }
}

TEST_P(Programs, AReductionHasTheBitsThatItHasAlone) {
  struct Case {
    Shape shape;
    int row_dims;
    int64_t inner;
  };
  const Case cases[] = {{{100003}, 1, 1},     {{301, 7, 35}, 3, 1},     {{2, 70001}, 1, 1},    {{5, 3, 1500}, 1, 1},
                        {{3000, 5}, 1, 1},    {{3, 5}, 1, 1},           {{7, 90, 40}, 1, 1},   {{1100, 70}, 1, 1100},
                        {{3, 50, 37}, 1, 50}, {{2, 3, 200, 170}, 2, 3}, {{9, 4, 5, 3}, 1, 20}, {{12, 6000}, 1, 12}};
  std::mt19937 random(2);
  for (const auto& [shape, row_dims, inner] : cases) {
    for (const DType dtype : {float32, float64, bfloat16}) {
      const ReduceOp ops[] = {ReduceOp::sum, ReduceOp::mean, ReduceOp::sum, ReduceOp::max, ReduceOp::min};
      const ReduceOp op = ops[random() % 5];
      SCOPED_TRACE(testing::Message() << dtype << " with op " << static_cast<int>(op));
      Script script(shape, row_dims, inner);
      const Value scale = script.map<k::Exp>(dtype, {script.load_per_row(dtype)});
      const Value terms =
          script.map<k::Mul>(dtype, {script.convert(random_formula(script, shape, random), dtype), scale});
      const Value result = script.reduce(op, terms), scaled = script.map<k::Div>(dtype, {result, scale});
      script.store_per_row(result);
      script.store(terms);
      script.store_per_row(scaled);
      script.check();
    }
  }
}

TEST_P(Programs, RowsGetTheirResultsBack) {
  for (const Shape& shape : {Shape{700, 3}, Shape{5, 30, 64}, Shape{23, 777}, Shape{3, 20000}}) {
    for (const DType dtype : float_dtypes) {
      SCOPED_TRACE(dtype);
      Script script(shape, 1);
      const Value x = script.load(dtype);
      const Value raised = script.map<k::Exp>(dtype, {script.map<k::Sub>(dtype, {x, script.reduce(ReduceOp::max, x)})});
      const Value total = script.reduce(ReduceOp::sum, raised);
      const Value spread =
          script.map<k::Rsqrt>(dtype, {script.reduce(ReduceOp::mean, script.map<k::Square>(dtype, {x}))});
      const Value shares = script.map<k::Div>(dtype, {raised, total});
      const Value mixed = script.map<k::Lerp>(dtype, {shares, spread, script.load(dtype, Layout::contiguous, 1)});
      const Value logarithm = script.map<k::Log>(dtype, {total});
      script.store(raised);
      script.store_over(mixed, x);
      script.store_per_row(logarithm);
      EXPECT_EQ(script.row_fusion(), RowFusion::whole);
      script.check();
    }
  }
}

TEST_P(Programs, RowsThatDoNotFitInTheCacheGetNoResultsBack) {
  Script script(Shape{2, 40000}, 1);
  const Value x = script.load(float32);
  script.store(script.map<k::Sub>(float32, {x, script.reduce(ReduceOp::mean, x)}));
  EXPECT_EQ(script.row_fusion(), RowFusion::results);
  EXPECT_FALSE(script.is_taken());
}

TEST_P(Programs, AReductionOfAnArrayIsLeftToRunAlone) {
  Script script(Shape{50, 64}, 1);
  script.store_per_row(script.map<k::Neg>(float32, {script.reduce(ReduceOp::sum, script.load(float32))}));
  EXPECT_FALSE(script.is_taken());
}

TEST_P(Programs, ASumOverAPermutedTensorDoesNotDependOnFusion) {
  manual_seed(3);
  const Tensor cube = randn({3000, 5, 6}), slab = randn({40, 300, 4, 4});
  const auto sums = [&] {
    return std::vector{sum(cube.permute({1, 0, 2}) * 3, {2}), sum(slab.permute({0, 1, 3, 2}) * 3, {1}),
                       mean(slab.permute({3, 0, 2, 1}) * 3, {1})};
  };
  const std::vector<Tensor> fused = sums();
  set_fusion(false);
  const std::vector<Tensor> separate = sums();
  set_fusion(true);
  for (size_t i = 0; i < fused.size(); ++i) EXPECT_TRUE(all(fused[i] == separate[i]).item<bool>()) << i;
}

}  // namespace
}  // namespace wick::test
