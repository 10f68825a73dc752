// Runs the code in docs/watching.md.

#include <algorithm>
#include <filesystem>

#include <wick/watch.h>

#include "tests/io/files.h"

using namespace wick;

namespace {

/// Works in an empty folder.
class WatchingOnTheCpu : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::current_path(folder_.path("")); }
  void TearDown() override { std::filesystem::current_path(outer_folder_); }

 private:
  const std::filesystem::path outer_folder_ = std::filesystem::current_path();
  const test::Folder folder_;
};

TEST_F(WatchingOnTheCpu, LogsEveryStep) {
  const int64_t steps = 5;
  const auto train_step = [] { return rand({}); };
#include "watching/watching_a_run.inc"
  EXPECT_EQ(std::ranges::count(test::bytes_in("runs/first/scalars.csv"), '\n'), 1 + steps);
}

TEST_F(WatchingOnTheCpu, Plots) {
#include "watching/plots.inc"
  EXPECT_NE(test::bytes_in("curves.svg").find(">relu</text>"), std::string::npos);
}

}  // namespace
