"""The safetensors files that wick and PyTorch both load. Only their shapes matter, so the bytes are noise."""

import json
import math
import random
import struct
from pathlib import Path
from typing import BinaryIO

Entry = tuple[str, str, list[int]]  # "param" or "buffer", dtype, shape
ELEMENT_BYTES = {"F16": 2, "F32": 4, "I64": 8}


def resnet50() -> list[Entry]:
    """320 tensors, 102 MB."""

    def normalised_convolution(inputs: int, outputs: int, side: int) -> list[Entry]:
        scale: Entry = ("param", "F32", [outputs])
        statistic: Entry = ("buffer", "F32", [outputs])
        return [
            ("param", "F32", [outputs, inputs, side, side]),
            scale,
            scale,
            statistic,
            statistic,
            ("buffer", "I64", []),
        ]

    entries = normalised_convolution(3, 64, 7)
    channels = 64
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        entries += normalised_convolution(channels, 4 * width, 1)
        for _ in range(blocks):
            entries += normalised_convolution(channels, width, 1)
            entries += normalised_convolution(width, width, 3)
            entries += normalised_convolution(width, 4 * width, 1)
            channels = 4 * width
    return [*entries, ("param", "F32", [1000, channels]), ("param", "F32", [1000])]


def transformer(blocks: int) -> list[Entry]:
    """103 MB a block."""
    shapes = 4 * [[2048, 2048]] + 3 * [[5632, 2048]] + 2 * [[2048]]
    return [("param", "F16", shape) for shape in blocks * shapes]


def write_noise(file: BinaryIO, size: int) -> None:
    noise = random.Random(0).randbytes(1 << 22)
    for start in range(0, size, len(noise)):
        file.write(noise[: size - start])


def write(path: Path, entries: list[Entry]) -> None:
    header = {}
    size = 0
    # Wider types come first, as the reference writer has it, so that every tensor is aligned.
    for number, (role, dtype, shape) in enumerate(sorted(entries, key=lambda entry: -ELEMENT_BYTES[entry[1]])):
        end = size + math.prod(shape) * ELEMENT_BYTES[dtype]
        header[f"{role}_{number:03}"] = {"dtype": dtype, "shape": shape, "data_offsets": [size, end]}
        size = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        write_noise(file, size)


def write_all(folder: Path, quick: bool) -> None:
    write(folder / "resnet50.safetensors", resnet50())
    write(folder / "large.safetensors", transformer(1 if quick else 20))
