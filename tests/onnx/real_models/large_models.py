"""Recipes for well-known models at their full sizes. The weights are the published ones, where the hub has them."""

import shutil
from pathlib import Path

import timm
import torch
import torchvision
import transformers
from exporting import Calling, export, photograph, photographs, recipe, with_both_exporters, with_measured_norms
from huggingface_hub import hf_hub_download
from onnxruntime import quantization


def image_cases(name: str = "images"):
    return [{name: photographs(2, 160, 192)}, {name: photographs(1, 224, 224)}]


def seeded_mobilenet():
    return with_measured_norms(torchvision.models.mobilenet_v2(), photographs(4, 160, 160))


@with_both_exporters
def resnet50(path: Path, dynamo: bool):
    return export(
        timm.create_model("resnet50.a1_in1k", pretrained=True), path, image_cases(), ["logits"], dynamo=dynamo
    )


@with_both_exporters
def mobilenet_v2(path: Path, dynamo: bool):
    return export(seeded_mobilenet(), path, image_cases(), ["logits"], dynamo=dynamo)


@with_both_exporters
def vit(path: Path, dynamo: bool):
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    cases = [{"images": photographs(count, 224, 224)} for count in (2, 1)]
    return export(Calling(model, lambda vit, images: vit(images).logits), path, cases, ["logits"], dynamo=dynamo)


@with_both_exporters
def detr(path: Path, dynamo: bool):
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    cases = [{"pixel_values": photographs(2, 224, 288)}, {"pixel_values": photographs(1, 400, 333)}]
    calling = Calling(model, lambda detr, images: detr(images).to_tuple()[:2])
    return export(calling, path, cases, ["logits", "pred_boxes"], dynamo=dynamo)


def export_retinanet(path: Path, shorter_side: int, sizes):
    """Seeded, with its scores spread so that about 500 anchors pass the threshold and suppression has work to do."""
    model = torchvision.models.detection.retinanet_resnet50_fpn(weights_backbone=None, min_size=shorter_side)
    sample = photographs(2, 256, 320)
    with_measured_norms(model.backbone, sample)
    for module in model.head.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
            torch.nn.init.zeros_(module.bias)
    cases = [
        {"image": photograph(name, *size)} for name, size in zip(("coffee.png", "astronaut.png"), sizes, strict=True)
    ]
    classes, boxes = model.head.classification_head.cls_logits, model.head.regression_head.bbox_reg
    with torch.no_grad():
        head = model.eval().head(list(model.backbone(model.transform([cases[0]["image"]])[0].tensors).values()))
        best = head["cls_logits"].flatten().topk(500).values
        scale = 5 / (best[0] - best[-1])
        classes.weight *= scale
        classes.bias -= best[-1] * scale + 3  # The logit of the threshold, 0.05, is about -3.
        boxes.weight *= 0.2 / head["bbox_regression"].std()
    calling = Calling(model, lambda detector, image: tuple(detector([image])[0].values()))
    return export(calling, path, cases, ["boxes", "scores", "labels"], dynamo=False)


@recipe
def retinanet(path: Path):
    return export_retinanet(path, 800, [(800, 1067), (480, 500)])


@recipe
def retinanet_small(path: Path):
    return export_retinanet(path, 192, [(200, 300), (260, 240)])


def whisper():
    return transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")


@with_both_exporters
def whisper_encoder(path: Path, dynamo: bool):
    cases = [{"input_features": 0.5 * torch.randn(count, 80, 3000)} for count in (2, 1)]
    calling = Calling(whisper().model.encoder, lambda encoder, features: encoder(features).last_hidden_state)
    return export(calling, path, cases, ["last_hidden_state"], dynamo=dynamo)


@with_both_exporters
def whisper_decoder(path: Path, dynamo: bool):
    def logits(model, ids, heard):
        # Without a mask, transformers calls an op that the older exporter lacks.
        decoded = model.model.decoder(ids, torch.ones_like(ids), encoder_hidden_states=heard, use_cache=False)
        return model.proj_out(decoded.last_hidden_state)

    cases = [
        {"input_ids": torch.randint(50000, (count, length)), "encoder_hidden_states": torch.randn(count, frames, 384)}
        for count, length, frames in ((2, 5, 300), (1, 12, 1500), (1, 1, 1500))
    ]
    return export(Calling(whisper(), logits), path, cases, ["logits"], dynamo=dynamo)


def download_minilm(path: Path, file: str):
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), path)
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    sentences = [
        "The ferry leaves at dawn unless the fog is too thick.",
        "Who fed the cat?",
        "Bread needs time to rise.",
    ]
    batches = [" ".join(sentences * 8)], sentences
    return [tokenizer(batch, padding=True, truncation=True, max_length=128, return_tensors="pt") for batch in batches]


@recipe
def minilm(path: Path):
    return download_minilm(path, "onnx/model.onnx")


@recipe
def minilm_int8(path: Path):
    return download_minilm(path, "onnx/model_quantized.onnx")


@recipe
def piper(path: Path):
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", voice), path)
    without_noise = torch.tensor([0.0, 1.0, 0.0])
    return [
        {"input": torch.randint(10, 60, (1, length)), "input_lengths": torch.tensor([length]), "scales": without_noise}
        for length in (9, 30)
    ]


@recipe
def resnet18_float16(path: Path):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).half()
    cases = [{"images": photographs(2, 64, 64).half()}, {"images": photographs(1, 128, 160).half()}]
    return export(model, path, cases, ["logits"], dynamo=False)


def quantize_statically(model, path: Path, **options):
    class Calibration(quantization.CalibrationDataReader):
        batches = iter([{"images": photographs(4, 128, 128).numpy()}])

        def get_next(self):
            return next(self.batches, None)

    cases = export(model, path, image_cases(), ["logits"], dynamo=False)
    quantization.quantize_static(path, path, Calibration(), **options)
    return cases


@recipe
def mobilenet_v2_qdq_int8(path: Path):
    return quantize_statically(seeded_mobilenet(), path, per_channel=True)


@recipe
def resnet18_qlinear_int8(path: Path):
    options = {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8}
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return quantize_statically(model, path, reduce_range=True, **options)
