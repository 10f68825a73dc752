"""The rows and targets for the small models as graphs, and for the start of a small convolutional one."""

from rows import Row, Source, faster, row


def captured() -> list[Row]:
    mlp, cnn = (Source("wick", f"{model}_step/captured") for model in ("mlp", "cnn"))
    return [
        Row("MLP step, captured", "us", faster(25), mlp, peer=Source("libtorch", "mlp_step")),
        Row("  against PyTorch's graph", "us", faster(2), mlp, peer=Source("mlp.py", "graph")),
        Row("CNN step, captured", "us", faster(8), cnn, peer=Source("libtorch", "cnn_step")),
    ]


def cnn_start() -> list[Row]:
    return [row("cold start and two CNN steps", "ms", "two_cnn_steps", faster(2.5))]
