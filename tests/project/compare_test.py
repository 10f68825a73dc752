"""bench/compare.py and bench/kernel_times.py, on stand-in programs with fixed figures."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

BENCH = Path(__file__).resolve().parents[2] / "bench"
sys.path.insert(0, str(BENCH))

import session  # noqa: E402
from headlines import HEADLINES  # noqa: E402
from targets import GROUPS  # noqa: E402


def cases(body):
    """A benchmark program, from the body of a shell `case` over the names of its cases."""
    return f'shift; for name; do echo "@start $name"; case $name in {body};; esac; echo @done; done'


class CompareTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.log = self.folder / "log"

    def provide(self, **programs):
        for name, script in programs.items():
            (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (self.folder / name).chmod(0o755)

    def compare(self, groups, *flags):
        report = self.folder / "report.json"
        command = [sys.executable, "-B", BENCH / "compare.py", "--bin", self.folder, "--only", groups, "--json", report]
        environment = {"PATH": f"{self.folder}:{os.environ['PATH']}", "LOG": str(self.log)}
        finished = subprocess.run([*command, *flags], env=environment, capture_output=True, text=True, check=False)
        self.assertEqual(finished.stderr, "")
        return finished, {row["label"].strip(): row for row in json.loads(report.read_text())["rows"]}

    def test_judges_each_figure_against_its_own_limit(self):
        self.provide(
            wick_benchmarks=cases('*) echo "@figure 0.0013 seconds"'),
            bare_benchmarks=cases('*pinned*) echo "@figure 0.001 seconds";; *) echo "@figure 0.002 seconds"'),
        )
        finished, rows = self.compare("copies", "--no-peers")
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
        failing = 'small_op_heap) exit 9;; sample_sum) echo "@error no room"; exit 1'
        self.provide(wick_benchmarks=cases(f'{failing};; *) echo "@figure 2e-6 seconds"'))
        finished, rows = self.compare("ops", "--no-peers")
        self.assertEqual(finished.returncode, 1)
        self.assertEqual(
            [rows[label]["wick"] for label in ("small op", "sum of a normal sample", "MLP step")], [2, None, 2]
        )
        self.assertEqual(rows["small op"]["verdict"], "no figure")
        for problem in ("small_op_heap: wick_benchmarks failed (exit status 9)", "sample_sum: no room", "cannot run"):
            self.assertIn(problem, finished.stdout)

    def test_each_cold_start_gets_its_own_setting_equally_often(self):
        self.provide(
            wick_cold_start='echo wick $* $CUDA_FORCE_PTX_JIT $(cd "${CUDA_CACHE_PATH:-/-}" 2>&- && ls -a) >>"$LOG"',
            bare_cold_start='echo bare $CUDA_DEVICE_MAX_CONNECTIONS >>"$LOG"',
        )
        finished, _ = self.compare("start", "--no-peers", "--runs", "2", "--queues", "4")
        self.assertEqual(finished.returncode, 0)
        settings = ["bare", "bare 4", "wick", "wick --queues=4", "wick 1 . .."]
        self.assertEqual(sorted(self.log.read_text().splitlines()), sorted(3 * settings))

    def test_many_crashes_in_a_row_lose_no_other_case(self):
        self.provide(wick_benchmarks=cases('layer_*) kill -9 $$;; *) echo "@figure 2e-6 seconds"'))
        finished, rows = self.compare("layers", "--no-peers")
        self.assertEqual(finished.returncode, 1)
        self.assertEqual((rows["layer 3 forward"]["wick"], rows["matmul 64"]["wick"]), (None, 2))

    def test_a_kernel_must_meet_the_peer_and_the_limit_and_counts_in_the_mean(self):
        def rates(**by_kernel):
            chosen = "".join(f"large/{name}) {action};; " for name, action in by_kernel.items())
            return cases(f"{chosen}*) rate 100").replace(
                "shift;", 'rate() { echo "@figure $1 bytes_per_second"; }; shift;'
            )

        flags = self.provide_libtorch('while [ "$1" != -o ]; do shift; done; cp "${0%/*}/built" "$2"')
        self.provide(
            wick_benchmarks=rates(sum="rate 70", randn="rate 70", add="rate 90"),
            bare_benchmarks=rates(),
            built=rates(sum="rate 7", randn="rate 7"),
        )
        _, rows = self.compare("kernels", *flags)
        judged = [(rows[label]["ratio"], rows[label]["verdict"]) for label in ("sum", "randn", "add", "geometric mean")]
        self.assertEqual(judged, [("10.00x", "MISSED"), ("10.00x", "met"), ("0.90x", "MISSED"), ("1.414x", "met")])

        self.provide(wick_benchmarks=rates(var="exit 1"))
        _, rows = self.compare("kernels", *flags)
        self.assertEqual(rows["geometric mean"]["verdict"], "no figure")

    def test_a_row_takes_the_best_of_the_peers_that_ran(self):
        flags = self.provide_libtorch('while [ "$1" != -o ]; do shift; done; cp "${0%/*}/built" "$2"')
        for plain, pinned, best in [(8, 3, 3), (2, 3, 2), (None, 3, 3)]:
            with self.subTest(plain=plain, pinned=pinned):
                plain_case = f'echo "@figure {plain}e-6 seconds"' if plain else "exit 1"
                body = f'copy/pageable_up/7680000) {plain_case};; *) echo "@figure {pinned}e-6 seconds"'
                self.provide(built=cases(body))
                (self.folder / "version.py").write_text(body)
                _, rows = self.compare("copies", *flags)
                self.assertEqual(rows["pageable up, 7.68 MB, peer's best"]["peer"], best)

    def test_a_row_names_the_calls_that_only_wick_fuses(self):
        self.provide(wick_benchmarks=cases('*) echo "@figure 2e-6 seconds"'))
        finished, rows = self.compare("captured", "--no-peers")
        self.assertEqual(rows["CNN step, CUDA graphs"]["fused"], "conv + batch norm + ReLU")
        self.assertEqual(rows["MLP step, CUDA graphs"]["fused"], "")
        self.assertIn("(wick fuses conv + batch norm + ReLU)", finished.stdout)

    def test_a_warm_start_gets_the_cache_of_its_own_cold_start(self):
        caches = {}

        def run_cases(_command, environment, names, _timeout):
            (name,) = names
            caches[name] = environment["TORCHINDUCTOR_CACHE_DIR"]
            yield name, "no room" if name == "128/compiled" else {"first_seconds": 1}

        measured = session.Session(argparse.Namespace(bin=self.folder, no_peers=False, quick=False))
        with mock.patch.object(session, "run_cases", run_cases):
            measured.measure("resnet")
        self.assertLess(list(caches).index("1/compiled"), list(caches).index("1/compiled/warm"))
        self.assertEqual(caches["1/compiled/warm"], caches["1/compiled"])
        self.assertNotEqual(caches["128/compiled"], caches["1/compiled"])
        self.assertNotIn("128/compiled/warm", caches)
        self.assertIn("not tried", measured.failures["resnet"]["resnet.py", "128/compiled/warm"])

    def test_plain_peers_are_all_compiled_into_one_cache_before_any_is_timed(self):
        runs = []

        def run_cases(command, environment, names, _timeout):
            if command[1].endswith("plain.py"):
                runs.append((names, environment["TORCHINDUCTOR_CACHE_DIR"]))
                Path(runs[-1][1]).mkdir(parents=True, exist_ok=True)
            yield from ((name, {"seconds": 1}) for name in names)

        options = argparse.Namespace(bin=self.folder, no_peers=False, quick=False, compile_cache=self.folder / "cache")
        with mock.patch.object(session, "run_cases", run_cases):
            session.Session(options).measure("plain")
            session.Session(options).measure("plain")
        *compiling, timed, timed_again = (names for names, _ in runs)
        self.assertEqual([[name.partition("/")[2] for name in names] for names in compiling], 8 * [["first"]])
        self.assertEqual(len(timed), 8 * 4)
        self.assertEqual(timed_again, timed)
        self.assertEqual({cache for _, cache in runs}, {f"{self.folder}/cache/inductor"})

    def test_imported_models_are_exported_once_and_timed_in_turns(self):
        ran = []

        def run_cases(command, _environment, names, _timeout):
            ran.extend((command[1].endswith("imported.py"), name) for name in names)
            yield from ((name, {"seconds": 1}) for name in names)

        (self.folder / "vit.safetensors").touch()
        options = argparse.Namespace(bin=self.folder, no_peers=False, quick=False, models=self.folder)
        with mock.patch.object(session, "run_cases", run_cases):
            session.Session(options).measure("onnx")
        self.assertEqual(ran[:3], [(True, "export/resnet50"), (True, "export/retinanet"), (False, "load")])
        self.assertEqual(ran[-2:], [(False, "retinanet/float16"), (True, "retinanet/float16")])

    def test_a_full_run_does_not_take_the_models_of_a_quick_one(self):
        def folder_of(quick):
            options = argparse.Namespace(bin=self.folder, no_peers=True, quick=quick, models=self.folder)
            with mock.patch.object(session.llama_targets, "measure", return_value={}) as measure:
                session.Session(options).measure("llama")
            return measure.call_args.args[1]

        self.assertEqual(folder_of(quick=False), self.folder)
        self.assertEqual(folder_of(quick=True), self.folder / "quick")

    @unittest.skipUnless("PLAIN_BENCHMARKS" in os.environ, "the benchmarks are not built")
    def test_each_plain_workload_runs_and_has_a_row(self):
        output = subprocess.check_output([os.environ["PLAIN_BENCHMARKS"], "--cpu", "--quick"], text=True)
        ran = {line.split()[1] for line in output.splitlines() if line.startswith("@start")}
        self.assertEqual({row.wick.case for row in (*GROUPS["plain"], *GROUPS["plain_cpu"])}, ran)

    def test_each_headline_is_one_row_of_times_with_a_peer(self):
        for title, group, label in HEADLINES:
            (row,) = (row for row in GROUPS[group] if row.label == label)
            self.assertIn(row.unit, ("s", "ms", "us"), title)
            self.assertIsNotNone(row.peer, title)

    def provide_libtorch(self, compiler):
        (self.folder / "lib").mkdir()
        (self.folder / "lib/libtorch_cpu.so").touch()
        self.provide(
            **{"g++": compiler},
            wick_benchmarks=cases('*) echo "@figure 300 requests_per_second"'),
            built=cases('*) echo "@figure 100 requests_per_second"'),
        )
        return "--torch", self.folder, "--peer-dir", self.folder / "peers"

    def test_builds_a_peer_once_per_release(self):
        flags = self.provide_libtorch(
            'echo built >>"$LOG"; while [ "$1" != -o ]; do shift; done; cp "${0%/*}/built" "$2"'
        )
        for release, builds in [("2.0", 1), ("2.0", 1), ("2.1", 2)]:
            (self.folder / "version.py").write_text(release)
            _, rows = self.compare("serving", *flags)
            self.assertEqual(rows["4 threads: requests"]["ratio"], "3.00x")
            self.assertEqual(self.log.read_text().count("built"), builds)

    def test_goes_on_without_a_peer_that_does_not_build(self):
        flags = self.provide_libtorch('echo "a.cpp:1: error: no such thing" >&2; seq 999 >&2; exit 1')
        finished, rows = self.compare("serving", *flags)
        self.assertEqual(finished.returncode, 1)
        self.assertIn("a.cpp:1: error: no such thing", finished.stdout)
        self.assertEqual(rows["4 threads: requests"]["wick"], 300)

    @unittest.skipUnless("WICK_BENCHMARKS" in os.environ, "the benchmarks are not built")
    def test_the_real_suite_has_a_case_for_each_row_and_a_row_for_each_op(self):
        command = [os.environ["WICK_BENCHMARKS"], "--benchmark_list_tests", "--lines", "--files=none"]
        lines = (subprocess.check_output(command) + subprocess.check_output([*command, "--cpu"])).decode().split()
        listed = {line.split("/iterations")[0] for line in lines}
        of_other_programs = {"start", "cpu_start", "compile", "pipeline", "files"}
        rows = [row for name in GROUPS.keys() - of_other_programs for row in GROUPS[name]]
        named = {source.case for row in rows for source in row.sources if source and source.program == "wick"}
        self.assertEqual(named - listed, set())
        tables = ("large/", "awkward/", "other/", "product/", "one_thread/", "all_threads/", "scaling/")
        self.assertEqual({name for name in listed - named if name.startswith(tables)}, set())


class KernelTimesTest(unittest.TestCase):
    def list_kernels(self, steps):
        """A step is `first` twice, and then `second`, which starts 1 us before those are over."""
        step = [(0, 2000, "void a::first<1>()"), (2000, 4000, "void a::first<1>()"), (3000, 9000, "second")]
        runs = [(start + i * 10000, end + i * 10000, name) for i in range(steps) for start, end, name in step]
        runs.append((10**7, 10**7 + 1, "read_the_loss"))
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "kernel_trace.so").touch()
            Path(folder, "runs").write_text("".join(f"{start}\t{end}\t7\t{name}\n" for start, end, name in runs))
            program = ["sh", "-c", f'cat {folder}/runs >"$KERNEL_TRACE"']
            command = [sys.executable, "-B", BENCH / "kernel_times.py", "--bin", folder, *program]
            return subprocess.run(command, capture_output=True, text=True, check=False)

    def test_counts_overlapping_time_once(self):
        rows = [line.split() for line in self.list_kernels(50).stdout.splitlines()[1:]]
        expected = ["6.0 5.0 1 7 second", "4.0 4.0 2 7 first<1>()", "10.0 9.0 3 in all"]
        self.assertEqual(rows, [line.split() for line in expected])

    def test_says_when_there_are_too_few_steps(self):
        finished = self.list_kernels(5)
        self.assertEqual(finished.returncode, 1)
        self.assertIn("fewer than 42 steps", finished.stderr)


if __name__ == "__main__":
    unittest.main()
