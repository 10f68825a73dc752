"""Formulas of many small ops, and the single ops that are measured on the CPU. The twin is bench/plain/formulas.cpp."""

import math

import torch
from plain_workload import Compile, Results, Workload
from torch import Tensor
from torch.nn import functional


def normal_cdf(x: Tensor) -> Tensor:
    return 0.5 * (1 + torch.erf(x / math.sqrt(2)))


def sigmoid_focal_loss(inputs: Tensor, targets: Tensor) -> Tensor:
    alpha, gamma = 0.25, 2
    p = torch.sigmoid(inputs)
    ce_loss = functional.binary_cross_entropy_with_logits(inputs, targets, reduction="none")
    p_t = p * targets + (1 - p) * (1 - targets)
    loss = ce_loss * (1 - p_t) ** gamma
    alpha_t = alpha * targets + (1 - alpha) * (1 - targets)
    loss = alpha_t * loss
    return loss.sum()


def many_floats(tiny: bool) -> Tensor:
    return torch.randn(1000 if tiny else 1 << 25)


def black_scholes(compile_: Compile, tiny: bool) -> Workload:
    count = 1000 if tiny else 1 << 24
    price = torch.empty(count).uniform_(5, 30)
    strike = torch.empty(count).uniform_(1, 100)
    years = torch.empty(count).uniform_(0.25, 10)

    def step() -> Results:
        rate, volatility = 0.02, 0.3
        spread = volatility * torch.sqrt(years)
        d1 = (torch.log(price / strike) + (rate + 0.5 * volatility * volatility) * years) / spread
        d2 = d1 - spread
        discounted = strike * torch.exp(-rate * years)
        call = price * normal_cdf(d1) - discounted * normal_cdf(d2)
        put = discounted * normal_cdf(-d2) - price * normal_cdf(-d1)
        return call, put

    return Workload({"price": price, "strike": strike, "years": years}, compile_(step))


def stencil(compile_: Compile, tiny: bool) -> Workload:
    side = 32 if tiny else 4096
    grid = torch.rand(side, side)

    def step() -> Tensor:
        center = grid[1:-1, 1:-1]
        north, south = grid[:-2, 1:-1], grid[2:, 1:-1]
        west, east = grid[1:-1, :-2], grid[1:-1, 2:]
        grid[1:-1, 1:-1] = 0.2 * (center + north + south + west + east)
        return grid

    return Workload({"grid": grid}, compile_(step))


def focal_loss(compile_: Compile, tiny: bool) -> Workload:
    shape = (16, 10 if tiny else 120000, 80)
    inputs = torch.randn(shape).requires_grad_()
    targets = (torch.rand(shape) < 0.01).to(torch.float32)
    loss_of = compile_(sigmoid_focal_loss)

    def step() -> Results:
        loss: Tensor = loss_of(inputs, targets)
        return loss.detach(), torch.autograd.grad(loss, inputs)[0]

    return Workload({"inputs": inputs, "targets": targets}, step)


def one_op(compile_: Compile, tiny: bool) -> Workload:
    x, y = many_floats(tiny), many_floats(tiny)
    return Workload({"x": x, "y": y}, compile_(lambda: x + y))


def twelve_ops(compile_: Compile, tiny: bool) -> Workload:
    x, y = many_floats(tiny), many_floats(tiny)

    def step() -> Tensor:
        return torch.relu((x * 2 + y) * (x - 0.5) + torch.abs(y) * 3) - torch.maximum(x, y) * 0.25 + 1

    return Workload({"x": x, "y": y}, compile_(step))


def depthwise(compile_: Compile, tiny: bool, channels_last: bool) -> Workload:
    """The depthwise convolution of MobileNetV2's third block, which is its largest."""
    channels, side = 144, 8 if tiny else 56
    planes, weight = torch.randn(1, channels, side, side), torch.randn(channels, 1, 3, 3)
    image = planes.to(memory_format=torch.channels_last) if channels_last else planes
    step = compile_(lambda: functional.conv2d(image, weight, padding=1, groups=channels))
    return Workload({"image": image, "weight": weight}, step)


def one_row(compile_: Compile, tiny: bool, dtype: torch.dtype) -> Workload:
    width = 64 if tiny else 8192
    row, weight = torch.randn(1, width).to(dtype), torch.randn(width, width).to(dtype)
    return Workload({"row": row, "weight": weight}, compile_(lambda: functional.linear(row, weight)))
