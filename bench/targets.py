"""Every figure that compare.py shows: where it comes from, what it is held against, and the target."""

from collections.abc import Sequence
from dataclasses import replace

import captured_targets
import distributed_targets
import file_targets
import further_targets
import gpt2_generate_targets
import gpt2_train_targets
import image_targets
import imported_targets
import llama_targets
import offload_targets
import op_targets
import plain_targets
import resnet_targets
import text_targets
from rows import (
    SPEED,
    Mean,
    Row,
    Source,
    Target,
    at_most_above,
    equal_to,
    faster,
    higher_rate,
    part_of,
    row,
    share_of_rate,
    share_of_speed,
    under,
    within,
)

SIZES = {"4 KiB": 4096, "602 KB": 602_112, "7.68 MB": 7_680_000, "256 MiB": 256 << 20}
PLAIN = {"pageable_up": "pageable up", "pinned_up": "pinned up", "plain_down": "to(cpu)"}
BUS = Source("wick", "load_at_bus_speed", "bus_seconds")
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


def non_blocking_row(label: str, unit: str, case: str) -> Row:
    """libtorch pins the host's side, unless it is pinned already, and copies with `non_blocking`."""
    peer = Source("libtorch", f"non_blocking/{case}")
    return Row(f"{label}, non_blocking", unit, SPEED, Source("wick", case), peer=peer)


def best_upload_row(size: str) -> Row:
    case = f"copy/pageable_up/{SIZES[size]}"
    plain = row(f"pageable up, {size}, peer's best", "us", case)
    return replace(plain, other_peers=(Source("libtorch", f"non_blocking/{case}"),))


def two_core_row(route: str, size: str) -> Row:
    """The limit is bare CUDA's pageable copy."""
    pageable = f"copy/{route.replace('plain', 'pageable')}/{SIZES[size]}"
    case = f"copy/{route}/{SIZES[size]}"
    return row(f"2 cores: {ROUTES[route]}, {size}", "us", case, within(1), limit=pageable, peer=None)


def growth_row(label: str, case: str, target: Target, suffix: str = "") -> Row:
    return row(
        label, "MB", case, target, figure=f"late{suffix}", limit=Source("wick", case, f"early{suffix}"), peer=None
    )


def cat_rows(label: str, count: int) -> list[Row]:
    case = f"cat_growth/{count}"
    live = Source("wick", case, "peak_live")
    return [
        row(f"{label} grown by cat", "ms", case, peer="pytorch"),
        row("  reserved", "MB", case, within(1.5, "peak live"), figure="reserved", limit=live, peer="pytorch"),
    ]


def pipeline_row(source: str) -> Row:
    case = f"pipeline/{source}"
    wick, limit, peer = (Source("wick", case, figure) for figure in ("pipelined", "compute", "serialised"))
    return Row(f"pipeline, {source} (peer: serial)", "us", within(1.1, "compute"), wick, limit, peer)


SMALL_OP = Source("wick", "small_op")
FIRST_CALLS = ("upload", "second_upload", "download", "add", "mlp_step", "large_matmul")

GROUPS: dict[str, Sequence[Row | Mean]] = {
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
        op_targets.bandwidth_row("large add", "large/add", share_of_rate(0.9)),
        op_targets.bandwidth_row("large sum", "large/sum", share_of_rate(0.9)),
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
        non_blocking_row("upload behind kernels", "ms", "upload_behind_kernels"),
        *(
            non_blocking_row(f"{PLAIN[route]}, {size}", "us", f"copy/{route}/{SIZES[size]}")
            for route in PLAIN
            for size in SIZES
        ),
        best_upload_row("7.68 MB"),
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
        *cat_rows("8 tensors", 8),
        *cat_rows("1 tensor", 1),
    ],
    "pipeline": [pipeline_row("float"), pipeline_row("camera")],
    "serving": [
        row(
            "4 threads: requests",
            "/s",
            "serving",
            higher_rate(3),
            figure="requests_per_second",
        ),
        row("4 threads: p99", "us", "serving", faster(1), figure="p99_seconds"),
    ],
    "layers": [
        *(
            row(f"layer {layer} {kernel.replace('_', ' ')}", "us", f"layer_{layer}/{kernel}")
            for layer in (1, 2, 3)
            for kernel in ("forward", "input_gradient", "weight_gradient", "bias_gradient")
        ),
        *(row(f"matmul {side}", "us", f"matmul/{side}") for side in (64, 256, 1024, 4096)),
    ],
    "captured": captured_targets.captured(),
    "cnn_start": captured_targets.cnn_start(),
    "kernels": op_targets.kernels(),
    "awkward": op_targets.awkward(),
    "others": op_targets.others(),
    "further": further_targets.rows(),
    "updates": op_targets.updates(),
    "products": op_targets.products(),
    "gpt2_train": gpt2_train_targets.gpt2_train(),
    "gpt2_generate": gpt2_generate_targets.gpt2_generate(),
    "plain": plain_targets.gpu(),
    "plain_cpu": plain_targets.cpu(),
    "cpu": op_targets.cpu(),
    "distributed": distributed_targets.distributed(),
    "scaling": op_targets.scaling(),
    "resnet": resnet_targets.resnet(),
    "onnx": imported_targets.gpu(),
    "onnx_cpu": imported_targets.cpu(),
    "files": file_targets.files(),
    "text": text_targets.rows(),
    "llama": llama_targets.gpu(),
    "llama_cpu": llama_targets.cpu(),
    "images": image_targets.rows(),
    "offload": offload_targets.rows(),
    # Last, since the system goes on writing the large file out afterwards.
    "weights": [
        row("loading 2 GB", "ms", "load_file", faster(3), limit=BUS, peer="pytorch"),
        row("  the first load", "ms", "load_file", figure="first_seconds", peer="pytorch"),
        row("  extra RAM", "MB", "load_file", under(300, "MB"), figure="extra_ram", peer="pytorch"),
        *(
            row(label, "ms", BUS.case, share_of_speed(0.85), figure=figure, limit=BUS, peer=None)
            for label, figure in [("  with warm caches", "seconds"), ("  into an unloaded module", "module_seconds")]
        ),
        row("moving ResNet-50", "ms", "move_module", faster(8), peer="pytorch"),
        row("  the first move", "ms", "move_module", figure="first_seconds", peer="pytorch"),
        Row(
            "  peer: pinned, non_blocking",
            "ms",
            SPEED,
            Source("wick", "move_module"),
            peer=Source("pytorch", "move_pinned_module"),
        ),
    ],
}
