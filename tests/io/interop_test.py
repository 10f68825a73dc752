"""interop_test.py WICK: that program's `convert` and `inspect`, against NumPy and the safetensors package."""

import io
import json
import re
import subprocess
import sys
import unittest
import zipfile

from program_case import WICK, ProgramCase

try:
    import numpy as np
    from safetensors import safe_open
    from safetensors.numpy import load_file, save_file
except ImportError as error:
    print(f"Skipped: {error}. `.ci/run test` installs NumPy and safetensors.")
    sys.exit(77)

WIDENED = {"u2": "i4", "u4": "i8", "u8": "i8"}
CODES = ["b1", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8", *WIDENED]
ODD_NAME = 'a "b" \\ \n\x1b[31m\x9b\u202e größe 重み'


def arrays():
    """Every dtype with its extreme values, and every kind of shape."""
    generator = np.random.default_rng(0)
    found = {"scalar": np.array(5.0), "one": np.ones(1), "none": np.zeros((0, 3)), ODD_NAME: np.arange(2)}
    for code in CODES:
        values = np.abs(generator.normal(size=(2, 3, 4)) * 30).astype(code)
        if code[0] in "iu":
            values.flat[:2] = np.iinfo(code).min, min(np.iinfo(code).max, 2**63 - 1)
        elif code[0] == "f":
            values.flat[:4] = np.nan, -np.inf, -0.0, np.finfo(code).smallest_subnormal
        found[code] = values
    return found


class FilesTest(ProgramCase):
    def converted(self, source, *flags):
        self.wick("convert", source, "out.safetensors", *flags)
        return load_file(self.folder / "out.safetensors")

    def assert_same(self, found, expected):
        self.assertEqual(sorted(found), sorted(expected))
        for name, values in expected.items():
            code = values.dtype.str[1:]
            wide = values.astype(WIDENED.get(code, code))
            self.assertEqual((found[name].dtype, found[name].shape), (wide.dtype, wide.shape), name)
            self.assertEqual(found[name].tobytes(), wide.tobytes(), name)

    def test_reads_every_form_of_npy_and_npz(self):
        forms = {}
        for name, values in arrays().items():
            for order in "CF":
                for byte_order in "<>":
                    forms[name + order + byte_order] = values.astype(values.dtype.newbyteorder(byte_order), order=order)
        for save in (np.savez, np.savez_compressed):
            save(self.folder / "in.npz", **forms)
            self.assert_same(self.converted("in.npz"), forms)
        for version in [(1, 0), (2, 0), (3, 0)]:
            with (self.folder / "in").open("wb") as file:
                for values in forms.values():
                    np.lib.format.write_array(file, values, version)
            self.assert_same(self.converted("in"), {f"arr_{i}": values for i, values in enumerate(forms.values())})

    def test_reads_an_npz_that_was_written_to_a_pipe(self):
        class Pipe(io.BytesIO):
            def seek(self, *_):
                raise OSError

        pipe = Pipe()
        np.savez_compressed(pipe, **arrays())
        (self.folder / "in.npz").write_bytes(pipe.getvalue())
        self.assert_same(self.converted("in.npz"), arrays())

    def test_writes_what_numpy_reads(self):
        save_file(arrays(), self.folder / "in.safetensors")
        self.wick("convert", "in.safetensors", "out.npz")
        with np.load(self.folder / "out.npz") as found:
            self.assert_same(found, arrays())
        for name in ["scalar", "one", "none", "b1", "f2"]:
            self.wick("convert", "--only", name, "in.safetensors", "out.npy")
            self.assert_same({name: np.load(self.folder / "out.npy")}, {name: arrays()[name]})

    def test_keeps_more_arrays_than_a_zip_can_count(self):
        with (self.folder / "in.npy").open("wb") as file:
            np.save(file, np.uint8(7))
        (self.folder / "in.npy").write_bytes((self.folder / "in.npy").read_bytes() * 66_000)
        self.wick("convert", "in.npy", "out.npz")
        with np.load(self.folder / "out.npz") as found:
            self.assertEqual((len(found), found["arr_65999"]), (66_000, 7))
        self.assert_same(self.converted("out.npz", "--only", "arr_9999"), {"arr_9999": np.array(7, "u1")})

    def test_shards_and_metadata_go_both_ways(self):
        metadata = {"format": "pt", ODD_NAME: ODD_NAME}
        (self.folder / "in").mkdir()
        weight_map = {name: f"part-{i}.safetensors" for i, name in enumerate(arrays())}
        for name, values in arrays().items():
            save_file({name: values}, self.folder / "in" / weight_map[name], metadata)
        (self.folder / "in/model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))

        self.wick("convert", "in", "model.safetensors.index.json", "--shard-size", "500")
        index = json.loads((self.folder / "model.safetensors.index.json").read_text(encoding="utf-8"))
        self.assertGreater(len(set(index["weight_map"].values())), 2)
        found = {}
        for name, shard in index["weight_map"].items():
            with safe_open(self.folder / shard, "np") as file:
                self.assertEqual(file.metadata(), metadata)
                found[name] = file.get_tensor(name)
        self.assert_same(found, arrays())
        self.assertEqual(index["metadata"]["total_size"], sum(values.nbytes for values in found.values()))

    def test_refuses_other_dtypes_by_name(self):
        others = {"complex64": "c8", "str": "U3", "datetime64": "M8[s]", "structured": [("a]'", "f4", (2,))]}
        np.savez(self.folder / "in.npz", good=np.ones(2), **{name: np.zeros(2, code) for name, code in others.items()})
        errors = self.wick("inspect", "in.npz", status=1).stderr
        for name in others:
            self.assertIn(f'holds "{name}" with dtype "{name}"', errors)
        self.assert_same(self.converted("in.npz", "--only", "good"), {"good": np.ones(2)})
        with zipfile.ZipFile(self.folder / "in.npz", "w", zipfile.ZIP_BZIP2) as archive:
            archive.writestr("a.npy", "")
        self.assertIn("another method than deflate", self.wick("inspect", "in.npz", status=1).stderr)

    def test_the_line_for_an_object_array_converts_it(self):
        ragged = np.array([np.ones(1), np.ones(2)], dtype=object)
        np.save(self.folder / 'a "dict".npy', {"w": np.ones(2)})
        np.savez(self.folder / "ragged.npz", rows=ragged)
        for source, expected in [
            ('a "dict".npy', {"w": np.ones(2)}),
            ("ragged.npz", {"arr_0": ragged[0], "arr_1": ragged[1]}),
        ]:
            line = re.search("`(.*)`", self.wick("convert", source, "out.npz", status=1).stderr)[1]
            subprocess.run([sys.executable, "-c", line], cwd=self.folder, check=True)
            self.assert_same(self.converted("converted.npz"), expected)

    def test_inspect_gives_ranges_and_keeps_names_as_text(self):
        save_file({**arrays(), "nans": np.full(3, np.nan)}, self.folder / "in", {"key": ODD_NAME})
        output = self.wick("inspect", "in", "--json").stdout
        report = json.loads(output)
        self.assertTrue(output.isascii())
        self.assertEqual(report["metadata"], {"key": ODD_NAME})
        self.assertEqual(len(report["tensors"]), len(arrays()) + 1)
        for found in report["tensors"]:
            values = arrays().get(found["name"], np.full(3, np.nan))
            finite = values[np.isfinite(values)]
            self.assertEqual((found["stored_dtype"], found["shape"]), (values.dtype.name, list(values.shape)))
            self.assertEqual((found["nans"], found["infinities"]), (np.isnan(values).sum(), np.isinf(values).sum()))
            extremes = (finite.min().item(), finite.max().item()) if finite.size else (None, None)
            self.assertEqual((found["min"], found["max"]), extremes)
        table = self.wick("inspect", "in").stdout
        self.assertTrue(table.replace("\n", "").isprintable())
        self.assertRegex(table, r"\\x1b.* größe 重み +int64 +\[2\] +0 +1 +0 +0\n")
        self.assertRegex(self.wick("inspect", "in", "--headers").stdout, r"\nu2 +uint16 as int32 +\[2, 3, 4\]\n")

    def test_inspect_needs_no_room_for_a_whole_tensor(self):
        little_memory = ["sh", "-c", 'ulimit -d 200000 && exec "$0" inspect --json "$1"', WICK, "large.npy"]
        for code, fortran_order in [("<f4", False), ("<f4", True), (">f4", False), ("i1", False)]:
            # The file is a hole but for two elements, so it takes no room on the disk either.
            path, shape = self.folder / "large.npy", (2, 1 << 25)
            array = np.lib.format.open_memmap(path, "w+", code, shape, fortran_order)
            array[0, 5], array[1, -1] = -3, 7
            del array
            finished = subprocess.run(little_memory, cwd=self.folder, capture_output=True, text=True, check=False)
            self.assertEqual(finished.returncode, 0, finished.stderr)
            found = json.loads(finished.stdout)["tensors"][0]
            self.assertEqual((found["min"], found["max"]), (-3, 7))

    def test_convert_changes_dtypes_and_loses_nothing_unasked(self):
        weight, step = np.array([0.1, -2.5, np.inf], "f4"), np.array(70_000)
        np.savez(self.folder / "in.npz", weight=weight, step=step)
        self.assert_same(self.converted("in.npz", "--dtype", "float16"), {"weight": weight.astype("f2"), "step": step})
        found = self.converted("in.npz", "--dtype", "float32", "--only", "step", "--name", "x")
        self.assert_same(found, {"x": step.astype("f4")})
        for flags in (["float16", "--all"], ["uint8"], ["int32", "--all"], ["bool"]):
            self.assertIn("--lossy", self.wick("convert", "in.npz", "no.npz", "--dtype", *flags, status=1).stderr)
        self.assertIn("--only", self.wick("convert", "in.npz", "no.npy", status=1).stderr)
        self.assertEqual(list(self.folder.glob("no.*")), [])
        self.assertEqual(self.converted("in.npz", "--dtype", "float16", "--all", "--lossy")["step"], np.inf)

    def test_convert_says_what_it_widens(self):
        np.savez(self.folder / "in.npz", a=np.ones(2, "u2"), b=np.ones(2, "u2"), mask=np.ones(2, bool))
        notice = "wick: there is no dtype uint16, so those tensors are widened to int32\n"
        self.assertEqual(self.wick("convert", "in.npz", "out.npz").stderr, notice)
        for flags in (["--dtype", "uint8"], ["--only", "mask"]):
            self.assertEqual(self.wick("convert", "in.npz", "out.npz", *flags).stderr, "")

    def test_a_full_disk_keeps_the_old_files(self):
        (self.folder / "disk").mkdir()
        small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
        mount = "mount -t tmpfs -o size=64k tmpfs disk"
        if subprocess.run([*small_disk, mount], cwd=self.folder, capture_output=True, check=False).returncode != 0:
            self.skipTest("needs a mount namespace of its own")
        np.save(self.folder / "old.npy", np.arange(3))
        np.save(self.folder / "new.npy", np.arange(100_000))
        script = f"""{mount}; "$0" convert old.npy "disk/$1"; ls -A disk >before
            "$0" convert new.npy "disk/$1" || ls -A disk | cmp - before; "$0" convert "disk/$1" kept.npy"""
        for name in ["a.safetensors", "a.safetensors.index.json", "a.npz", "a.npy"]:
            command = [*small_disk, script, WICK, name]
            finished = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=True)
            self.assertIn("cannot be written: No space left on device", finished.stderr)
            self.assertEqual(np.load(self.folder / "kept.npy").tolist(), [0, 1, 2])


if __name__ == "__main__":
    unittest.main(verbosity=2)
