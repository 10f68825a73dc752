#!/usr/bin/env python3
"""Measures wick, the limit (bare CUDA) and the peer (libtorch or PyTorch) in one run, and prints them side by side.

Exits with 1 if a measurement failed. A missed target shows in the table only.
"""

import argparse
import json
import math
import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from processes import ROOT, BenchmarkError, checked
from session import Session
from targets import GROUPS, UNITS, Row


@dataclass
class Result:
    group: str
    label: str
    unit: str
    wick: float | None
    limit: float | None
    peer: float | None
    ratio: str
    target: str
    verdict: str


def judge(row: Row, group: str, session: Session) -> Result:
    found = session.figures[group]
    values = [found.get(source[:2], {}).get(source.figure, math.nan) if source else math.nan for source in row.sources]
    try:
        score = row.target.score(*values)
    except ZeroDivisionError:
        score = math.nan

    verdict = ""
    if row.target.is_binding:
        verdict = (
            "no figure" if math.isnan(score) else "met" if row.target.least <= score <= row.target.most else "MISSED"
        )
    wick, limit, peer = (None if math.isnan(value) else value * UNITS[row.unit] for value in values)
    ratio = "" if math.isnan(score) else row.target.style.format(score)
    return Result(group, row.label, row.unit, wick, limit, peer, ratio, row.target.text, verdict)


def table(results: list[Result]) -> str:
    def number(value: float | None) -> str:
        return "-" if value is None else f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"

    rows = [["", "", "wick", "limit", "peer", "ratio", "target", ""]]
    rows += [[r.label, r.unit, *map(number, (r.wick, r.limit, r.peer)), r.ratio, r.target, r.verdict] for r in results]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        " ".join(f"{cell:{side}{width}}" for cell, side, width in zip(cells, "<<>>>><<", widths, strict=True)).rstrip()
        for cells in rows
    )


def machine() -> str:
    try:
        gpus = checked(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]).output.strip()
    except BenchmarkError:
        gpus = "no GPU"
    return f"{gpus}; {len(os.sched_getaffinity(0))} cores"


def print_notes(session: Session) -> None:
    if ops := session.figures.get("kernels", {}).get(("wick", "mlp_step_by_op")):
        print("GPU us per MLP step, profiled:", ", ".join(f"{op} {seconds * 1e6:.1f}" for op, seconds in ops.items()))
    cases_by_problem: dict[str, list[str]] = {}
    for failures in session.failures.values():
        for key, problem in failures.items():
            cases_by_problem.setdefault(problem, []).append(" ".join(key))
    for problem, cases in cases_by_problem.items():
        print(f"FAILED {cases[0]}{f' and {len(cases) - 1} more' if len(cases) > 1 else ''}: {problem}")


def write_json(path: Path, host: str, results: list[Result], session: Session) -> None:
    report = {
        "machine": host,
        "quick": session.options.quick,
        "rows": [asdict(result) for result in results],
        "figures": {
            group: {" ".join(key): it for key, it in found.items()} for group, found in session.figures.items()
        },
        "failures": {
            " ".join((group, *key)): it for group, found in session.failures.items() for key, it in found.items()
        },
    }
    path.write_text(json.dumps(report, indent=1) + "\n")


def group_list(text: str) -> list[str]:
    names = text.split(",")
    if unknown := [name for name in names if name not in GROUPS]:
        raise argparse.ArgumentTypeError(f"there is no group {unknown[0]!r}; choose from {', '.join(GROUPS)}")
    return names


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    def folder(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--bin", type=folder, default=ROOT / "build/release/bin", help="wick's programs (default: build/release/bin)")
    add("--ptx-bin", type=folder, help="a folder with wick_cold_start from a build that has PTX only")
    add("--only", type=group_list, default=list(GROUPS), metavar="GROUP,...", help=f"from: {', '.join(GROUPS)}")
    add("--skip", type=group_list, default=[], metavar="GROUP,...", help="groups to leave out")
    add("--no-peers", action="store_true", help="leave out libtorch and PyTorch")
    add("--torch", type=folder, help="the folder with libtorch's include and lib (default: this Python's torch)")
    add("--peer-dir", type=folder, default=ROOT / "build/libtorch", help="where libtorch's programs are built and kept")
    add("--runs", type=positive, default=30, help="rounds of cold starts (default: 30)")
    add("--queues", type=positive, default=2, help="hardware queues for the start with few of them (default: 2)")
    add("--json", type=Path, default=ROOT / "build/compare.json", help="the report (default: build/compare.json)")
    add("--cpu", action="store_true", help="stand the CPU in for the GPU, to try the programs")
    add("--quick", action="store_true", help="shrink the work, to try the programs; the figures then mean nothing")
    options = parser.parse_args()
    if not options.bin.is_dir():
        parser.error(f"{options.bin} is not a folder; run `cmake --workflow --preset release`, or pass --bin")
    return options


def main() -> int:
    options = parse_options()
    options.json.parent.mkdir(parents=True, exist_ok=True)
    groups = [group for group in GROUPS if group in options.only and group not in options.skip]
    host = machine()
    session = Session(options)
    session.prepare(groups)

    results: list[Result] = []
    for group in groups:
        start = time.monotonic()
        session.measure(group)
        results += [judge(row, group, session) for row in GROUPS[group]]
        write_json(
            options.json, host, results, session
        )  # After each group, so that a run cut short leaves its figures.
        print(f"{group}: {time.monotonic() - start:.1f} s", flush=True)

    print_notes(session)
    verdicts = [result.verdict for result in results]
    print(f"\n{host}. With no target, the ratio is wick's speed over the peer's.\n{table(results)}")
    print(
        f"{verdicts.count('met')} met, {verdicts.count('MISSED')} missed, {verdicts.count('no figure')} with no figure"
    )
    return 1 if any(session.failures.values()) else 0


if __name__ == "__main__":
    raise SystemExit(main())
