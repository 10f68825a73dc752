"""Measures the groups of targets.py."""

import argparse
import contextlib
import functools
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import distributed_targets
import file_targets
import image_targets
import imported_targets
import llama_targets
import offload_targets
import plain_targets
import text_targets
import weight_files
from libtorch_build import PROGRAMS, Libtorch
from processes import COMPILE, ROOT, BenchmarkError, Figures, checked, on_cores, run_cases, seconds_to_run
from rows import WARM
from targets import GROUPS

Key = tuple[str, str]  # program, case
Runs = dict[Key, Callable[[], float]]
MODEL_PEERS = ("cnn.py", "gpt2.py", "mlp.py", "resnet.py")
PEERS = (
    "libtorch",
    "pytorch",
    file_targets.PEER,
    "image_folder.py",
    plain_targets.PEER,
    offload_targets.PEER,
    imported_targets.PEER,
    text_targets.PEER,
    *MODEL_PEERS,
)
CORES_FOR_BACKGROUND_WORK = 8
SECONDS_PER_ROUND = 2.5  # On average. Where processes start more slowly, there are fewer rounds.
SECONDS_TO_COMPILE = 400  # The most that a process may take in which torch.compile shares the cores or has many models.


def compile_cache_variables(folder: str | Path) -> dict[str, str]:
    return {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor", "TRITON_CACHE_DIR": f"{folder}/triton"}


class Session:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.figures: dict[str, dict[Key, Figures]] = {}  # by group
        self.failures: dict[str, dict[Key, str]] = {}
        self._group = ""
        self._builds: dict[str, Future[None]] = {}
        self._compile_times: dict[str, Future[float]] = {}

    def prepare(self, groups: Sequence[str]) -> None:
        """Starts the compilers. Only the cold starts, which need one core and take turns, are measured beside them."""
        has_spare_cores = len(os.sched_getaffinity(0)) >= CORES_FOR_BACKGROUND_WORK
        background = ThreadPoolExecutor(4 if has_spare_cores else 1)
        if "compile" in groups:
            self._compile_times["wick"] = background.submit(self._seconds_to_compile_hello)
        if self._wanted("libtorch"):
            if "compile" in groups:
                self._compile_times["libtorch"] = background.submit(lambda: self._libtorch.compile_seconds())
            users = {group for group in groups if self._cases_of("libtorch", group)} - {"compile"}
            for name, needed_by in zip(PROGRAMS, (users - {"start"}, users & {"start"}), strict=True):
                if needed_by:
                    self._builds[name] = background.submit(self._build, name)
        background.shutdown(wait=not has_spare_cores)

    def measure(self, group: str) -> None:
        self._group = group
        self.figures[group] = {}
        self.failures[group] = {}
        special: dict[str, Callable[[], None]] = {
            "start": self._start,
            "cpu_start": self._cpu_start,
            "cnn_start": self._cnn_start,
            "compile": self._compile,
            "two_cores": self._two_cores,
            "pipeline": self._pipeline,
            "layers": self._layers,
            "cpu": lambda: self._cases("--cpu"),
            "plain": self._plain,
            "plain_cpu": lambda: self._cases("--cpu"),
            "scaling": self._scaling,
            "files": self._files,
            "distributed": self._distributed,
            "text": self._text,
            "llama": self._llama,
            "llama_cpu": self._llama,
            "images": self._images,
            "weights": self._weights,
            "gpt2_train": self._models,
            "resnet": self._models,
            "onnx": self._imported,
            "onnx_cpu": lambda: self._imported("--cpu"),
        }
        if group != "start":
            self._wait_for_compilers()
        try:
            special.get(group, self._cases)()
        except (BenchmarkError, OSError) as error:
            self.failures[group]["all", group] = str(error)

    @functools.cached_property
    def _libtorch(self) -> Libtorch:
        return Libtorch(self.options.torch, self.options.peer_dir)

    def _build(self, name: str) -> None:
        self._libtorch.build(name)

    def _wait_for_compilers(self) -> None:
        wait(self._builds.values())
        wait(self._compile_times.values())

    def _wanted(self, program: str) -> bool:
        return not (self.options.no_peers and program in PEERS)

    @staticmethod
    def _cases_of(program: str, group: str) -> list[str]:
        sources = [source for row in GROUPS[group] for source in row.sources if source]
        return list(dict.fromkeys(source.case for source in sources if source.program == program))

    def _record(self, key: Key, outcome: Figures | str) -> None:
        if isinstance(outcome, str):
            self.failures[self._group][key] = outcome
        else:
            self.figures[self._group][key] = outcome

    def _attempt(self, key: Key, measure: Callable[[], Figures]) -> None:
        try:
            self._record(key, measure())
        except (BenchmarkError, OSError) as error:
            self._record(key, str(error))

    def _command(self, program: str, kind: str) -> tuple[list[str], dict[str, str]]:
        """The command and its variables. Raises whatever kept the program from being built."""
        name = f"{program}_{kind}"
        if program == "pytorch":
            return [sys.executable, str(ROOT / "bench/peers/pytorch.py")], {}
        if program.endswith(".py"):
            return [sys.executable, str(ROOT / "bench/peers" / program)], {}
        if program == "libtorch":
            self._builds[name].result()
            return [str(self.options.peer_dir / name)], self._libtorch.environment
        return [str(self.options.bin / name)], {}

    def _run(
        self,
        program: str,
        names: Sequence[str],
        *flags: str,
        variables: Mapping[str, str] | None = None,
        timeout: float = 120,
    ) -> None:
        try:
            command, environment = self._command(program, "benchmarks")
        except (BenchmarkError, OSError) as error:
            self._record((program, "all"), str(error))
            return
        command += ["--lines", *flags, *["--quick"] * self.options.quick]
        for name, outcome in run_cases(command, {**environment, **(variables or {})}, names, timeout):
            self._record((program, name), outcome)

    def _cases(self, *flags: str) -> None:
        """Runs the cases that the group's rows name, in one new process per program."""
        for program in filter(
            self._wanted, ("wick", "bare", "image", plain_targets.PROGRAM, offload_targets.PROGRAM, *PEERS)
        ):
            if names := self._cases_of(program, self._group):
                self._run(program, names, *flags)

    def _models(self) -> None:
        """Each case has a process and a compile cache of its own, since the time to its first result counts."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
            for program in filter(self._wanted, ("wick", *MODEL_PEERS)):
                for name in sorted(self._cases_of(program, self._group), key=lambda name: name.endswith(WARM)):
                    cold = name.removesuffix(WARM)
                    if (program, cold) in self.failures[self._group]:
                        self._record((program, name), "not tried, since the run that fills its cache failed")
                        continue
                    self._run(program, [name], variables=compile_cache_variables(f"{caches}/{cold}"))

    def _plain(self) -> None:
        """wick has a process for each workload. PyTorch compiles them all at once, and then times them in turn."""
        for name in self._cases_of(plain_targets.PROGRAM, self._group):
            self._run(plain_targets.PROGRAM, [name])
        peer = plain_targets.PEER
        if not self._wanted(peer):
            return
        names = self._cases_of(peer, self._group)
        firsts = [name for name in names if name.endswith(plain_targets.FIRST)]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            cache = self.options.compile_cache or Path(scratch)
            run = functools.partial(
                self._run, peer, variables=compile_cache_variables(cache), timeout=SECONDS_TO_COMPILE
            )
            if not (cache / "inductor").exists():
                with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as pool:
                    list(pool.map(run, ([name] for name in firsts)))
            run([name for name in names if name not in firsts])

    @contextlib.contextmanager
    def _folder_of_models(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as scratch:
            # A quick run's models are tiny, and a full run must never take them for its own.
            folder = (self.options.models or Path(scratch)) / ("quick" if self.options.quick else "")
            folder.mkdir(parents=True, exist_ok=True)
            yield folder

    def _imported(self, *flags: str) -> None:
        """Each of wick's cases has a process of its own, and the peer's case of that name comes right after it."""
        program, peer = imported_targets.PROGRAM, imported_targets.PEER
        names = self._cases_of(program, self._group)
        with self._folder_of_models() as folder:
            run = functools.partial(self._run, timeout=SECONDS_TO_COMPILE)
            files = f"--files={folder}"
            missing = [
                name for name in imported_targets.files_for(names) if not (folder / f"{name}.safetensors").exists()
            ]
            run(peer, [f"export/{name}" for name in missing], files)
            for name in names:
                run(program, [name], files, *flags)
                if self._wanted(peer) and name in self._cases_of(peer, self._group):
                    run(peer, [name], files, *flags)

    def _images(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            image_targets.write_folder(Path(folder), self.options.quick)
            self._cases(f"--files={folder}")

    def _llama(self) -> None:
        """The peer's case of a name comes right after wick's."""
        program, peer = llama_targets.PROGRAM, llama_targets.PEER
        peer_cases = [] if self.options.no_peers else self._cases_of(peer, self._group)
        with self._folder_of_models() as folder:
            measure = functools.partial(llama_targets.measure, self.options.bin, folder, self.options.quick)
            for name in self._cases_of(program, self._group):
                for runner in (program, peer) if name in peer_cases else (program,):
                    self._attempt((runner, name), functools.partial(measure, runner, name))

    def _text(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            text_targets.write_files(Path(folder), self.options.quick)
            for name in self._cases_of(text_targets.PROGRAM, self._group):
                for program in filter(self._wanted, (text_targets.PROGRAM, text_targets.PEER)):
                    self._run(program, [name], f"--files={folder}")

    def _distributed(self) -> None:
        program = self.options.bin / "distributed_benchmarks"
        with tempfile.TemporaryDirectory() as folder:
            for name in self._cases_of("distributed", self._group):
                measure = functools.partial(
                    distributed_targets.measure, program, name, Path(folder), self.options.quick
                )
                self._attempt(("distributed", name), measure)

    def _two_cores(self) -> None:
        with on_cores(2):
            self._cases()

    def _layers(self) -> None:
        self._cases()
        self._run("wick", ["mlp_step_by_op"])

    def _scaling(self) -> None:
        names = self._cases_of("wick", self._group)
        self._run("wick", [name for name in names if "/gpu/" in name])
        # A process has only one peak of resident memory.
        for name in names:
            if "/cpu/" in name:
                self._run("wick", [name], "--cpu")

    def _files(self) -> None:
        """Each of wick's figures is the median of new processes. The peers keep no memory between their runs."""

        def measure(folder: str, name: str) -> Figures:
            runs = []
            for _round in range(1 if self.options.quick else 7):
                [(_, outcome)] = run_cases(
                    [str(self.options.bin / "wick_file_benchmarks"), f"--files={folder}"], {}, [name]
                )
                if isinstance(outcome, str):
                    raise BenchmarkError(outcome)
                runs.append(outcome)
            medians = {figure: statistics.median(run[figure] for run in runs) for figure in runs[0]}
            return {**medians, "file_bytes": Path(folder, name.partition("/")[2]).stat().st_size}

        with tempfile.TemporaryDirectory() as folder:
            file_targets.write_all(Path(folder), self.options.quick)
            for name in self._cases_of("wick", self._group):
                self._attempt(("wick", name), functools.partial(measure, folder, name))
            if self._wanted(file_targets.PEER):
                self._run(file_targets.PEER, self._cases_of(file_targets.PEER, self._group), f"--files={folder}")

    def _weights(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            weight_files.write_all(Path(folder), self.options.quick)
            self._cases(f"--files={folder}")

    def _interleave(self, runs: Runs, rounds: int) -> None:
        """Medians of whole processes, taken in turns. A first round only fills the page cache."""
        samples: dict[Key, list[float]] = {key: [] for key in runs}
        # Each follows the last one's teardown in the driver, so none keeps its place in the order.
        shuffler = random.Random(0)

        def run_round() -> None:
            for key in shuffler.sample(list(samples), len(samples)):
                try:
                    samples[key].append(runs[key]())
                except (BenchmarkError, OSError) as error:
                    self._record(key, str(error))
                    del samples[key]

        run_round()
        deadline = time.monotonic() + SECONDS_PER_ROUND * rounds
        for done in range(1, rounds + 1):
            run_round()
            if done < rounds and time.monotonic() > deadline:
                print(f"{self._group}: stopped after {done} of {rounds} rounds, to save time", flush=True)
                break
        for key, (_, *times) in samples.items():
            self._record(key, {"seconds": statistics.median(times), "fastest": min(times), "runs": len(times)})

    def _cold_start(self, program: str, few_queues: bool) -> float:
        command, environment = self._command(program, "cold_start")
        if few_queues and program == "wick":
            command.append(f"--queues={self.options.queues}")
        elif few_queues:
            environment = {**environment, "CUDA_DEVICE_MAX_CONNECTIONS": str(self.options.queues)}
        return seconds_to_run(command, environment)

    def _cold_start_from_ptx(self) -> float:
        folder = self.options.ptx_bin or self.options.bin
        ignore_native_code = {} if self.options.ptx_bin else {"CUDA_FORCE_PTX_JIT": "1"}
        with tempfile.TemporaryDirectory() as cache:
            return seconds_to_run([str(folder / "wick_cold_start")], {"CUDA_CACHE_PATH": cache, **ignore_native_code})

    def _start(self) -> None:
        def both_ways(program: str) -> Runs:
            return {
                (program, case): functools.partial(self._cold_start, program, few_queues)
                for case, few_queues in (("start", False), ("start/few_queues", True))
            }

        runs = {**both_ways("wick"), **both_ways("bare"), ("wick", "start/ptx"): self._cold_start_from_ptx}
        self._interleave(runs, self.options.runs)
        # No target rests on libtorch's start, which takes as long as the rest together.
        if self._wanted("libtorch"):
            self._wait_for_compilers()
            self._interleave(both_ways("libtorch"), min(self.options.runs, 3))

    def _cpu_start(self) -> None:
        folder = self.options.bin
        runs: Runs = {
            ("wick", "start/cpu"): lambda: seconds_to_run([str(folder / "wick_cold_start"), "--cpu"]),
            ("empty", "start/cpu"): lambda: seconds_to_run([str(folder / "empty_program")]),
        }
        self._interleave(runs, self.options.runs)

    def _cnn_start(self) -> None:
        def run(program: str) -> float:
            command, environment = self._command(program, "benchmarks")
            return seconds_to_run([*command, "--lines", *["--quick"] * self.options.quick, case], environment)

        (case,) = self._cases_of("wick", self._group)
        runs: Runs = {(name, case): functools.partial(run, name) for name in ("wick", "libtorch") if self._wanted(name)}
        self._interleave(runs, min(self.options.runs, 5))

    @staticmethod
    def _seconds_to_compile_hello() -> float:
        with tempfile.TemporaryDirectory() as scratch:
            hello = [*COMPILE, f"-I{ROOT}/include", "-c", str(ROOT / "examples/hello.cpp"), "-o", f"{scratch}/hello.o"]
            return statistics.median(seconds_to_run(hello) for _ in range(3))

    def _compile(self) -> None:
        def figures(program: str) -> Figures:
            return {"seconds": self._compile_times[program].result()}

        for program in self._compile_times:
            self._attempt((program, "compile"), functools.partial(figures, program))

    def _pipeline(self) -> None:
        def run(source: str) -> Figures:
            output = checked([str(self.options.bin / "pipeline"), "--input", source, "--json"]).output
            try:
                report = json.loads(output)
                return {name: report[f"{name}_ms"] / 1e3 for name in ("pipelined", "compute", "serialised", "copies")}
            except (ValueError, KeyError, TypeError) as error:
                raise BenchmarkError(f"unexpected output: {output[-300:]}") from error

        for source in ("float", "camera"):
            self._attempt(("wick", f"pipeline/{source}"), functools.partial(run, source))
