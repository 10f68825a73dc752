#pragma once

// All of wick, but for the headers that few programs need, such as image.h, distributed.h and doctor.h. It needs no
// CUDA, cuDNN or Eigen header. Names in `wick::detail` are not part of the API.
//
// These hold for every declaration, unless it or a note above it says otherwise:
//
// - Aliasing. A tensor that is returned shares memory with no argument, and no argument's elements change. A name
//   that ends in `_` writes in place.
// - Waiting. GPU work is queued, and the call returns without waiting for it. One that does wait says so, and takes
//   a `Place` if it can.
// - Failure. It throws an `Error`.
//
// A few waits can fall on any call, and a `Profile` names them: the first use of a GPU, a kernel, a vendor library or a
// convolution's shape; memory that must come from the driver, or from queued work; and work on the CPU with a tensor
// that is still being copied.

#include <wick/autocast.h>
#include <wick/autograd.h>
#include <wick/capture.h>
#include <wick/checkpoint.h>
#include <wick/create.h>
#include <wick/data.h>
#include <wick/device.h>
#include <wick/diagnosis.h>
#include <wick/dtype.h>
#include <wick/error.h>
#include <wick/gpu.h>
#include <wick/io.h>
#include <wick/messages.h>
#include <wick/nn.h>
#include <wick/numerics.h>
#include <wick/ops.h>
#include <wick/optim.h>
#include <wick/profile.h>
#include <wick/recompute.h>
#include <wick/shape.h>
#include <wick/tensor.h>
