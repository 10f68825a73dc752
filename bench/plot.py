#!/usr/bin/env python3
"""Draws the README's plot from the reports of compare.py. A later report's row replaces an earlier one's."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

from processes import ROOT

# Each bar's caption, and the label of its row in the report.
BARS = {
    "Process start to first GPU result": "cold start",
    "Compiling one file": "compiling hello.cpp",
    "Uploading 7.68 MB of pageable memory": "pageable up, 7.68 MB",
    "Loading 2 GB of weights onto the GPU": "loading 2 GB",
    "MLP training step": "MLP step",
    "GPT-2 generation": "GPT-2, 128 new tokens, eager",
    "GPT-2 training, against torch.compile": "GPT-2 training step, torch.compile",
    "ResNet-50 at batch 128, against torch.compile": "ResNet-50, batch 128, torch.compile",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path, nargs="*", default=[ROOT / "build/compare.json"])
    parser.add_argument("--out", type=Path, default=ROOT / "docs/speedups.svg")
    options = parser.parse_args()
    if absent := [str(path) for path in options.reports if not path.is_file()]:
        parser.error(f"there is no report {', '.join(absent)}; bench/compare.py writes one")
    reports = [json.loads(path.read_text()) for path in options.reports]
    rows = {row["label"]: row for report in reports for row in report["rows"] if row["wick"] and row["peer"]}
    if missing := [label for label in BARS.values() if label not in rows]:
        parser.error(f"no report has both figures for: {'; '.join(missing)}")
    speedups = [rows[label]["peer"] / rows[label]["wick"] for label in BARS.values()]

    # Text stays text, and the same figures give the same file.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "wick", "font.sans-serif": ["DejaVu Sans", "Arial"]})
    figure, axes = plt.subplots(figsize=(8.5, 3.2), layout="constrained")
    bars = axes.barh(list(BARS), [speedup - 1 for speedup in speedups], left=1, color="#d9730d")
    axes.bar_label(bars, [f"{speedup:.1f}\N{MULTIPLICATION SIGN}" for speedup in speedups], padding=3)
    axes.set(xscale="log", xlim=(1, 1.5 * max(speedups)))
    axes.set_xticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
    axes.set_xlabel(f"Times as fast as libtorch or PyTorch, on one {reports[0]['machine'].split(',')[0]}", loc="right")
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(options.out, metadata={"Date": None} if options.out.suffix == ".svg" else None)


if __name__ == "__main__":
    main()
