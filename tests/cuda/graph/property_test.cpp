// Random steps, with random host state and control flow, captured and plain. Everything must be the same, bit for bit.

#include <sstream>
#include <thread>

#include "tests/cuda/fixtures.h"
#include "tests/support/rounds.h"
#include "tests/support/without_fusion.h"

namespace wick::test {
namespace {

constexpr int64_t width = 4;

/// A model, a random script for its step, and all the state that the script can reach.
class World {
 public:
  explicit World(uint64_t seed) : dice_(seed) {
    script_.resize(3 + dice_.below(10));
    for (Line& line : script_) line = {dice_.below(kinds), dice_.below(4) == 0 ? 2 + dice_.below(3) : 1};
  }

  /// Everything that the program could see, as text.
  std::string run(bool is_captured) {
    const auto plain = [this](const Tensor& x) { return step(x); };
    const auto captured = capture(plain, {.max_graphs = 1 + dice_.below(4)});
    for (calls_ = 0; calls_ < 10; ++calls_) {
      const Tensor x = randn({dice_.below(4) == 0 ? 2 + dice_.below(70) : 3, width}, cuda);
      try {
        const Tensor result = is_captured ? captured(x) : plain(x).detach().clone();
        if (dice_.below(2) == 0) kept_.push_back(result);
      } catch (const std::domain_error& error) {
        log_ << error.what();
      }
      if (dice_.below(5) == 0) act(dice_.below(kinds_between_calls), x);
    }
    kept_.insert(kept_.end(), {state_, total_, rand({1})});
    for (const auto& [name, tensor] : net_.state_dict()) kept_.push_back(tensor);
    for (const Tensor& tensor : kept_) print(tensor);
    return log_.str();
  }

 private:
  static constexpr int kinds_between_calls = 6, kinds = 20;

  struct Line {
    int kind;
    int period;  ///< It runs at every call whose number this divides.
  };

  static nn::Sequential make_net() {
    manual_seed(3);
    nn::Sequential net{nn::root(cuda)};
    net.add<nn::Linear>(width, 8).add<nn::BatchNorm>(8).add(relu).add<nn::Dropout>(0.2).add<nn::Linear>(8, width);
    return net;
  }

  void print(const Tensor& tensor) {
    for (const double value : tensor.to_vector<double>()) log_ << std::hexfloat << value << ' ';
    log_ << '\n';
  }

  Tensor step(Tensor x) {
    for (const Line& line : script_) {
      if (calls_ % line.period == 0) x = act(line.kind, x);
    }
    return x;
  }

  Tensor act(int kind, Tensor x) {
    switch (kind) {
      case 0:
        net_.train(!net_.is_training());
        break;
      case 1:
        optimizer_.set_lr(0.01 * (1 + calls_ % 3));
        break;
      case 2:
        optimizer_.step();
        optimizer_.zero_grad();
        break;
      case 3:
        state_ = tanh(state_ + mean(x, 0));
        break;
      case 4:
        kept_.clear();
        break;
      case 5:
        gpu::empty_cache();
        break;
      case 6:
        return sin(x * (factor_ *= 1.1) + state_);
      case 7:
        for (int i = 0; i < calls_ % 4 * 5; ++i) x = cos(x);
        break;
      case 8:
      case 9:
        mse_loss(net_(x), tanh(x)).backward();
        break;
      case 10:
        kept_.push_back(x = x + 1);
        break;
      case 11:
        return sum(x).item<float>() > 0 ? x / 2 : tanh(x);
      case 12:
        print(x[x > 0]);
        break;
      case 13:
        total_.add_(sum(x, 0));
        break;
      case 14:
        return x + rand({width}).to(cuda) + rand({width}, cuda);
      case 15: {
        const gpu::StreamGuard guard(side_);
        return x * total_.mul_(0.5);
      }
      case 16:
        std::thread([&] { x = x - state_; }).join();
        break;
      case 17:
        if (calls_ % 3 == 1) throw std::domain_error("thrown\n");
        break;
      case 18: {
        const NoGrad no_grad;
        const Autocast mixed(calls_ % 2 == 0 ? std::optional(bfloat16) : std::nullopt);
        return net_(x).to(float32);
      }
      default:
        return index_select(x, 1, randperm(width, cuda));
    }
    return x;
  }

  Dice dice_;
  std::vector<Line> script_;
  nn::Sequential net_ = make_net();
  optim::AdamW optimizer_{net_.parameters(), {.lr = 0.01}};
  Tensor state_ = zeros({width}, cuda), total_ = zeros({width}, cuda);
  gpu::Stream side_;
  std::vector<Tensor> kept_;
  std::ostringstream log_;
  double factor_ = 1;
  int calls_ = 0;
};

void expect_equal_steps_on_shuffled_fakes() {
  static int replays, patches;
  replays = patches = 0;
  property::for_each_seed(40, [](uint64_t seed, Dice&) {
    const ScopedFake fake({.seed = seed});
    const std::string captured = World(seed).run(true);
    EXPECT_EQ(captured, World(seed).run(false));
    replays += fake->counts().replays;
    patches += fake->counts().patches;
  });
  EXPECT_GT(replays, 0);
  EXPECT_GT(patches, 0);
}

TEST(CapturedAtRandom, AStepOnAShuffledFakeEqualsThePlainCall) { expect_equal_steps_on_shuffled_fakes(); }

// With a launch for each op, the segments are longer and are cut in more places.
TEST(CapturedAtRandom, SoDoesOneWithoutFusion) {
  const WithoutFusion unfused;
  expect_equal_steps_on_shuffled_fakes();
}

class CapturedAtRandomOnHardware : public OnRealGpu {};

TEST_F(CapturedAtRandomOnHardware, AStepEqualsThePlainCall) {
  property::for_each_seed(200, [](uint64_t seed, Dice&) {
    const std::string captured = World(seed).run(true);
    EXPECT_EQ(captured, World(seed).run(false));
  });
}

}  // namespace
}  // namespace wick::test
