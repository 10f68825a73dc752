"""Measures the groups of targets.py."""

import argparse
import functools
import json
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import weight_files
from libtorch_build import Libtorch
from processes import COMPILE, ROOT, BenchmarkError, Figures, checked, on_cores, run_cases, seconds_to_run
from targets import GROUPS

Key = tuple[str, str]  # program, case
PEERS = ("libtorch", "pytorch")


class Session:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.figures: dict[str, dict[Key, Figures]] = {}  # by group
        self.failures: dict[str, dict[Key, str]] = {}
        self._group = ""
        self._libtorch_problem = ""

    def prepare(self, groups: Sequence[str]) -> None:
        """Builds what is missing, so that nothing is timed beside a compiler."""
        sources = [source for group in groups if group != "compile" for row in GROUPS[group] for source in row.sources]
        if self._wanted("libtorch") and any(source and source.program == "libtorch" for source in sources):
            try:
                self._libtorch.build()
            except (BenchmarkError, OSError) as error:
                self._libtorch_problem = str(error)

    def measure(self, group: str) -> None:
        self._group = group
        self.figures[group] = {}
        self.failures[group] = {}
        special: dict[str, Callable[[], None]] = {
            "start": self._start,
            "cpu_start": self._cpu_start,
            "compile": self._compile,
            "two_cores": self._two_cores,
            "pipeline": self._pipeline,
            "kernels": self._kernels,
            "weights": self._weights,
        }
        try:
            special.get(group, self._cases)()
        except (BenchmarkError, OSError) as error:
            self.failures[group]["all", group] = str(error)

    @functools.cached_property
    def _libtorch(self) -> Libtorch:
        return Libtorch(self.options.torch, self.options.peer_dir, self.options.cpu)

    def _wanted(self, program: str) -> bool:
        return not (self.options.no_peers and program in PEERS) and not (self.options.cpu and program == "bare")

    def _record(self, key: Key, outcome: Figures | str) -> None:
        if isinstance(outcome, str):
            self.failures[self._group][key] = outcome
        else:
            self.figures[self._group][key] = outcome

    def _attempt(self, key: Key, measure: Callable[[], Figures]) -> None:
        try:
            self._record(key, measure())
        except BenchmarkError as error:
            self._record(key, str(error))

    def _command(self, program: str, kind: str) -> list[str]:
        on_cpu = ["--cpu"] if self.options.cpu else []
        if program == "pytorch":
            return [sys.executable, str(ROOT / "bench/peers/pytorch.py"), *on_cpu]
        if program == "libtorch" and self._libtorch_problem:
            raise BenchmarkError(self._libtorch_problem)
        folder = self.options.peer_dir if program == "libtorch" else self.options.bin
        return [str(folder / f"{program}_{kind}"), *on_cpu]

    def _run(self, program: str, names: Sequence[str], *flags: str) -> None:
        try:
            command = [*self._command(program, "benchmarks"), "--lines", *flags]
        except BenchmarkError as error:
            self._record((program, "all"), str(error))
            return
        for name, outcome in run_cases(command + ["--quick"] * self.options.quick, names):
            self._record((program, name), outcome)

    def _cases(self, *flags: str) -> None:
        """Runs the cases that the group's rows name, in one new process per program."""
        sources = [source for row in GROUPS[self._group] for source in row.sources if source]
        for program in filter(self._wanted, ("wick", "bare", *PEERS)):
            if names := list(dict.fromkeys(source.case for source in sources if source.program == program)):
                self._run(program, names, *flags)

    def _two_cores(self) -> None:
        with on_cores(2):
            self._cases()

    def _kernels(self) -> None:
        self._cases()
        self._run("wick", ["mlp_step_by_op"])

    def _weights(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            weight_files.write_all(Path(folder), self.options.quick)
            self._cases(f"--files={folder}")

    def _interleave(self, runs: dict[Key, Callable[[], float]]) -> None:
        """Medians of whole processes, taken in turns. Round 0 only fills the page cache.

        No target rests on libtorch's start, which takes as long as the rest together, so it runs every third round.
        """
        samples: dict[Key, list[float]] = {key: [] for key in runs if self._wanted(key[0])}
        for round_number in range(self.options.runs + 1):
            # Each follows the last one's teardown in the driver, so none keeps its place in the order.
            for key in list(samples)[:: -1 if round_number % 2 else 1]:
                if key[0] == "libtorch" and round_number % 3 != 1 and round_number > 0:
                    continue
                try:
                    samples[key].append(runs[key]())
                except BenchmarkError as error:
                    self._record(key, str(error))
                    del samples[key]
        for key, (_, *times) in samples.items():
            self._record(key, {"seconds": statistics.median(times), "fastest": min(times), "runs": len(times)})

    def _start(self) -> None:
        queues = str(self.options.queues)

        def start(program: str) -> float:
            return seconds_to_run(self._command(program, "cold_start"))

        def start_with_few_queues(program: str) -> float:
            if program == "wick":
                return seconds_to_run([*self._command(program, "cold_start"), f"--queues={queues}"])
            return seconds_to_run(self._command(program, "cold_start"), {"CUDA_DEVICE_MAX_CONNECTIONS": queues})

        def start_from_ptx() -> float:
            with tempfile.TemporaryDirectory() as cache:
                return seconds_to_run([str(self.options.ptx_bin / "wick_cold_start")], {"CUDA_CACHE_PATH": cache})

        runs: dict[Key, Callable[[], float]] = {
            (program, case): functools.partial(run, program)
            for case, run in (("start", start), ("start/few_queues", start_with_few_queues))
            for program in ("wick", "bare", "libtorch")
        }
        if self.options.ptx_bin:
            runs["wick", "start/ptx"] = start_from_ptx
        self._interleave(runs)

    def _cpu_start(self) -> None:
        folder = self.options.bin
        self._interleave(
            {
                ("wick", "start/cpu"): lambda: seconds_to_run([str(folder / "wick_cold_start"), "--cpu"]),
                ("empty", "start/cpu"): lambda: seconds_to_run([str(folder / "empty_program")]),
            }
        )

    def _compile(self) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            hello = [*COMPILE, f"-I{ROOT}/include", "-c", str(ROOT / "examples/hello.cpp"), "-o", f"{scratch}/hello.o"]
            self._attempt(
                ("wick", "compile"), lambda: {"seconds": statistics.median(seconds_to_run(hello) for _ in range(3))}
            )
        if self._wanted("libtorch"):
            self._attempt(("libtorch", "compile"), lambda: {"seconds": self._libtorch.compile_seconds()})

    def _pipeline(self) -> None:
        def run(source: str) -> Figures:
            output = checked([str(self.options.bin / "pipeline"), "--input", source, "--json"]).output
            try:
                report = json.loads(output)
                return {name: report[f"{name}_ms"] / 1e3 for name in ("pipelined", "compute", "serialised", "copies")}
            except (ValueError, KeyError) as error:
                raise BenchmarkError(f"unexpected output: {output[-300:]}") from error

        for source in ("float", "camera"):
            self._attempt(("wick", f"pipeline/{source}"), functools.partial(run, source))
