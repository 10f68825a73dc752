"""The reference loaders, on the cases of bench/files.cpp. An action that ends in `_numpy` uses safetensors.numpy.

PyTorch adds the elements up for each of them, since NumPy would use one thread.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy
import safetensors.numpy
import safetensors.torch
import torch


def read_all(path: Path, load: Callable[[Path], dict[str, object]] = safetensors.torch.load_file) -> object:
    tensors = {"": numpy.load(path)} if path.suffix == ".npy" else load(path)
    for tensor in tensors.values():
        torch.as_tensor(tensor).sum().item()
    return tensors


def list_names(path: Path) -> object:
    with safetensors.safe_open(path, "pt") as file:
        return file.keys()


def read_one(path: Path) -> object:
    with safetensors.safe_open(path, "pt") as file:
        return file.get_tensor(file.keys()[-1]).sum().item()


ACTIONS: dict[str, Callable[[Path], object]] = {
    "load": safetensors.torch.load_file,
    "read_all": read_all,
    "read_all_numpy": lambda path: read_all(path, safetensors.numpy.load_file),
    "list": list_names,
    "read_one": read_one,
}


def seconds_for(action: str, path: Path) -> float:
    """Freeing the result is not counted."""
    start = time.perf_counter()
    _kept = ACTIONS[action](path)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=Path, required=True)
    parser.add_argument("names", nargs="+", metavar="ACTION/FILE")
    arguments, _ = parser.parse_known_args()
    for name in arguments.names:
        print(f"@start {name}", flush=True)
        action, file = name.split("/")
        seconds = statistics.median(seconds_for(action, arguments.files / file) for _ in range(3))
        print(f"@figure {seconds} seconds\n@done", flush=True)


if __name__ == "__main__":
    main()
