"""interop_test.py CONVERT_BLOCKS: packing and unpacking, bit for bit against the gguf package."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

try:
    import gguf
    import numpy as np
except ImportError as error:
    print(f"Skipped: {error}. `.ci/run test` installs NumPy and gguf.")
    sys.exit(77)

PROGRAM = sys.argv.pop(1)
PACKED = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"]


def converted(arrays):
    with tempfile.TemporaryDirectory() as name:
        source, result = Path(name) / "in.npz", Path(name) / "out.npz"
        np.savez(source, **arrays)
        subprocess.run([PROGRAM, source, result], check=True)
        with np.load(result) as found:
            return dict(found)


def weights():
    """Rows of many sizes, and rows with ties, halves, one sign, one value or only zeros."""
    generator = np.random.default_rng(0)
    normal = generator.normal(size=(600, 64)) * 10.0 ** generator.uniform(-9, 4, size=(600, 1))
    ties = generator.integers(-8, 9, size=(200, 64))
    halves = generator.integers(-254, 255, size=(200, 64)) / 2
    halves[:, ::32] = 127
    nearly_halves = np.where(halves == 127, halves, np.nextafter(halves.astype("f4"), np.float32(0)))
    flat = np.array([[0.0], [3.0], [-3.0]]).repeat(64, axis=1)
    return np.concatenate([normal, np.abs(normal), -np.abs(normal), ties, halves, nearly_halves, flat]).astype("f4")


class BlocksTest(unittest.TestCase):
    def test_packs_the_same_bytes(self):
        values = weights()
        found = converted(dict.fromkeys(PACKED, values))
        for name in PACKED:
            expected = gguf.quantize(values, gguf.GGMLQuantizationType[name])
            np.testing.assert_array_equal(found[name].reshape(expected.shape), expected, name)

    def test_unpacks_any_bytes_to_the_same_numbers(self):
        generator = np.random.default_rng(1)
        kinds = {name: gguf.GGMLQuantizationType[name] for name in [*PACKED, "Q4_K", "Q5_K", "Q6_K"]}
        blocks = {
            name: generator.integers(0, 256, size=(300, 3, gguf.GGML_QUANT_SIZES[kind][1]), dtype="u1")
            for name, kind in kinds.items()
        }
        found = converted(blocks)
        for name, kind in kinds.items():
            with np.errstate(invalid="ignore"):
                expected = gguf.dequantize(blocks[name].reshape(300, -1), kind)
            np.testing.assert_array_equal(found[name], expected, name)
            np.testing.assert_array_equal(np.signbit(found[name][expected == 0]), np.signbit(expected[expected == 0]))


if __name__ == "__main__":
    unittest.main()
