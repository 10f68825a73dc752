#pragma once

// Ops, with PyTorch's names, defaults, broadcasting and type promotion. Each returns a new tensor, records its
// gradient where an input requires one, and does not wait for the GPU unless its comment says so. Operands share a
// device, except that a CPU tensor with no dimensions can stand wherever a number can.

#include <wick/ops/arrange.h>
#include <wick/ops/conv.h>
#include <wick/ops/elementwise.h>
#include <wick/ops/index.h>
#include <wick/ops/loss.h>
#include <wick/ops/matmul.h>
#include <wick/ops/norm.h>
#include <wick/ops/recurrent.h>
#include <wick/ops/reduce.h>
#include <wick/ops/sequence.h>
