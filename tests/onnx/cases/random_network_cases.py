"""random_network_cases.py FOLDER [ROUNDS [SEED [OPERATOR...]]]: random models of one operator of networks.

Each is answered by onnxruntime and by the onnx package's reference implementation, if they can run it. Where the two
disagree, both answers go into FOLDER/disputed, and wick should match one of them. Replay a folder with `onnx_cases`.
"""

import contextlib
import math
import random
import sys
import warnings
from random import choice, randint

import numpy as np
import onnx
import onnxruntime
from corpus import Corpus, declarations
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

MAKERS = {}
MICROSOFT = "com.microsoft"


def makes(operators, domain=""):
    """Registers a function that takes a `Draw`, and returns a node's inputs and attributes."""

    def register(maker):
        MAKERS.update({(domain, op): maker for op in operators.split()})
        return maker

    return register


def coin():
    return random.random() < 0.5


def maybe(value):
    return value if coin() else None


def sizes(count, least, most):
    return [randint(least, most) for _ in range(count)]


def ints(values, dtype=np.int64):
    return np.array(values, dtype)


class Draw:
    """The operator, opset and dtype of one case, and the random parts that its inputs are made of."""

    def __init__(self, domain, op):
        self.domain, self.op, self.outputs, self.opset, self.known = domain, op, [True], 21, None
        self.dtype = np.dtype(choice(["float32"] * 4 + ["float16", "float64"]))
        self.batch = choice([0] + [1, 2, 3] * 4)
        if domain:
            self.dtype, self.batch = np.dtype("float32"), randint(1, 3)
            return
        opsets = [opset for opset in range(9, 25) if onnx.defs.has(op, opset)]
        self.opset = choice([opset for opset in opsets if not onnx.defs.get_schema(op, opset).deprecated])
        self.known = onnx.defs.get_schema(op, self.opset).attributes

    def floats(self, *shape, low=-2, high=2, dtype=None):
        return np.array(np.random.uniform(low, high, shape), dtype or self.dtype)

    def scale(self, *shape):
        return self.floats(*shape, low=0.01, high=0.05, dtype="float32")

    @staticmethod
    def bytes(dtype, *shape):
        return np.array(np.random.randint(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape), dtype)

    def some(self, **candidates):
        """Some of the attributes that the operator has in this opset."""
        return {
            name: value for name, value in candidates.items() if (self.known is None or name in self.known) and coin()
        }

    def windows(self, kernel):
        count = len(kernel)
        attributes = self.some(strides=sizes(count, 1, 3), dilations=sizes(count, 1, 2), ceil_mode=1)
        if random.random() < 0.3 and self.op not in {"DeformConv", "Col2Im"}:
            attributes.pop("ceil_mode", None)
            return attributes | {"auto_pad": choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
        before, after = ([randint(0, taps - 1) for taps in kernel] for _ in range(2))
        return attributes | {"pads": before + choice([before, after])}


def window_counts(sides, kernel, attributes):
    count = len(sides)
    strides, dilations = (attributes.get(name, [1] * count) for name in ("strides", "dilations"))
    room = [sides[i] + sum(attributes["pads"][i::count]) - (kernel[i] - 1) * dilations[i] - 1 for i in range(count)]
    return [space // stride + 1 for space, stride in zip(room, strides, strict=True)]


@makes("Conv ConvTranspose DeformConv ConvInteger QLinearConv")
def convolution(draw):
    count, groups = randint(1, 3) if draw.op != "DeformConv" else 2, randint(1, 3)
    kernel, sides = sizes(count, 1, 3), sizes(count, 5, 7)
    inner, outer = choice([1, 1, 2, 3] + [40] * (count < 3)), randint(1, 2)
    attributes = draw.windows(kernel) | {"group": groups} | draw.some(kernel_shape=kernel)
    x_shape, w_shape = [draw.batch, groups * inner, *sides], [groups * outer, inner, *kernel]
    if draw.op in {"ConvInteger", "QLinearConv"}:
        x_type, w_type = choice([("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8")])
        x, w, each = draw.bytes(x_type, *x_shape), draw.bytes(w_type, *w_shape), w_shape[: coin()]
        w //= 1 + (x_type != w_type)  # See integer_product.
        if draw.op == "ConvInteger":
            each = each if count == 2 else []  # The reference broadcasts these zero points rightly only for images.
            return [x, w, maybe(draw.bytes(x_type)), maybe(draw.bytes(w_type, *each))], attributes
        operands = [x, draw.scale(), draw.bytes(x_type), w, draw.scale(*each), draw.bytes(w_type)]
        return [
            *operands,
            draw.scale() * 50,
            draw.bytes(x_type),
            maybe(ints(sizes(w_shape[0], -999, 999), "int32")),
        ], attributes
    x, bias = draw.floats(*x_shape), maybe(draw.floats(groups * outer))
    if draw.op == "ConvTranspose":
        strides = attributes.get("strides", [1] * count)
        if "auto_pad" in attributes:  # With gaps between the windows, onnxruntime's result is shorter than specified.
            strides = attributes["strides"] = list(map(min, strides, kernel))
        attributes |= draw.some(output_padding=[randint(0, stride - 1) for stride in strides])
        if random.random() < 0.3:
            attributes.pop("pads", None)
            attributes["output_shape"] = [
                side * step - randint(0, 2) for side, step in zip(sides, strides, strict=True)
            ]
        return [x, draw.floats(groups * inner, outer, *kernel), bias], attributes
    if draw.op == "DeformConv":
        attributes["offset_group"] = choice([1, groups])
        taps, counts = attributes["offset_group"] * math.prod(kernel), window_counts(sides, kernel, attributes)
        offsets, mask = draw.floats(draw.batch, taps * count, *counts), draw.floats(draw.batch, taps, *counts)
        return [x, draw.floats(*w_shape) / inner, offsets, bias, maybe(mask)], attributes
    return [x, draw.floats(*w_shape) / inner, bias], attributes


@makes("Col2Im")
def col2im(draw):
    count = randint(1, 4)
    kernel, sides = sizes(count, 1, 2), sizes(count, 3, 4)
    attributes = draw.windows(kernel)
    columns = draw.floats(draw.batch, 2 * math.prod(kernel), math.prod(window_counts(sides, kernel, attributes)))
    return [columns, ints(sides), ints(kernel)], attributes


@makes("MaxPool AveragePool LpPool")
def pool(draw):
    kernel = sizes(randint(1, 3), 1, 4)
    x = draw.floats(draw.batch, 2, *sizes(len(kernel), 7, 9))
    if draw.op == "MaxPool":
        draw.outputs = [True] * randint(1, 2)
        x = draw.bytes(choice(["int8", "uint8"]), *x.shape) if coin() and draw.opset >= 12 else np.round(x * 2)
    attributes = draw.windows(kernel) | draw.some(count_include_pad=1, storage_order=1, p=randint(1, 3))
    if draw.dtype == np.float64 and draw.op != "MaxPool":
        attributes.pop("ceil_mode", None)  # Only the reference has float64, and its ceil_mode shifts the windows.
    return [x], attributes | {"kernel_shape": kernel}


@makes("GlobalAveragePool GlobalMaxPool GlobalLpPool LpNormalization MeanVarianceNormalization LRN")
def of_one_input(draw):
    x = draw.floats(draw.batch, *sizes(3 if draw.op in {"LRN", "MeanVarianceNormalization"} else randint(2, 4), 2, 5))
    attributes = draw.some(p=1, axis=randint(-3, 2), axes=choice([[1], [2, 3]]), alpha=0.5, beta=0.6, bias=2.0)
    return [x], attributes | ({"size": randint(1, 7)} if draw.op == "LRN" else {})


@makes("BatchNormalization InstanceNormalization GroupNormalization")
def channel_norm(draw):
    inputs = [draw.floats(max(draw.batch, 1), 6, *sizes(randint(1, 3), 3, 4)), draw.floats(6), draw.floats(6)]
    attributes = draw.some(epsilon=0.1, momentum=0.7, training_mode=1)
    if draw.op == "GroupNormalization":
        attributes["num_groups"] = choice([1, 2, 3, 6])
    if draw.op == "BatchNormalization":
        inputs += [draw.floats(6), draw.floats(6, low=0.5)]
        draw.outputs = [True] * (3 if "training_mode" in attributes else 1)
    return inputs, attributes


@makes("LayerNormalization RMSNormalization")
def row_norm(draw):
    shape = [draw.batch, *sizes(randint(1, 3), 2, 4)]
    axis = randint(1 - len(shape), -1)
    own = choice([shape[axis:], shape[axis:], shape[-1:], shape])
    inputs = [draw.floats(*shape), draw.floats(*own)]
    if draw.op == "LayerNormalization":
        inputs, draw.outputs = [*inputs, maybe(draw.floats(*own))], [True, coin(), coin()]
    return inputs, {"axis": axis} | draw.some(epsilon=0.1)


@makes("Resize Upsample")
def resize(draw):
    shape = [draw.batch, randint(1, 2), *sizes(choice([1, 2, 2, 2, 3]), 1, 9)]
    x = draw.floats(*shape)
    factors = [1, 1.5, 2, 3, 2.3] + [0.5, 0.7, 0.34] * (draw.op == "Resize")
    scales = np.array([1, 1, *random.choices(factors, k=len(shape) - 2)], np.float32)
    if draw.opset < 11:
        return [x, scales], draw.some(mode="linear")
    modes = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    modes += ["half_pixel_symmetric"] * (draw.opset >= 19) + ["tf_half_pixel_for_nn"] * (draw.opset < 13)
    attributes = {"mode": choice(["nearest", "linear", "cubic"]), "coordinate_transformation_mode": choice(modes)}
    attributes |= draw.some(nearest_mode=choice(["round_prefer_ceil", "floor", "ceil"]), extrapolation_value=7.0)
    if attributes["mode"] != "nearest":
        attributes |= draw.some(antialias=1)
    elif coin():
        x = draw.bytes("uint8", *shape)  # In the other modes the reference rounds, and onnxruntime truncates.
    if attributes["mode"] == "cubic":
        attributes |= draw.some(cubic_coeff_a=-0.5, exclude_outside=1)
    attributes |= draw.some(axes=list(range(2, len(shape))))
    first = 2 if "axes" in attributes else 0
    starts, ends = ([edge, edge, *np.random.uniform(edge - 0.2, edge + 0.3, len(shape) - 2)] for edge in (0, 1))
    region = np.array(starts[first:] + ends[first:], np.float32)
    if coin():
        return [x, region, scales[first:]], attributes
    if first:
        attributes |= draw.some(keep_aspect_ratio_policy=choice(["not_larger", "not_smaller"]))
    nothing = np.zeros(0, np.float32) if draw.opset < 13 else None
    return [x, region, nothing, ints((shape[:2] + sizes(len(shape) - 2, 1, 14))[first:])], attributes


@makes("GridSample")
def grid_sample(draw):
    count = randint(1, 3) if draw.opset >= 20 else 2
    mode = choice(["nearest", "linear", "cubic"] if draw.opset >= 20 else ["nearest", "bilinear", "bicubic"])
    attributes = {"mode": mode} | draw.some(padding_mode=choice(["border", "reflection"]), align_corners=1)
    # Beyond the border, the reference's cubic filter differs from onnxruntime's and PyTorch's.
    reach = 1 if "cubic" in mode and attributes.get("padding_mode") == "border" else 1.6
    grid = draw.floats(draw.batch, *sizes(count, 1, 3), count, low=-reach, high=reach)
    return [draw.floats(draw.batch, 2, *sizes(count, 2, 5)), grid], attributes


@makes("AffineGrid")
def affine_grid(draw):
    count = randint(2, 3)
    size = ints([draw.batch, 2, *sizes(count, 2, 4)])
    return [draw.floats(draw.batch, count, count + 1), size], draw.some(align_corners=1)


@makes("RoiAlign MaxRoiPool")
def roi(draw):
    x, count = draw.floats(2, 3, 6, 7), draw.batch * 2
    corners, owners = draw.floats(count, 2, low=-1, high=6), np.random.randint(0, 2, count)
    boxes = np.concatenate([corners, corners + draw.floats(count, 2, low=0, high=6)], 1)
    attributes = draw.some(spatial_scale=0.7, mode="max", sampling_ratio=2, output_height=3, output_width=2)
    if draw.op == "MaxRoiPool":
        return [x, np.concatenate([owners[:, None], boxes], 1).astype(x.dtype)], attributes | {"pooled_shape": [2, 3]}
    return [x, boxes, owners], attributes | draw.some(coordinate_transformation_mode="output_half_pixel")


@makes("NonMaxSuppression")
def suppression(draw):
    draw.dtype, count = np.dtype("float32"), choice([0, 1, 10, 10, 50, 50, 1500])
    scores = np.round(draw.floats(draw.batch, randint(1, 3), count), choice([1, 5]))
    limits = [ints([choice([0, 1, 3, 20, 20])]), maybe(draw.floats(1, low=0, high=1)), maybe(draw.floats(1))]
    return [draw.floats(draw.batch, count, 4, low=0, high=5), scores, *limits], draw.some(center_point_box=1)


@makes("RNN GRU LSTM")
def recurrent(draw):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[draw.op]
    draw.batch = max(draw.batch, 1)  # onnxruntime aborts on an empty one.
    steps, hidden, direction = randint(1, 4), randint(1, 4), choice(["forward", "reverse", "bidirectional"])
    ways = 1 + (direction == "bidirectional")
    attributes = {"hidden_size": hidden, "direction": direction} | draw.some(linear_before_reset=1)
    lengths = maybe(ints(sizes(draw.batch, 1, steps), "int32"))
    shape, state = [steps, draw.batch, 3], [ways, draw.batch, hidden]
    if draw.opset >= 14 and coin():
        attributes["layout"], lengths, shape, state = 1, None, [draw.batch, steps, 3], [draw.batch, ways, hidden]
    elif draw.dtype != np.float64 and coin():
        names = ["Sigmoid", "Tanh", "Relu", "Softsign", "Softplus", "LeakyRelu", "HardSigmoid", "ScaledTanh", "Affine"]
        attributes |= draw.some(clip=0.8, input_forget=1, activations=random.choices(names, k=functions * ways))
        attributes |= {"activation_alpha": [0.3] * functions * ways, "activation_beta": [0.6] * functions * ways}
    if draw.dtype == np.float64:
        lengths = None  # Only the reference has float64, and it ignores them.
    weights = [draw.floats(ways, gates * hidden, inner) / 3 for inner in (3, hidden)]
    inputs = [draw.floats(*shape), *weights, maybe(draw.floats(ways, 2 * gates * hidden) / 3), lengths]
    inputs.append(maybe(draw.floats(*state)))
    if draw.op == "LSTM":
        inputs += [maybe(draw.floats(*state)), maybe(maybe(draw.floats(ways, 3 * hidden)))]
    draw.outputs = [True] * (3 if draw.op == "LSTM" else 2)
    return inputs, attributes


@makes("Attention")
def attention(draw):
    batch, shared, queries, keys, past = max(draw.batch, 1), *sizes(3, 1, 3), choice([0, 0, 2])
    heads, attributes = shared * randint(1, 2), draw.some(is_causal=1, scale=0.3, qk_matmul_output_mode=randint(1, 3))
    attributes |= draw.some(softcap=1.5) if coin() else {}
    shapes = [[batch, heads, queries, 4], [batch, shared, keys, 4], [batch, shared, keys, 6]]
    if coin():
        shapes = [[batch, length, count * width] for _, count, length, width in shapes]
        attributes |= {"q_num_heads": heads, "kv_num_heads": shared}
    mask = draw.floats(*[choice([1, batch]), choice([1, heads]), queries, past + keys][randint(0, 2) :])
    inputs = [*(draw.floats(*shape) for shape in shapes), choice([None, mask, mask > -1])]
    inputs += [draw.floats(batch, shared, past, width) if past else None for width in (4, 6)]
    inputs.append(maybe(ints(sizes(batch, 1, keys))) if draw.opset >= 24 and not past else None)
    draw.outputs = [True, past > 0, past > 0, coin()]
    return inputs, attributes


@makes("RotaryEmbedding")
@makes("RotaryEmbedding", MICROSOFT)
def rotary(draw):
    pairs, attributes = randint(1, 3), {"num_heads": 2} | draw.some(interleaved=1)
    x, positions = (
        draw.floats(*choice([[draw.batch, 2, 3, 6], [draw.batch, 3, 12]])),
        np.random.randint(0, 7, [draw.batch, 3]),
    )
    attributes["rotary_embedding_dim"] = 2 * pairs
    if draw.domain:
        return [x, choice([positions, ints([2])]), draw.floats(7, pairs), draw.floats(7, pairs)], attributes
    if coin():
        return [x, draw.floats(7, pairs), draw.floats(7, pairs), positions], attributes
    return [x, draw.floats(draw.batch, 3, pairs), draw.floats(draw.batch, 3, pairs)], attributes


@makes("QuantizeLinear DequantizeLinear")
def quantize(draw):
    shape, dtype = [draw.batch, *sizes(randint(1, 3), 2, 7)], choice(["uint8", "int8"] + ["int16"] * (draw.opset >= 21))
    axis, own, attributes = randint(1 - len(shape), -1), [], {}
    if draw.opset >= 13 and coin():
        own, attributes = [shape[axis]], {"axis": axis}
        if draw.opset >= 21 and coin():
            own, attributes["block_size"] = list(shape), 3
            own[axis] = -(-shape[axis] // 3)
    x = (
        draw.floats(*shape, low=-4, high=4, dtype="float32")
        if draw.op == "QuantizeLinear"
        else draw.bytes(dtype, *shape)
    )
    return [x, draw.scale(*own), maybe(draw.bytes(dtype, *own))], attributes


@makes("DynamicQuantizeLinear")
def dynamic_quantize(draw):
    draw.outputs = [True] * 3
    return [draw.floats(max(draw.batch, 1), 9, low=choice([-3, 0, 1]), high=choice([-1, 0, 2]), dtype="float32")], {}


@makes("MatMulInteger QLinearMatMul")
@makes("MatMulIntegerToFloat DynamicQuantizeMatMul QGemm", MICROSOFT)
def integer_product(draw):
    rows, inner, columns = randint(1, 4), choice([1, 5, 256, 700]), randint(1, 4)
    a_type, b_type = choice([("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8")])
    front = [draw.batch] * (coin() and draw.op != "QGemm")
    a, b, each = draw.bytes(a_type, *front, rows, inner), draw.bytes(b_type, inner, columns), [columns] * coin()
    if a_type != b_type or draw.op == "DynamicQuantizeMatMul":
        b //= 2  # Without VNNI, onnxruntime saturates the sum of two such products at 16 bits.
    a_scale, a_zero, b_scale, b_zero = draw.scale(), draw.bytes(a_type), draw.scale(*each), draw.bytes(b_type, *each)
    both, result = [a, a_scale, a_zero, b, b_scale, b_zero], [draw.scale() * inner, draw.bytes(a_type)]
    return {
        "MatMulInteger": [a, b, maybe(a_zero), maybe(b_zero)],
        "QLinearMatMul": both + result,
        "MatMulIntegerToFloat": [a, b, a_scale, b_scale, maybe(a_zero), maybe(b_zero), maybe(draw.floats(columns))],
        "DynamicQuantizeMatMul": [draw.floats(*a.shape), b, b_scale, maybe(b_zero), maybe(draw.floats(columns))],
        "QGemm": [*both, maybe(ints(sizes(columns, -999, 999), "int32")), *result * coin()],
    }[draw.op], ({"alpha": 0.5} if draw.op == "QGemm" else {})


@makes("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(draw):
    sides, batch = sizes(randint(0, 3), 1, 3), draw.batch + 4
    labels = np.random.randint(0, 4, [batch, *sides]).astype(choice(["int32", "int64"]))
    draw.outputs = [True, coin() and draw.op == "SoftmaxCrossEntropyLoss"]
    attributes = draw.some(reduction=choice(["sum", "none"]), ignore_index=1)
    return [draw.floats(batch, 4, *sides), labels, maybe(draw.floats(4, low=0.5))], attributes


@makes("DFT STFT")
def fourier(draw):
    length, parts = choice([1, 2, 7, 16, 67, 100, 134, 400]), randint(1, 2)
    if draw.op == "STFT":
        signal = draw.floats(draw.batch, length + randint(0, 40), parts)
        inputs = [signal, ints(randint(5, 20)), maybe(draw.floats(length)), ints(length)]
        return inputs, {"onesided": int(parts == 1 and coin())}
    inverse, axis = coin(), choice([1, 2, -2] if length > 1 else [2])
    attributes = {"inverse": int(inverse), "onesided": int(coin() and inverse == (parts == 2))}
    inputs = [draw.floats(draw.batch, length, 3, parts), maybe(ints(randint(1, 2 * length)))]
    return (inputs, attributes | {"axis": axis}) if draw.opset < 20 else ([*inputs, ints(axis)], attributes)


@makes("HannWindow HammingWindow BlackmanWindow")
def window(draw):
    return [ints(randint(2, 40), choice(["int32", "int64"]))], draw.some(periodic=0, output_datatype=11)


@makes("MelWeightMatrix")
def mel(draw):
    edges = [draw.floats(low=low, high=high, dtype="float32") for low, high in ((0, 300), (3000, 8000))]
    return [ints(randint(1, 40)), ints(choice([16, 64, 400, 511])), ints(16000), *edges], {}


@makes("Gelu BiasGelu FastGelu QuickGelu", MICROSOFT)
def gelu(draw):
    bias = {"BiasGelu": draw.floats(5), "FastGelu": maybe(draw.floats(5))}.get(draw.op)
    return [draw.floats(draw.batch, 3, 5), bias], draw.some(alpha=1.0) if draw.op == "QuickGelu" else {}


@makes("FusedMatMul", MICROSOFT)
def fused_product(draw):
    attributes = draw.some(transA=1, transB=1, transBatchA=1, transBatchB=1, alpha=0.3)
    return [draw.floats(3, 3, 3, 3), draw.floats(3, 3, 3, 3)], attributes


@makes("SkipLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_norm(draw):
    draw.outputs = [True, False, False, coin()]
    optional = [maybe(draw.floats(8)) for _ in range(2 if draw.op == "SkipLayerNormalization" else 1)]
    inputs = [draw.floats(draw.batch, 3, 8), draw.floats(choice([1, draw.batch]), 3, 8), draw.floats(8), *optional]
    return inputs, {"epsilon": 0.01}


@makes("EmbedLayerNormalization", MICROSOFT)
def embed_norm(draw):
    words, segments, positions = (np.random.randint(0, 5, [draw.batch, 4], np.int32) for _ in range(3))
    mask = ints(np.arange(4) < np.random.randint(1, 5, [draw.batch, 1]), "int32")
    draw.outputs, has_segments = [True, True, coin()], coin()
    tables = [draw.floats(5, 8), draw.floats(5, 8), draw.floats(5, 8) if has_segments else None]
    rest = [draw.floats(8), draw.floats(8), maybe(mask), maybe(positions)]
    return [words, segments if has_segments else None, *tables, *rest], {"epsilon": 0.01}


@makes("QLinearAdd QLinearMul QLinearConcat QLinearSigmoid QLinearLeakyRelu QLinearSoftmax", MICROSOFT)
@makes("QLinearAveragePool QLinearGlobalAveragePool", MICROSOFT)
def qlinear(draw):
    dtype = choice(["uint8", "int8"])
    a, b = ([draw.bytes(dtype, draw.batch, 5, 5, 5), draw.scale(), draw.bytes(dtype)] for _ in range(2))
    result = [draw.scale(), draw.bytes(dtype)]
    if draw.op == "QLinearSoftmax":
        result = [np.array(1 / 256, np.float32), ints(np.iinfo(dtype).min, dtype)]
    inputs = {"QLinearAdd": a + b + result, "QLinearMul": a + b + result, "QLinearConcat": result + a + b}
    return inputs.get(draw.op, a + result), {
        "QLinearConcat": {"axis": randint(-4, 3)},
        "QLinearLeakyRelu": {"alpha": 0.3},
        "QLinearSoftmax": {"axis": randint(1, 3), "opset": choice([11, 13])},
        "QLinearAveragePool": {"kernel_shape": [3, 2]} | draw.some(channels_last=1, strides=[2, 1], pads=[1, 0, 1, 1]),
        "QLinearGlobalAveragePool": draw.some(channels_last=1),
    }.get(draw.op, {})


@makes("MatMulNBits", MICROSOFT)
def packed_product(draw):
    rows, length, block, bits = randint(1, 5), choice([16, 40, 96]), choice([16, 32]), choice([2, 4, 4, 8])
    blocks = -(-length // block)
    zero_points = choice([None, draw.bytes("uint8", rows, -(-blocks * bits // 8)), draw.floats(rows, blocks)])
    inputs = [draw.floats(draw.batch, 2, length), draw.bytes("uint8", rows, blocks, block * bits // 8)]
    inputs += [draw.scale(rows, blocks), zero_points, None, maybe(draw.floats(rows))]
    return inputs, {"N": rows, "K": length, "block_size": block, "bits": bits}


@makes("Attention MultiHeadAttention", MICROSOFT)
def padded_attention(draw):
    batch, length, past = draw.batch, randint(1, 4), choice([0, 0, 2])
    total, attributes = past + length, {"num_heads": 2} | draw.some(unidirectional=1, scale=0.3)
    lengths = ints(sizes(batch, 1, total), "int32")
    takes_part = ints(np.arange(total) < lengths[:, None], "int32")
    mask = choice([None, lengths, takes_part, np.repeat(takes_part[:, None], length, 1)])
    bias = maybe(draw.floats(batch, 2, length, total))
    if draw.op == "Attention":
        draw.outputs, cache = [True, past > 0], draw.floats(2, batch, 2, past, 4) if past else None
        return [draw.floats(batch, length, 5), draw.floats(5, 24) / 3, draw.floats(24), mask, cache, bias], attributes
    draw.outputs = [True, past > 0, past > 0]
    inputs = [*(draw.floats(batch, length, 8) for _ in range(3)), maybe(draw.floats(24)), mask, bias]
    return inputs + [draw.floats(batch, 2, past, 4) for _ in range(2 if past else 0)], attributes


@makes("GroupQueryAttention", MICROSOFT)
def group_query_attention(draw):
    length, past = randint(1, 4), choice([0, 3])
    batch = 1 if past and length > 1 else draw.batch
    attributes = {"num_heads": 4, "kv_num_heads": 2}
    attributes |= draw.some(do_rotary=1, rotary_interleaved=1, softcap=2.0, local_window_size=2, scale=0.2)
    operands = [draw.floats(batch, length, heads * 16) for heads in (4, 2, 2)]
    inputs = [np.concatenate(operands, 2), None, None] if coin() else operands
    inputs += [draw.floats(batch, 2, past, 16) for _ in range(2)]
    inputs += [ints([past + length - 1] * batch, "int32"), ints(past + length, "int32")]
    inputs += [draw.floats(9, 8, low=-1, high=1) if "do_rotary" in attributes else None for _ in range(2)]
    draw.outputs = [True] * 3
    return inputs, attributes


def model_of(draw, inputs, attributes):
    """The model, and the values of those inputs that have not become constants."""
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    given = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    constants = [numpy_helper.from_array(given.pop(name), name) for name in list(given) if random.random() < 0.3]
    outputs = [f"y{i}" if is_wanted else "" for i, is_wanted in enumerate(draw.outputs)]
    for listed in names, outputs:
        while not listed[-1]:
            listed.pop()
    node = helper.make_node(draw.op, names, outputs, domain=draw.domain, **attributes)
    results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    opsets = [helper.make_opsetid("", draw.opset), helper.make_opsetid(MICROSOFT, 1)]
    graph = helper.make_graph([node], draw.op, declarations(given), results, constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), given


def answers_to(model, feeds):
    """The outputs from each of the two that can run the model."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    runners = {
        "onnxruntime": lambda: onnxruntime.InferenceSession(model.SerializeToString(), options),
        "reference": lambda: ReferenceEvaluator(model),
    }
    answers = {}
    for name, runner in runners.items():
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            answers[name] = [np.asarray(output) for output in runner().run(None, feeds)]
    return answers


def agree(first, second, tolerance):
    return all(
        a.shape == b.shape and np.allclose(a, b, tolerance, tolerance, equal_nan=True)
        for a, b in zip(first, second, strict=False)
    )


def main(folder, rounds="30", seed="0", *only):
    onnxruntime.set_default_logger_severity(4)
    settled, disputed = Corpus(folder), Corpus(f"{folder}/disputed")
    for (domain, op), maker in MAKERS.items():
        if only and op not in only:
            continue
        random.seed(f"{seed} {op}")
        np.random.seed(random.randrange(2**32))
        answered = 0
        for index in range(int(rounds)):
            draw = Draw(domain, op)
            model, feeds = model_of(draw, *maker(draw))
            answers, tolerance = answers_to(model, feeds), 3e-2 if draw.dtype == np.float16 else 5e-4
            answered += bool(answers)
            is_disputed = len(answers) == 2 and not agree(*answers.values(), tolerance)
            for source, outputs in list(answers.items())[: 2 if is_disputed else 1]:
                name = f"{domain and 'Microsoft'}{op}_{index}_{draw.dtype}_{source}"
                group = "both" if len(answers) == 2 and not is_disputed else source
                corpus = disputed if is_disputed else settled
                corpus.add(name, model, feeds.values(), outputs, group=group, rtol=tolerance, atol=tolerance)
        if answered < int(rounds) / 2:
            print(f"Only {answered} of {rounds} cases of {op} have an answer.")
    settled.finish()
    disputed.finish()


if __name__ == "__main__":
    main(*sys.argv[1:])
