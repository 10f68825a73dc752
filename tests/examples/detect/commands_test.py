"""commands_test.py PROGRAM DEVICE: runs `detect` on tiny models, whose scores show which pixels they were given."""

import json
import sys
import unittest
from io import BytesIO

from onnx_writer import node, np, write_model
from PIL import Image
from program_case import ProgramCase

GRAY = (51, 51, 51)
YELLOW, CYAN = (255, 214, 0), (0, 229, 255)


class Commands(ProgramCase):
    def setUp(self):
        super().setUp()
        Image.new("RGB", (200, 100), GRAY).save(self.folder / "a.png")

    def detect(self, *arguments, status=0):
        return self.wick("--model", "m.onnx", "--device", sys.argv[1], *arguments, status=status)

    def write_detr(self, shape, other_inputs=None):
        """It has three guesses. The mean pixel decides the first one's score, and the last is no object."""
        normalised = np.mean((0.2 - np.array([0.485, 0.456, 0.406])) / [0.229, 0.224, 0.225])
        weights = {
            "slopes": np.array([[[0, np.log(18) / normalised, 0], [0, 0, 0], [0, 0, 0]]], "f4"),
            "biases": np.log(np.array([[[1, 1, 1], [6, 1, 3], [1, 1, 98]]], "f4")),
            "centres": np.array([[[0.25, 0.5, 0.3, 0.4], [0.9, 0.5, 0.4, 2], [0.5, 0.5, 1, 1]]], "f4"),
        }
        nodes = [
            node("ReduceMean", ["pixel_values"], ["mean"], keepdims=0),
            node("Mul", ["mean", "slopes"], ["scaled"]),
            node("Add", ["scaled", "biases"], ["logits"]),
            node("Identity", ["centres"], ["pred_boxes"]),
        ]
        inputs = {"pixel_values": ("f4", shape)} | (other_inputs or {})
        outputs = {"logits": ("f4", [1, 3, 3]), "pred_boxes": ("f4", [1, 3, 4])}
        write_model(self.folder / "m.onnx", inputs, outputs, nodes, weights)

    def write_torchvision(self, shape, box=(20, 30, 60, 45)):
        """Its outputs have no telling names. The score is four times the mean pixel."""
        weights = {"box": np.array([box], "f4"), "four": np.array([4], "f4"), "label": np.array([8])}
        nodes = [
            node("ReduceMean", ["image"], ["mean"], keepdims=0),
            node("Identity", ["box"], ["1"]),
            node("Identity", ["label"], ["2"]),
            node("Mul", ["mean", "four"], ["3"]),
        ]
        outputs = {"1": ("f4", ["n", 4]), "2": ("i8", ["n"]), "3": ("f4", ["n"])}
        write_model(self.folder / "m.onnx", {"image": ("f4", shape)}, outputs, nodes, weights)

    def test_detr(self):
        (self.folder / "config.JSON").write_text(json.dumps({"id2label": {"0": "gnu", "1": "emu"}}))
        expected = [
            "a.png: 2 found, drawn in detected/a.boxes.png",
            "   90.0%  (  20,   30) to (  80,   70)  emu",
            "   60.0%  ( 140,    0) to ( 200,  100)  gnu",
        ]
        for shape, mask in (([1, 3, "h", "w"], None), (["n", 3, 8, 8], {"pixel_mask": ("i8", ["n", 64, 64])})):
            self.write_detr(shape, mask)
            printed = self.detect("a.png", "--size", "32", "--labels", "config.JSON").stdout
            self.assertEqual(printed.splitlines(), expected)
        self.assertIn("1 found", self.detect("a.png", "--threshold", "0.7").stdout)

    def test_the_picture_has_boxes_and_captions(self):
        self.write_detr([1, 3, 8, 8])
        self.detect("a.png", "--out", "new/folder")
        picture = Image.open(self.folder / "new/folder/a.boxes.png")
        points = {(20, 50): CYAN, (79, 50): CYAN, (50, 30): CYAN, (50, 69): CYAN, (199, 99): YELLOW}
        points |= {(19, 50): GRAY, (80, 50): GRAY, (50, 50): GRAY, (50, 70): GRAY}
        self.assertEqual({point: picture.getpixel(point) for point in points}, points)
        self.assertEqual({colour for _, colour in picture.crop((20, 18, 60, 30)).getcolors()}, {CYAN, (0, 0, 0)})

    def test_torchvision(self):
        self.write_torchvision([3, "h", "w"])
        self.assertIn("\n   80.0%  (  20,   30) to (  60,   45)  class 8\n", self.detect("a.png").stdout)
        self.write_torchvision([1, 3, 50, 80])
        (self.folder / "names.txt").write_bytes(("x\r\n" * 8 + "ému\x1b \r\n").encode("utf-8-sig"))
        printed = self.detect("a.png", "--labels", "names.txt").stdout
        self.assertIn('(  50,   60) to ( 150,   90)  "\\u00e9mu\\u001b"\n', printed)

    def test_each_image_gets_a_picture_of_its_own(self):
        self.write_torchvision([3, "h", "w"])
        Image.new("L", (1, 1), 60).save(self.folder / "a.jpg")
        result = self.detect("a.png", "m.onnx", "a.jpg", status=1)
        self.assertIn("1 of 3 images", result.stderr)
        sizes = {
            path.name: Image.open(BytesIO(path.read_bytes())).size for path in (self.folder / "detected").iterdir()
        }
        self.assertEqual(sizes, {"a.boxes.png": (200, 100), "a.2.boxes.png": (1, 1)})

    def test_mistakes(self):
        self.assertIn("--model", self.wick("a.png", status=2).stderr)
        self.assertIn("at least one", self.detect(status=2).stderr)
        self.assertIn("m.onnx", self.detect("a.png", status=1).stderr)
        (self.folder / "names.txt").write_text("\n")
        self.assertIn("names no classes", self.detect("a.png", "--labels", "names.txt", status=1).stderr)
        write_model(self.folder / "m.onnx", {"x": ("f4", [3, 8, 8])}, {"y": ("f4", None)}, [node("Relu", ["x"], ["y"])])
        self.assertIn("neither DETR's", self.detect("a.png", status=1).stderr)
        self.write_detr([1, 3, 8, 8], {"words": ("i8", [1, 5])})
        self.assertIn("one image", self.detect("a.png", status=1).stderr)
        self.write_torchvision([3, "h", "w"], box=(0, 0, np.nan, 1))
        self.assertIn("NaN", self.detect("a.png", status=1).stderr)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
