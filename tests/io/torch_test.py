"""torch_test.py WICK: that program's `convert` and `inspect` on PyTorch's files, with NumPy as the reference."""

import argparse
import collections
import json
import os
import pickle
import struct
import sys
import unittest
import zipfile

from program_case import ProgramCase
from torch_writer import Call, Storage, archive, floats, members_of, module, named, old_file, parameter, view, zip_file

try:
    import numpy as np
except ImportError as error:
    print(f"Skipped: {error}. `.ci/run test` installs NumPy.")
    sys.exit(77)

KINDS = {"f4": "Float", "f8": "Double", "f2": "Half", "i8": "Long", "i4": "Int", "i2": "Short", "i1": "Char"}
KINDS |= {"u1": "Byte", "b1": "Bool"}
Pair = collections.namedtuple("Pair", "first second")


def storage_of(values):
    return Storage(values.tobytes(), KINDS[values.dtype.str[1:]], values.itemsize)


def view_like(values, base, storage):
    """The tensor that is to `storage` as the NumPy view `values` is to `base`."""
    offset = (values.ctypes.data - base.ctypes.data) // base.itemsize
    return view(storage, offset, values.shape, tuple(stride // base.itemsize for stride in values.strides))


class TorchFilesTest(ProgramCase):
    def assert_converts(self, source, expected, *flags):
        self.wick("convert", source, "out.npz", *flags)
        with np.load(self.folder / "out.npz") as found:
            self.assertEqual(sorted(found), sorted(expected))
            for name, values in expected.items():
                wanted = np.array(values, "f4") if isinstance(values, list) else values
                np.testing.assert_array_equal(found[name], wanted, name, strict=True)

    def assert_loads(self, content, expected, *flags):
        (self.folder / "in").write_bytes(content)
        self.assert_converts("in", expected, *flags)

    def assert_refused(self, content, *reasons):
        (self.folder / "in").write_bytes(content)
        message = self.wick("inspect", "in", status=1).stderr
        for reason in reasons:
            self.assertIn(reason, message)

    def test_reads_a_checkpoint_in_every_form_and_protocol(self):
        state = collections.OrderedDict({"fc.weight": parameter(floats(1, 2)), "größe": floats(3)})
        state._metadata = {"": {"version": 1}}
        settings = argparse.Namespace(rate=0.1, seed=2**70, shift=-(2**40), tags={"a"}, frozen=frozenset("b"))
        settings.itself = settings
        tied = floats(5)
        checkpoint = {
            "model_state_dict": state,
            "optimizer": {"state": {7: {"exp_avg": floats(4)}}, "param_groups": [{"betas": (0.9, 0.99)}]},
            "args": settings,
            "best": np.float64(0.5),
            "labels": np.array(["cat"]),
            "history": [None, (tied, "text"), Pair(b"\xff", tied), argparse.Namespace(mean=tied)],
            "counts": np.arange(250, 256, dtype=">i2").reshape(2, 3).T,
        }
        expected = {"model_state_dict.fc.weight": [1, 2], "model_state_dict.größe": [3]}
        expected |= {"optimizer.state.7.exp_avg": [4], "history.1.0": [5], "history.2.1": [5], "history.3.mean": [5]}
        expected["counts"] = checkpoint["counts"].astype("i2")
        for protocol in range(2, 6):
            for write in (old_file, zip_file):
                self.assert_loads(write(checkpoint, protocol), expected)
        for form in [{"zip64": True}, {"method": zipfile.ZIP_DEFLATED}]:
            self.assert_loads(archive(members_of(checkpoint), **form), expected)
        self.assert_loads(old_file(checkpoint, 1), {"fc.weight": [1, 2], "größe": [3]}, "--under", "model_state_dict")

    def test_reads_the_forms_of_early_releases(self):
        tensor = Call("torch._utils._rebuild_tensor", storage_of(np.arange(3, dtype="f4")), 1, (2,), (1,))
        pairs = Call("python2.OrderedDict", [["a", Call("torch.nn.parameter.Parameter", tensor, True)]])
        self.assert_loads(old_file(pairs), {"a": [1, 2]})

    def test_reads_a_bare_tensor_or_storage(self):
        self.assert_loads(zip_file(floats(1, 2)), {"arr_0": [1, 2]})
        self.assert_loads(old_file(storage_of(np.ones(2, "f4"))), {"arr_0": [1, 1]})

    def test_reads_views_of_every_dtype_in_either_byte_order(self):
        for byte_order, record in [("<", b"little"), (">", b"big")]:
            tensors, expected = {}, {}
            for code in KINDS:
                base = np.random.default_rng(0).integers(0, 2 if code == "b1" else 100, 120).astype(code)
                storage, block = storage_of(base.astype(byte_order + code)), base.reshape(2, 3, 4, 5)
                views = [block, block[1], block.T, block.transpose(0, 3, 1, 2), block[:, 1:, ::2, 3], base[7::9]]
                views += [block[0, :0], base[5:6].reshape(()), np.broadcast_to(base[2:5], (4, 3)), block[1, 2].T]
                for number, values in enumerate(views):
                    tensors[f"{code}.{number}"] = view_like(values, base, storage)
                    expected[f"{code}.{number}"] = values
            self.assert_loads(archive({**members_of(tensors), "byteorder": record}), expected)

    def test_reads_views_that_are_larger_than_any_buffer(self):
        base = np.arange(3 * 701 * 523, dtype="f4")
        storage, block = storage_of(base), base.reshape(3, 701, 523)
        views = {"pixels": block.transpose(1, 2, 0), "columns": block[:, :, 5], "narrow": block[1:, :, 1:].T}
        self.assert_loads(old_file({name: view_like(v, base, storage) for name, v in views.items()}), views)
        for found in json.loads(self.wick("inspect", "in", "--json").stdout)["tensors"]:
            self.assertEqual((found["min"], found["max"]), (views[found["name"]].min(), views[found["name"]].max()))

    def test_reads_dtypes_that_numpy_or_wick_lacks(self):
        untyped = Storage(b"\x38\xc0\xff\xff", "Untyped", 1)
        tensors = {
            "bf16": view(Storage(b"\x80\x3f\x00\xc0", "BFloat16", 2), 0, (2,), (1,)),
            "f8": view(untyped, 0, (2,), (1,), named("torch.float8_e4m3fn")),
            "u16": view(untyped, 1, (1,), (1,), named("torch.uint16")),
        }
        self.assert_loads(old_file(tensors), {"bf16": [1, -2], "f8": [1, -2], "u16": np.array([65535], "i4")})

    def test_takes_the_state_dict_of_a_pickled_module(self):
        buffers = {"mean": floats(2), "scratch": floats(0)}
        layer = module({"weight": parameter(floats(1)), "bias": None}, buffers, {}, cached=floats(0))
        layer.state["_non_persistent_buffers_set"] = {"scratch"}
        net = module({}, {}, {"a": layer, "b": layer})
        layer.state["hooks"] = {0: net}
        for protocol in (2, 4):
            self.assert_loads(zip_file(net, protocol), {"a.weight": [1], "a.mean": [2], "b.weight": [1], "b.mean": [2]})

    def test_reads_the_weights_of_torchscript_but_no_code(self):
        weight = floats(1)
        flat = Call("torch.jit._pickle.build_tensorlist", [weight])
        layer = Call("__torch__.LSTM", state={"weight": weight, "_flat_weights": flat, "anchors": flat})
        code = {"code/__torch__.py": b"", "constants/0": b"1234"}
        script = members_of(Call("__torch__.Net", state={"training": False, "rnn": layer}))
        self.assert_loads(archive(script | code), {"rnn.weight": [1], "rnn.anchors.0": [1]})
        ways = ["reads only weights", "safetensors.torch.save_file", "torch.onnx.export"]
        for kept in ({}, {"kept": weight}):
            self.assert_refused(archive(members_of(Call("__torch__.Net", state=kept)) | code), "torch.jit.load", *ways)
        self.assert_refused(archive({"archive_format": b"pt2"}), "torch.export.load", *ways)

    def test_reads_a_folder_of_shards(self):
        (self.folder / "hub").mkdir()
        shards = {"a": "pytorch_model-00001-of-00002.bin", "b": "pytorch_model-00002-of-00002.bin"}
        (self.folder / "hub" / shards["a"]).write_bytes(zip_file({"a": floats(1)}))
        (self.folder / "hub" / shards["b"]).write_bytes(old_file({"b": floats(2)}))
        (self.folder / "hub/training_args.bin").write_bytes(zip_file(argparse.Namespace()))
        self.assertIn("download its *.bin.index.json", self.wick("inspect", "hub", status=1).stderr)
        (self.folder / "hub/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
        self.assert_converts("hub", {"a": [1], "b": [2]})

    def test_runs_nothing(self):
        class MakesFolder:
            def __reduce__(self):
                return os.mkdir, ("made",)

        self.assert_loads(zip_file({"a": MakesFolder(), "b": floats(1)}), {"b": [1]})
        self.assertFalse((self.folder / "made").exists())

    def test_refuses_other_tensors_by_name(self):
        subclass = named("torch._utils._rebuild_wrapper_subclass"), named("torch.Tensor"), (), {"inner": floats(1)}
        quantised = Call("torch._utils._rebuild_qtensor", Storage(b"1", "QInt8", 1), 0, (1,), (1,))
        others = {
            '"a" as a sparse tensor': Call("torch._utils._rebuild_sparse_tensor", None, (floats(0), floats(1))),
            '"a._packed_params" as a qint8 tensor': module({}, {}, {}, _packed_params=quantised),
            '"a" with dtype "complex64"': view(Storage(bytes(8), "ComplexFloat", 8), 0, (1,), (1,)),
            '"a" with dtype "complex"': np.ones(1, "c8"),
            '"a" as a meta tensor': Call("torch._utils._rebuild_meta_tensor_no_storage", None, (2,)),
            '"a" as a negated tensor': view(Storage(bytes(4)), 0, (1,), (1,), {"neg": True}),
            '"a" as a custom tensor': Call("torch._tensor._rebuild_from_type_v2", *subclass),
        }
        for reason, other in others.items():
            self.assert_refused(old_file({"a": other, "good": floats(1)}), reason)
            self.assertIn(reason, self.wick("convert", "in", "out.npz", status=1).stderr)
            self.assert_converts("in", {"good": [1]}, "--only", "good")
        part = view(Storage(bytes(8)), 1, (1,), (1,))
        self.assert_refused(archive(members_of(part), zipfile.ZIP_DEFLATED), "without compression")

    def test_refuses_what_is_broken_or_past_a_limit(self):
        cycle, doubling, deep, four = [floats(1)], floats(1), floats(1), Storage(bytes(16))
        cycle.append(cycle)
        for _ in range(60):
            doubling = [doubling, doubling]
        for _ in range(200):
            deep = (deep,)
        for reason, value in [
            ("no tensors in it", {"epoch": 3}),
            ('cycle: "1" contains itself', cycle),
            ("repeats its containers", doubling),
            ("limit of 200 levels", deep),
            ('both be named "a.b"', {"a.b": floats(1), "a": {"b": floats(2)}}),
            ("too few for the shape [2]", view(four, 1, (2,), (3,))),
            ("too few for the shape [5]", view(four, 0, (5,), (2**62,))),
            ("not that of a tensor", view(four, 3, (2,), (-1,))),
            ("not that of a tensor", view(four, 0, (2**40, 2**40), (0, 0))),
            ("limit of 256 MiB", view(four, 0, (2**40,), (0,))),
            ("8 dimensions", view(four, 0, (1,) * 9, (1,) * 9)),
        ]:
            self.assert_refused(zip_file(value), reason)
        for reason, data in [
            ('"0" of "arr_0" is missing', members_of(floats(1))["data.pkl"]),
            ("out of turn", b"Nr\xff\xff\xff\x7f."),
            ("has not made", b"h\x05."),
            ("cut off", b"\x8e" + struct.pack("<Q", 2**62)),
            ("limit of 10000000 instructions", b"(" * 10_000_001),
            ("pickle_protocol=0", pickle.dumps({}, 0)),
        ]:
            self.assert_refused(archive({"data.pkl": data}), reason)
        self.assert_refused(pickle.dumps({"a": "plain pickle"}), "write them with torch.save")
        self.assert_refused(b"sys_info".ljust(257, b"\0") + b"ustar", "tar format of PyTorch")


if __name__ == "__main__":
    unittest.main(verbosity=2)
