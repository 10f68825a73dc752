// The kernels that make or move each element on its own, against plain loops.

#include <algorithm>

#include "kernels/ops.h"
#include "kernels/philox.h"
#include "src/cuda/transfer/small_copy.h"
#include "tests/cuda/ops/array.h"

namespace wick::test {
namespace {

using detail::Input;
using kernels::Distribution;
using kernels::map_op;

class Elements : public OnGpu {};
class HugeTensors : public OnRealGpu {};

struct Pairing {
  Layout out, in;
};

/// Between them they reach the vector kernel with its tail and its broadcasts, the strided one and the transpose.
std::vector<Pairing> pairings() {
  return {{{{}}, {{}}},
          {{{4099}}, {{4099}}},
          {{{531}, {}, 1}, {{531}}},
          {{{531}}, {{531}, {}, 3}},
          {{{77}}, {{77}, {0}}},
          {{{77}, {3}}, {{77}, {2}}},
          {{{5, 48}}, {{5, 48}, {0, 1}}},
          {{{5, 48}}, {{5, 48}, {1, 0}}},
          {{{5, 48}}, {{5, 48}, {49, 1}}},
          {{{5, 47}}, {{5, 47}, {48, 1}}},
          {{{3, 5, 32}}, {{3, 5, 32}, {0, 1, 0}}},
          {{{67, 130}}, {{67, 130}, {1, 69}, 1}},
          {{{2, 17, 3, 19}}, {{2, 17, 3, 19}, {17, 1, 34, 102}}},
          {{{2, 2, 2, 3, 2, 2, 2, 2}}, {{2, 2, 2, 3, 2, 2, 2, 2}, {1, 2, 4, 8, 24, 48, 96, 192}}}};
}

void expect_elementwise_ops(DType dtype) {
  for (const Pairing& pairing : pairings()) {
    SCOPED_TRACE(pairing.out.text() + " from " + pairing.in.text());
    const Array a(dtype, pairing.out, scattered(1, 7)), b(dtype, pairing.in, scattered(2, 0, 9));
    const Array out(dtype, pairing.out), less(boolean, pairing.out);
    const Values x = a.values(), y = b.values();

    cuda_backend().copy(out, b);
    EXPECT_TRUE(out.holds(y));
    cuda_backend().map(map_op<kernels::Lt>, less, std::array{Input{b}, Input{a}});
    EXPECT_TRUE(less.holds([&](int64_t i) { return y[i] < x[i]; }));
    cuda_backend().map(map_op<kernels::Sub>, out, std::array{Input{.scalar = 20}, Input{b}});
    EXPECT_TRUE(out.holds([&](int64_t i) { return 20 - y[i]; }));
    cuda_backend().where(out, less, {b}, {.scalar = 99});
    EXPECT_TRUE(out.holds([&](int64_t i) { return y[i] < x[i] ? y[i] : 99; }));
    cuda_backend().map(map_op<kernels::Mul>, a, std::array{Input{a}, Input{b}});
    EXPECT_TRUE(a.holds([&](int64_t i) { return x[i] * y[i]; }));
    cuda_backend().fill(b, 3);
    EXPECT_TRUE(b.holds([](int64_t) { return 3; }));
  }
}

TEST_F(Elements, EveryLayoutAndDtype) {
  for (const DType dtype : number_dtypes) expect_elementwise_ops(dtype);
  for (const DType dtype : {int8, int16}) expect_elementwise_ops(dtype);
}

TEST_F(Elements, LoopsPastTheIndexLimitAreSplit) {
  const LoweredIndexLimit limit(100);
  for (const DType dtype : {uint8, float32}) expect_elementwise_ops(dtype);
}

TEST_F(Elements, LongLoopsAreCutAtTheirRaggedEdges) {
  const Tensor numbers = arange(1531 * 1409, {int32, cuda}), turned = numbers.view({1531, 1409}).t();
  const Tensor on_host = numbers.to(cpu);
  EXPECT_TRUE(equal((-numbers).to(cpu), -on_host));
  EXPECT_TRUE(equal((numbers.view({1409, 1531}) - turned).to(cpu),
                    on_host.view({1409, 1531}) - on_host.view({1531, 1409}).t()));
}

TEST_F(Elements, CastsBetweenAllDtypes) {
  for (const DType from : every_dtype) {
    for (const int64_t offset : {0, 1}) {
      const Array in(from, {{83}, {}, offset}, [](int64_t i) { return static_cast<double>(i) * 2.75; });
      const Values values = in.values();
      for (const DType to : every_dtype) {
        const Array out(to, {{83}});
        cuda_backend().copy(out, in);
        EXPECT_TRUE(out.holds(values)) << "from " << from << " at " << offset;
      }
    }
  }
}

TEST_F(Elements, AScalarBesideHalvesIsNotRoundedFirst) {
  const Array in(float16, {{9}}, [](int64_t) { return 0x1p-10; }), out(float16, {{9}});
  cuda_backend().map(map_op<kernels::Mul>, out, std::array{Input{in}, Input{.scalar = 0x1p20}});
  EXPECT_TRUE(out.holds([](int64_t) { return 1024; }));
}

TEST_F(Elements, FillsStartAndEndAnywhereInAVector) {
  for (const DType dtype : every_dtype) {
    for (const int64_t offset : {0, 1, 7, 15}) {
      for (const int64_t count : {1, 2, 17, 4096}) {
        const Array out(dtype, {{count}, {}, offset});
        cuda_backend().fill(out, 77.3);
        EXPECT_TRUE(out.holds([](int64_t) { return 77.3; })) << count << " from " << offset;
      }
    }
  }
}

TEST_F(Elements, ArangeCountsInIntegersOrDoubles) {
  for (const DType dtype : number_dtypes) {
    const Array out(dtype, {{259}, {}, 1});
    cuda_backend().arange(out, 258, -1);
    EXPECT_TRUE(out.holds([](int64_t i) { return 258 - i; }));
    cuda_backend().arange(out, 2, 0.25);
    EXPECT_TRUE(out.holds([](int64_t i) { return 2 + 0.25 * i; }));
  }
}

/// Element `i` by the rules at the top of philox.h, with the transforms done in double.
double drawn(const kernels::Draw& draw, DType dtype, int64_t i) {
  const bool wide = element_size(dtype) == 8;
  const auto words = kernels::philox(draw.seed, draw.serial, i / (wide ? 2 : 4));
  const auto unit = [&](int64_t at, int bits) {
    if (wide) return std::ldexp(words.wide(at % 2) >> 11, -53);
    return std::ldexp(words.word[at % 4] >> (32 - bits), -bits);
  };
  switch (draw.distribution) {
    case Distribution::uniform: {
      const double value = unit(i, 24);
      if (element_size(dtype) > 2 || value == 0) return value;
      const double spacing = std::ldexp(1, std::ilogb(value) - (dtype == float16 ? 10 : 7));
      return std::floor(value / spacing) * spacing;
    }
    case Distribution::bernoulli:
      return unit(i, 24) < draw.probability ? draw.value : 0;
    case Distribution::normal: {
      const double turn = (unit(i | 1, 24) - 0.5) * 2 * M_PI;
      return std::sqrt(-2 * std::log(1 - unit(i & ~1, 24))) * (i % 2 == 0 ? std::cos(turn) : std::sin(turn));
    }
    case Distribution::integer:
      return kernels::random_integer(words.wide(i % 2), draw.low, draw.count);
    default:
      return kernels::permuted(i, draw.count, kernels::philox(draw.seed, draw.serial, 0));
  }
}

TEST_F(Elements, RandomValuesDependOnlyOnTheDrawAndThePosition) {
  const auto expect_draw = [](Distribution distribution, DType dtype, int64_t count, int64_t offset) {
    const kernels::Draw draw{distribution, 42, 3, -5, static_cast<uint64_t>(count), 0.25, 4};
    const Array out(dtype, {{count}, {}, offset});
    cuda_backend().random(out, draw);
    const double error = distribution != Distribution::normal ? 0 : 3 * rounding_of(dtype).absolute;
    EXPECT_TRUE(out.holds([&](int64_t i) { return drawn(draw, dtype, i); }, {error, error}))
        << "distribution " << static_cast<int>(distribution) << " from " << offset;
  };
  for (const int64_t offset : {0, 1}) {
    for (const DType dtype : float_dtypes) {
      for (const auto kind : {Distribution::uniform, Distribution::normal, Distribution::bernoulli}) {
        expect_draw(kind, dtype, 1031, offset);
      }
    }
    for (const auto kind : {Distribution::integer, Distribution::permutation}) expect_draw(kind, int64, 1031, offset);
  }
  expect_draw(Distribution::normal, float32, 600'001, 0);
}

TEST_F(Elements, SmallCopiesTakeAnyAlignmentAndLength) {
  for (const int64_t offset : {0, 1, 4}) {
    for (const size_t bytes : {size_t{1}, size_t{15}, size_t{255}, size_t{4099}, detail::small_copy_limit}) {
      const Formula content = scattered(1, 0, 256);
      const Array from(uint8, {{bytes}}, content), copied(uint8, {{bytes}, {}, offset});
      {
        detail::Launch launch(cuda);
        launch.reads(from);
        launch.writes(copied);
        detail::copy_small(launch, copied.data, from.data, bytes);
      }
      EXPECT_TRUE(copied.holds(content)) << bytes << " to " << offset;
    }
  }
}

TEST_F(Elements, RowsAreGatheredAndScatteredInItemsOfEverySize) {
  const int64_t chosen[] = {4, 0, 6, 2, 5};
  for (const DType dtype : number_dtypes) {
    for (const Layout& layout : std::vector<Layout>{{{7, 48}}, {{7, 6}}, {{7, 8}, {}, 1}, {{7, 8}, {9, 1}}, {{7, 1}}}) {
      SCOPED_TRACE(layout.text());
      const int64_t width = layout.shape[1];
      const Array table(dtype, layout, scattered(1, 0, 100)), rows(dtype, {{5, width}});
      const Array index(int64, {{5, width}, {1, 0}}, [&](int64_t i) { return chosen[i / width]; });
      const Values values = table.values();
      cuda_backend().gather(rows, table, 0, index);
      EXPECT_TRUE(rows.holds([&](int64_t i) { return values[chosen[i / width] * width + i % width]; }));

      cuda_backend().fill(table, 0);
      cuda_backend().scatter(detail::ScatterOp::assign, table, rows, 0, index);
      EXPECT_TRUE(table.holds([&](int64_t i) { return std::ranges::count(chosen, i / width) * values[i]; }));
    }
  }
}

TEST_F(Elements, ScatterAddsEveryRepeatedIndex) {
  for (const DType dtype : number_dtypes) {
    const Formula amount = scattered(1, 0, 3), place = scattered(2, 0, 5);
    const Array out(dtype, {{3, 5}, {}, 1}, [](int64_t) { return 1; });
    const Array in(dtype, {{3, 300}, {1, 3}}, amount), index(int64, {{3, 300}}, place);
    Values expected(15, 1);
    for (int64_t i = 0; i < 900; ++i) expected[i / 300 * 5 + static_cast<int>(place(i))] += amount(i);
    cuda_backend().scatter(detail::ScatterOp::add, out, in, 1, index);
    EXPECT_TRUE(out.holds(expected));
  }
}

TEST_F(Elements, ABadIndexIsReportedAndTouchesNothing) {
  for (const int bad : {-1, 3}) {
    const Array table(float32, {{3}}, [](int64_t i) { return 10 + i; }), listed(float32, {{2}});
    const Array index(int64, {{2}}, [&](int64_t i) { return i == 0 ? 2 : bad; });
    const std::string value = std::to_string(bad);
    cuda_backend().gather(listed, table, 0, index);
    EXPECT_TRUE(throws(ErrorKind::index, {"gather", value}, [&] { listed.values(); }));
    EXPECT_TRUE(listed.holds(Values{12, 0}));
    cuda_backend().scatter(detail::ScatterOp::add, table, listed, 0, index);
    EXPECT_TRUE(throws(ErrorKind::index, {"scatter", value}, [&] { table.values(); }));
    EXPECT_TRUE(table.holds(Values{10, 11, 24}));
  }
}

/// One step of PyTorch's rule on a parameter, its gradient and its moments.
void step(const kernels::UpdateSettings& s, double& param, double grad, double& first, double& second) {
  if (s.rule == kernels::UpdateRule::sgd) {
    grad += s.weight_decay * param;
    if (s.beta1 != 0) first = s.beta1 * first + grad;
    param -= s.lr * (s.beta1 == 0 ? grad : s.nesterov ? grad + s.beta1 * first : first);
    return;
  }
  first += (1 - s.beta1) * (grad - first);
  second += (1 - s.beta2) * (grad * grad - second);
  const double spread = std::sqrt(second / (1 - std::pow(s.beta2, s.step))) + s.eps;
  param -= s.lr * (s.weight_decay * param + first / (1 - std::pow(s.beta1, s.step)) / spread);
}

void expect_update(const kernels::UpdateSettings& settings, DType dtype, int parameters) {
  const int used = settings.rule == kernels::UpdateRule::adamw ? 4 : settings.beta1 != 0 ? 3 : 2;
  std::vector<Array> arrays;
  std::vector<detail::UpdateSlot> slots(parameters);
  for (int slot = 0; slot < parameters; ++slot) {
    slots[slot].count = slot == 1 ? 2500 : 1 + 7 * slot % 40;
    for (int i = 0; i < used; ++i) {
      const DType own = i < 2 || dtype == float64 ? dtype : float32;  // Moments never have 16 bits.
      arrays.emplace_back(own, Layout{{slots[slot].count}, {}, slot % 7 == i + 2}, scattered(4 * slot + i));
      slots[slot].data[i] = arrays.back().data;
      slots[slot].storage[i] = arrays.back().storage;
    }
  }
  cuda_backend().update(cuda, dtype, slots, settings);
  for (int slot = 0; slot < parameters; ++slot) {
    Values expected[4];
    for (int i = 0; i < 4; ++i) expected[i] = tabulate(slots[slot].count, scattered(4 * slot + i));
    for (int64_t i = 0; i < slots[slot].count; ++i) {
      step(settings, expected[0][i], expected[1][i], expected[2][i], expected[3][i]);
    }
    for (int i = 0; i < used; ++i) {
      EXPECT_TRUE(arrays[slot * used + i].holds(expected[i], rounding_of(dtype))) << "slot " << slot << " array " << i;
    }
  }
}

TEST_F(Elements, OptimizersUpdateAnyNumberOfParameters) {
  const kernels::UpdateSettings all[] = {{kernels::UpdateRule::sgd, false, false, 0.1},
                                         {kernels::UpdateRule::sgd, true, false, 0.1, 0.2, 0.9},
                                         {kernels::UpdateRule::adamw, false, false, 0.1, 0.2, 0.9, 0.999, 1e-8, 3}};
  for (const auto& settings : all) {
    for (const DType dtype : float_dtypes) {
      for (const int parameters : {6, 17}) expect_update(settings, dtype, parameters);
    }
    expect_update(settings, float32, 100);
    const LoweredIndexLimit limit(100);
    expect_update(settings, float32, 6);
  }
}

TEST_F(HugeTensors, ABroadcastAddPassesTwoToThe31) {
  const Tensor sums = ones({65536, 1}, {uint8, cuda}) + ones({1, 32769}, {uint8, cuda});
  EXPECT_EQ(sums.numel(), 2'147'549'184);
  EXPECT_EQ(sums[65535][32768].item<int64_t>(), 2);
  EXPECT_EQ(sum(sums).item<int64_t>(), 4'295'098'368);
}

TEST_F(HugeTensors, InPlaceFormulasPassTwoToThe31) {
  const Tensor x = ones({(int64_t{1} << 31) + 7}, {bfloat16, cuda});
  x[-1] = 4;
  x.addcmul_(x, x, 2).clamp_(0, 30);
  EXPECT_EQ(x[-1].item<int>(), 30);
  EXPECT_EQ(sum(x == 3).item<int64_t>(), x.numel() - 1);
}

TEST_F(HugeTensors, CastsAndPositionsPassTwoToThe32) {
  const int64_t count = (int64_t{1} << 32) + 5;
  const Tensor flags = zeros({count}, {boolean, cuda});
  flags[count - 2].fill_(true);
  EXPECT_EQ(argmax(flags.to(uint8)).item<int64_t>(), count - 2);
}

TEST_F(HugeTensors, ARowPastTwoToThe31IsGathered) {
  const Tensor table = zeros({262144, 8960}, {uint8, cuda});
  table[255999].fill_(3);
  EXPECT_EQ(sum(index_select(table, 0, full({1}, 255999, {int64, cuda}))).item<int64_t>(), 3 * 8960);
}

}  // namespace
}  // namespace wick::test
