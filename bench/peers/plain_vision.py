"""ViT-B/16 and MobileNetV2, for inference in float16 on channels-last images. The twin is bench/plain/vision.cpp."""

import torch
from plain_workload import Compile, Workload
from torch import Tensor, nn
from torch.nn import functional

CLASSES, PATCH = 1000, 16
# Each stage of MobileNetV2 has an expansion, a number of channels, a count of blocks and a stride.
STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))


class Encoder(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1 = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, 4 * width)
        self.fc2 = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.norm1(x)).view(x.size(0), x.size(1), 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(parts[0], parts[1], parts[2])
        x = x + self.proj(mixed.transpose(1, 2).reshape(x.shape))
        return x + self.fc2(functional.gelu(self.fc1(self.norm2(x))))


class Vit(nn.Module):  # type: ignore[misc]
    def __init__(self, depth: int, width: int, heads: int, side: int) -> None:
        super().__init__()
        self.side = side
        self.patches = nn.Conv2d(3, width, PATCH, stride=PATCH)
        self.class_token = nn.Parameter(torch.randn(1, 1, width))
        self.positions = nn.Parameter(torch.randn(1, 1 + (side // PATCH) * (side // PATCH), width))
        self.blocks = nn.ModuleList(Encoder(width, heads) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.class_token.expand(x.size(0), -1, -1), x], 1) + self.positions
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x).select(1, 0))


class ConvNorm(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride=stride, padding=kernel // 2, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class InvertedResidual(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, hidden: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.has_residual = stride == 1 and inputs == outputs
        self.widen = None if hidden == inputs else ConvNorm(inputs, hidden, 1)
        self.depthwise = ConvNorm(hidden, hidden, 3, stride, hidden)
        self.project = ConvNorm(hidden, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.widen(x).clamp(0, 6) if self.widen is not None else x
        y = self.depthwise(y).clamp(0, 6)
        y = self.project(y)
        return x + y if self.has_residual else y


def inverted_residuals() -> nn.ModuleList:
    blocks = nn.ModuleList()
    inputs = 32
    for expansion, outputs, count, stride in STAGES:
        for i in range(count):
            blocks.append(InvertedResidual(inputs, inputs * expansion, outputs, stride if i == 0 else 1))
            inputs = outputs
    return blocks


class MobileNetV2(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.stem = ConvNorm(3, 32, 3, 2)
        self.blocks = inverted_residuals()
        self.last = ConvNorm(320, 1280, 1)
        self.head = nn.Linear(1280, CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        x = self.stem(images).clamp(0, 6)
        for block in self.blocks:
            x = block(x)
        x = self.last(x).clamp(0, 6)
        return self.head(x.mean((2, 3)))


def inference(compile_: Compile, model: nn.Module, batch: int, side: int) -> Workload:
    model.eval().to(torch.float16, memory_format=torch.channels_last)
    images = torch.randn(batch, 3, side, side).to(torch.float16, memory_format=torch.channels_last)
    return Workload({**model.state_dict(), "images": images}, torch.no_grad()(compile_(lambda: model(images))))


def vit(compile_: Compile, tiny: bool) -> Workload:
    model = Vit(2, 64, 2, 32) if tiny else Vit(12, 768, 12, 224)
    return inference(compile_, model, 2 if tiny else 64, model.side)


def mobilenet(compile_: Compile, tiny: bool, batch: int) -> Workload:
    model = MobileNetV2()
    # With the default variance of 1, the activations of an untrained model would fade to zero.
    for name, variance in model.named_buffers():
        if name.endswith("running_var"):
            variance.uniform_(0.2, 0.3)
    return inference(compile_, model, min(batch, 2) if tiny else batch, 32 if tiny else 224)
