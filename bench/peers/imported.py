"""Exports seeded models to ONNX, and times their peers. wick's side is bench/imported.cpp.

export/NAME      writes NAME.onnx, and its inputs as NAME.safetensors
float32/NAME     onnxruntime on the CPU
retinanet/DTYPE  PyTorch, from pixels on the host to boxes on the host
"""

import argparse
import functools
import os
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
from model_timing import Figures, Step, report, seconds_for, typical_seconds
from plain_vision import Vit
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

Inputs = dict[str, Tensor]
Exportable = tuple[nn.Module, Inputs]


def with_measured_norms(model: nn.Module, images: Tensor) -> nn.Module:
    """Gives the batch norms true statistics, without which a seeded model's values fade or grow without bound."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
            nn.init.uniform_(module.weight, 0.3, 0.7)
            nn.init.normal_(module.bias, 0.3, 0.1)
    model.train()(images)
    return model.eval()


def classifier(make: Callable[[], nn.Module], quick: bool) -> Exportable:
    side = 32 if quick else 224
    return with_measured_norms(make(), torch.randn(4, 3, 64, 64)), {"images": torch.randn(1, 3, side, side)}


def vit(quick: bool) -> Exportable:
    model = Vit(2, 64, 2, 32) if quick else Vit(12, 768, 12, 224)
    return model, {"images": torch.randn(1, 3, model.side, model.side)}


class MiniLm(nn.Module):  # type: ignore[misc]
    """A BERT of the sizes of all-MiniLM-L6-v2."""

    def __init__(self, layers: int) -> None:
        from transformers import BertConfig, BertModel  # Only this model needs the package.

        super().__init__()
        config = BertConfig(hidden_size=384, num_hidden_layers=layers, num_attention_heads=12, intermediate_size=1536)
        self.bert = BertModel(config, add_pooling_layer=False)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.bert(ids, mask).last_hidden_state


def minilm(quick: bool) -> Exportable:
    ids = torch.randint(30000, (1, 128))
    return MiniLm(1 if quick else 6), {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


class Detector(nn.Module):  # type: ignore[misc]
    """torchvision's RetinaNet. Its scores are spread so that about 500 anchors of `pixels` pass the threshold."""

    def __init__(self, pixels: Tensor) -> None:
        super().__init__()
        net = torchvision.models.detection.retinanet_resnet50_fpn(weights_backbone=None, min_size=pixels.size(1))
        images = net.transform([pixels / 255])[0].tensors
        with_measured_norms(net.backbone, images)
        for module in net.head.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)
                nn.init.zeros_(module.bias)
        head = net.head(list(net.backbone(images).values()))
        best = head["cls_logits"].flatten().topk(500).values
        scale = 5 / (best[0] - best[-1])
        net.head.classification_head.cls_logits.weight *= scale
        net.head.classification_head.cls_logits.bias -= best[-1] * scale + 3  # The threshold's logit is about -3.
        net.head.regression_head.bbox_reg.weight *= 0.2 / head["bbox_regression"].std()
        self.net = net

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.net([pixels.float() / 255])[0].values())


def retinanet(quick: bool) -> Exportable:
    pixels = torch.randint(256, (3, 64, 85) if quick else (3, 800, 1067), dtype=torch.uint8)
    return Detector(pixels), {"pixels": pixels}


MODELS: dict[str, Callable[[bool], Exportable]] = {
    "resnet50": functools.partial(classifier, torchvision.models.resnet50),
    "mobilenet_v2": functools.partial(classifier, torchvision.models.mobilenet_v2),
    "vit": vit,
    "minilm": minilm,
    "retinanet": retinanet,
}


def seeded(name: str, quick: bool) -> Exportable:
    torch.manual_seed(0)
    model, inputs = MODELS[name](quick)
    return model.eval(), inputs


def export(name: str, options: argparse.Namespace) -> Figures:
    model, inputs = seeded(name, options.quick)
    detects = name == "retinanet"
    torch.onnx.export(
        model,
        tuple(inputs.values()),
        options.files / f"{name}.onnx",
        input_names=list(inputs),
        output_names=["boxes", "scores", "labels"] if detects else ["result"],
        dynamic_axes={key: {1: "height", 2: "width"} if detects else {0: "batch"} for key in inputs},
        dynamo=False,  # The newer exporter cannot follow the detector's suppression.
    )
    save_file(inputs, options.files / f"{name}.safetensors")
    return {}


def timed(step: Step, quick: bool) -> Figures:
    return {"seconds": seconds_for(step, 1) if quick else typical_seconds(step, 0.1)}


def in_onnxruntime(name: str, options: argparse.Namespace) -> Figures:
    import onnxruntime  # Only this peer needs the package.

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = int(os.environ.get("WICK_NUM_THREADS") or len(os.sched_getaffinity(0)))
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(options.files / f"{name}.onnx", settings, ["CPUExecutionProvider"])
    inputs = {key: tensor.numpy() for key, tensor in load_file(options.files / f"{name}.safetensors").items()}
    return timed(lambda: session.run(None, inputs), options.quick)


def detect(dtype: str, options: argparse.Namespace) -> Figures:
    """The better of the two layouts of the weights."""
    device = "cpu" if options.cpu else "cuda"
    model, inputs = seeded("retinanet", options.quick)

    def step() -> list[Tensor]:
        with torch.autocast(device, torch.float16, enabled=dtype == "float16"):
            return [result.cpu() for result in model(inputs["pixels"].to(device))]

    seconds = []
    for layout in (torch.contiguous_format, torch.channels_last):
        model.to(device, memory_format=layout)
        seconds.append(timed(step, options.quick)["seconds"])
    return {"seconds": min(seconds), "boxes": len(step()[0])}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="+")
    parser.add_argument("--files", type=Path, required=True)
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--quick", action="store_true")
    arguments, _ = parser.parse_known_args()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    for case in arguments.names:
        kind, _, subject = case.partition("/")
        action = {"export": export, "float32": in_onnxruntime, "retinanet": detect}[kind]
        report(case, functools.partial(action, subject, arguments))
