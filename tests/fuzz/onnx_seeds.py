"""A few good ONNX files, for seeds.py."""

import struct
from collections.abc import Iterator


def varint(number: int) -> bytes:
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def message(*fields: tuple[int, int | float | str | bytes]) -> bytes:
    def field(tag: int, value: int | float | str | bytes) -> bytes:
        if isinstance(value, int):
            return varint(tag << 3) + varint(value)
        if isinstance(value, float):
            return varint(tag << 3 | 5) + struct.pack("<f", value)
        content = value.encode() if isinstance(value, str) else value
        return varint(tag << 3 | 2) + varint(len(content)) + content

    return b"".join(field(*pair) for pair in fields)


def attribute(name: str, value: int | float | str | bytes | list[int]) -> bytes:
    """Bytes are a tensor if the name is "value", and otherwise a graph."""
    if isinstance(value, list):
        return message((1, name), (20, 7), *((8, number) for number in value))
    kind, tag = {float: (1, 2), int: (2, 3), str: (3, 4), bytes: (4, 5) if name == "value" else (5, 6)}[type(value)]
    return message((1, name), (20, kind), (tag, value))


def node(op: str, inputs: str, outputs: str, extra: bytes = b"", **attributes) -> bytes:
    names = [(1, name) for name in inputs.split()] + [(2, name) for name in outputs.split()]
    return message(*names, (4, op), *((5, attribute(*item)) for item in attributes.items())) + extra


def graph(nodes: list[bytes], inputs: str, outputs: str, initializers: tuple[bytes, ...] = ()) -> bytes:
    tensor_type = message((1, message((1, 1), (2, message((1, message((2, "n"))), (1, message((1, 2))))))))
    fields = [(1, item) for item in nodes] + [(5, item) for item in initializers]
    fields += [(11, message((1, name), (2, tensor_type))) for name in inputs.split()]
    return message(*fields, *((12, message((1, name))) for name in outputs.split()))


def model(main: bytes, extra: bytes = b"", opset: int = 21) -> bytes:
    return message((1, 10), (2, "pytorch"), (7, main), (8, message((2, opset)))) + extra


def onnx() -> Iterator[bytes]:
    weight = message((1, 2), (1, 1), (1, 1), (2, 1), (8, "a.w"), (9, struct.pack("<2f", 1, 2)))
    halves = message((1, 2), (2, 10), (8, "a.b"), (5, varint(15360) + varint(49152)))
    sizes = message((1, 2), (2, 7), (8, "sizes"), (7, 2), (7, 1))
    floats = message((1, 2), (2, 1), (8, "f"), (4, 1.0), (4, 2.0))
    layers = [
        node("Identity", "a.b", "b.b", message((3, "Identity_0"))),
        node("Conv", "x a.w b.b", "c", pads=[1, 1], strides=[2], group=1),
        node("MaxPool", "c", "p", kernel_shape=[2], auto_pad="VALID"),
        node("LeakyRelu", "p", "l", alpha=0.5),
        node("Mul", "l f", "y"),
    ]
    yield model(graph(layers, "x", "y", (weight, halves, floats)))

    folded = [
        node("Constant", "", "zero", value=message((2, 7), (7, 0))),
        node("Constant", "", "axes", value_ints=[0]),
        node("Gather", "sizes zero", "g", axis=0),
        node("Unsqueeze", "g axes", "u"),
        node("Slice", "sizes axes u", "s"),
        node("Concat", "u s", "c", axis=0),
        node("ConstantOfShape", "c", "o", value=message((1, 1), (2, 6), (5, 3))),
        node("Transpose", "o", "t", perm=[2, 0, 1]),
        node("Cast", "t", "w", to=7),
        node("Div", "w g", "d"),
        node("Reshape", "d c", "y"),
    ]
    yield model(graph(folded, "", "y", (sizes,)))

    matrix = message((1, 2), (1, 2), (2, 1), (8, "m"), (9, bytes(16)))
    patterns = [
        node("Constant", "", "two", value_float=2.0),
        node("ReduceMean", "x", "mean", axes=[-1], keepdims=1),
        node("Sub", "x mean", "centred"),
        node("Pow", "centred two", "squares"),
        node("ReduceMean", "squares", "variance", axes=[-1]),
        node("Add", "variance two", "guarded"),
        node("Sqrt", "guarded", "root"),
        node("Div", "centred root", "norm"),
        node("MatMul", "norm m", "product"),
        node("Add", "product f", "q"),
        node("MatMul", "q x", "scores"),
        node("Div", "scores two", "scaled"),
        node("Softmax", "scaled", "weights", axis=-1),
        node("MatMul", "weights x", "y"),
    ]
    yield model(graph(patterns, "x", "y", (matrix, floats)), opset=17)

    branch = graph([node("Add", "v x", "r")], "", "r")
    body = graph([node("If", "c", "n", then_branch=branch, else_branch=graph([], "", "v"))], "i c v", "c n i")
    step = graph([node("Add", "s e", "t")], "s e", "t t")
    loops = [node("Scan", "l x", "y z", body=step, num_scan_inputs=1), node("Loop", "m k x", "l all", body=body)]
    yield model(graph(loops, "x m k", "y z all"))

    referring = node("Elu", "a", "b", message((5, message((1, "alpha"), (21, "slope")))))
    function = message((1, "F"), (4, "a"), (5, "b"), (7, referring), (10, "local"), (11, attribute("slope", 2.0)))
    calls = [node("F", "x", "h", message((7, "local")), slope=0.5), node("F", "h", "y", message((7, "local")))]
    yield model(graph(calls, "x", "y"), message((25, function), (14, message((1, "key"), (2, "value")))))
