#pragma once

// All of wick. It needs no CUDA, cuDNN or Eigen header.

#include <wick/autocast.h>
#include <wick/autograd.h>
#include <wick/capture.h>
#include <wick/checkpoint.h>
#include <wick/create.h>
#include <wick/data.h>
#include <wick/device.h>
#include <wick/diagnosis.h>
#include <wick/doctor.h>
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
#include <wick/update.h>
