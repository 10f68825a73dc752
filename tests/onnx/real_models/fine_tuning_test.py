"""fine_tuning_test.py PROGRAM: trains exports of timm's published ResNet-18 for ten steps, in PyTorch and in wick.

PROGRAM is test_onnx_real_models, which compares the losses. It needs what published_test.py does. CI does not run it.
"""

import os
import subprocess
import sys
import tempfile
import unittest

import timm
import torch
from exporting import photographs
from safetensors.torch import save_file

# Rounding decides on which side of a ReLU a value near 0 falls. Larger steps would blow such differences up: at
# 1e-4, PyTorch's own losses move by 0.02 to 0.05 if its model is made channels-last, as an imported one is.
LEARNING_RATE = 2e-5


class FineTuning(unittest.TestCase):
    def check(self, norms_train: bool, **export_options) -> None:
        model = timm.create_model("resnet18.a1_in1k", pretrained=True).train(norms_train)
        images, targets = photographs(4, 64, 64), torch.arange(4)
        weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        with tempfile.TemporaryDirectory() as folder:
            names = {"input_names": ["images"], "output_names": ["logits"]}
            torch.onnx.export(model, (images,), f"{folder}/model.onnx", verbose=False, **names, **export_options)
            model.load_state_dict(weights)  # Tracing in training mode has moved the running statistics.

            optimizer, losses = torch.optim.SGD(model.parameters(), LEARNING_RATE, momentum=0.9), []
            for _ in range(10):
                optimizer.zero_grad()
                loss = torch.nn.functional.cross_entropy(model(images), targets)
                loss.backward()
                optimizer.step()
                losses.append(loss.item())

            run = {"images": images, "targets": targets, "losses": losses, "lr": LEARNING_RATE}
            run |= {"norms_train": norms_train} | {f"weights.{name}": tensor for name, tensor in weights.items()}
            save_file({name: torch.as_tensor(value) for name, value in run.items()}, f"{folder}/run.safetensors")
            command = [sys.argv[1], "--gtest_filter=*PyTorchsExport*", "--gtest_brief=1"]
            result = subprocess.run(
                command, env=os.environ | {"WICK_RESNET18_EXPORT": folder}, stdout=subprocess.PIPE, text=True
            )
        print(result.stdout)
        self.assertEqual(result.returncode, 0)
        self.assertIn("step 9", result.stdout)

    def test_with_batch_statistics(self) -> None:
        self.check(True, dynamo=False, training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False)

    def test_with_frozen_statistics(self) -> None:
        self.check(False, dynamo=False, do_constant_folding=False)

    def test_the_new_exporter_with_frozen_statistics(self) -> None:
        self.check(False, dynamo=True, optimize=False)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
