#!/usr/bin/env python3
"""Runs clang-tidy on all of wick's C++ and CUDA code, skipping files whose inputs have passed before."""

import argparse
import functools
import hashlib
import importlib.util
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The flags that change what code means. The others are for g++, and clang refuses some.
KEPT_FLAGS = ("-I", "-D", "-U", "-std=", "-m", "-fno-exceptions")
KEPT_FLAGS_WITH_VALUE = ("-isystem", "-include")


@dataclass
class Unit:
    path: Path
    flags: list[str]
    inputs: list[Path] = field(default_factory=list)

    def find_inputs(self) -> list[Path]:
        """Every file that it reads; none if it does not preprocess, which clang-tidy then reports."""
        rule = run("g++", "-M", *self.flags, str(self.path)).stdout
        self.inputs = [Path(name).resolve() for name in shlex.split(rule.replace("\\\n", " "))[1:]]
        return self.inputs

    def digest(self, settings: str) -> str:
        """The same in every checkout."""
        text = f"{settings} {self.path} {self.flags} {[file_digest(path) for path in self.inputs]}"
        return hashlib.sha256(text.replace(str(ROOT), "").encode()).hexdigest()


def run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


@functools.cache
def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def host_flags(build: Path) -> dict[Path, list[str]]:
    """Each file's first host compile command. For a kernel file that is the emulator's, as nvcc's are left out."""
    flags: dict[Path, list[str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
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


def find_units(build: Path, prefixes: list[str], pool: ThreadPoolExecutor) -> list[Unit]:
    listing = run(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", "--", "*.cpp", "*.cu", "*.h", "*.cuh"
    )
    names = [name for name in listing.stdout.splitlines() if name.startswith(tuple(prefixes))]
    files = [ROOT / name for name in names if (ROOT / name).exists()]
    known = host_flags(build)
    default = default_flags(known)

    units = []
    for path in files:
        if path.name.startswith("libtorch_"):
            if torch := libtorch_flags():
                units.append(Unit(path, default + torch))
            else:
                print(f"not checked: {path.relative_to(ROOT)}, for want of PyTorch's headers (WICK_TORCH names them)")
        elif path.suffix in (".cpp", ".cu"):
            units.append(Unit(path, known.get(path, default)))
    included = {path for inputs in pool.map(Unit.find_inputs, units) for path in inputs}
    if prefixes == [""]:
        units += [Unit(path, default) for path in files if path.suffix in (".h", ".cuh") and path not in included]
    return sorted(units, key=lambda unit: -len(unit.inputs))  # The slowest first, so that the cores finish together.


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a configured build folder")
    parser.add_argument("paths", nargs="*", default=[""], help="check only the sources whose path starts so")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/wick/tidy", help="where passes are noted")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    version = run("clang-tidy", "--version").stdout.split("Host CPU")[0]
    settings = version + file_digest(ROOT / ".clang-tidy")

    def check(unit: Unit) -> str:
        mark = options.cache / unit.digest(settings)
        if unit.inputs and mark.exists():
            return "unchanged"
        result = run("clang-tidy", "--quiet", str(unit.path), "--", *unit.flags)
        if result.returncode != 0:
            print(f"{unit.path.relative_to(ROOT)}:\n{result.stdout or result.stderr}", flush=True)
            return "failed"
        mark.touch()
        return "clean"

    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = list(pool.map(check, find_units(options.build, options.paths, pool)))
    print("clang-tidy:", ", ".join(f"{outcomes.count(it)} {it}" for it in ("clean", "unchanged", "failed")))
    return int("failed" in outcomes or not outcomes)


if __name__ == "__main__":
    sys.exit(main())
