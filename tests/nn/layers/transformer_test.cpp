// The transformer against PyTorch's results, and orthogonal initialisation.

#include "tests/support/devices.h"
#include "tests/support/expect.h"

namespace wick::test {
namespace {

/// Irregular values that PyTorch was given too.
Tensor wave(const Shape& shape, int phase) {
  return sin(square(arange(empty(shape).numel(), float64)) * 0.37 + phase).view(shape);
}

/// The weights follow the order of their names, so a name that differs from PyTorch's changes the result.
Tensor transformed(Device device, const nn::TransformerOptions& options) {
  const nn::Transformer net{nn::root(device), 4, 2, 2, 2, options};
  auto state = net.state_dict();
  int phase = 0;
  for (auto& [name, tensor] : state) tensor = 0.7 * wave(tensor.shape(), phase++);
  net.load_state_dict(state);
  net.eval();
  const auto input = [&](int length, int its_phase) {
    return wave({length, 2, 4}, its_phase).to(device, float32).transpose(0, options.batch_first ? 1 : 0);
  };
  const nn::AttentionMasks padded{.key_padding_mask = arange(6, device).view({2, 3}) == 5};
  return net(input(3, 100), input(2, 200), {.src = padded, .tgt = {.is_causal = true}, .memory = padded});
}

WICK_SUITE_ON_EACH_DEVICE(Transformers);

TEST_P(Transformers, GiveWhatPyTorchGives) {
  EXPECT_TRUE(
      holds(transformed(device(), {.dim_feedforward = 6}),
            {-0.14479198, -0.51353627, 0.24107845, 1.09423708, -0.13938478, -0.51812051, 0.22862669, 1.10005757,
             -0.15529770, -0.50556145, 0.25910311, 1.08580198, -0.14074355, -0.51666798, 0.23479130, 1.09694157},
            {0, 1e-5}));
  EXPECT_TRUE(holds(
      transformed(device(), {6, 0.1, Activation::gelu, 0.1, /*batch_first=*/true, /*norm_first=*/true, /*bias=*/false}),
      {0.48275833, -0.44788928, 0.19223821, -0.40158346, 0.24232041, -0.50418397, -0.00726716, -0.46528554, 0.02123539,
       0.30690337, -0.21807796, 0.65294661, -0.38521924, 0.52242496, 0.02744529, 0.35170646},
      {0, 1e-5}));
}

TEST(TransformerParts, HavePyTorchsNamesAndAllTrain) {
  const nn::TransformerDecoder decoder{nn::root(), 4, 2, 1, {.dim_feedforward = 6, .bias = false, .final_norm = true}};
  const Tensor tgt = randn({5, 4}), memory = randn({3, 4});
  EXPECT_FALSE(matches(decoder(tgt, memory), decoder(tgt, memory))) << "it drops out in training";
  sum(decoder(tgt, memory) * tgt).backward();
  std::string names;
  for (const auto& [name, parameter] : decoder.named_parameters()) {
    names += (name.starts_with("layers.0.") ? name.substr(9) : "/" + name) + " ";
    EXPECT_TRUE(parameter.grad().defined()) << name;
  }
  EXPECT_EQ(
      names,
      "self_attn.in_proj_weight self_attn.out_proj.weight multihead_attn.in_proj_weight multihead_attn.out_proj.weight "
      "linear1.weight linear2.weight norm1.weight norm2.weight norm3.weight /norm.weight ");
  EXPECT_FALSE(nn::TransformerEncoder(nn::root(), 4, 2, 1, {.dim_feedforward = 6}).norm);
}

TEST(TransformerParts, NameTheirBadArguments) {
  EXPECT_TRUE(throws(ErrorKind::shape, {"TransformerEncoderLayer", "d_model is 5", "2 heads"},
                     [] { nn::TransformerEncoderLayer(nn::root(), 5, 2); }));
  EXPECT_TRUE(throws(ErrorKind::shape, {"TransformerDecoder", "num_layers is 0"},
                     [] { nn::TransformerDecoder(nn::root(), 4, 2, 0); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"final_norm"},
                     [] { nn::TransformerDecoderLayer(nn::root(), 4, 2, {.final_norm = true}); }));
}

WICK_SUITE_ON_EACH_DEVICE(OrthogonalWeights);

TEST_P(OrthogonalWeights, HaveOrthonormalRowsOrColumns) {
  const int side = device().is_cpu() ? 150 : 9;
  for (const Shape& shape : {Shape{side, side}, Shape{3, 2, 2, 2}, Shape{7, 3}, Shape{1, 1}}) {
    const Tensor weight = empty(shape, {.dtype = float64, .device = device(), .requires_grad = true});
    const Tensor matrix = nn::init::orthogonal_(weight, 2).flatten(1);
    const Tensor rows = matrix.size(0) <= matrix.size(1) ? matrix : matrix.t();
    EXPECT_TRUE(matches(matmul(rows, rows.t()), 4 * eye(rows.size(0), float64), {0, 1e-13})) << to_string(shape);
  }
}

TEST(OrthogonalWeight, IsTheFactorQOfItsNormalDraws) {
  manual_seed(5);
  const Tensor draws = randn({4, 6}, float64);
  manual_seed(5);
  const Tensor lower = matmul(draws, nn::init::orthogonal_(empty({6, 4}).t()).to(float64).t());
  EXPECT_TRUE(matches(lower, tril(lower), {0, 1e-6}));
  EXPECT_GT(amin(sum(lower * eye(4), 1)).item<double>(), 0);
  EXPECT_EQ(nn::init::orthogonal_(empty({0, 3})).numel(), 0);
  EXPECT_TRUE(throws(ErrorKind::shape, {"orthogonal_", "[3]"}, [] { nn::init::orthogonal_(empty({3})); }));
}

}  // namespace
}  // namespace wick::test
