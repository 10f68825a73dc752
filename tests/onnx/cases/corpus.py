"""Writes a folder of cases for the program `onnx_cases`, whose source describes the files."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

PLAIN_DTYPES = {"bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"}
DTYPES_OF_WICK = PLAIN_DTYPES | {"bfloat16"}


def nodes_of(graph):
    """The nodes of a graph or a function, with those of the graphs inside it."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_of(attribute.g)


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value)


def by_name(prefix, declared, values):
    """The arrays under the names that a model gives them. An empty optional has none, and a sequence several."""
    named = {}
    for info, value in zip(declared, values, strict=True):
        if isinstance(value, list):
            named |= {f"{prefix}{info.name}.{i}": as_array(part) for i, part in enumerate(value)}
        elif value is not None:
            named[prefix + info.name] = as_array(value)
    return named


def is_plain(values):
    return all(isinstance(value, np.ndarray | np.generic) and value.dtype.name in PLAIN_DTYPES for value in values)


class Corpus:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.lines = []

    def add(self, name, model, inputs, outputs, *, group, rtol, atol, check="values"):
        """`inputs` and `outputs` are in the order of the model's."""
        values = by_name("input:", model.graph.input, inputs) | by_name("output:", model.graph.output, outputs)
        (self.folder / f"{name}.onnx").write_bytes(model.SerializeToString())
        if all(value.dtype.name in DTYPES_OF_WICK for value in values.values()):
            save_file({key: value.copy() for key, value in values.items()}, self.folder / f"{name}.safetensors")
        else:
            check = "refusal"
        operators = " ".join(sorted({node.op_type for node in nodes_of(model.graph)}))
        self.lines.append(f"{name} {group} {check} {rtol} {atol} {operators}\n")

    def finish(self):
        """The list comes last, so a folder that has one is whole."""
        (self.folder / "cases.txt").write_text("".join(self.lines))


def declarations(arrays):
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
