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
    return np.asarray(value) if isinstance(value, np.generic) else value


def dtype_name(value):
    return value.dtype.name if isinstance(value, np.ndarray) else "sequence or optional"


def is_plain(values):
    return all(isinstance(value, np.ndarray | np.generic) and value.dtype.name in PLAIN_DTYPES for value in values)


class Corpus:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.lines = []

    def add(self, name, model, inputs, outputs, *, group, rtol, atol, is_random=False):
        """`inputs` and `outputs` are lists in the order of the model's."""
        values = {}
        for prefix, declared, given in ("input:", model.graph.input, inputs), ("output:", model.graph.output, outputs):
            values |= {prefix + info.name: as_array(value) for info, value in zip(declared, given, strict=False)}
        (self.folder / f"{name}.onnx").write_bytes(model.SerializeToString())
        if all(dtype_name(value) in DTYPES_OF_WICK for value in values.values()):
            save_file({key: value.copy() for key, value in values.items()}, self.folder / f"{name}.safetensors")
            check = "shapes" if is_random else "values"
        else:
            check = "refusal"
        operators = " ".join(sorted({node.op_type for node in nodes_of(model.graph)}))
        self.lines.append(f"{name} {group} {check} {rtol} {atol} {operators}\n")

    def finish(self):
        """The list comes last, so a folder that has one is whole."""
        (self.folder / "cases.txt").write_text("".join(self.lines))


def with_tensors_only(model, inputs, outputs):
    """The same case with nodes around it that build its sequences and optionals from tensors, and take them apart."""
    before, after, new_inputs, new_outputs = [], [], {}, {}

    def build(name, kind, value):
        if kind.HasField("optional_type"):
            inner = kind.optional_type.elem_type
            if value is not None:
                build(f"{name}.value", inner, value)
            before.append(helper.make_node("Optional", [] if value is None else [f"{name}.value"], [name], type=inner))
        elif kind.HasField("sequence_type"):
            parts = {f"{name}.{i}": as_array(part) for i, part in enumerate(value)}
            new_inputs.update(parts)
            before.append(helper.make_node("SequenceConstruct" if parts else "SequenceEmpty", list(parts), [name]))
        else:
            new_inputs[name] = as_array(value)

    def take_apart(name, kind, value):
        if kind.HasField("optional_type"):
            after.append(helper.make_node("OptionalHasElement", [name], [f"{name}.present"]))
            new_outputs[f"{name}.present"] = np.array(value is not None)
            if value is not None:
                after.append(helper.make_node("OptionalGetElement", [name], [f"{name}.element"]))
                take_apart(f"{name}.element", kind.optional_type.elem_type, value)
        elif kind.HasField("sequence_type"):
            after.append(helper.make_node("SequenceLength", [name], [f"{name}.length"]))
            new_outputs[f"{name}.length"] = np.array(len(value), np.int64)
            for i, part in enumerate(value):
                position = numpy_helper.from_array(np.array(i, np.int64))
                after.append(helper.make_node("Constant", [], [f"{name}.position{i}"], value=position))
                after.append(helper.make_node("SequenceAt", [name, f"{name}.position{i}"], [f"{name}.at{i}"]))
                new_outputs[f"{name}.at{i}"] = np.asarray(as_array(part))
        else:
            new_outputs[name] = as_array(value)

    for info, value in zip(model.graph.input, inputs, strict=True):
        build(info.name, info.type, value)
    for info, value in zip(model.graph.output, outputs, strict=True):
        take_apart(info.name, info.type, value)
    graph = helper.make_graph(
        [*before, *model.graph.node, *after],
        model.graph.name,
        declarations(new_inputs),
        declarations(new_outputs),
        model.graph.initializer,
    )
    wrapped = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    return wrapped, list(new_inputs.values()), list(new_outputs.values())


def declarations(arrays):
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
