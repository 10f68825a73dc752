"""published_test.py WICK [NAME...] [--device D] [--folder F]: holds `wick run` to onnxruntime on real models.

The models are exported or downloaded once, which takes some minutes, and are kept in the folder with their inputs and
onnxruntime's outputs. Delete a model's subfolder to have it made again. Without names, all models are checked.
It needs torch, torchvision, timm, transformers, onnx, onnxscript, onnxruntime and scikit-image. CI does not run it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

TOLERANCE = 1e-3
# A value that rounds the other way moves by a whole step of these formats, so only the direction can agree closely.
LEAST_COSINE = {"int8": 0.99, "float16": 0.9999}


def prepared(names: list[str], folder: Path) -> list[str]:
    """Makes the models that the folder lacks. Importing PyTorch is slow, so it is put off until one does."""
    if names and all((folder / name).is_dir() for name in names):
        return names
    import exporting
    import large_models  # noqa: F401
    import small_models  # noqa: F401

    if unknown := [name for name in names if name not in exporting.RECIPES]:
        sys.exit(f"There is no model {unknown[0]}; choose from {', '.join(exporting.RECIPES)}")
    folder.mkdir(parents=True, exist_ok=True)
    for name in names or exporting.RECIPES:
        if not (folder / name).is_dir():
            exporting.prepare(name, folder)
    return names or list(exporting.RECIPES)


def in_their_order(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A detector lists its boxes by score, so two whose scores are almost equal may change places."""
    assert (np.diff(ours["scores"]) <= 0).all(), "the scores are out of order"
    rows = [np.column_stack([each["boxes"], each["labels"], each["scores"]]) for each in (theirs, ours)]
    nearest = np.abs(rows[0][:, None] - rows[1]).sum(2).argmin(1)
    assert len(set(nearest)) == len(nearest), "the boxes are not the same ones"
    return {key: values[nearest] for key, values in ours.items()}


def output_pairs(wick: str, device: str, folder: Path, name: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """wick's and onnxruntime's values for each output of each case. Their names, dtypes and shapes must be the same."""
    pairs = []
    for inputs in sorted((folder / name).glob("*.inputs.safetensors")):
        with tempfile.TemporaryDirectory() as scratch:
            outputs = f"{scratch}/outputs.safetensors"
            command = [wick, "run", folder / f"{name}.onnx", inputs, "-o", outputs, "--device", device]
            result = subprocess.run(command, capture_output=True, text=True)
            assert result.returncode == 0, f"status {result.returncode}: {result.stderr.strip()}"
            ours, theirs = load_file(outputs), load_file(inputs.with_name(inputs.name.replace("inputs", "outputs")))
        forms = [{key: (str(value.dtype), value.shape) for key, value in each.items()} for each in (ours, theirs)]
        assert forms[0] == forms[1], f"for {inputs.name}, wick gives {forms[0]} and onnxruntime {forms[1]}"
        assert all(value.any() for value in theirs.values()), "an output that is empty or all 0 proves nothing"
        if "boxes" in theirs:
            ours = in_their_order(ours, theirs)
        pairs += [(ours[key].astype(np.float64).ravel(), theirs[key].astype(np.float64).ravel()) for key in theirs]
    assert pairs, "it has no cases"
    return pairs


def agreement(name: str, pairs: list[tuple[np.ndarray, np.ndarray]]) -> str:
    for precision, least in LEAST_COSINE.items():
        if precision in name:
            cosine = np.min([a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs])
            assert cosine >= least, f"the cosine is only {cosine:.6f}"
            return f"cosine {cosine:.6f}"
    # Values above 1, such as a box's pixels, are compared in proportion to their size.
    ours, theirs = np.concatenate(pairs, axis=1)
    difference = np.abs(ours - theirs)
    scaled = np.max(difference / np.maximum(1, np.abs(theirs)))
    summary = f"within {scaled:.1e} (absolute {difference.max():.1e}, values up to {np.abs(theirs).max():.3g})"
    assert scaled <= TOLERANCE, "only " + summary
    return summary


def main() -> int:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("wick")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--folder", type=Path, default=cache / "wick/onnx")
    arguments = parser.parse_args()

    failures = 0
    for name in prepared(arguments.names, arguments.folder):
        try:
            verdict = agreement(name, output_pairs(arguments.wick, arguments.device, arguments.folder, name))
        except AssertionError as error:
            verdict = f"FAILED: {error}"
            failures += 1
        print(f"{name:32}{verdict}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
