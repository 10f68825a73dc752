"""The rows and targets for the small models as graphs, and for the start of a small convolutional one."""

from fused_calls import CNN_FUSES
from rows import SPEED, Row, Source, faster, row, within


def captured() -> list[Row]:
    mlp, cnn = (Source("wick", f"{model}_step/captured") for model in ("mlp", "cnn"))
    changing, random = Source("wick", "temperature/changing"), Source("wick", "random_step/captured")
    return [
        Row("MLP step, CUDA graphs", "us", faster(2.5), mlp, peer=Source("mlp.py", "graph")),
        Row("  MLP against eager libtorch", "us", faster(25), mlp, peer=Source("libtorch", "mlp_step")),
        Row(
            "CNN step, CUDA graphs",
            "us",
            SPEED,
            cnn,
            peer=Source("cnn.py", "graph"),
            other_peers=(Source("cnn.py", "graph/channels_last"),),
            fused=CNN_FUSES,
        ),
        Row("  CNN against eager libtorch", "us", faster(8), cnn, peer=Source("libtorch", "cnn_step")),
        Row("a step with a new number each call", "us", within(1.1), changing, Source("wick", "temperature/fixed")),
        Row("a step that is never the same", "us", within(1.1), random, Source("wick", "random_step/plain")),
    ]


def cnn_start() -> list[Row]:
    return [row("cold start and two CNN steps", "ms", "two_cnn_steps", faster(2.5), fused=CNN_FUSES)]
