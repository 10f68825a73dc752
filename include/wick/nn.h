#pragma once

// Modules and layers, with PyTorch's parameter names, layouts and initialisation. Start at nn/module.h. Unless it says
// otherwise, calling a layer gives a new tensor and does not wait.

#include <wick/nn/attention.h>
#include <wick/nn/basic.h>
#include <wick/nn/conv.h>
#include <wick/nn/init.h>
#include <wick/nn/module.h>
#include <wick/nn/norm.h>
#include <wick/nn/recurrent.h>
#include <wick/nn/sequential.h>
#include <wick/ops.h>
