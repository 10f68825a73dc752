"""The rows and targets for the single ops of op_cases.h and scaling.cpp."""

from collections.abc import Iterator
from dataclasses import replace

from fused_calls import CNN_FUSES
from rows import Mean, Row, Source, Target, faster, higher_rate, row, share_of_rate, within

KERNELS = (
    *("copy", "add", "broadcast_add_bf16", "sum", "sum_dim_0", "sum_dim_1", "sum_rows_of_8", "argmax", "var"),
    *("randn", "transpose", "softmax_bf16", "layer_norm_bf16"),
)
AWKWARD = (
    *("add_unaligned", "add_row_odd_bf16", "add_column_odd", "add_rows_of_3", "add_transposed"),
    *("add_bias_channels_last", "add_mixed_dtypes", "tanh_padded_rows", "gelu_unaligned_bf16", "cast_unaligned"),
    *("copy_every_other", "transpose_odd_bf16", "transpose_3_rows", "copy_from_channels_last"),
    *("sum_unaligned", "sum_odd_dim_0", "sum_odd_dim_1_bf16", "sum_rows_of_3", "sum_3_columns", "sum_3_long_rows"),
    *("sum_middle_axis", "mean_per_channel", "mean_channels_last", "argmax_rows_of_100", "var_middle_axis"),
    *("softmax_rows_of_10", "softmax_rows_of_197_bf16", "softmax_rows_of_50257", "softmax_3_long_rows"),
    *("softmax_middle_axis", "layer_norm_rows_of_33", "layer_norm_odd_bf16", "group_norm_odd"),
    *("cumsum_one_row", "cumsum_rows_of_33", "cumsum_middle_axis"),
)
OTHERS = (
    *("less_bf16", "where_bf16", "logical_and", "clamp_bf16", "relu_bf16", "add_int64"),
    *("sort_one_row", "sort_rows_of_1024", "topk_of_50257", "gather", "scatter_add", "cat", "avg_pool"),
    "layer_norm_backward",
)
OTHERS_WITH_BACKWARD = ("gelu_bf16", "embedding", "max_pool", "batch_norm", "batch_norm_nhwc", "attention", "lstm")
PRODUCTS = ("matmul", "linear", "bmm", "conv_3x3_nchw", "conv_3x3_nhwc", "conv_1x1_nchw", "conv_1x1_nhwc")
CPU_KERNELS = (
    *("add", "add_row", "add_transposed", "relu", "exp", "tanh", "gelu", "sum", "sum_dim_0", "sum_dim_1"),
    *("amax_dim_1", "argmax", "var", "softmax", "log_softmax", "randn"),
)
CPU_WORKLOADS = {"small_op": 4, "mlp_step": 1.5, "matmul_1024": 0.9, "matmul_2048": 0.9, "cnn_step": 0.7}
FAMILIES = (
    *("add", "transpose", "randn", "sum", "cumsum", "softmax", "layer_norm", "sort", "index_select", "index_add"),
    *("cat", "matmul", "cross_entropy", "conv2d", "max_pool2d", "attention"),
)
# Ten times the elements may cost "about ten times" as much. For a sort, log n adds up to a sixth.
MOST_GROWTH = 12
MOST_SORT_GROWTH = 14


def words(name: str) -> str:
    return name.replace("_", " ")


def both_passes(names: tuple[str, ...]) -> list[str]:
    return [name + suffix for name in names for suffix in ("", "_backward")]


def bandwidth_row(label: str, case: str, target: Target) -> Row:
    """The limit is bare CUDA's copy."""
    return row(label, "GB/s", case, target, figure="bytes_per_second", limit="large/copy")


def kernels() -> list[Row | Mean]:
    def kernel_row(name: str) -> Row:
        beside_peer = bandwidth_row(words(name), f"large/{name}", higher_rate(0.97))
        return replace(beside_peer, second_target=share_of_rate(0.6 if name == "randn" else 0.8))

    rows = [kernel_row(name) for name in KERNELS]
    return [*rows, Mean("geometric mean", rows, 1.4)]


def awkward() -> list[Row | Mean]:
    rows = [bandwidth_row(words(name), f"awkward/{name}", higher_rate(0.8)) for name in AWKWARD]
    return [*rows, Mean("geometric mean", rows, 1)]


def others() -> list[Row | Mean]:
    rows = [row(words(name), "us", f"other/{name}") for name in (*OTHERS, *both_passes(OTHERS_WITH_BACKWARD))]
    rows.append(row("CNN step", "us", "cnn_step", fused=CNN_FUSES))
    return [*rows, Mean("geometric mean", rows)]


def updates() -> list[Row]:
    """Passes over GPT-2's parameters, against bare CUDA's copy."""
    return [
        replace(bandwidth_row(words(name), f"update/{name}", share_of_rate(0.9)), peer=None)
        for name in ("adamw", "adamw_with_copies", "gradient_norm", "clipping")
    ]


def products() -> list[Row | Mean]:
    rows = [
        row(f"{precision} {words(name)}", "us", f"product/{precision}/{name}", faster(0.97))
        for precision in ("float32", "tf32", "bfloat16")
        for name in both_passes(PRODUCTS)
    ]
    return [*rows, Mean("geometric mean", rows)]


def cpu() -> list[Row | Mean]:
    def rows_on(threads: str) -> Iterator[Row | Mean]:
        def cpu_row(name: str, factor: float) -> Row:
            fused = CNN_FUSES if name == "cnn_step" else ""
            return row(f"{words(threads)}: {words(name)}", "us", f"{threads}/{name}", faster(factor), fused=fused)

        rows = [cpu_row(name, 0.8) for name in CPU_KERNELS]
        yield from rows
        yield Mean(f"{words(threads)}: geometric mean", rows, 1.3)
        yield from (cpu_row(name, factor) for name, factor in CPU_WORKLOADS.items())

    return [*rows_on("one_thread"), *rows_on("all_threads"), row("sum of a normal sample", "us", "sample_sum")]


def scaling() -> list[Row]:
    """The limit is the same figure at a tenth of the elements."""

    def growth_row(device: str, name: str, what: str, unit: str, figure: str) -> Row:
        case = f"scaling/{device}/{name}"
        target = within(MOST_SORT_GROWTH if (name, what) == ("sort", "time") else MOST_GROWTH, "a tenth the size")
        small = Source("wick", case, f"small_{figure}")
        return row(f"{device.upper()} {words(name)}, {what}", unit, case, target, figure=figure, limit=small, peer=None)

    return [
        growth_row(device, name, *measure)
        for device in ("gpu", "cpu")
        for name in FAMILIES
        for measure in (("time", "us", "seconds"), ("memory", "MB", "bytes"))
    ]
