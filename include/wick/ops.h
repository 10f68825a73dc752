#pragma once

// Ops, with PyTorch's names, defaults, broadcasting and type promotion. Each records its gradient where an input
// requires one and, unless it says otherwise, returns a new tensor and does not wait for the GPU. Operands share a
// device, except that a CPU tensor with no dimensions can stand wherever a number can.

#include <wick/ops/arrange.h>
#include <wick/ops/attention.h>
#include <wick/ops/conv.h>
#include <wick/ops/elementwise.h>
#include <wick/ops/index.h>
#include <wick/ops/loss.h>
#include <wick/ops/matmul.h>
#include <wick/ops/norm.h>
#include <wick/ops/recurrent.h>
#include <wick/ops/reduce.h>
