"""Runs benchmark programs, so that no failure, crash or hang costs more than its own figure."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COMPILE = ("g++", "-std=c++20", "-O2", f"-I{ROOT}")

Figures = dict[str, float]


class BenchmarkError(Exception):
    """Why a figure is missing."""


def gist(errors: str) -> str:
    """A compiler's first error, or else the end."""
    first = next((line for line in errors.splitlines() if " error: " in line), "")
    return " ".join((first[:300] or errors[-300:]).split())


class Finished:
    """One run of a program. `problem` is empty if it succeeded."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str] | None, timeout: float) -> None:
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            variables = {**os.environ, **(environment or {})}
            start = time.perf_counter()
            try:
                process = subprocess.Popen(command, env=variables, stdout=output, stderr=errors)
            except OSError as error:
                raise BenchmarkError(f"cannot run {command[0]}: {error.strerror}") from error
            # `wait` with a timeout polls, which would blur a process's time by milliseconds.
            watchdog = threading.Timer(timeout, process.kill)
            watchdog.start()
            try:
                status = process.wait()
                self.seconds = time.perf_counter() - start
            finally:
                watchdog.cancel()
            output.seek(0)
            errors.seek(0)
            self.output = output.read().decode(errors="replace")
            complaint = gist(errors.read().decode(errors="replace"))

        self.problem = ""
        self.hung = self.seconds >= timeout or status == -signal.SIGALRM
        if self.hung:
            self.problem = f"{Path(command[0]).name} hung, and was stopped"
        elif status != 0:
            ending = f"exit status {status}" if status > 0 else signal.strsignal(-status)
            self.problem = f"{Path(command[0]).name} failed ({ending}): {complaint}"


def checked(command: Sequence[str], environment: Mapping[str, str] | None = None, timeout: float = 60) -> Finished:
    finished = Finished(command, environment, timeout)
    if finished.problem:
        raise BenchmarkError(finished.problem)
    return finished


def seconds_to_run(command: Sequence[str], environment: Mapping[str, str] | None = None, timeout: float = 60) -> float:
    return checked(command, environment, timeout).seconds


def run_cases(
    command: Sequence[str], environment: Mapping[str, str], names: Sequence[str], timeout: float = 120
) -> Iterator[tuple[str, Figures | str]]:
    """Each case's figures, or why it failed. After a failure the rest run in a new process, with a sound context."""
    pending = list(names)
    dead_ends = 0  # Runs in a row that hung or never began a case.
    while pending:
        try:
            finished = Finished([*command, *pending], environment, timeout)
        except BenchmarkError as error:
            yield from ((name, str(error)) for name in pending)
            return

        problem = finished.problem or "the program did not report it"
        figures: Figures = {}
        for line in finished.output.splitlines():
            word, _, rest = line.partition(" ")
            if word == "@start":
                figures = {}
            elif word == "@figure":
                value, _, figure = rest.partition(" ")
                figures[figure] = float(value)
            elif word == "@done":
                dead_ends = 0
                yield pending.pop(0), figures
            elif word == "@error":
                problem = rest[:300]
                break
        if pending:
            dead_ends += finished.hung or "@start" not in finished.output
            yield pending.pop(0), problem
        # A hang is costly, and seldom comes alone.
        if dead_ends == 2:
            yield from ((name, "not tried, after failures in a row") for name in pending)
            return


@contextlib.contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Confines the programs that are started meanwhile."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
