#pragma once

// All the ops. Their names, defaults, broadcasting and type promotion are those of PyTorch.
//
//     Tensor x = randn({2, 3}, cuda);
//     Tensor y = relu(x) + ones({3}, cuda);  // The second operand is broadcast to [2, 3].
//     Tensor z = y * tensor(0.5f);           // This CPU tensor has no dimensions, so it counts as a number.
//
// An op's operands must be on one device, except that a CPU tensor with no dimensions can be used wherever a number
// can. If an input requires a gradient, the op records itself in the autograd graph. An op returns a new tensor and
// does not wait for the GPU, unless it says otherwise.

#include <wick/ops/arrange.h>
#include <wick/ops/attention.h>
#include <wick/ops/conv.h>
#include <wick/ops/ctc.h>
#include <wick/ops/elementwise.h>
#include <wick/ops/index.h>
#include <wick/ops/loss.h>
#include <wick/ops/matmul.h>
#include <wick/ops/norm.h>
#include <wick/ops/quantized.h>
#include <wick/ops/recurrent.h>
#include <wick/ops/reduce.h>
#include <wick/ops/vision.h>
