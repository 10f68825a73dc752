"""The rows and targets for data-parallel training, and what is worked out from its traces."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from processes import BenchmarkError, Figures, run_cases
from rows import SPEED, Row, Source, Target, within

RANKS_AND_CASE = {"overhead": (1, "overhead"), "overlap": (2, "overlap"), "cnn/1": (1, "cnn"), "cnn/2": (2, "cnn")}


class Cluster(NamedTuple):
    """Assumed, not measured."""

    gpus: int
    bus_bytes_per_second: float
    seconds_per_collective: float


CLUSTERS = {
    "8 GPUs, NVLink": Cluster(8, 300e9, 30e-6),
    "64 GPUs, 8 x 400 Gb/s": Cluster(64, 200e9, 200e-6),
    "64 GPUs, 100 Gb/s": Cluster(64, 10e9, 500e-6),
}


def distributed() -> list[Row]:
    def figure(case: str, name: str = "seconds") -> Source:
        return Source("distributed", case, name)

    scales = Target(">= 1.6x one rank", lambda wick, limit, _: limit / wick, least=1.6)
    overlaps = Target("> 0", lambda wick, *_: wick, "{:.0%}", least=0.01)
    return [
        Row(
            "GPT-2 step, NCCL at one rank",
            "ms",
            within(1.03, "plain"),
            figure("overhead"),
            figure("overhead", "plain_seconds"),
        ),
        Row(
            "  extra memory",
            "MB",
            within(1, "gradients"),
            figure("overhead", "extra_memory"),
            figure("overhead", "gradient_bytes"),
        ),
        Row("  backward pass", "ms", SPEED, figure("overhead", "backward_seconds")),
        Row("  buckets", "", SPEED, figure("overhead", "buckets")),
        *(Row(f"  estimate: {name}", "", SPEED, figure("overhead", name)) for name in CLUSTERS),
        Row("2 ranks: reduced during backward", "", overlaps, figure("overlap", "share")),
        Row("CNN step, 2 CPU ranks", "ms", scales, figure("cnn/2"), figure("cnn/1")),
    ]


def reductions_and_backward(trace: Path, category: str) -> tuple[list[tuple[float, float]], float, float]:
    """The spans of the reductions, and the first and last moment of the backward pass's own kernels, in seconds."""
    events: list[dict[str, Any]] = [event for event in json.loads(trace.read_text())["traceEvents"] if "dur" in event]

    def span(event: dict[str, Any]) -> tuple[float, float]:
        return event["ts"] / 1e6, (event["ts"] + event["dur"]) / 1e6

    # The other waits of a reduction are for its download.
    reductions = [
        span(event)
        for event in events
        if (event["name"], event["cat"]) == ("all_reduce", category) and "ranks" in event["args"].get("for", "ranks")
    ]
    own = [span(it) for it in events if it["cat"] == "kernel" and it["name"] not in ("all_reduce", "gradient bucket")]
    if not reductions or not own:
        raise BenchmarkError(f"{trace.name} holds no reductions or no kernels")
    return sorted(reductions), min(start for start, _ in own), max(end for _, end in own)


def efficiency(cluster: Cluster, figures: Figures, ready: list[float], backward_end: float) -> float:
    """Buckets take turns in a ring, and the step grows by what is left after backward. The last is the embedding's."""
    last = figures["last_bucket_bytes"]
    sizes = [(figures["gradient_bytes"] - last) / (len(ready) - 1)] * (len(ready) - 1) + [last]
    done = 0.0
    for start, size in zip(ready, sizes, strict=True):
        on_the_bus = 2 * (cluster.gpus - 1) / cluster.gpus * size
        done = max(done, start) + cluster.seconds_per_collective + on_the_bus / cluster.bus_bytes_per_second
    return figures["plain_seconds"] / (figures["seconds"] + max(0.0, done - backward_end))


def measure(program: Path, name: str, folder: Path, quick: bool) -> Figures:
    ranks, case = RANKS_AND_CASE[name]
    launcher = ["mpirun", "-n", str(ranks), "--bind-to", "none"] if ranks > 1 else []
    [(_, figures)] = run_cases([*launcher, str(program), f"--files={folder}", *["--quick"] * quick], {}, [case])
    if isinstance(figures, str):
        raise BenchmarkError(figures)
    if case == "overhead":
        reductions, start, end = reductions_and_backward(folder / "overhead.json", "kernel")
        figures |= {"buckets": len(reductions), "backward_seconds": end - start}
        ready = [began for began, _ in reductions]
        figures |= {label: efficiency(cluster, figures, ready, end) for label, cluster in CLUSTERS.items()}
    elif case == "overlap":
        reductions, _, end = reductions_and_backward(folder / "overlap.json", "wait")
        hidden = sum(min(ended, end) - min(began, end) for began, ended in reductions)
        figures["share"] = hidden / sum(ended - began for began, ended in reductions)
    return figures
