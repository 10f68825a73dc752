"""gguf_test.py WICK: that program's `convert` and `inspect` on files that the gguf package has written."""

import json
import struct
import sys
import unittest

from program_case import ProgramCase

try:
    import gguf
    import numpy as np
    from safetensors import safe_open
except ImportError as error:
    print(f"Skipped: {error}. `.ci/run test` installs it.")
    sys.exit(77)

Kind, Value = gguf.GGMLQuantizationType, gguf.GGUFValueType
KNOWN = [Kind[name] for name in ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]]


def random_blocks(kind, rows, columns):
    """Any bytes are a block. These have finite scales."""
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(kind).integers(0, 256, (rows * columns // elements, size), np.uint8)
    blocks[:, [1, 3, -1]] &= 0xBF
    return blocks.reshape(rows, -1)


class GgufFilesTest(ProgramCase):
    def write(self, tensors, prepare=lambda writer: None, **options):
        """A tensor is an array, or its blocks and their type."""
        writer = gguf.GGUFWriter(self.folder / "in.gguf", "test", **options)
        prepare(writer)
        for name, tensor in tensors.items():
            values, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
            writer.add_tensor(name, values, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    def assert_converts(self, expected, *flags, source="in.gguf"):
        self.wick("convert", source, "out.npz", *flags)
        with np.load(self.folder / "out.npz") as found:
            self.assertEqual(sorted(found), sorted(expected))
            for name, values in expected.items():
                np.testing.assert_array_equal(found[name], values, name, strict=True)

    def assert_refused(self, *reasons, source="in.gguf"):
        message = self.wick("convert", source, "out.npz", status=1).stderr
        for reason in reasons:
            self.assertIn(reason, message)

    def patch(self, old, new):
        content = (self.folder / "in.gguf").read_bytes()
        self.assertEqual(content.count(old), 1)
        (self.folder / "in.gguf").write_bytes(content.replace(old, new))

    def test_blocks_unpack_as_the_package_unpacks_them(self):
        tensors = {f"blk.0.{kind.name}": (random_blocks(kind, 21, 768), kind) for kind in KNOWN}
        tensors["large"] = random_blocks(Kind.Q6_K, 2900, 768), Kind.Q6_K
        tensors["experts"] = random_blocks(Kind.Q4_0, 6, 64).reshape(2, 3, -1), Kind.Q4_0
        self.write(tensors)
        expected = {name: gguf.dequantize(*tensor) for name, tensor in tensors.items()}
        self.assert_converts(expected)
        self.assert_converts({name: values.astype("f8") for name, values in expected.items()}, "--dtype", "float64")
        for tensor in json.loads(self.wick("inspect", "in.gguf", "--json").stdout)["tensors"]:
            values, kind = expected[tensor["name"]], tensors[tensor["name"]][1]
            found = [tensor[key] for key in ("stored_dtype", "dtype", "shape", "min", "max")]
            self.assertEqual(found, [kind.name, "float32", list(values.shape), values.min(), values.max()])

    def test_plain_tensors_load_at_each_alignment(self):
        tensors = {
            code: np.arange(-7, 8).astype(code).reshape(5, 1, 3) for code in ["f2", "f4", "f8", "i1", "i2", "i4", "i8"]
        }
        halves = np.array([1.5, -2, 2**100], "f4")
        for alignment in (8, 16, 64, 4096):
            bfloat16 = gguf.quantize(halves, Kind.BF16), Kind.BF16
            self.write({**tensors, "é": bfloat16}, lambda writer, size=alignment: writer.add_custom_alignment(size))
            self.assert_converts({**tensors, "é": halves})

    def test_metadata_keeps_its_types(self):
        singles = {"UINT8": 255, "INT8": -128, "UINT16": 65535, "INT16": -3, "UINT32": 2**32 - 1, "INT32": -(2**31)}
        singles |= {"UINT64": 2**64 - 1, "INT64": -(2**63), "FLOAT32": 1e-5, "FLOAT64": 2.0, "BOOL": True}
        singles["STRING"] = 'naïve "\x1b[2J\n'
        arrays = {"tokens": ["a", "", "日本"], "scores": [0.5, -1.0], "nested": [[1, -2], [3]], "flags": [True, False]}

        def prepare(writer):
            for name, value in singles.items():
                writer.add_key_value(name, value, Value[name])
            for name, values in arrays.items():
                writer.add_array(name, values)

        self.write({"w": np.ones(2, "f4")}, prepare)
        expected = {"general.architecture": "test", **singles, **arrays}
        found = json.loads(self.wick("inspect", "in.gguf", "--json").stdout)["metadata"]
        self.assertEqual(json.dumps(found, sort_keys=True), json.dumps(expected, sort_keys=True))
        table = self.wick("inspect", "in.gguf").stdout
        for line in ("tokens: array of 3 string", "INT16: -3", r'STRING: "naïve \"\x1b[2J\x0a"'):
            self.assertIn(line, table)
        self.wick("convert", "in.gguf", "out.safetensors")
        with safe_open(self.folder / "out.safetensors", "np") as file:
            kept = {
                key: it if isinstance(expected[key], str) else json.loads(it) for key, it in file.metadata().items()
            }
        self.assertEqual(kept, expected)

    def test_other_block_types_are_refused_by_name(self):
        others = [kind for kind in Kind if gguf.GGML_QUANT_SIZES[kind][0] > 1 and kind not in KNOWN]
        tensors = {kind.name.lower(): (random_blocks(kind, 2, 256), kind) for kind in others}
        self.write({**tensors, "good": np.ones(2, "f4")})
        errors = self.wick("inspect", "in.gguf", status=1).stderr
        for kind in others:
            self.assertIn(f'holds "{kind.name.lower()}" as a {kind.name} tensor', errors)
        self.assert_converts({"good": np.ones(2, "f4")}, "--only", "good")
        self.patch(b"good" + struct.pack("<IQI", 1, 2, 0), b"good" + struct.pack("<IQI", 1, 2, 999))
        self.assertIn("GGUF type 999", self.wick("inspect", "in.gguf", status=1).stderr)

    def test_a_split_model_loads_whole(self):
        tensors = {name: np.full(3, number, "f4") for number, name in enumerate("abcde")}
        self.write(tensors, split_max_tensors=2)
        first = "in-00001-of-00003.gguf"
        self.assert_converts(tensors, source=first)
        (self.folder / "out.npz").unlink()
        self.assert_converts(tensors, source=".")
        (self.folder / "in-00003-of-00003.gguf").unlink()
        self.assert_refused("in-00003-of-00003.gguf", "No such file", source=first)
        (self.folder / first).rename(self.folder / "in.gguf")
        self.assert_refused("the first of 3 parts")

    def test_a_big_endian_file_is_refused(self):
        self.write({"w": np.ones(2, "f4")}, endianess=gguf.GGUFEndian.BIG)
        self.assert_refused("big-endian")


if __name__ == "__main__":
    unittest.main()
