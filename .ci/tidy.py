#!/usr/bin/env python3
"""Runs clang-tidy on all of wick's C++ and CUDA code, skipping files whose inputs have passed before.

Most of a file's time goes to the headers that all files share, so files with the same flags are checked joined
together. Those whose private names clash go into separate batches.
"""

import argparse
import functools
import hashlib
import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Older ones run their checks over the system's headers too, which takes several times as long.
CLANG_TIDY = "clang-tidy-22"
# These come with it.
CLANG = shutil.which("clang++-22") or "clang++-22"  # The scanner finds clang's own headers by this path.
CLANG_SCAN_DEPS = "clang-scan-deps-22"
# The flags that change what code means, and the one that lets a test call an op only to see it throw. The others are
# for g++, and clang refuses some.
KEPT_FLAGS = ("-I", "-D", "-U", "-std=", "-m", "-fno-exceptions", "-Wno-unused-result")
KEPT_FLAGS_WITH_VALUE = ("-isystem", "-include")
BATCH_LINES = 4000  # Small enough that the cores finish together.
# The analyzer's shallow mode, which follows calls only into short functions, keeps CI short.
ANALYZER_FLAGS = ("-Xclang", "-analyzer-config", "-Xclang", "mode=shallow,max-nodes=22500")
# A renamed `main` would need a return statement, and g++ 12's stable_sort calls a function that it deprecates.
LEFT_TO_THE_BUILD = ("-Wno-return-type", "-Wno-deprecated-declarations")
# In a test the analyzer would follow little but the branches of GoogleTest's macros.
TEST_CHECKS = "--checks=-clang-analyzer-*"
# Kernel files are checked as C++, so a launch is checked as a call.
LAUNCH = re.compile(r"(\w+)<<<(.*)>>>")
LAUNCH_PRELUDE = ("#include <device_launch_parameters.h>", "template <class... T> void configure_launch(T...);")


@dataclass
class Unit:
    path: Path
    flags: list[str]
    inputs: list[Path] = field(default_factory=list)

    def digest(self, settings: str) -> str:
        """The same in every checkout."""
        text = f"{settings} {self.path} {self.flags} {[file_digest(path) for path in self.inputs]}"
        return hashlib.sha256(text.replace(str(ROOT), "").encode()).hexdigest()


class Batch:
    """Units with the same flags, as one source file. Joined and not included, since some checks skip included files."""

    def __init__(self, units: list[Unit]) -> None:
        self.units = units
        self._origins: list[tuple[Path, int]] = []  # of each line
        self._is_rewritten = len(units) > 1
        lines: list[str] = []
        for index, unit in enumerate(units):
            text, launches = LAUNCH.subn(r"(configure_launch(\2), \1)", unit.path.read_text())
            self._is_rewritten |= launches > 0
            prelude = ["#undef main", f"#define main main_{index}", *(LAUNCH_PRELUDE if launches else ())]
            source = [*prelude, *text.splitlines()]
            self._origins += [(unit.path, number) for number, _ in enumerate(source, 1 - len(prelude))]
            lines += source
        self._text = "\n".join(lines) + "\n"

    def tidy(self) -> str:
        """The findings, at their places in the real files; empty if there are none."""
        options = [TEST_CHECKS] if self.units[0].path.is_relative_to(ROOT / "tests") else []
        with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
            joined.write(self._text)
            joined.flush()
            source = joined.name if self._is_rewritten else str(self.units[0].path)
            flags = [*self.units[0].flags, *ANALYZER_FLAGS, *LEFT_TO_THE_BUILD, "-ferror-limit=0"]
            result = run(CLANG_TIDY, "--quiet", "--config-file=.clang-tidy", *options, source, "--", *flags)
        if result.returncode == 0:
            return ""
        findings = result.stdout or result.stderr or f"clang-tidy ended with status {result.returncode} on {source}"
        return re.sub(rf"{re.escape(joined.name)}:(\d+)", self._real_place, findings)

    def _real_place(self, place: re.Match[str]) -> str:
        path, line = self._origins[int(place[1]) - 1]
        return f"{path}:{line}"

    def check(self) -> list[tuple[list[Unit], str]]:
        """Units with their findings. A batch that does not compile is split until it does, or its units are alone."""
        findings = self.tidy()
        errors = "\n".join(line for line in findings.splitlines() if line.endswith("[clang-diagnostic-error]"))
        if not errors or len(self.units) == 1:
            return [(self.units, findings)]
        clashing = [unit for unit in self.units if f"{unit.path}:" in errors]
        if len(clashing) in (0, len(self.units)):
            clashing = self.units[::2]
        rest = [unit for unit in self.units if unit not in clashing]
        return [*Batch(rest).check(), *Batch(clashing).check()]


def run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


@functools.cache
def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def host_flags(build: Path) -> dict[Path, list[str]]:
    """Each file's first host compile command. For a kernel file that is the emulator's, as nvcc's are left out."""
    flags: dict[Path, list[str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        # clang cannot read g++'s precompiled header, and each file must include what it uses.
        command = re.sub(r"-include \S*cmake_pch\S*|-mstringop\S*|-fno-reorder\S*", "", entry["command"])
        words = shlex.split(command.replace("-isystem/", "-isystem /"))
        if "-forward-unknown-to-host-compiler" in words:
            continue
        kept = ["-x", "c++"]
        for previous, word in zip(["", *words], words, strict=False):
            if word.startswith(KEPT_FLAGS) or word in KEPT_FLAGS_WITH_VALUE or previous in KEPT_FLAGS_WITH_VALUE:
                kept.append(word)
        flags.setdefault(Path(entry["file"]).resolve(), kept)
    return flags


def default_flags(known: dict[Path, list[str]]) -> list[str]:
    """For files that this configuration gives to nvcc, or does not build."""
    folders = {flags[i + 1] for flags in known.values() for i, flag in enumerate(flags) if flag == "-isystem"}
    return ["-x", "c++", "-std=c++20", f"-I{ROOT}", f"-I{ROOT}/include", *(f"-isystem{it}" for it in sorted(folders))]


def libtorch_flags() -> list[str]:
    spec = importlib.util.find_spec("torch")
    package = os.environ.get("WICK_TORCH") or (Path(spec.origin).parent if spec and spec.origin else None)
    return [f"-isystem{package}/include", f"-isystem{package}/include/torch/csrc/api/include"] if package else []


def find_inputs(units: list[Unit]) -> None:
    """Notes every file that each unit reads; none if it does not preprocess, which clang-tidy then reports."""
    commands = [
        {"directory": str(ROOT), "file": str(unit.path), "arguments": [CLANG, *unit.flags, "-c", str(unit.path)]}
        for unit in units
    ]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as database:
        json.dump(commands, database)
        database.flush()
        rules = run(CLANG_SCAN_DEPS, "-compilation-database", database.name).stdout
    resolve = functools.cache(lambda name: Path(name).resolve())
    inputs = {}
    for rule in rules.replace("\\\n", " ").splitlines():
        _, *names = (name.replace("\\ ", " ") for name in re.split(r"(?<!\\) +", rule.strip()))
        inputs[resolve(names[0])] = [resolve(name) for name in names]
    for unit in units:
        unit.inputs = inputs.get(unit.path, [])


def find_units(build: Path, prefixes: list[str]) -> list[Unit]:
    listing = run(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", "--", "*.cpp", "*.cu", "*.h", "*.cuh"
    )
    names = [name for name in listing.stdout.splitlines() if name.startswith(tuple(prefixes))]
    files = [ROOT / name for name in names if (ROOT / name).exists()]
    known = host_flags(build)
    default = default_flags(known)

    units = []
    for path in files:
        if path.name.startswith("libtorch_") and path.suffix == ".cpp":
            if torch := libtorch_flags():
                units.append(Unit(path, default + torch))
            else:
                print(f"not checked: {path.relative_to(ROOT)}, for want of PyTorch's headers (WICK_TORCH names them)")
        elif path.suffix in (".cpp", ".cu"):
            units.append(Unit(path, known.get(path, default)))
    find_inputs(units)
    included = {path for unit in units for path in unit.inputs}
    if prefixes == [""]:
        flags = {".h": default, ".cuh": [*default, "-include", f"{ROOT}/tests/emulator/device.h", "-D__device__="]}
        unseen = [path for path in files if path not in included and not path.name.startswith("libtorch_")]
        units += [Unit(path, flags[path.suffix]) for path in unseen if path.suffix in flags]
    return units


def into_batches(units: list[Unit]) -> list[Batch]:
    open_batches: dict[tuple[str, ...], list[Unit]] = {}
    batches: list[list[Unit]] = []
    for unit in sorted(units, key=lambda unit: unit.path):
        # A header stays alone, since it would read as a source file once joined.
        kind = unit.path.relative_to(ROOT).parts[0] if unit.path.suffix in (".cpp", ".cu") else str(unit.path)
        key = (kind, *unit.flags)
        if key not in open_batches or sum(it.path.read_text().count("\n") for it in open_batches[key]) > BATCH_LINES:
            open_batches[key] = []
            batches.append(open_batches[key])
        open_batches[key].append(unit)
    # The slowest first.
    return [Batch(it) for it in sorted(batches, key=lambda batch: -sum(len(unit.inputs) for unit in batch))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder that is configured with -DWICK_UNITY=OFF")
    parser.add_argument("paths", nargs="*", default=[""], help="check only the sources whose path starts so")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/wick/tidy", help="where passes are noted")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    if "WICK_UNITY:BOOL=ON" in (options.build / "CMakeCache.txt").read_text():
        parser.error(f"{options.build} lacks the flags of single files; configure it with -DWICK_UNITY=OFF")
    options.cache.mkdir(parents=True, exist_ok=True)
    version = run(CLANG_TIDY, "--version").stdout.split("Host CPU")[0]
    settings = version + file_digest(ROOT / ".clang-tidy")

    def mark(unit: Unit) -> Path:
        return Path(options.cache, unit.digest(settings))

    def count_failing(batch: Batch) -> int:
        failing = 0
        for part, findings in batch.check():
            if findings:
                print(findings, flush=True)
                failing += 1
            else:
                for unit in part:
                    mark(unit).touch()
        return failing

    with ThreadPoolExecutor(options.jobs) as pool:
        units = find_units(options.build, options.paths)
        changed = [unit for unit in units if not (unit.inputs and mark(unit).exists())]
        failing = sum(pool.map(count_failing, into_batches(changed)))
    print(f"clang-tidy: {len(changed)} files checked, {len(units) - len(changed)} unchanged; {failing} batches failed")
    return int(failing > 0 or not units)


if __name__ == "__main__":
    sys.exit(main())
