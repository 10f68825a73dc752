"""The workloads of bench/plain give the same numbers as their twins in PyTorch, from the same weights and inputs.

Usage: plain_models_test.py PLAIN_BENCHMARKS [--gpu]. It needs PyTorch, which always runs on the CPU here.
"""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench/peers"))

from plain import WORKLOADS, eager

# The largest error that is allowed, as a share of a result's largest element. The others are in float32.
TOLERANCES = {"llama": 3e-2, "one_row": 1e-2, "vit": 5e-3, "mobilenet": 2e-2}


class PlainModelsTest(unittest.TestCase):
    def check(self, name, folder):
        workload = WORKLOADS[name](eager, True)
        state = np.load(f"{folder}/{name}.state.npz")
        self.assertEqual({key: state[key].shape for key in state}, {k: v.shape for k, v in workload.state.items()})
        for key, tensor in workload.state.items():
            tensor.detach().copy_(torch.from_numpy(state[key]))

        expected = workload.step()
        expected = expected if isinstance(expected, tuple) else (expected,)
        results = np.load(f"{folder}/{name}.results.npz")
        self.assertEqual(len(results), len(expected))
        tolerance = next((value for start, value in TOLERANCES.items() if name.startswith(start)), 1e-5)
        for position, tensor in enumerate(expected):
            largest = tensor.abs().max().item()
            self.assertGreater(largest, 0)
            np.testing.assert_allclose(results[str(position)], tensor.float(), rtol=0, atol=tolerance * largest)

    def test_each_workload_matches_its_twin(self):
        with tempfile.TemporaryDirectory() as folder:
            flags = ["--quick", f"--files={folder}", *([] if "--gpu" in sys.argv else ["--cpu"])]
            command = [sys.argv[1], *flags, *(f"{name}/save" for name in WORKLOADS)]
            finished = subprocess.run(command, capture_output=True, text=True, check=False)
            self.assertEqual(finished.returncode, 0, finished.stdout[-500:] + finished.stderr)
            for name in WORKLOADS:
                with self.subTest(name):
                    self.check(name, folder)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
