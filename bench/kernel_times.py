#!/usr/bin/env python3
"""Runs a program that repeats one step on the GPU, and lists that step's kernels with their times.

It serves wick, libtorch and PyTorch alike. Kernels may overlap, so each has two times: its own, from start to end, and
what it adds to the step, which is how long it runs on after all those that end before it.
"""

import argparse
import itertools
import os
import re
import statistics
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from processes import ROOT

STEPS = 20


class Run(NamedTuple):
    """Times are in nanoseconds."""

    start: int
    end: int
    kernel: tuple[str, int]  # name, blocks


class KernelTime(NamedTuple):
    """Times are in microseconds."""

    kernel: tuple[str, int]
    launches: int
    own: float
    added: float


def short_name(name: str) -> str:
    return re.sub(r"^void |\(anonymous namespace\)::|\w+::", "", name)[:100]


def read_runs(trace: str) -> list[Run]:
    """In the order in which they ended."""
    lines = (line.split("\t") for line in trace.splitlines())
    runs = (Run(int(start), int(end), (name, int(blocks))) for start, end, blocks, name in lines)
    return sorted(runs, key=lambda run: run.end)


def last_steps(runs: list[Run]) -> list[list[Run]]:
    """Cuts at the rarest kernel that keeps coming back, which a step is taken to run once. Empty if there is none."""
    counts = Counter(run.kernel for run in runs[len(runs) // 2 :])
    # Autotuning repeats kernels too, but none of those runs near the end.
    recent = {run.kernel for run in runs[-len(runs) // STEPS :]}
    repeated = [kernel for kernel, count in counts.items() if count > STEPS and kernel in recent]
    if not repeated:
        return []
    marker = min(repeated, key=lambda kernel: counts[kernel])
    cuts = [index for index, run in enumerate(runs) if run.kernel == marker][-STEPS - 1 :]
    return [runs[first:last] for first, last in itertools.pairwise(cuts)]


def kernel_times(steps: list[list[Run]]) -> list[KernelTime]:
    """Medians over the steps. Launches of one kernel with one number of blocks are added up."""
    samples: dict[tuple[str, int], list[list[tuple[int, int]]]] = {}
    last_end = 0
    for index, step in enumerate(steps):
        for run in step:
            launches = samples.setdefault(run.kernel, [[] for _ in steps])[index]
            launches.append((run.end - run.start, run.end - max(run.start, last_end)))
            last_end = run.end

    def median(by_step: list[list[tuple[int, int]]], which: int) -> float:
        return statistics.median(sum(times[which] for times in launches) for launches in by_step) / 1e3

    counts = {kernel: statistics.median_low(map(len, by_step)) for kernel, by_step in samples.items()}
    return [KernelTime(key, counts[key], median(it, 0), median(it, 1)) for key, it in samples.items() if counts[key]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=ROOT / "build/release/bin", help="the folder of kernel_trace.so")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    library = (options.bin / "kernel_trace.so").resolve()
    if not options.command:
        parser.error("name the program to run")
    if not library.exists():
        parser.error(f"there is no {library}; build the benchmarks with a CUDA toolkit that has CUPTI, or pass --bin")
    with tempfile.NamedTemporaryFile("r") as trace:
        variables = {**os.environ, "CUDA_INJECTION64_PATH": str(library), "KERNEL_TRACE": trace.name}
        if status := subprocess.run(options.command, env=variables, check=False).returncode:
            return status
        steps = last_steps(read_runs(trace.read()))
    if not steps:
        raise SystemExit(f"the program ran fewer than {2 * STEPS + 2} steps on a GPU")
    times = kernel_times(steps)
    print("  own us  added  count  blocks")
    for (name, blocks), count, own, added in times:
        print(f"{own:8.1f} {added:6.1f} {count:6} {blocks:7}  {short_name(name)}")
    _, counts, own_times, added_times = zip(*times, strict=True)
    print(f"{sum(own_times):8.1f} {sum(added_times):6.1f} {sum(counts):6} {'':7}  in all")
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
