"""Builds the libtorch programs against the headers and libraries inside a PyTorch package."""

import hashlib
import importlib.util
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from processes import COMPILE, ROOT, BenchmarkError, checked, seconds_to_run

PROGRAMS = ("libtorch_benchmarks", "libtorch_cold_start")
SHARED_HEADERS = ("cases.h", "copies.h", "sizes.h", "timing.h", "workloads.h")
COMPILE_TIMEOUT = 600


class Libtorch:
    def __init__(self, package: Path | None, folder: Path, cpu: bool) -> None:
        if package is None:
            spec = importlib.util.find_spec("torch")  # Importing it would take seconds.
            if spec is None or spec.origin is None:
                raise BenchmarkError("PyTorch is not installed; name its folder with --torch, or pass --no-peers")
            package = Path(spec.origin).parent
        self.package = package.resolve()
        self.folder = folder
        includes = [self.package / "include", self.package / "include/torch/csrc/api/include"]
        self.compile = [*COMPILE, *(f"-isystem{path}" for path in includes)]
        # Nothing names a symbol of the CUDA half, so the linker must be told to keep it.
        has_cuda = not cpu and (self.package / "lib/libtorch_cuda.so").exists()
        self.link = [
            f"-L{self.package}/lib",
            f"-Wl,-rpath,{self.package}/lib,--no-as-needed,--allow-shlib-undefined,--strip-all",
            *(["-ltorch_cuda", "-lc10_cuda"] if has_cuda else []),
            *["-ltorch_cpu", "-lc10", "-pthread"],
        ]

    def build(self) -> None:
        """Builds, side by side, the programs that are missing or stale. Copies of the folder stay good."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._build_program, PROGRAMS))

    def compile_seconds(self) -> float:
        with tempfile.TemporaryDirectory() as scratch:
            command = [*self.compile, "-c", str(self._source("libtorch_cold_start")), "-o", f"{scratch}/one.o"]
            return seconds_to_run(command, timeout=COMPILE_TIMEOUT)

    @staticmethod
    def _source(program: str) -> Path:
        return ROOT / "bench/peers" / f"{program}.cpp"

    def _build_program(self, name: str) -> None:
        program = self.folder / name
        stamp = self.folder / f"{name}.sha256"
        inputs = [self._source(name), *(ROOT / "bench" / header for header in SHARED_HEADERS)]
        release = (self.package / "lib/libtorch_cpu.so").stat().st_size  # Tells builds apart without reading them.
        recipe = f"{release} {self.compile} {self.link}".replace(str(ROOT), "")
        digest = hashlib.sha256(recipe.encode() + b"".join(path.read_bytes() for path in inputs)).hexdigest()
        if program.exists() and stamp.exists() and stamp.read_text() == digest:
            program.chmod(0o755)  # A copy may have lost its mode.
            return
        print(f"building {program}, which takes about a minute", flush=True)
        stamp.unlink(missing_ok=True)
        checked([*self.compile, str(self._source(name)), "-o", str(program), *self.link], timeout=COMPILE_TIMEOUT)
        stamp.write_text(digest)
