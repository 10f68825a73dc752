// A loop that reads or writes a tensor a row at a time must cost the backward pass those rows alone. Otherwise each
// step makes a whole gradient, which shows in the count of live bytes as a second one beside the first.

#include <functional>

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

constexpr int64_t rows = 64, width = 512, steps = 4;

/// Runs `work`. On a GPU, which counts its bytes, expects it to hold only one more tensor of all the rows at any time.
void expect_one_whole_gradient(const std::function<void()>& work) {
  if (here().is_cpu()) return work();
  gpu::synchronize();  // A pending tensor has no memory yet.
  gpu::reset_peak_memory_stats();
  const size_t before = gpu::memory_stats().device.live;
  work();
  gpu::synchronize();
  EXPECT_LT(gpu::memory_stats().device.peak_live - before, rows * width * sizeof(float) * 3 / 2);
}

using Read = std::function<Tensor(const Tensor& x, int64_t row)>;

void check_reads(const std::vector<Read>& reads) {
  const Tensor expected = zeros({rows, width}, here());
  for (int64_t t = 0; t < steps; ++t) expected[t] = t + 1;
  for (size_t i = 0; i < reads.size(); ++i) {
    SCOPED_TRACE(i);
    const Tensor x = zeros({rows, width}, here()).requires_grad_();
    Tensor loss = zeros({}, here());
    for (int64_t t = 0; t < steps; ++t) loss = loss + sum(reads[i](x, t)) * (t + 1);
    expect_one_whole_gradient([&] { loss.backward(); });
    EXPECT_TRUE(matches(x.grad(), expected));
  }
}

/// Each write leaves `h` in a row that held zeros.
using Write = std::function<void(const Tensor& out, int64_t row, const Tensor& h)>;

void check_writes(const std::vector<Write>& writes) {
  for (size_t i = 0; i < writes.size(); ++i) {
    SCOPED_TRACE(i);
    const Tensor h = ones({width}, here()).requires_grad_(), out = zeros({rows, width}, here());
    const Tensor seed = counting({rows, 1}).expand({rows, width});
    expect_one_whole_gradient([&] {
      for (int64_t t = 0; t < steps; ++t) writes[i](out, t, h * t);
      out.backward(seed);
    });
    EXPECT_HOLDS(out.select(1, 0).slice(0, 0, steps + 1), 0, 1, 2, 3, 0);
    EXPECT_TRUE(matches(h.grad(), full({width}, 1.f + 4 + 9)));
  }
}

WICK_SUITE_ON_EACH_DEVICE(LoopOverRows);

TEST_P(LoopOverRows, ReadsThroughAnyViews) {
  check_reads({
      [](const Tensor& x, int64_t t) { return x[t]; },
      [](const Tensor& x, int64_t t) { return unbind(x)[t]; },
      [](const Tensor& x, int64_t t) { return chunk(x, rows)[t].t(); },
      [](const Tensor& x, int64_t t) { return split(x.flatten(), width)[t]; },
      [](const Tensor& x, int64_t t) {
        return x.t()[{range(), t}];
      },
      [](const Tensor& x, int64_t t) {
        return x.view({2, rows / 2, width})[0][t];
      },
      [](const Tensor& x, int64_t t) {
        return x.expand({2, rows, width}).select(1, t) / 2;
      },
  });
}

TEST_P(LoopOverRows, WritesThroughAnyViews) {
  std::vector<Tensor> taken_first;
  check_writes({
      [](const Tensor& out, int64_t t, const Tensor& h) { out[t] = h; },
      [](const Tensor& out, int64_t t, const Tensor& h) { out[t] += h; },
      [](const Tensor& out, int64_t t, const Tensor& h) {
        out.t()[{range(), t}] += h;
      },
      [](const Tensor& out, int64_t t, const Tensor& h) { out[t].fill_(0.5).mul_(h).mul_(2); },
      [](const Tensor& out, int64_t t, const Tensor& h) { out[t] = h + out[rows - 1]; },
      [&](const Tensor& out, int64_t t, const Tensor& h) {
        if (t == 0) taken_first = unbind(out);
        taken_first[t].add_(h);
      },
  });
}

TEST_P(LoopOverRows, ReadsByIndex) {
  check_reads({
      [](const Tensor& x, int64_t t) -> Tensor { return x[integers({t})]; },
      [](const Tensor& x, int64_t t) -> Tensor {
        return x.index({integers({t}), arange(width, device())});
      },
      [](const Tensor& x, int64_t t) { return index_select(x.t(), 1, integers({t})); },
      [](const Tensor& x, int64_t t) {
        return gather(x, 0, integers({t}).expand({1, width}));
      },
      // The padding row is the one that the next step reads, whose gradient must stay.
      [](const Tensor& x, int64_t t) {
        return embedding(integers({t, t + 1}), x, t + 1);
      },
  });
}

TEST_P(LoopOverRows, WritesByIndex) {
  check_writes({
      [](const Tensor& out, int64_t t, const Tensor& h) { out[integers({t})] = h; },
      [](const Tensor& out, int64_t t, const Tensor& h) { out[integers({t})] += h; },
      [](const Tensor& out, int64_t t, const Tensor& h) {
        out.t().index_put_({arange(width, device()), integers({t})}, h);
      },
      [](const Tensor& out, int64_t t, const Tensor& h) { out.index_add_(0, integers({t}), h.unsqueeze(0)); },
      [](const Tensor& out, int64_t t, const Tensor& h) {
        out.scatter_(0, integers({t}).expand({1, width}), h.unsqueeze(0));
      },
  });
}

TEST_P(LoopOverRows, LeavesAViewItsOwnGradientWhenThatIsAskedFor) {
  const Tensor x = zeros({2, 16}, device()).requires_grad_(), view = x.t();
  const std::vector<Tensor> found = grad({sum(view[3] * values({5, 7}))}, {view, x});
  EXPECT_HOLDS(found[0][3], 5, 7);
  EXPECT_TRUE(matches(found[0].t(), found[1]));
}

TEST_P(LoopOverRows, NeverOverwritesAGradientThatOthersHold) {
  const Tensor x = leaf({1, 2}), y = x * 1, seed = values({3, 4});
  y[0] = 0;
  const std::vector<Tensor> found = grad({y}, {x, y}, {.grad_outputs = {seed}, .retain_graph = true});
  y.backward(seed);
  EXPECT_HOLDS(found[0], 0, 4);
  EXPECT_HOLDS(found[1], 3, 4);
  EXPECT_HOLDS(seed, 3, 4);
}

}  // namespace
}  // namespace wick::test
