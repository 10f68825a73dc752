"""Writes small ONNX files for the tests of programs. Importing it skips the test if a package is missing."""

import sys

try:
    import numpy as np
    import onnx
    import PIL  # noqa: F401
    from onnx import helper, numpy_helper
except ImportError as error:
    print(f"Skipped: {error}. `.ci/run test` installs it.")
    sys.exit(77)

node = helper.make_node


def write_model(path, inputs, outputs, nodes, weights=None, metadata=None):
    """`inputs` and `outputs` give each name a NumPy dtype and a shape."""

    def declared(values):
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, (dtype, shape) in values.items()
        ]

    initializers = [numpy_helper.from_array(values, name) for name, values in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", declared(inputs), declared(outputs), initializers)
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("lab", 1)]
    model = helper.make_model(graph, opset_imports=opsets, producer_name="tester")
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
