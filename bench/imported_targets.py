"""The rows and targets for models that are imported from ONNX files."""

from collections.abc import Iterable

from rows import SPEED, Mean, Row, Source, Target, faster, under, within

PROGRAM, PEER = "imported", "imported.py"
CPU_MODELS = {"resnet50": "ResNet-50", "mobilenet_v2": "MobileNetV2", "vit": "ViT-B/16", "minilm": "MiniLM, 128 tokens"}
RATIO = Target("", lambda wick, limit, _: wick / limit)


def files_for(cases: Iterable[str]) -> list[str]:
    """The names of the models that those cases of wick's read."""
    words = {word for case in cases for word in case.replace("load", "resnet50").split("/")}
    return [name for name in (*CPU_MODELS, "retinanet") if name in words]


def beside_peer(label: str, unit: str, case: str, target: Target, figure: str = "seconds") -> Row:
    return Row(label, unit, target, Source(PROGRAM, case, figure), peer=Source(PEER, case, figure))


def beside_own(label: str, name: str) -> list[Row]:
    def row(label: str, unit: str, target: Target, figure: str) -> Row:
        return Row(
            label, unit, target, Source(PROGRAM, f"imported/{name}", figure), Source(PROGRAM, f"own/{name}", figure)
        )

    return [
        row(f"imported {label}", "ms", within(1.05, "wick's own"), "seconds"),
        row("  neither captured", "ms", RATIO, "plain_seconds"),
        row("  kernels per call", "", RATIO, "kernels"),
    ]


def detector(label: str, dtype: str) -> list[Row]:
    case = f"retinanet/{dtype}"
    return [
        beside_peer(f"RetinaNet, 800x1067, {label}", "ms", case, faster(2)),
        beside_peer("  boxes found", "", case, SPEED, "boxes"),
        Row("  kernels per call", "", SPEED, Source(PROGRAM, case, "kernels")),
    ]


def gpu() -> list[Row]:
    return [
        Row("ResNet-50: load and first result", "s", under(0.5, "s"), Source(PROGRAM, "load")),
        Row("  the load", "s", SPEED, Source(PROGRAM, "load", "load_seconds")),
        *beside_own("ResNet-50, batch 1", "resnet50/1"),
        *beside_own("ResNet-50, batch 128", "resnet50/128"),
        *beside_own("ViT-B/16, batch 64", "vit"),
        *detector("TF32", "float32"),
        *detector("autocast", "float16"),
    ]


def cpu() -> list[Row | Mean]:
    rows = [beside_peer(label, "ms", f"float32/{name}", faster(0.8)) for name, label in CPU_MODELS.items()]
    return [*rows, Mean("geometric mean, over onnxruntime", rows, 1)]
