"""bench/compare.py, on stand-in programs with fixed figures."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

COMPARE = Path(__file__).resolve().parents[2] / "bench/compare.py"


def compare(group, **programs):
    """Each program is the body of a shell `case` over the names of its cases."""
    with tempfile.TemporaryDirectory() as folder:
        for name, body in programs.items():
            program = Path(folder, f"{name}_benchmarks")
            program.write_text(
                f'#!/bin/sh\nshift\nfor name; do echo "@start $name"; case $name in {body};; esac; echo @done; done\n'
            )
            program.chmod(0o755)
        report = Path(folder, "report.json")
        command = [sys.executable, "-B", COMPARE, "--bin", folder, "--no-peers", "--only", group, "--json", report]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        rows = {row["label"].strip(): row for row in json.loads(report.read_text())["rows"]}
        return finished, rows


class CompareTest(unittest.TestCase):
    def test_judges_each_figure_against_its_own_limit(self):
        finished, rows = compare(
            "copies",
            wick='*) echo "@figure 0.0013 seconds"',
            bare='*pinned*) echo "@figure 0.001 seconds";; *) echo "@figure 0.002 seconds"',
        )
        self.assertEqual(finished.returncode, 0)
        for label, ratio, verdict in [
            ("pageable up, 4 KiB", "0.65x", "met"),
            ("pinned up, 4 KiB", "1.30x", "MISSED"),
            ("pageable up, 7.68 MB", "77%", "met"),
            ("pinned up, 7.68 MB", "77%", "MISSED"),
            ("pageable up, 602 KB", "", "no figure"),
            ("upload behind kernels", "130%", "MISSED"),
        ]:
            self.assertEqual((rows[label]["ratio"], rows[label]["verdict"]), (ratio, verdict), label)

    def test_a_crash_or_an_error_costs_only_its_own_figure(self):
        finished, rows = compare(
            "ops",
            wick='small_op_heap) exit 9;; sample_sum) echo "@error no room"; exit 1;; *) echo "@figure 2e-6 seconds"',
        )
        self.assertEqual(finished.returncode, 1)
        self.assertEqual(
            [rows[label]["wick"] for label in ("small op", "sum of a normal sample", "MLP step")], [2, None, 2]
        )
        self.assertEqual(rows["small op"]["verdict"], "no figure")
        for problem in ("small_op_heap: wick_benchmarks failed (exit status 9)", "sample_sum: no room", "cannot run"):
            self.assertIn(problem, finished.stdout)


if __name__ == "__main__":
    unittest.main()
