"""printer_test.py PROGRAM: runs program.cpp under gdb, with tools/gdb/wick_gdb.py loaded."""

import shutil
import subprocess
import sys
import unittest
from pathlib import Path

PROGRAM = sys.argv.pop(1)
SCRIPT = Path(__file__).resolve().parents[3] / "tools/gdb/wick_gdb.py"
MARK = "-- next --\n"
MATRIX = "tensor([[0, 1, 2], [3, 4, 5]], shape=[2, 3], dtype=int64, device=cpu)"
FINISHED = "The program got the error, 2097152 and -3."


def debug(*commands: str) -> list[str]:
    """Stops the program in `stop_here`, and returns what each command prints there."""
    arguments = ["gdb", "--batch", "--nx", "-ex", f"source {SCRIPT}", "-ex", "break stop_here", "-ex", "run"]
    for command in commands:
        arguments += ["-ex", "echo " + MARK.replace("\n", "\\n"), "-ex", command]
    finished = subprocess.run(
        [*arguments, PROGRAM], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300, check=False
    )
    return finished.stdout.split(MARK)[1:]


def obstacle() -> str:
    if shutil.which("gdb") is None:
        return "there is no gdb"
    python, frame = debug("python print(6 * 7)", "frame")
    if "42" not in python:
        return "this gdb has no Python"
    return "gdb cannot run programs here" if "No stack" in frame else ""


class PrinterTest(unittest.TestCase):
    def check(self, expected: dict[str, str]) -> None:
        for (command, part), output in zip(expected.items(), debug(*expected), strict=True):
            with self.subTest(command):
                self.assertIn(part, output)
                self.assertNotIn("Python Exception", output)

    def test_print_only_reads_memory(self) -> None:
        self.check(
            {
                "set may-call-functions off": "",
                "print argument": MATRIX,
                "up": "main",
                "print matrix": MATRIX,
                "print undefined": "tensor(undefined)",
                "print strided": "tensor([[1, 4], [2, 5]], shape=[2, 2], ",
                "print scalar": "tensor(0.1, shape=[], dtype=float64, ",
                "print nothing": "tensor([], shape=[1099511627776, 0], ",
                "print long_row": "tensor([0, 1, 2, ..., 997, 998, 999], shape=[1000], ",
                "print huge": "1]]], ...], ...], ...], ...], ...], shape=[99, ",
                "print odd": "[-1.5, nan, inf], shape=[3], dtype=float32",
                "print half": "[-1.5, nan, inf], shape=[3], dtype=float16",
                "print brain": "[-1.5, nan, inf], shape=[3], dtype=bfloat16",
                "print mask": "[true, false, false], shape=[3], dtype=boolean",
                "print bytes": "[200], shape=[1], dtype=uint8",
                "print signed_bytes": "[-7], shape=[1], dtype=int8",
                "print shorts": "[-700], shape=[1], dtype=int16",
                "print integers": "[-7], shape=[1], dtype=int32",
                "print layer": "weight = tensor([[3, 3]], shape=[1, 2], ",
                "print list": "tensor(undefined)",
                "print pending": "tensor(<not computed yet; use wick-print>, shape=[1048576], ",
                "print on_gpu": "tensor(<on the GPU; use wick-print>, shape=[2, 3], dtype=int64, device=cuda:0)",
                "print downloaded": "a download may not have arrived",
                "print *(wick::Tensor*) destroyed": "tensor(<unreadable: it is not constructed yet, or is destroyed>)",
                "print *(wick::Tensor*) garbage": "tensor(<unreadable: ",
                "info locals": MATRIX,
                "continue": FINISHED,
            }
        )

    def test_the_command_fetches_values_and_changes_no_result(self) -> None:
        if "= 7" not in (output := debug("print (int) abs(-7)")[0]):
            self.skipTest(f"gdb cannot call functions here: {output}")
        self.check(
            {
                "up": "main",
                "wick-print on_gpu": "[[0, 1, 2],\n        [3, 4, 5]], shape=[2, 3], dtype=int64, device=cuda:0)",
                "wick-print pending": "tensor([2., 2., 2., ..., 2., 2., 2.], ",
                "print pending": "tensor([2, 2, 2, ..., 2, 2, 2], ",
                "wick-print pending_on_gpu": "tensor([-3., nan, inf], ",
                "wick-print layer.weight": "tensor([[3., 3.]], ",
                "wick-print spoiled": "index_select: ",
                "continue": FINISHED,
            }
        )

    def test_the_command_refuses_what_is_unsafe(self) -> None:
        self.check(
            {
                "up": "main",
                "wick-print undefined": "tensor(undefined)",
                "wick-print 1": "is not a wick::Tensor",
                "wick-print *(wick::Tensor*) destroyed": "is destroyed",
                "set $kept = &on_gpu": "",
                "set scheduler-locking on": "",
                "wick-print on_gpu": "other threads must be able to run",
                "set scheduler-locking off": "",
                "tbreak malloc": "",
                "cont": "malloc",
                "wick-print *$kept": "is in a library",
                "continue": FINISHED,
            }
        )


if __name__ == "__main__":
    if reason := obstacle():
        print(f"Skipped: {reason}.")
        sys.exit(77)
    unittest.main(verbosity=2)
