"""The peers that are in Python: PyTorch's `Module.to` and the reference safetensors loader.

It takes the command line and prints the lines of the C++ programs; see bench/cases.h.
"""

import argparse
import resource
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch


def timed(work: Callable[[], object], device: str) -> float:
    """The time until `work` has landed. Freeing what it returns is not counted."""
    start = time.perf_counter()
    result = work()
    if device == "cuda":
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    del result
    return seconds


def load_file(files: Path, device: str) -> dict[str, float]:
    torch.randn(1, device=device).sum().item()
    before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    loads = []
    for _ in range(3):
        torch.cuda.empty_cache()
        loads.append(timed(lambda: safetensors.torch.load_file(files / "large.safetensors", device), device))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"seconds": statistics.median(loads), "first_seconds": loads[0], "extra_ram": peak - before}


def move_module(files: Path, device: str) -> dict[str, float]:
    weights = safetensors.torch.load_file(files / "resnet50.safetensors")

    def move() -> float:
        module = torch.nn.Module()
        for name, value in weights.items():
            if name.startswith("buffer"):
                module.register_buffer(name, value.clone())
            else:
                module.register_parameter(name, torch.nn.Parameter(value.clone()))
        return timed(lambda: module.to(device), device)

    move()
    return {"seconds": statistics.median(move() for _ in range(5))}


def main() -> None:
    cases = {"load_file": load_file, "move_module": move_module}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--files", type=Path, required=True)
    parser.add_argument("names", nargs="+", choices=list(cases))
    arguments, _ = parser.parse_known_args()
    for name in arguments.names:
        print(f"@start {name}", flush=True)
        for figure, value in cases[name](arguments.files, "cpu" if arguments.cpu else "cuda").items():
            print(f"@figure {value} {figure}")
        print("@done", flush=True)


if __name__ == "__main__":
    main()
