// Bad input throws an `Error` of the right kind that names the op and the values, and changes nothing.

#include <cmath>

#include <wick/detail/update.h>

#include "tests/ops/op_table.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

constexpr int64_t huge = int64_t{1} << 40;

WICK_SUITE_ON_EACH_DEVICE(BadInput);

TEST_P(BadInput, ShapesThatDoNotBroadcast) {
  const Tensor a = counting({2, 3}), b = counting({4});
  EXPECT_REFUSED(a + b, shape, "add", "[2, 3]", "[4]");
  EXPECT_REFUSED(gt(a, b), shape, "gt", "[2, 3]", "[4]");
  EXPECT_REFUSED(where(a > 0, a, b), shape, "where", "[2, 3]", "[4]");
  EXPECT_REFUSED(masked_fill(a, b > 0, 1), shape, "masked_fill", "[2, 3]", "[4]");
  EXPECT_REFUSED(mse_loss(a, b), shape, "mse_loss", "[2, 3]", "[4]");
  EXPECT_REFUSED(a.copy_(b), shape, "copy_", "[2, 3]", "[4]");
  EXPECT_REFUSED(a[0].mul_(a), shape, "mul_", "[3]", "[2, 3]");
  EXPECT_REFUSED(a[0] = b, shape, "[3]", "[4]");
  EXPECT_REFUSED(a[integers({0})] = b, shape, "[1, 3]", "[4]");
  EXPECT_REFUSED(a[a > 2] = b, shape, "[3]", "[4]");
  EXPECT_REFUSED(a[b > 0], shape, "[2, 3]", "[4]");
  EXPECT_HOLDS(a, 0, 1, 2, 3, 4, 5);
}

TEST_P(BadInput, ShapesThatAnOpCannotJoin) {
  const Tensor a = counting({2, 3}), b = counting({4, 5}), scalar = counting({});
  EXPECT_REFUSED(matmul(a, b), shape, "matmul", "[2, 3]", "[4, 5]");
  EXPECT_REFUSED(matmul(scalar, a), shape, "matmul", "[]");
  EXPECT_REFUSED(matmul(counting({2, 1, 1}), counting({3, 1, 1})), shape, "matmul", "[2, 1, 1]", "[3, 1, 1]");
  EXPECT_REFUSED(linear(a, b), shape, "linear", "[2, 3]", "[4, 5]");
  EXPECT_REFUSED(linear(a, a, counting({7})), shape, "linear", "[7]");
  EXPECT_REFUSED(cat({a, b}), shape, "cat", "[2, 3]", "[4, 5]");
  EXPECT_REFUSED(cat({a, a[0]}), shape, "cat", "[2, 3]", "[3]");
  EXPECT_REFUSED(stack({a, a.t()}), shape, "stack", "[2, 3]", "[3, 2]");
  EXPECT_REFUSED(index_select(a, 0, counting({1, 2}, int64)), shape, "index_select", "[1, 2]");
  EXPECT_REFUSED(gather(a, 1, integers({0})), shape, "gather", "[2, 3]", "[1]");
  EXPECT_REFUSED(gather(a, 1, counting({3, 1}, int64)), shape, "gather", "[2, 3]", "[3, 1]");
  EXPECT_REFUSED(layer_norm(a, {2}), shape, "layer_norm", "[2, 3]", "[2]");
  EXPECT_REFUSED(layer_norm(a, {3}, counting({1})), shape, "layer_norm", "[3]", "[1]");
  EXPECT_REFUSED(cross_entropy(a, integers({0, 1, 2})), shape, "cross_entropy", "[2, 3]", "[3]");
  EXPECT_REFUSED(cross_entropy(a, integers({0, 1}), {.weight = counting({7})}), shape, "cross_entropy", "[7]");
  EXPECT_REFUSED(a.item<float>(), shape, "item", "[2, 3]");
  EXPECT_REFUSED(counting({0}).item<float>(), shape, "item", "[0]");
}

TEST_P(BadInput, ShapesThatAViewCannotTake) {
  const Tensor a = counting({2, 3});
  EXPECT_REFUSED(a.reshape({4, 2}), shape, "reshape", "[2, 3]", "[4, 2]");
  EXPECT_REFUSED(a.reshape({4, -1}), shape, "reshape", "[4, -1]");
  EXPECT_REFUSED(a.view({-1, -1}), shape, "view", "[-1, -1]");
  EXPECT_REFUSED(a.view({-2, -3}), shape, "view", "[-2, -3]");
  EXPECT_REFUSED(counting({0}).view({0, -1}), shape, "view", "[0, -1]");
  EXPECT_REFUSED(a.t().view({6}), shape, "view", "[6]", "reshape");
  EXPECT_REFUSED(a.expand({4, 3}), shape, "expand", "[2, 3]", "[4, 3]");
  EXPECT_REFUSED(a.expand({3}), shape, "expand", "[2, 3]", "[3]");
  EXPECT_REFUSED(a.expand({-1, 2, 3}), shape, "expand", "[-1, 2, 3]");
}

TEST_P(BadInput, DtypesThatDoNotGoTogether) {
  const Tensor a = counting({2, 2}), whole = counting({2, 2}, int64);
  EXPECT_REFUSED(matmul(a, a.to(float64)), dtype, "matmul", "float32", "float64");
  EXPECT_REFUSED(linear(a, a, a[0].to(float16)), dtype, "linear", "float32", "float16");
  EXPECT_REFUSED(whole.add_(a), dtype, "add_", "int64", "float32");
  EXPECT_REFUSED(whole.mul_(0.5), dtype, "mul_", "int64");
  EXPECT_REFUSED(whole.div_(2), dtype, "div_", "int64");
  EXPECT_REFUSED((a > 0).add_(1), dtype, "add_", "boolean");
  EXPECT_REFUSED(where(a, a, a), dtype, "where", "float32");
  EXPECT_REFUSED(a.masked_fill_(whole, 0), dtype, "masked_fill_", "int64");
  EXPECT_REFUSED(index_select(a, 0, a[0]), dtype, "index_select", "float32");
  EXPECT_REFUSED(a[a], dtype, "float32");
  EXPECT_REFUSED(cross_entropy(a, a[0]), dtype, "cross_entropy", "float32");
  EXPECT_REFUSED(a.data<double>(), dtype, "data", "float32", "float64");
  EXPECT_REFUSED(whole.requires_grad_(), dtype, "requires_grad_", "int64");
  EXPECT_REFUSED(randn({2}, {.dtype = int32, .device = device()}), dtype, "randn", "int32");
  EXPECT_HOLDS(whole, 0, 1, 2, 3);
}

TEST_P(BadInput, DimsThatTheTensorLacks) {
  const Tensor a = counting({2, 3}), index = integers({0});
  for (const int64_t dim : {int64_t{7}, int64_t{-4}, int64_t{1} << 32, INT64_MIN}) {
    const std::string text = std::to_string(dim);
    EXPECT_REFUSED(a.size(dim), dim, "size", text);
    EXPECT_REFUSED(a.stride(dim), dim, "stride", text);
    EXPECT_REFUSED(a.transpose(0, dim), dim, "transpose", text);
    EXPECT_REFUSED(a.permute({0, dim}), dim, "permute", text);
    EXPECT_REFUSED(a.slice(dim), dim, "slice", text);
    EXPECT_REFUSED(a.narrow(dim, 0, 1), dim, "narrow", text);
    EXPECT_REFUSED(a.select(dim, 0), dim, "select", text);
    EXPECT_REFUSED(a.squeeze(dim), dim, "squeeze", text);
    EXPECT_REFUSED(a.unsqueeze(dim), dim, "unsqueeze", text);
    EXPECT_REFUSED(a.flatten(dim), dim, "flatten", text);
    EXPECT_REFUSED(sum(a, dim), dim, "sum", text);
    EXPECT_REFUSED(argmax(a, {0, dim}), dim, "argmax", text);
    EXPECT_REFUSED(var(a, dim), dim, "var", text);
    EXPECT_REFUSED(cumsum(a, dim), dim, "cumsum", text);
    EXPECT_REFUSED(log_softmax(a, dim), dim, "log_softmax", text);
    EXPECT_REFUSED(cat({a, a}, dim), dim, "cat", text);
    EXPECT_REFUSED(stack({a, a}, dim), dim, "stack", text);
    EXPECT_REFUSED(index_select(a, dim, index), dim, "index_select", text);
    EXPECT_REFUSED(gather(a, dim, index.view({1, 1})), dim, "gather", text);
  }
  EXPECT_REFUSED(sum(a, 2), dim, "sum", "2");
  EXPECT_REFUSED(sum(a, -3), dim, "sum", "-3");
  EXPECT_REFUSED(sum(a, {1, -1}), dim, "sum", "1");
  EXPECT_REFUSED(a.permute({0, 0}), dim, "permute", "[0, 0]");
  EXPECT_REFUSED(a.permute({0}), dim, "permute", "[0]");
  EXPECT_REFUSED(a.flatten(1, 0), dim, "flatten");
}

TEST_P(BadInput, WhatATensorWithNoDimensionsCannotDo) {
  const Tensor scalar = counting({});
  EXPECT_THROW(scalar.size(0), Error);
  EXPECT_THROW(scalar[0], Error);
  EXPECT_THROW(scalar[integers({0})], Error);
  EXPECT_THROW(scalar.slice(0), Error);
  EXPECT_THROW(scalar.narrow(0, 0, 1), Error);
  EXPECT_THROW(cat({scalar, scalar}), Error);
  EXPECT_THROW(linear(scalar, counting({1, 1})), Error);
  EXPECT_THROW(layer_norm(scalar, {1}), Error);
  EXPECT_THROW(cross_entropy(scalar, integers({0})[0]), Error);
}

TEST_P(BadInput, NegativeAndOverflowingSizes) {
  const std::string huge_text = std::to_string(huge);
  const Tensor one = counting({1}), column = one.expand({huge, 1});
  EXPECT_REFUSED(zeros({2, -3}, device()), shape, "zeros", "[2, -3]");
  EXPECT_REFUSED(randn({0, -1}, device()), shape, "randn", "[0, -1]");
  EXPECT_REFUSED(randperm(-5, device()), shape, "randperm", "-5");
  EXPECT_REFUSED(empty({huge, huge}, device()), shape, "empty", huge_text);
  EXPECT_REFUSED(ones({int64_t{1} << 62}, device()), shape, "ones", "4611686018427387904");
  EXPECT_REFUSED(one.expand({huge, huge}), shape, "expand", huge_text);
  EXPECT_REFUSED(counting({0}).reshape({huge, huge}), shape, "reshape", huge_text);
  EXPECT_REFUSED(column + column.t(), shape, "add", huge_text);
  EXPECT_REFUSED(matmul(column, column.t()), shape, "matmul", huge_text);
  EXPECT_REFUSED(cat(Tensors(64, one.expand({int64_t{1} << 58}))), shape, "cat");
  EXPECT_REFUSED(arange(INT64_MIN, INT64_MAX, device()), shape, "arange");
  EXPECT_REFUSED(arange(0, 1, 1e-300, device()), shape, "arange");
}

TEST_P(BadInput, MoreMemoryThanThereIs) {
  EXPECT_REFUSED(zeros({huge, 1024}, device()), out_of_memory, "[1099511627776, 1024]", "float32");
  EXPECT_HOLDS(sum(ones({3000}, device())), 3000);
}

TEST_P(BadInput, MoreThanEightDimensions) {
  const Tensor full_rank = counting({1, 1, 1, 1, 1, 1, 1, 2});
  EXPECT_REFUSED(zeros({1, 2, 3, 4, 5, 6, 7, 8, 9}, device()), shape, "[1, 2, 3, 4, 5, 6, 7, 8, 9]", "at most 8");
  EXPECT_REFUSED(full_rank.reshape(std::vector<int64_t>(20, 1)), shape, "20", "8");
  EXPECT_REFUSED(full_rank.unsqueeze(0), shape, "unsqueeze", "8");
  EXPECT_REFUSED(full_rank[new_axis], shape, "8");
  EXPECT_REFUSED(stack({full_rank}), shape, "stack", "8");
  EXPECT_REFUSED(full_rank[counting({1, 1}, int64)], shape, "8");
  EXPECT_HOLDS(matmul(full_rank, values({3, 4})), 4);
  EXPECT_HOLDS((full_rank[{new_axis, 0}]), 0, 1);
  EXPECT_EQ((full_rank[{new_axis, ellipsis, 1}]).dim(), 8);
}

TEST_P(BadInput, PositionsOutOfRange) {
  const Tensor a = counting({2, 3});
  EXPECT_REFUSED(a[5], index, "5", "2");
  EXPECT_REFUSED((a[{0, -4}]), index, "-4", "3");
  EXPECT_REFUSED(a.select(1, 3), index, "select", "3");
  EXPECT_REFUSED(a.select(1, INT64_MIN), index, "select");
  EXPECT_REFUSED(a.narrow(1, 2, 7), index, "narrow", "7", "3");
  EXPECT_REFUSED(a.narrow(1, 2, INT64_MAX), index, "narrow");
  EXPECT_REFUSED((a[{0, 0, 0}]), index, "3", "[2, 3]");
  EXPECT_REFUSED((a[{ellipsis, 0, ellipsis}]), index, "ellipsis");
}

// A GPU reports these at the next host read, so each statement ends in one.
TEST_P(BadInput, IndicesAndLabelsOutOfRangeLeaveTheDeviceWorking) {
  const Tensor table = counting({10, 10}), logits = zeros({2, 3}, device());
  const auto read = [](const Tensor& x) { return x.to_vector<float>(); };
  EXPECT_REFUSED(read(index_select(table, 0, integers({1, -1}))), index, "index_select", "-1", "[0, 10)");
  EXPECT_REFUSED(read(index_select(table, 1, integers({huge}))), index, "1099511627776", "[0, 10)");
  EXPECT_REFUSED(read(index_select(counting({0, 2}), 0, integers({0}))), index, "index_select", "0");
  EXPECT_REFUSED(read(gather(table, 1, integers({10}).view({1, 1}))), index, "gather", "[0, 10)");
  EXPECT_REFUSED(read(table[integers({12})]), index, "12", "10");
  EXPECT_REFUSED(read(table[integers({-13})]), index, "-13", "10");
  EXPECT_REFUSED((table[integers({12})] = 0, read(table)), index, "12", "10");
  EXPECT_REFUSED(cross_entropy(logits, integers({0, 3})).item<float>(), index, "cross_entropy", "3", "[0, 3)");
  EXPECT_REFUSED(cross_entropy(logits, integers({-1, 0})).item<float>(), index, "cross_entropy", "-1");
  EXPECT_TRUE(holds(cross_entropy(logits, integers({0, 2})), {std::log(3.0)}, {1e-6}));
  EXPECT_TRUE(matches(table, counting({10, 10})));
}

TEST_P(BadInput, ArgumentsThatMakeNoSense) {
  const Tensor a = counting({4});
  EXPECT_REFUSED(a.slice(0, 0, 4, 0), value, "slice", "step", "0");
  EXPECT_REFUSED(a[range({}, {}, -1)], value, "step", "-1");
  EXPECT_REFUSED(arange(0, 5, 0, device()), value, "arange", "step", "0");
  EXPECT_REFUSED(arange(5, 0, device()), value, "arange", "5");
  EXPECT_REFUSED(arange(nan, device()), value, "arange", "nan");
  EXPECT_REFUSED(randint(5, 5, {1}, device()), value, "randint", "5");
  EXPECT_REFUSED(randint(300, {1}, {.dtype = uint8, .device = device()}), value, "randint", "300", "uint8");
  EXPECT_REFUSED(randperm(300, {.dtype = uint8, .device = device()}), value, "randperm", "300", "uint8");
  EXPECT_REFUSED(full({1}, 300, {.dtype = uint8, .device = device()}), value, "full", "300", "uint8");
  EXPECT_REFUSED(integers({1}).fill_(nan), value, "fill_", "nan", "int64");
  EXPECT_REFUSED(pow(integers({2}), -1), value, "pow", "-1");
  EXPECT_REFUSED(dropout(a, 1.5), value, "dropout", "1.5");
  EXPECT_REFUSED(dropout(a, nan), value, "dropout", "nan");
  EXPECT_REFUSED(clamp(a, std::nullopt), value, "clamp");
  EXPECT_REFUSED(cat({}), value, "cat");
  EXPECT_REFUSED(stack({}), value, "stack");
  EXPECT_REFUSED(add(1, 2), value, "add", "tensor");
}

TEST_P(BadInput, GradientsThatCannotBeComputed) {
  const Tensor x = leaf({1, 2}), y = x * 2;
  EXPECT_REFUSED(values({1}).backward(), autograd, "backward", "require");
  EXPECT_REFUSED(y.backward(), autograd, "backward", "[2]");
  EXPECT_REFUSED(y.backward(counting({3})), shape, "backward", "[2]", "[3]");
  EXPECT_REFUSED(y.requires_grad_(false), autograd, "requires_grad_", "detach");
  EXPECT_REFUSED(grad({sum(y)}, {values({1})}), autograd, "grad", "require");
  EXPECT_REFUSED(grad({y}, {x}, {.grad_outputs = {x, x}}), value, "grad", "1", "2");
  EXPECT_REFUSED(x.set_grad(counting({3})), shape, "set_grad", "[2]", "[3]");
  EXPECT_REFUSED(x.set_grad(counting({2}, float64)), dtype, "set_grad", "float32", "float64");
  sum(y).backward();
  EXPECT_HOLDS(x.grad(), 2, 2);
}

/// Inputs that suit `sample`, on the CPU.
Tensors inputs_for(const Sample& sample) {
  Tensors inputs;
  for (const Argument& argument : sample.arguments) {
    inputs.push_back(zeros(argument.shape, argument.dtype.value_or(float32)));
  }
  return inputs;
}

TEST(UndefinedTensor, IsRefusedByEveryOp) {
  // The further tensors of these ops are optional.
  const std::map<std::string, size_t> required{{"conv1d", 2},     {"conv2d", 2},     {"conv_transpose2d", 2},
                                               {"group_norm", 1}, {"batch_norm", 1}, {"lstm", 3},
                                               {"gru", 3},        {"conv3d", 2},     {"instance_norm", 1}};
  for (const OpRow& row : op_table()) {
    const Sample& sample = row.samples[0];
    for (size_t i = 0; i < (required.contains(row.name) ? required.at(row.name) : sample.arguments.size()); ++i) {
      Tensors inputs = inputs_for(sample);
      inputs[i] = Tensor();
      EXPECT_REFUSED(sample.run(inputs), value, "undefined") << row.name << ", input " << i;
    }
  }
}

TEST(UndefinedTensor, IsRefusedByMethods) {
  const Tensor none, some = ones({1});
  EXPECT_FALSE(none.defined());
  EXPECT_REFUSED(none.shape(), value, "undefined");
  EXPECT_REFUSED(none.device(), value, "undefined");
  EXPECT_REFUSED(none[0], value, "undefined");
  EXPECT_REFUSED(some[none], value, "undefined");
  EXPECT_REFUSED(some[0] = none, value, "undefined");
  EXPECT_REFUSED(none.reshape({1}), value, "reshape", "undefined");
  EXPECT_REFUSED(none.to(cpu), value, "undefined");
  EXPECT_REFUSED(none.item<int>(), value, "undefined");
  EXPECT_REFUSED(none.to_vector<int>(), value, "undefined");
  EXPECT_REFUSED(none.data<float>(), value, "undefined");
  EXPECT_REFUSED(none.fill_(1), value, "fill_", "undefined");
  EXPECT_REFUSED(some.copy_(none), value, "copy_", "undefined");
  EXPECT_REFUSED(some.add_(none), value, "add_", "undefined");
  EXPECT_REFUSED(none.backward(), value, "backward", "undefined");
  EXPECT_REFUSED(zeros_like(none), value, "undefined");
}

using MixedDevices = OnGpu;

TEST_F(MixedDevices, AreRefusedByEveryOp) {
  for (const OpRow& row : op_table()) {
    if (row.name == "multinomial") continue;  // It takes one tensor, which its samples make from two.
    for (const Sample& sample : row.samples) {
      Tensors inputs = inputs_for(sample);
      // A CPU tensor with no dimensions may stand for a number.
      if (inputs.size() < 2 || inputs[0].dim() == 0) continue;
      inputs.back() = inputs.back().to(cuda);
      EXPECT_REFUSED(sample.run(inputs), device, row.name, "cpu", "cuda:0");
    }
  }
}

TEST_F(MixedDevices, AreRefusedByWritesAndGradients) {
  const Tensor host = ones({2}), resident = ones({2}, cuda);
  EXPECT_REFUSED(resident.add_(host), device, "add_", "cpu", "cuda:0");
  EXPECT_REFUSED(host.add_(resident[0]), device, "add_", "cpu", "cuda:0");
  EXPECT_REFUSED(host[0].add_(resident[0]), device, "add_", "cpu", "cuda:0");
  EXPECT_REFUSED(detail::sgd_update(std::vector<detail::SGDEntry>{{resident, host}}, {}), device, "sgd_update", "cpu",
                 "cuda:0");
  resident.requires_grad_();
  EXPECT_REFUSED(resident.set_grad(host), device, "set_grad", "cpu", "cuda:0");
  EXPECT_REFUSED((resident * 2).backward(host), device, "backward", "cpu", "cuda:0");
}

TEST(BadDevice, NamesAreRefused) {
  for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999", "cpu0"}) {
    EXPECT_REFUSED(Device::parse(name), device, name, "cuda");
  }
}

TEST(BadDevice, AGpuThatIsNotThereIsRefusedWithTheReason) {
  if (gpu::is_available()) {
    EXPECT_THROW(zeros({1}, cuda(-1)), Error);
    EXPECT_THROW(ones({1}).to(cuda(static_cast<int>(list_devices().size()) + 64)), Error);
  } else {
    const std::string reason = gpu::diagnose().message;
    EXPECT_REFUSED(zeros({1}, cuda), gpu_unavailable, reason);
    EXPECT_REFUSED(zeros({0}, cuda), gpu_unavailable, reason);
    EXPECT_REFUSED(ones({1}).to(cuda), gpu_unavailable, reason);
  }
  EXPECT_HOLDS(sum(ones({4})), 4);
}

}  // namespace
}  // namespace wick::test
