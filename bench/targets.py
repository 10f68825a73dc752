"""Every figure that compare.py shows: where it comes from, what it is held against, and the target."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

UNITS = {"s": 1, "ms": 1e3, "us": 1e6, "ms/s": 1e3, "GB/s": 1e-9, "MB": 1e-6, "/s": 1, "GF/s": 1e-9, "": 1}


class Source(NamedTuple):
    program: str  # wick, bare, empty, libtorch or pytorch
    case: str
    figure: str = "seconds"


@dataclass(frozen=True)
class Target:
    text: str
    score: Callable[[float, float, float], float]  # of wick's figure, the limit and the peer's
    style: str = "{:.2f}x"
    least: float = -math.inf
    most: float = math.inf

    @property
    def is_binding(self) -> bool:
        return math.isfinite(self.least) or math.isfinite(self.most)


def within(factor: float, of: str = "limit") -> Target:
    return Target(f"<= {factor:g}x {of}", lambda wick, limit, _: wick / limit, most=factor)


def equal_to(what: str) -> Target:
    return Target(f"= {what}", lambda wick, limit, _: wick / limit, least=1, most=1)


def at_most_above(extra: float, unit: str) -> Target:
    scale = UNITS[unit]
    return Target(
        f"<= limit + {extra:g} {unit}".strip(), lambda wick, limit, _: (wick - limit) * scale, "{:+.3g}", most=extra
    )


def under(bound: float, unit: str) -> Target:
    return Target(f"< {bound:g} {unit}", lambda wick, *_: wick * UNITS[unit] / bound, "{:.0%}", most=1)


def part_of(what: str, share: float) -> Target:
    return Target(f"< {share:.0%} of the {what}", lambda wick, limit, _: wick / limit, "{:.2%}", most=share)


def faster(factor: float) -> Target:
    return Target(f">= {factor:g}x peer", lambda wick, _, peer: peer / wick, least=factor)


def share_of_speed(share: float) -> Target:
    return Target(f">= {share:.0%} limit", lambda wick, limit, _: limit / wick, "{:.0%}", least=share)


def share_of_rate(share: float) -> Target:
    return Target(f">= {share:.0%} limit", lambda wick, limit, _: wick / limit, "{:.0%}", least=share)


# With no target, the ratio is how many times as fast as the peer wick is.
SPEED = Target("", lambda wick, _, peer: peer / wick)
RATE = Target("", lambda wick, _, peer: wick / peer)


@dataclass(frozen=True)
class Row:
    label: str
    unit: str
    target: Target
    wick: Source
    limit: Source | None = None
    peer: Source | None = None

    @property
    def sources(self) -> tuple[Source, Source | None, Source | None]:
        return self.wick, self.limit, self.peer


def row(
    label: str,
    unit: str,
    case: str,
    target: Target = SPEED,
    *,
    figure: str = "seconds",
    limit: Source | str | None = None,
    peer: str | None = "libtorch",
) -> Row:
    """A `limit` given by name is that case of bare CUDA's."""
    if isinstance(limit, str):
        limit = Source("bare", limit, figure)
    return Row(label, unit, target, Source("wick", case, figure), limit, Source(peer, case, figure) if peer else None)


SIZES = {"4 KiB": 4096, "602 KB": 602_112, "7.68 MB": 7_680_000, "256 MiB": 256 << 20}
PLAIN = {"pageable_up": "pageable up", "pinned_up": "pinned up", "plain_down": "to(cpu)"}
ROUTES = {**PLAIN, "pageable_down": "pageable down", "pinned_down": "pinned down", "on_device": "on the GPU"}


def copy_row(route: str, size: str) -> Row:
    """The limit is the pinned copy, but for 4 KiB, where it is bare CUDA on the same route."""
    target = SPEED
    if size == "4 KiB":
        target = within(1.25) if route in PLAIN else SPEED
    elif route == "pageable_up":
        target = faster(2) if size == "602 KB" else share_of_speed(0.7)
    elif route in PLAIN and size != "602 KB":
        target = share_of_speed(0.95)
    best = route if size == "4 KiB" else route.replace("pageable", "pinned")
    return row(
        f"{ROUTES[route]}, {size}", "us", f"copy/{route}/{SIZES[size]}", target, limit=f"copy/{best}/{SIZES[size]}"
    )


def two_core_row(route: str, size: str) -> Row:
    """The limit is bare CUDA's pageable copy."""
    pageable = f"copy/{route.replace('plain', 'pageable')}/{SIZES[size]}"
    case = f"copy/{route}/{SIZES[size]}"
    return row(f"2 cores: {ROUTES[route]}, {size}", "us", case, within(1), limit=pageable, peer=None)


def bandwidth_row(kernel: str, target: Target = RATE) -> Row:
    label = "large " + kernel.replace("_", " ")
    return row(label, "GB/s", f"large/{kernel}", target, figure="bytes_per_second", limit="large/copy")


def growth_row(label: str, case: str, target: Target, suffix: str = "") -> Row:
    return row(
        label, "MB", case, target, figure=f"late{suffix}", limit=Source("wick", case, f"early{suffix}"), peer=None
    )


def pipeline_row(source: str) -> Row:
    case = f"pipeline/{source}"
    figures = (Source("wick", case, figure) for figure in ("pipelined", "compute", "serialised"))
    return Row(f"pipeline, {source} (peer: serial)", "us", within(1.1, "compute"), *figures)


SMALL_OP = Source("wick", "small_op")
FIRST_CALLS = ("upload", "second_upload", "download", "add", "mlp_step", "large_matmul")
TUNED_KERNELS = (
    *("add_row", "add_transposed", "tanh", "sum_dim_0", "sum_dim_1", "sum_rows_of_8", "argmax", "transpose"),
    *("softmax", "softmax_rows_of_512", "randn"),
)

GROUPS: dict[str, list[Row]] = {
    "start": [
        row("cold start", "ms", "start", within(1.05), limit="start"),
        row("cold start, few queues", "ms", "start/few_queues", limit="start/few_queues"),
        row("  against default bare CUDA", "ms", "start/few_queues", within(1), limit="start", peer=None),
        row("cold start, PTX, no cache", "ms", "start/ptx", within(3), limit="start", peer=None),
    ],
    "cpu_start": [
        row(
            "CPU-only process", "ms", "start/cpu", at_most_above(5, "ms"), limit=Source("empty", "start/cpu"), peer=None
        )
    ],
    "compile": [row("compiling hello.cpp", "s", "compile", faster(20))],
    "first": [
        row("first sum, with the context", "ms", "first_calls"),
        *(row("then " + call.replace("_", " "), "ms", "first_calls", figure=call) for call in FIRST_CALLS),
    ],
    "ops": [
        row("small op", "us", "small_op", within(1.3), limit="small_op"),
        row(
            "  mallocs in 2000",
            "",
            "small_op_heap",
            at_most_above(0, ""),
            figure="allocations",
            limit="small_op_heap",
            peer=None,
        ),
        row("one op, read on the host", "us", "round_trip", limit="round_trip"),
        row("sum of a normal sample", "us", "sample_sum", faster(2), limit="round_trip"),
        bandwidth_row("add", share_of_rate(0.9)),
        bandwidth_row("sum", share_of_rate(0.9)),
        row("MLP step", "us", "mlp_step", faster(8)),
        row("profiling off: hooks per op", "us", "profile_hooks", part_of("op", 0.01), limit=SMALL_OP, peer=None),
        row("profiling on: small op", "us", "small_op_profiled", limit=SMALL_OP, peer=None),
    ],
    "copies": [
        *(copy_row(route, size) for route in PLAIN for size in SIZES),
        *(copy_row(route, size) for route in ROUTES if route not in PLAIN for size in ("4 KiB", "7.68 MB")),
        row(
            "upload behind kernels",
            "ms",
            "upload_behind_kernels",
            under(1, "ms"),
            limit=Source("wick", "upload_behind_kernels", "queued_seconds"),
        ),
    ],
    "two_cores": [
        two_core_row(route, size)
        for route in ("pageable_up", "plain_down", "pageable_down")
        for size in list(SIZES)[1:]
    ],
    "resources": [
        row("CPU use when idle", "ms/s", "idle", at_most_above(1, "ms/s"), limit="idle", peer=None),
        growth_row("live at step 10,000", "training_memory", equal_to("step 100"), "_live"),
        growth_row("reserved at step 10,000", "training_memory", equal_to("step 100"), "_reserved"),
        growth_row("GPU in use at step 10,000", "training_memory", equal_to("step 100"), "_used"),
        growth_row("held after 3000 unread uploads", "unread_uploads", within(1.05, "after 1000")),
    ],
    "pipeline": [pipeline_row("float"), pipeline_row("camera")],
    "serving": [
        row(
            "4 threads: requests",
            "/s",
            "serving",
            Target(">= 3x peer", RATE.score, least=3),
            figure="requests_per_second",
        ),
        row("4 threads: p99", "us", "serving", faster(1), figure="p99_seconds"),
    ],
    "kernels": [
        *(bandwidth_row(kernel) for kernel in TUNED_KERNELS),
        *(
            row(f"layer {layer} {kernel.replace('_', ' ')}", "us", f"layer_{layer}/{kernel}")
            for layer in (1, 2, 3)
            for kernel in ("forward", "input_gradient", "weight_gradient", "bias_gradient")
        ),
        *(row(f"matmul {side}", "us", f"matmul/{side}") for side in (64, 256, 1024, 4096)),
    ],
    "cpu": [
        row("CPU: small op", "us", "small_op"),
        row("CPU: sum of a normal sample", "us", "sample_sum"),
        row("CPU: MLP step", "us", "mlp_step"),
        *(row(f"CPU: matmul {side}", "GF/s", f"matmul/{side}", RATE, figure="flops") for side in (256, 1024)),
    ],
    # Last, since the system goes on writing the large file out afterwards.
    "weights": [
        row("loading 2 GB", "ms", "load_file", faster(3), peer="pytorch"),
        row("  the first load", "ms", "load_file", figure="first_seconds", peer="pytorch"),
        row("  extra RAM", "MB", "load_file", under(300, "MB"), figure="extra_ram", peer="pytorch"),
        row("moving ResNet-50", "ms", "move_module", faster(8), peer="pytorch"),
        row("  the first move", "ms", "move_module", figure="first_seconds", peer="pytorch"),
    ],
}
