"""Recipes for further kinds of model that users bring, in small sizes and with seeded weights."""

from pathlib import Path

import onnxruntime.quantization
import timm
import torch
import torchvision
import transformers
from exporting import Calling, export, photograph, photographs, recipe, with_both_exporters, with_measured_norms
from torch import nn
from torch.nn import functional
from torchvision.models import detection


def export_for_images(model, path: Path, dynamo: bool, sizes=((2, 64, 96), (1, 96, 64)), **options):
    cases = [{"images": photographs(*size)} for size in sizes]
    return export(model, path, cases, ["output"], dynamo=dynamo, **options)


def sequence_cases():
    return [{"steps": torch.randn(2, 7, 8)}, {"steps": torch.randn(3, 12, 8)}]


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(8, 16, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(32, 12, batch_first=True)
        self.rnn = nn.RNN(12, 5, nonlinearity="relu", batch_first=True)

    def forward(self, steps):
        states, (_, cells) = self.lstm(steps)
        return self.rnn(self.gru(states)[0])[0], cells


@recipe
def lstm(path: Path):
    return export(Recurrent(), path, sequence_cases(), ["states", "cells"], dynamo=False)


@recipe
def lstm_int8(path: Path):
    cases = lstm(path)
    # With the full range, onnxruntime's own sums saturate on a processor without VNNI.
    onnxruntime.quantization.quantize_dynamic(path, path, reduce_range=True)
    return cases


@recipe
def packed_lstm(path: Path):
    def padded(model, steps, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(steps, lengths, batch_first=True, enforce_sorted=False)
        return nn.utils.rnn.pad_packed_sequence(model(packed)[0], batch_first=True)[0]

    lengths = torch.tensor([4, 7]), torch.tensor([12, 1, 5])
    cases = [case | {"lengths": each} for case, each in zip(sequence_cases(), lengths, strict=True)]
    return export(
        Calling(nn.LSTM(8, 6, bidirectional=True, batch_first=True), padded), path, cases, ["y"], dynamo=False
    )


class Looping(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.Linear(8, 8)

    def forward(self, steps):
        state, states = torch.zeros_like(steps[:, 0]), []
        for i in range(steps.size(1)):
            state = torch.tanh(self.cell(state) + steps[:, i])
            if bool(state.sum() > 0):
                state = -0.5 * state
            states.append(state)
        while bool(state.abs().max() < 50):
            state = state * 3
        return torch.stack(states, 1), state


@recipe
def scripted_loop(path: Path):
    return export(torch.jit.script(Looping()), path, sequence_cases(), ["states", "grown"], dynamo=False)


@recipe
def condition_dynamo(path: Path):
    def choose(model, steps):
        return torch.cond(steps.sum() > 0, lambda x: model(x).relu(), lambda x: x.cumsum(1), (steps,))

    cases = [{"steps": torch.rand(2, 7, 8)}, {"steps": -torch.rand(3, 12, 8)}]
    return export(Calling(nn.Linear(8, 8), choose), path, cases, ["y"], dynamo=True)


def export_decoder(path: Path, dynamo: bool, batch: int = 2, **options):
    def step(model, ids, mask, keys, values):
        cache = transformers.DynamicCache()
        cache.update(keys, values, 0)
        logits = model(ids, attention_mask=mask, past_key_values=cache).logits
        return logits, cache.layers[0].keys, cache.layers[0].values

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=99, num_hidden_layers=1, initializer_range=0.3, **sizes)
    cases = [
        {
            "input_ids": torch.randint(99, (count, new)),
            "attention_mask": torch.ones(count, past + new, dtype=torch.int64),
            "past_keys": torch.randn(count, 2, past, 8),
            "past_values": torch.randn(count, 2, past, 8),
        }
        for count, past, new in ((batch, 5, 3), (1, 9, 1), (1, 0, 4))
    ]
    model = Calling(transformers.LlamaForCausalLM(config), step)
    return export(model, path, cases, ["logits", "keys", "values"], dynamo=dynamo, **options)


@with_both_exporters
def decoder_with_cache(path: Path, dynamo: bool):
    return export_decoder(path, dynamo)


@recipe
def decoder_opset23_dynamo(path: Path):
    """This opset has operators for attention, rotary embeddings and RMS norms."""
    return export_decoder(path, True, batch=1, opset_version=23)


@recipe
def t5(path: Path):
    config = transformers.T5Config(vocab_size=99, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4)
    model = transformers.T5ForConditionalGeneration(config)
    calling = Calling(model, lambda t5, source, target: t5(source, decoder_input_ids=target, use_cache=False).logits)
    cases = [
        {"source": torch.randint(99, (count, read)), "target": torch.randint(99, (count, written))}
        for count, read, written in ((2, 7, 3), (1, 40, 21))
    ]
    return export(calling, path, cases, ["logits"], dynamo=False)


@recipe
def wav2vec2(path: Path):
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48, "conv_dim": (16,) * 7}
    model = transformers.Wav2Vec2ForCTC(
        transformers.Wav2Vec2Config(num_hidden_layers=1, initializer_range=0.3, **sizes)
    )
    cases = [{"audio": torch.randn(2, 4000)}, {"audio": torch.randn(1, 7001)}]
    return export(Calling(model, lambda net, audio: net(audio).logits), path, cases, ["logits"], dynamo=False)


@with_both_exporters
def spectrogram(path: Path, dynamo: bool):
    def mel(model, audio):
        spectrum = torch.stft(audio, 64, 16, window=torch.hann_window(64), return_complex=dynamo)
        power = spectrum.abs() ** 2 if dynamo else spectrum.pow(2).sum(-1)
        return model(torch.log10(power + 1e-2))

    cases = [{"audio": torch.randn(2, 400)}, {"audio": torch.randn(1, 701)}]
    return export(Calling(nn.Conv1d(33, 8, 3), mel), path, cases, ["features"], dynamo=dynamo)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(3, 8, 3), nn.InstanceNorm2d(8), nn.PReLU(8))
        self.second = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(8, 16, 3, padding=1), nn.GroupNorm(4, 16), nn.Mish())
        self.third = nn.Sequential(nn.AvgPool2d(2), nn.Conv2d(16, 16, 3, padding=2, dilation=2), nn.LeakyReLU(0.2))
        self.up = nn.ConvTranspose2d(16, 8, 3, stride=2, padding=1, output_padding=1)
        self.last = nn.Sequential(
            nn.Conv2d(32, 8, 1), nn.PixelShuffle(2), nn.Upsample(scale_factor=0.5, mode="bicubic")
        )

    def forward(self, images):
        first = self.first(images)
        second = self.second(first)
        joined = torch.cat([second, self.up(self.third(second))], 1)
        joined = functional.interpolate(joined, first.shape[2:], mode="bilinear", align_corners=True)
        return self.last(torch.cat([first, joined], 1)).softmax(1)


@with_both_exporters
def unet(path: Path, dynamo: bool):
    return export_for_images(UNet(), path, dynamo)


@recipe
def unet_opset11(path: Path):
    return export_for_images(UNet(), path, False, opset_version=11)


@recipe
def video(path: Path):
    layers = nn.Conv3d(3, 4, 3, padding=1), nn.MaxPool3d(2, ceil_mode=True), nn.ConvTranspose3d(4, 2, 2, stride=2)
    model = nn.Sequential(*layers, nn.Upsample(scale_factor=1.5, mode="trilinear"), nn.AvgPool3d(3, 2, 1))
    cases = [{"clips": torch.randn(2, 3, 5, 8, 9)}, {"clips": torch.randn(1, 3, 4, 11, 6)}]
    return export(model, path, cases, ["y"], dynamo=False)


@recipe
def warping(path: Path):
    def warp(model, images):
        theta = torch.eye(2, 3) + model(images).mean((2, 3)).view(-1, 2, 3)
        return functional.grid_sample(images, functional.affine_grid(theta, images.shape, False), align_corners=False)

    return export_for_images(Calling(nn.Conv2d(3, 6, 3), warp), path, False)


class Yolo(nn.Module):
    """Decodes boxes from distributions over a grid, and suppresses them inside the graph."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 6, 4, 1), nn.BatchNorm2d(16), nn.SiLU())
        self.deep = nn.Sequential(nn.Conv2d(8, 8, 3, 2, 1), nn.SiLU(), nn.MaxPool2d(5, 1, 2), nn.Upsample(None, 2))
        self.head = nn.Conv2d(16, 4 * 8 + 3, 1)

    def forward(self, images):
        kept, deepened = self.stem(images).chunk(2, 1)
        found = 6 * self.head(torch.cat([kept, self.deep(deepened)], 1))
        rows, columns = torch.meshgrid(torch.arange(found.size(2)), torch.arange(found.size(3)), indexing="ij")
        centres = torch.stack([columns, rows], -1).view(-1, 2) + 0.5
        bins, classes = found[0].flatten(1).T.split([32, 3], 1)
        distances = bins.reshape(-1, 4, 8).softmax(2) @ torch.arange(8.0)
        boxes = 4 * torch.cat([centres - distances[:, :2], centres + distances[:, 2:]], 1)
        scores, labels = (classes / 4).sigmoid().max(1)
        likely = scores > scores.mean()
        boxes, scores, labels = boxes[likely], scores[likely], labels[likely]
        return torch.cat([boxes, scores[:, None], labels[:, None]], 1)[torchvision.ops.nms(boxes, scores, 0.4)]


@with_both_exporters
def yolo(path: Path, dynamo: bool):
    return export_for_images(Yolo(), path, dynamo, sizes=((1, 64, 96), (1, 96, 80)))


def export_detector(model, path: Path, outputs):
    cases = [{"image": photograph("coffee.png", 100, 150)}, {"image": photograph("astronaut.png", 130, 120)}]
    calling = Calling(model, lambda detector, image: tuple(detector([image])[0][name] for name in outputs))
    return export(calling, path, cases, outputs, dynamo=False)


def small_rcnn(kind, **parts):
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=nn.BatchNorm2d
    )
    with_measured_norms(backbone, photographs(4, 128, 128))
    parts["box_head"] = detection.faster_rcnn.TwoMLPHead(256 * 7 * 7, 64)
    parts["box_predictor"] = detection.faster_rcnn.FastRCNNPredictor(64, 4)
    nn.init.normal_(parts["box_predictor"].cls_score.weight, std=0.5)
    return kind(backbone, min_size=128, rpn_post_nms_top_n_test=30, box_detections_per_img=5, **parts)


@recipe
def faster_rcnn(path: Path):
    return export_detector(small_rcnn(detection.FasterRCNN), path, ["boxes", "labels", "scores"])


@recipe
def mask_rcnn(path: Path):
    head, predictor = detection.mask_rcnn.MaskRCNNHeads(256, (16,), 1), detection.mask_rcnn.MaskRCNNPredictor(16, 16, 4)
    model = small_rcnn(detection.MaskRCNN, mask_head=head, mask_predictor=predictor)
    return export_detector(model, path, ["boxes", "labels", "scores", "masks"])


def small_transformer():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True), 2)


@recipe
def local_functions(path: Path):
    model = nn.Sequential(nn.Linear(8, 16), nn.ELU(0.5), nn.LayerNorm(16), nn.Linear(16, 4), nn.ELU(2.0))
    functions = {nn.Linear, nn.ELU, nn.LayerNorm, nn.Sequential}
    return export(model, path, sequence_cases(), ["y"], dynamo=False, export_modules_as_functions=functions)


@recipe
def unoptimised_transformer_dynamo(path: Path):
    return export(
        Calling(small_transformer(), nn.Module.__call__), path, sequence_cases(), ["y"], dynamo=True, optimize=False
    )


@recipe
def transformer_float16_dynamo(path: Path):
    cases = [{"steps": case["steps"].half()} for case in sequence_cases()]
    return export(Calling(small_transformer().half(), nn.Module.__call__), path, cases, ["y"], dynamo=True)


@recipe
def recommender(path: Path):
    def score(model, bags, edges):
        nodes = model(bags)
        gathered = torch.zeros_like(nodes).scatter_add(0, edges[1, :, None].expand(-1, 8), nodes[edges[0]])
        gathered[:, 1::3] = functional.normalize(nodes, dim=1)[:, :3]
        return torch.einsum("id,jd->ij", gathered, nodes).topk(3)

    cases = [{"bags": torch.randint(50, (n, 4)), "edges": torch.randint(n, (2, 3 * n))} for n in (5, 9)]
    return export(Calling(nn.EmbeddingBag(50, 8), score), path, cases, ["scores", "items"], dynamo=False)


def export_from_timm(path: Path, name: str, sizes=((2, 64, 96), (1, 96, 64)), **options):
    model = with_measured_norms(timm.create_model(name, num_classes=10, **options), photographs(4, *sizes[0][1:]))
    return export_for_images(model, path, False, sizes)


@recipe
def efficientnet(path: Path):
    return export_from_timm(path, "tf_efficientnet_b0")


@recipe
def mobilenet_v3(path: Path):
    return export_from_timm(path, "mobilenetv3_small_050")


@recipe
def convnext(path: Path):
    return export_from_timm(path, "convnextv2_atto", depths=(1, 1, 1, 1))


@recipe
def swin(path: Path):
    options = {"img_size": 56, "embed_dim": 12, "depths": (2, 2), "num_heads": (2, 4)}
    return export_from_timm(path, "swin_tiny_patch4_window7_224", ((2, 56, 56), (1, 56, 56)), **options)
