"""conversion_test.py WICK: follows the advice that wick gives for TorchScript and .pt2 files, and runs the result.

It needs Python 3.11, torch and onnxscript. CI does not run it.
"""

import contextlib
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import torch
from torch import nn

WICK = Path(sys.argv.pop(1)).resolve()
DOCS = Path(__file__).resolve().parents[3] / "docs/onnx.md"


class Conversion(unittest.TestCase):
    def setUp(self) -> None:
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))
        torch.manual_seed(0)
        layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(144, 5)
        self.model, self.input = nn.Sequential(*layers), torch.randn(2, 3, 8, 8)
        self.model(self.input)  # This gives the batch norm statistics of its own.
        self.model.eval()
        np.save("input.npy", self.input.numpy())

    def check(self, advice: str, result: str) -> None:
        exec(advice, {"torch": torch, "example": self.input, "example_input": self.input})
        subprocess.run([WICK, "run", result, "input.npy", "-o", "output.npy", "--device", "cpu"], check=True)
        np.testing.assert_allclose(np.load("output.npy"), self.model(self.input).detach().numpy(), atol=1e-5)
        Path(result).unlink()

    def follow_the_message(self, path: str) -> None:
        refusal = subprocess.run([WICK, "inspect", path], capture_output=True, text=True).stderr
        self.check(re.findall("`(import [^`]*torch.onnx.export[^`]*)`", refusal)[0], "converted.onnx")

    def follow_the_docs(self, path: str) -> None:
        refusal = subprocess.run([WICK, "run", path, "input.npy", "-o", "output.npy"], capture_output=True, text=True)
        self.assertIn("docs/onnx.md", refusal.stderr)
        self.check(re.findall(f'`(torch.onnx.export[^`]*"{path}"[^`]*)`', DOCS.read_text())[0], "model.onnx")

    def programs(self):
        return torch.jit.script(self.model), torch.jit.trace(self.model, self.input)

    def test_torchscript(self) -> None:
        for program in self.programs():
            program.save("model.pt")
            self.follow_the_docs("model.pt")

    def test_frozen_torchscript(self) -> None:
        for program in self.programs():
            torch.jit.freeze(program).save("model.pt")
            self.follow_the_message("model.pt")
            self.follow_the_docs("model.pt")

    def test_exported_program(self) -> None:
        torch.export.save(torch.export.export(self.model, (self.input,)), "model.pt2")
        self.follow_the_message("model.pt2")
        self.follow_the_docs("model.pt2")


if __name__ == "__main__":
    unittest.main()
