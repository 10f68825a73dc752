#pragma once

// Modules and layers. Their parameters have the same names, layouts and initial values as PyTorch's. Read nn/module.h
// first. Calling a layer returns a new tensor and does not wait for the GPU, unless the layer says otherwise.

#include <wick/nn/activation.h>
#include <wick/nn/attention.h>
#include <wick/nn/basic.h>
#include <wick/nn/conv.h>
#include <wick/nn/init.h>
#include <wick/nn/module.h>
#include <wick/nn/norm.h>
#include <wick/nn/recurrent.h>
#include <wick/nn/sequential.h>
#include <wick/nn/transformer.h>
#include <wick/ops.h>
