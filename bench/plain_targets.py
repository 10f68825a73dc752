"""The rows and targets for the plainly written models and formulas of bench/plain."""

from rows import SPEED, Row, Source, Target, faster, under, within

PROGRAM, PEER = "plain", "plain.py"
FIRST = "/first"  # A peer's case with this suffix only compiles. All such cases run at once, before the others.


def memory_within(factor: float | None) -> Target:
    if factor is None:
        return Target("", lambda wick, _, peer: wick / peer)
    return Target(f"<= {factor:g}x peer", lambda wick, _, peer: wick / peer, most=factor)


def workload_rows(label: str, name: str, speed: float, memory: float | None = None) -> list[Row]:
    def wick(figure: str) -> Source:
        return Source(PROGRAM, name, figure)

    def peer(mode: str, figure: str = "seconds") -> Source:
        return Source(PEER, f"{name}/{mode}", figure)

    def best_of(label: str, target: Target, mode: str) -> Row:
        return Row(label, "ms", target, wick("seconds"), peer=peer(mode), other_peers=(peer(f"{mode}/graph"),))

    cold = Source(PEER, name + FIRST, "first_seconds")
    return [
        best_of(f"{label}, torch.compile", faster(speed), "compiled"),
        Row("  neither with a graph", "ms", SPEED, wick("plain_seconds"), peer=peer("compiled")),
        Row("  both with a graph", "ms", SPEED, wick("captured_seconds"), peer=peer("compiled/graph")),
        best_of("  eager, at its best", SPEED, "eager"),
        Row("  wick's calls 2 to 4", "ms", SPEED, wick("early_seconds"), peer=peer("compiled")),
        Row("  first call", "s", under(0.5, "s"), wick("first_seconds"), peer=cold),
        Row("  memory", "MB", memory_within(memory), wick("memory"), peer=peer("compiled", "memory")),
        Row("  kernels per call", "", SPEED, wick("kernels")),
    ]


def gpu() -> list[Row]:
    return [
        *workload_rows("Llama training", "llama_train", 1.05, memory=1.1),
        *workload_rows("Llama, one token", "llama_token", 1.3),
        *workload_rows("ViT-B/16", "vit", 1.1),
        *workload_rows("MobileNetV2, batch 1", "mobilenet_1", 1.5),
        *workload_rows("MobileNetV2, batch 64", "mobilenet_64", 1.1),
        *workload_rows("Black-Scholes", "black_scholes", 0.9, memory=1.25),
        *workload_rows("heat stencil", "stencil", 0.9, memory=1.25),
        *workload_rows("focal loss", "focal_loss", 0.9, memory=1.25),
    ]


def cpu() -> list[Row]:
    def beside(label: str, name: str, target: Target, limit: Source | None = None) -> Row:
        return Row(f"one thread: {label}", "ms", target, Source(PROGRAM, name), limit, Source(PEER, f"{name}/eager"))

    return [
        beside("one op on 2^25 floats", "one_op", SPEED),
        beside("12 ops on 2^25 floats", "twelve_ops", within(3, "one op"), Source(PROGRAM, "one_op")),
        beside("depthwise, channels last", "depthwise", faster(1)),
        beside("depthwise, contiguous", "depthwise_contiguous", faster(1)),
        beside("product of one row, bfloat16", "one_row_bfloat16", faster(1)),
        beside("product of one row, float16", "one_row_float16", faster(1)),
    ]
