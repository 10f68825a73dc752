"""What the recipes for models share. A recipe writes an ONNX file, and returns some sets of inputs for it."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import skimage
import torch
from PIL import Image
from safetensors.numpy import save_file

Inputs = dict[str, torch.Tensor]
Recipe = Callable[[Path], Sequence[Inputs]]
RECIPES: dict[str, Recipe] = {}


def recipe(make: Recipe) -> Recipe:
    RECIPES[make.__name__] = make
    return make


def with_both_exporters(make: Callable[[Path, bool], Sequence[Inputs]]) -> Callable[[Path, bool], Sequence[Inputs]]:
    RECIPES[make.__name__] = lambda path: make(path, False)
    RECIPES[make.__name__ + "_dynamo"] = lambda path: make(path, True)
    return make


class Calling(torch.nn.Module):
    """A model with another way to call it, such as one that returns plain tensors."""

    def __init__(self, model: torch.nn.Module, call: Callable) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: torch.Tensor):
        return self.call(self.model, *inputs)


def export(model, path: Path, cases, outputs, *, dynamo: bool, **options) -> Sequence[Inputs]:
    """Traces the first case. Each dimension in which another case differs from it stays symbolic."""
    first = cases[0]
    varying = {
        name: [dim for dim in range(tensor.dim()) if any(case[name].size(dim) != tensor.size(dim) for case in cases)]
        for name, tensor in first.items()
    }
    if dynamo:
        shapes = tuple(dict.fromkeys(dims, torch.export.Dim.DYNAMIC) for dims in varying.values())
        options["dynamic_shapes"] = (shapes,) if isinstance(model, Calling) else shapes
    else:
        options["dynamic_axes"] = {name: {dim: f"{name}_{dim}" for dim in dims} for name, dims in varying.items()}
    with torch.no_grad():
        torch.onnx.export(
            model.eval(),
            tuple(first.values()),
            path,
            input_names=list(first),
            output_names=outputs,
            dynamo=dynamo,
            verbose=False,
            **options,
        )
    return cases


def photograph(name: str, height: int, width: int) -> torch.Tensor:
    """One of scikit-image's, as [3, height, width] from 0 to 1."""
    image = Image.open(Path(skimage.data_dir) / name).convert("RGB").resize((width, height))
    return torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous() / 255


def photographs(count: int, height: int, width: int) -> torch.Tensor:
    names = ("chelsea.png", "coffee.png", "astronaut.png", "rocket.jpg")[:count]
    return (torch.stack([photograph(name, height, width) for name in names]) - 0.45) / 0.225


def with_measured_norms(model: torch.nn.Module, batch: torch.Tensor) -> torch.nn.Module:
    """Gives a seeded model's batch norms true statistics. Without them its values fade, and any answer is near 0."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            torch.nn.init.uniform_(module.weight, 0.3, 0.7)
            torch.nn.init.normal_(module.bias, 0.3, 0.1)
    with torch.no_grad():
        model.train()(batch)
    return model.eval()


def prepare(name: str, folder: Path) -> None:
    """Writes NAME.onnx, and in the folder NAME each case's inputs and onnxruntime's outputs."""
    torch.manual_seed(0)
    path, unfinished = folder / f"{name}.onnx", folder / f"{name}.part"
    cases = RECIPES[name](path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    # Its rewrites of quantised models change their results, and the file as it stands is the reference.
    if any("Quantize" in node.op_type for node in onnx.load(path, load_external_data=False).graph.node):
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    unfinished.mkdir(exist_ok=True)
    for number, case in enumerate(cases):
        inputs = {value.name: case[value.name].contiguous().numpy() for value in session.get_inputs()}
        outputs = dict(zip([value.name for value in session.get_outputs()], session.run(None, inputs), strict=True))
        save_file(inputs, unfinished / f"{number}.inputs.safetensors")
        save_file(outputs, unfinished / f"{number}.outputs.safetensors")
    unfinished.rename(folder / name)
