// Runs the code of docs/adapters.md.

#include <wick/adapters.h>

#include "tests/io/files.h"

namespace wick::test {
namespace {

struct Projections : nn::Module {
  nn::Linear q_proj{child("q_proj"), 32, 32};
  nn::Linear v_proj{child("v_proj"), 32, 4};
  Tensor operator()(const Tensor& x) const { return v_proj(q_proj(x)); }
};

TEST(AdaptersPage, TrainsSavesLoadsAndMerges) {
  manual_seed(0);
  const Folder scratch;
  const std::string folder = scratch.path("tuned");
  const Projections net{nn::root()};
  const Tensor x = randn({8, 32}), target = randn({8, 4}), first = mse_loss(net(x), target).detach();
#include "adapters/low_rank_adapters.inc"
  const Tensor tuned = net(x).detach();
  EXPECT_LT(mse_loss(tuned, target).item<double>(), 0.8 * first.item<double>());
  nn::remove_adapters(net);
#include "adapters/saving_loading_and_merging.inc"
  EXPECT_TRUE(matches(net(x), tuned, {0, 0.02}));
}

}  // namespace
}  // namespace wick::test
