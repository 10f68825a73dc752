"""models_test.py WICK DEVICE [images]: that program's `run`, `inspect` and `bench` on ONNX files."""

import json
import sys
import unittest

from onnx_writer import node, np, write_model
from PIL import Image
from program_case import ProgramCase
from safetensors.numpy import load_file, save_file

DEVICE = ("--device", sys.argv[1])
READS_IMAGES = "images" in sys.argv[2:]


class ModelCase(ProgramCase):
    def setUp(self):
        super().setUp()
        self.weight = np.arange(6, dtype="f4").reshape(3, 2) - 2
        self.x = np.array([[1, 0, 0], [0, 1, 2]], "f4")
        nodes = [
            node("MatMul", ["x", "w"], ["y"]),
            node("ArgMax", ["y"], ["best"], axis=1, keepdims=0),
            node("Cast", ["y"], ["half"], to=10),
        ]
        outputs = {"y": ("f4", ["batch", 2]), "best": ("i8", ["batch"]), "half": ("f2", [None, 2])}
        write_model(self.folder / "m.onnx", {"x": ("f4", ["batch", 3])}, outputs, nodes, {"w": self.weight})

    def write_identity(self, dtype, shape):
        nodes = [node("Identity", ["x"], ["y"])]
        write_model(self.folder / "same.onnx", {"x": (dtype, shape)}, {"y": (dtype, shape)}, nodes)

    def assert_refused(self, arguments, *words, status=1):
        complaint = self.wick(*arguments, status=status).stderr
        for word in words:
            self.assertIn(word, complaint)


class Run(ModelCase):
    def test_outputs_have_their_names_and_dtypes(self):
        save_file({"x": self.x}, self.folder / "in.safetensors")
        printed = self.wick("run", "m.onnx", "in.safetensors", "-o", "out.safetensors", *DEVICE).stdout
        self.assertIn("  best: int64 [2]\n", printed)
        y, found = self.x @ self.weight, load_file(self.folder / "out.safetensors")
        self.assertEqual(sorted(found), ["best", "half", "y"])
        for name, expected in {"y": y, "best": y.argmax(1), "half": y.astype("f2")}.items():
            np.testing.assert_array_equal(found[name], expected, strict=True)

    def test_an_npy_file_is_the_only_input_or_output(self):
        self.write_identity("f4", [2, 3])
        np.save(self.folder / "in.npy", self.x)
        self.wick("run", "same.onnx", "in.npy", "-o", "out.npy", *DEVICE)
        np.testing.assert_array_equal(np.load(self.folder / "out.npy"), self.x, strict=True)
        self.assert_refused(["run", "m.onnx", "in.npy", "-o", "out.npy", *DEVICE], "3 outputs", ".npz")

    def test_a_wrong_input_names_the_right_one(self):
        for inputs in ({"z": self.x}, {"x": self.x.T}, {"x": self.x.astype("i4")}):
            np.savez(self.folder / "in.npz", **inputs)
            self.assert_refused(["run", "m.onnx", "in.npz", "-o", "out.npz", *DEVICE], '"x"', "float32 [batch, 3]")
        self.assertFalse((self.folder / "out.npz").exists())

    def test_other_mistakes(self):
        np.savez(self.folder / "in.npz", x=self.x)
        (self.folder / "cut.onnx").write_bytes((self.folder / "m.onnx").read_bytes()[:-40])
        self.assert_refused(["run", "m.onnx", "in.npz"], "--output", status=2)
        self.assert_refused(["run", "m.onnx", "in.npz", "-o", "./in.npz", *DEVICE], "would replace the inputs")
        self.assert_refused(["run", "none.onnx", "in.npz", "-o", "out.npz", *DEVICE], "none.onnx")
        self.assert_refused(["run", "cut.onnx", "in.npz", "-o", "out.npz", *DEVICE], "cut.onnx")
        self.assert_refused(["run", "m.onnx", "in.npz", "-o", "out.npz", "--device", "tpu"], "tpu")


@unittest.skipUnless(READS_IMAGES, "the program was built without wick::image")
class RunOnAnImage(ModelCase):
    def setUp(self):
        super().setUp()
        self.image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 18, 3), "u1"))
        self.image.save(self.folder / "a.PNG")

    def command(self, *flags):
        return ["run", "same.onnx", "a.PNG", "-o", "out.npy", *DEVICE, *flags]

    def assert_seen(self, dtype, shape, flags, expected, tolerance):
        self.write_identity(dtype, shape)
        self.wick(*self.command(*flags.split()))
        np.testing.assert_allclose(np.load(self.folder / "out.npy"), expected.astype(dtype), 0, tolerance, strict=True)

    def test_size_and_normalisation(self):
        pixels = np.array(self.image.resize((9, 5), Image.BILINEAR)) / 255
        expected = ((pixels - [0.1, 0.2, 0.3]) / [0.5, 1, 2]).transpose(2, 0, 1)[None]
        flags = "--mean 0.1,0.2,0.3 --std 0.5,1,2"
        self.assert_seen("f4", ["n", "c", "h", "w"], flags + " --size 5,9", expected, 0.01)
        self.assert_seen("f2", [1, 3, 5, 9], flags, expected, 0.01)

    def test_a_resize_is_followed_by_a_crop(self):
        expected = np.array(self.image.resize((12, 8), Image.BICUBIC))[2:6, 4:8] / 255
        self.assert_seen("f4", ["h", "w", 3], "--resize 8 --size 4 --bicubic --mean 0 --std 1", expected, 0.005)

    def test_bytes_and_gray(self):
        self.assert_seen("u1", [1, "h", "w", 3], "", np.array(self.image)[None], 0)
        gray = np.array(self.image.convert("L"))[None, None] / 255
        self.assert_seen("f4", [1, 1, "h", "w"], "--mean 0 --std 1", gray, 0.005)

    def test_nothing_is_guessed(self):
        self.write_identity("f4", [1, 3, 8, 8])
        self.assert_refused(self.command(), "--mean 0 --std 1")
        self.assert_refused(self.command("--mean", "0"), "--std", status=2)
        self.assert_refused(self.command("--mean", "0", "--std", "1", "--size", "9"), "[1, 3, 8, 8]")
        self.write_identity("u1", [1, 3, 8, 8])
        self.assert_refused(self.command("--mean", "0", "--std", "1"), "as they are")
        self.write_identity("f4", [2, 80, 3000])
        self.assert_refused(self.command(), "[2, 80, 3000]", "no image")


class Inspect(ModelCase):
    def test_inputs_outputs_and_operators(self):
        printed = self.wick("inspect", "m.onnx").stdout
        parts = "opset 20 from tester, 6 weights", "inputs\n  x: float32 [batch, 3]\n", "  half: float16 [?, 2]\n"
        for part in (*parts, "ArgMax 1, Cast 1, MatMul 1", "has all of its operators"):
            self.assertIn(part, printed)
        report = json.loads(self.wick("inspect", "m.onnx", "--json").stdout)
        self.assertEqual(report["inputs"], [{"name": "x", "type": "float32", "shape": ["batch", 3], "optional": False}])
        self.assertEqual([output["shape"] for output in report["outputs"]], [["batch", 2], ["batch"], [None, 2]])
        self.assertEqual((report["weight_bytes"], report["unsupported"]), (24, []))

    def test_what_wick_lacks_is_named_as_plain_text(self):
        nodes = [node("Brew", [f"t{i}"], [f"t{i + 1}"], f"pot{i}", domain="lab") for i in range(5)]
        nodes.append(node("Stir\x1b", ["t5"], ["y\x1b"], "\x1bspoon", domain="lab"))
        nodes.append(node("Relu", ["t5"], ["z"], "odd", **{"\x1b": 1}))
        outputs = {"y\x1b": ("f4", ["\x1b"]), "z": ("f4", [1])}
        write_model(self.folder / "odd.ONNX", {"t0": ("f4", [1])}, outputs, nodes, metadata={"\x1b": "\x1b"})
        printed = self.wick("inspect", "odd.ONNX", status=1).stdout
        self.assertIn('lab.Brew ("pot0", "pot1", "pot2" and 2 more)', printed)
        self.assertNotIn("\x1b", printed)
        report = json.loads(self.wick("inspect", "odd.ONNX", "--json", status=1).stdout)
        self.assertEqual([part["op"] for part in report["unsupported"]], ["lab.Brew"] * 5 + ["lab.Stir\x1b", "Relu"])


class Bench(ModelCase):
    def report(self, *arguments):
        return json.loads(self.wick("bench", *arguments, "--seconds", "0", "--json", *DEVICE).stdout)

    def test_it_times_the_inputs_that_it_reports(self):
        report = self.report("m.onnx", "--dim", "batch=5")
        self.assertEqual((report["inputs"], report["calls"]), ({"x": [5, 3]}, 3))
        self.assertTrue(0 < report["fastest_ms"] <= report["median_ms"] <= report["p90_ms"])
        np.savez(self.folder / "in.npz", x=self.x)
        self.assertEqual(self.report("m.onnx", "in.npz")["inputs"], {"x": [2, 3]})
        self.write_identity("i8", ["batch", "length"])
        printed = self.wick("bench", "same.onnx", "--seconds", "0", *DEVICE).stdout
        self.assertRegex(printed, r"x: int64 \[1, 224\]\n\nload .*\nfirst call .*\nlatency .* median of 3 calls")

    def test_mistakes(self):
        self.assert_refused(["bench", "m.onnx", "--dim", "width=2"], 'no input has a dimension "width"')
        for setting in ("batch", "batch=", "batch=-1", "batch=2x"):
            self.assert_refused(["bench", "m.onnx", "--dim", setting], "NAME=SIZE")
        self.assert_refused(["bench", "m.onnx", "--svg", "plot.svg"], "--svg", status=2)
        self.assert_refused(["bench", "--dim", "batch=2"], "MODEL", status=2)

    def test_made_up_inputs_that_do_not_fit_get_a_remedy(self):
        nodes = [node("MatMul", ["x", "w"], ["y"])]
        write_model(
            self.folder / "open.onnx", {"x": ("f4", ["n", "k"])}, {"y": ("f4", None)}, nodes, {"w": self.weight}
        )
        self.assert_refused(["bench", "open.onnx", *DEVICE], "[1, 224]", "--dim")
        self.assertEqual(self.report("open.onnx", "--dim", "k=3")["inputs"], {"x": [1, 3]})


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
