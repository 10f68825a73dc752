#include "src/fusion/coordinates.h"

#include <gtest/gtest.h>

namespace wick::detail::fusion {
namespace {

using Overlap = Coordinates::Overlap;

/// In a contiguous [4, 6] array.
std::optional<Coordinates> coordinates_of(const Walk& walk, const Shape& box_size, Split* split = nullptr) {
  Split unused;
  return Coordinates::of(walk, box_size, {4, 6}, {6, 1}, split != nullptr ? *split : unused);
}

TEST(CoordinatesOnTheCpu, OfAnOffsetFollowTheStrides) {
  EXPECT_EQ(coordinates_at(15, {4, 6}, {6, 1}), Shape(2, 3));
  EXPECT_EQ(coordinates_at(15, {4, 6}, {1, 4}), Shape(3, 3));
  EXPECT_EQ(coordinates_at(15, {4, 1, 6}, {6, 1, 1}), Shape(2, 0, 3));
}

TEST(CoordinatesOnTheCpu, CarryAViewOverToAnotherLayout) {
  // This is x[1:, 1::2].t(), repeated five times along a new middle dimension.
  const std::optional<Coordinates> at = coordinates_of({.offset = 7, .strides = {2, 0, 6}}, {3, 5, 3});
  ASSERT_TRUE(at);
  EXPECT_EQ(at->origin, Shape(1, 1));
  EXPECT_EQ(at->steps, Shape(2, 0, 1));
  EXPECT_EQ(at->in(100, {1, 4}, 2), (Walk{105, {8, 0, 1}, 2}));
  EXPECT_EQ(at->in(0, {0, 1}, Program::none), (Walk{1, {2, 0, 0}}));
}

TEST(CoordinatesOnTheCpu, LetSeveralDimensionsMoveAlongOne) {
  const std::optional<Coordinates> at = coordinates_of({.strides = {6, 3, 1}}, {4, 2, 3});
  ASSERT_TRUE(at);
  EXPECT_EQ(at->dims, Shape(0, 1, 1));
  EXPECT_EQ(at->in(0, {1, 4}, Program::none).strides, Shape(1, 12, 4));
}

TEST(CoordinatesOnTheCpu, AskForASplitOfADimensionThatRunsOverTwo) {
  Split split;
  EXPECT_FALSE(coordinates_of({.strides = {0, 2}}, {5, 12}, &split));
  EXPECT_EQ(split.dim, 1);
  EXPECT_EQ(split.size, 3);
}

TEST(CoordinatesOnTheCpu, AskForNothingWhereNoSplitHelps) {
  Split split;
  EXPECT_FALSE(coordinates_of({.strides = {7}}, {4}, &split));               // A diagonal.
  EXPECT_FALSE(coordinates_of({.strides = {4}}, {6}, &split));               // Steps that do not divide a row.
  EXPECT_FALSE(coordinates_of({.offset = 4, .strides = {1}}, {4}, &split));  // A run across the end of a row.
  EXPECT_EQ(split.dim, -1);
}

TEST(CoordinatesOnTheCpu, ShrinkToAPart) {
  // This is x[:, 1::2], and the part is x[1:3, 2:].
  std::optional<Coordinates> at = coordinates_of({.offset = 1, .strides = {6, 2}}, {4, 3});
  ASSERT_TRUE(at);
  Program::Box box{{0, 10}, {4, 3}};
  EXPECT_EQ(at->restrict_to({1, 2}, {2, 4}, box), Overlap::box);
  EXPECT_EQ(box.start, Shape(1, 11));
  EXPECT_EQ(box.size, Shape(2, 2));
  EXPECT_EQ(at->origin, Shape(0, 1));
}

TEST(CoordinatesOnTheCpu, StopMovingWhereAPartLeavesOnePosition) {
  std::optional<Coordinates> at = coordinates_of({.strides = {6, 3, 1}}, {4, 2, 3});
  ASSERT_TRUE(at);
  Program::Box box{{0, 0, 0}, {4, 2, 3}};
  EXPECT_EQ(at->restrict_to({0, 3}, {4, 3}, box), Overlap::box);
  EXPECT_EQ(box.start, Shape(0, 1, 0));
  EXPECT_EQ(at->in(0, {3, 1}, 0), (Walk{0, {3, 0, 1}, 0}));
}

TEST(CoordinatesOnTheCpu, TellAPartThatIsMissedFromOneThatIsNoBox) {
  const auto overlap = [](const Walk& walk, const Shape& size, const Shape& start, const Shape& shape) {
    Program::Box box{{0, 0}, size};
    return coordinates_of(walk, size).value().restrict_to(start, shape, box);
  };
  EXPECT_EQ(overlap({.strides = {6, 2}}, {4, 3}, {0, 1}, {4, 1}), Overlap::none);
  EXPECT_EQ(overlap({.offset = 18, .strides = {3, 1}}, {2, 3}, {0, 0}, {3, 6}), Overlap::none);
  EXPECT_EQ(overlap({.strides = {3, 1}}, {2, 3}, {0, 0}, {4, 4}), Overlap::ragged);
}

}  // namespace
}  // namespace wick::detail::fusion
