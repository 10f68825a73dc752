"""What the PyTorch peers of whole models share: timing a step, and the lines of bench/cases.h."""

import argparse
import functools
import statistics
import time
from collections.abc import Callable, Mapping

import torch

Figures = dict[str, float]
Step = Callable[[], object]


def wait() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def seconds_for(step: Step, count: int) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(count):
        step()
    wait()
    return (time.perf_counter() - start) / count


def typical_seconds(step: Step, row_seconds: float) -> float:
    """The median of seven rows of steps, after a warm-up."""
    seconds_for(step, 4)
    count = max(1, round(row_seconds / seconds_for(step, 2)))
    return statistics.median(seconds_for(step, count) for _ in range(7))


def measure(make_step: Callable[[], Step], only_first: bool) -> Figures:
    """The first step, the median of later ones, and the peak of memory in tensors."""
    step = make_step()
    first = seconds_for(step, 1)
    if only_first:
        return {"first_seconds": first}
    return {"seconds": typical_seconds(step, 0.1), "first_seconds": first, "memory": torch.cuda.max_memory_allocated()}


def report(name: str, figures: Callable[[], Figures]) -> None:
    print(f"@start {name}", flush=True)
    for figure, value in figures().items():
        print(f"@figure {value} {figure}")
    print("@done", flush=True)


def main(cases: Mapping[str, Callable[[], Step]]) -> None:
    """Runs the cases that the command line names. A first step's time is true only for a process's first case.

    NAME/warm times only the first step of NAME. compare.py gives it the compile cache that NAME has filled.
    """
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="+", choices=[*cases, *(f"{name}/warm" for name in cases)])
    arguments, _ = parser.parse_known_args()
    torch.backends.cudnn.benchmark = True
    for name in arguments.names:
        report(name, functools.partial(measure, cases[name.removesuffix("/warm")], name not in cases))
