#!/usr/bin/env python3
"""Measures wick, the limit (bare CUDA) and the peer (libtorch or PyTorch) in one run, and prints them side by side.

Exits with 1 if a measurement failed. A missed target shows in the table only.
"""

import argparse
import json
import math
import os
import statistics
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from processes import ROOT, BenchmarkError, checked
from rows import UNITS, Mean, Row, Target
from session import Session
from targets import GROUPS

MOST_PROBLEMS_SHOWN = 12
VERDICTS_FROM_WORST = ("MISSED", "no figure", "met")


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
    fused: str = ""


def values_of(row: Row, group: str, session: Session) -> list[float]:
    """wick's figure, the limit and the peer's best; NaN where there is none."""
    found = session.figures[group]
    wick, limit, *peers = (
        found.get(source[:2], {}).get(source.figure, math.nan) if source else math.nan for source in row.sources
    )
    return [wick, limit, min((peer for peer in peers if not math.isnan(peer)), default=math.nan)]


def score_of(target: Target, values: list[float]) -> float:
    try:
        return target.score(*values)
    except ZeroDivisionError:
        return math.nan


def judge_row(row: Row, group: str, session: Session) -> Result:
    values = values_of(row, group, session)

    def ratio(target: Target) -> str:
        score = score_of(target, values)
        return "" if math.isnan(score) else target.style.format(score)

    def verdict(target: Target) -> str:
        score = score_of(target, values)
        return "no figure" if math.isnan(score) else "met" if target.least <= score <= target.most else "MISSED"

    binding = [target for target in (row.target, row.second_target) if target and target.is_binding]
    worst = min(map(verdict, binding), key=VERDICTS_FROM_WORST.index, default="")
    text = row.target.text
    if row.second_target:
        text += f", {row.second_target.text} (has {ratio(row.second_target) or '-'})"
    wick, limit, peer = (None if math.isnan(value) else value * UNITS[row.unit] for value in values)
    return Result(group, row.label, row.unit, wick, limit, peer, ratio(row.target), text, worst, row.fused)


def judge_mean(mean: Mean, group: str, session: Session) -> Result:
    """A mean that lacks some of its rows is shown, but not judged."""
    scores = [score for row in mean.rows if (score := score_of(row.target, values_of(row, group, session))) > 0]
    value = statistics.geometric_mean(scores) if scores else math.nan
    ratio = f"{value:.3f}x" if scores else ""
    if not math.isfinite(mean.least):
        return Result(group, mean.label, "", None, None, None, ratio, "", "")
    verdict = "no figure" if len(scores) < len(mean.rows) else "met" if value >= mean.least else "MISSED"
    text = f">= {mean.least:g}x peer ({len(scores)} of {len(mean.rows)} rows)"
    return Result(group, mean.label, "", None, None, None, ratio, text, verdict)


def judge(row: Row | Mean, group: str, session: Session) -> Result:
    return judge_mean(row, group, session) if isinstance(row, Mean) else judge_row(row, group, session)


def line(label: str, unit: str, *cells: str) -> str:
    *figures, remark = cells
    return f"{label:40} {unit:4}{''.join(f' {figure:>7}' for figure in figures)}  {remark}".rstrip()


def result_line(result: Result) -> str:
    def number(value: float | None) -> str:
        return "-" if value is None else f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"

    figures = map(number, (result.wick, result.limit, result.peer))
    remark = f"{result.target}: {result.verdict}" if result.verdict else ""
    fused = f"(wick fuses {result.fused})" if result.fused else ""
    return line(result.label, result.unit, *figures, result.ratio, f"{remark} {fused}".strip())


def machine() -> str:
    try:
        gpus = checked(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]).output.strip()
    except BenchmarkError:
        gpus = "no GPU"
    return f"{gpus}; {len(os.sched_getaffinity(0))} cores"


def print_notes(session: Session) -> None:
    if ops := session.figures.get("layers", {}).get(("wick", "mlp_step_by_op")):
        print("GPU us per MLP step, profiled:", ", ".join(f"{op} {seconds * 1e6:.1f}" for op, seconds in ops.items()))
    cases_by_problem: dict[str, list[str]] = {}
    for failures in session.failures.values():
        for key, problem in failures.items():
            cases_by_problem.setdefault(problem, []).append(" ".join(key))
    for problem, cases in list(cases_by_problem.items())[:MOST_PROBLEMS_SHOWN]:
        print(f"FAILED {cases[0]}{f' and {len(cases) - 1} more' if len(cases) > 1 else ''}: {problem}")
    if len(cases_by_problem) > MOST_PROBLEMS_SHOWN:
        print(f"More failures are in {session.options.json}.")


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
    add("--ptx-bin", type=folder, help="programs from a PTX-only build (default: those in --bin, forced to their PTX)")
    add("--only", type=group_list, default=list(GROUPS), metavar="GROUP,...", help=f"from: {', '.join(GROUPS)}")
    add("--skip", type=group_list, default=[], metavar="GROUP,...", help="groups to leave out")
    add("--no-peers", action="store_true", help="leave out libtorch and PyTorch")
    add("--torch", type=folder, help="the folder with libtorch's include and lib (default: this Python's torch)")
    add("--peer-dir", type=folder, default=ROOT / "build/libtorch", help="where libtorch's programs are built and kept")
    add("--compile-cache", type=folder, help="keep torch.compile's work for the group `plain` here, and use it again")
    add("--models", type=folder, help="keep the files of the groups `onnx*` and `llama*` here, and use them again")
    add("--runs", type=positive, default=30, help="rounds of cold starts (default: 30)")
    add("--queues", type=positive, default=2, help="hardware queues for the start with few of them (default: 2)")
    add("--json", type=Path, default=ROOT / "build/compare.json", help="the report (default: build/compare.json)")
    add("--quick", action="store_true", help="shrink the work, to try the programs; the figures then mean nothing")
    options = parser.parse_args()
    if not options.bin.is_dir():
        parser.error(f"{options.bin} is not a folder; run `cmake --workflow --preset release`, or pass --bin")
    return options


def main() -> int:
    options = parse_options()
    options.json.parent.mkdir(parents=True, exist_ok=True)
    groups = [group for group in GROUPS if group in options.only and group not in options.skip]
    began = time.monotonic()
    host = machine()
    print(f"{host}. With no target, the ratio is wick's speed over the peer's.")
    print(line("", "", "wick", "limit", "peer", "ratio", "target"), flush=True)
    session = Session(options)
    session.prepare(groups)

    results: list[Result] = []
    for group in groups:
        start = time.monotonic()
        session.measure(group)
        judged = [judge(row, group, session) for row in GROUPS[group]]
        results += judged
        # After each group, so that a run cut short leaves its figures.
        write_json(options.json, host, results, session)
        print(f"[{group}, {time.monotonic() - start:.0f} s]", *map(result_line, judged), sep="\n", flush=True)

    print_notes(session)
    verdicts = [result.verdict for result in results]
    counts = ", ".join(f"{verdicts.count(verdict)} {verdict.lower()}" for verdict in ("met", "MISSED", "no figure"))
    print(f"Targets: {counts}; in {time.monotonic() - began:.0f} s")
    return 1 if any(session.failures.values()) else 0


if __name__ == "__main__":
    raise SystemExit(main())
