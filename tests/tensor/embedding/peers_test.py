"""peers_test.py MODULE SUITE...: DLPack in both directions, between the module of bridge.cpp and a real library.

The suites are NumPy, TorchOnCpu and TorchOnCuda. The exit status is 77 if every test was skipped.
"""

import contextlib
import ctypes
import gc
import importlib
import importlib.util
import os
import sys
import unittest
import weakref
from ctypes import c_bool, c_char_p, c_double, c_int, c_void_p, py_object
from pathlib import Path

BRIDGE = ctypes.PyDLL(str(Path(sys.argv.pop(1)).resolve()))
DTYPES = ["boolean", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
SAMPLE = [1, 5, 9, 2, 6, 10, 3, 7, 11]
NAMES = {True: b"dltensor_versioned", False: b"dltensor"}
USED_NAMES = {True: b"used_dltensor_versioned", False: b"used_dltensor"}


class WickError(Exception):
    pass


def declare(library, name, result, *parameters):
    function = getattr(library, name)
    function.restype, function.argtypes = result, parameters
    return function


last_error = declare(BRIDGE, "bridge_error", c_char_p)


def bridged(name, result, *parameters):
    """A function of the module that gives null or false when it fails."""
    function = declare(BRIDGE, f"bridge_{name}", result, *parameters)

    def call(*arguments):
        if value := function(*arguments):
            return value
        raise WickError(last_error().decode())

    return call


import_tensor = bridged("import", c_void_p, c_void_p, c_bool)
export_tensor = bridged("export", c_void_p, c_void_p, c_bool)
sample = bridged("sample", c_void_p, c_int, c_bool)
describe = bridged("describe", c_char_p, c_void_p)
read = bridged("read", c_bool, c_void_p, c_void_p)
fill = bridged("fill", c_bool, c_void_p, c_double)
double_slowly = bridged("double_slowly", c_void_p, c_void_p)
enter_stream = bridged("enter_stream", c_bool, c_void_p)
current_stream = bridged("current_stream", c_void_p)
synchronize = bridged("synchronize", c_bool)
drop = declare(BRIDGE, "bridge_drop", None, c_void_p)
leave_stream = declare(BRIDGE, "bridge_leave_stream", None)
has_gpu = declare(BRIDGE, "bridge_has_gpu", c_bool)
new_capsule = declare(ctypes.pythonapi, "PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
capsule_pointer = declare(ctypes.pythonapi, "PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
rename_capsule = declare(ctypes.pythonapi, "PyCapsule_SetName", c_int, py_object, c_char_p)


@contextlib.contextmanager
def wick_on(stream):
    enter_stream(stream)
    try:
        yield
    finally:
        leave_stream()


class Wick:
    """A wick tensor, which speaks Python's protocol for DLPack in one of its two forms."""

    def __init__(self, handle, versioned=True):
        self.handle, self.versioned = handle, versioned

    def __del__(self):
        drop(self.handle)

    @classmethod
    def of(cls, array, versioned=True):
        options = {"max_version": (1, 0)} if versioned else {}
        if array.__dlpack_device__()[0] == 2:
            options["stream"] = current_stream()
        capsule = array.__dlpack__(**options)
        handle = import_tensor(capsule_pointer(capsule, NAMES[versioned]), versioned)
        rename_capsule(capsule, USED_NAMES[versioned])
        return cls(handle, versioned)

    def __dlpack_device__(self):
        return (2 if str(self).endswith("cuda") else 1, 0)

    def __dlpack__(self, stream=None, **_):
        with contextlib.nullcontext() if stream is None else wick_on(stream):
            return new_capsule(export_tensor(self.handle, self.versioned), NAMES[self.versioned], None)

    def __str__(self):
        return describe(self.handle).decode()

    def values(self, count):
        values = (c_double * count)()
        read(self.handle, values)
        return list(values)


def flat(array):
    return [float(value) for value in array.reshape(-1).tolist()]


class Exchange:
    """What holds for every library. A suite gives `module`, `device` and `dtypes`."""

    @classmethod
    def setUpClass(cls):
        if importlib.util.find_spec(cls.module) is None:
            raise unittest.SkipTest(f"{cls.module} is not installed")
        cls.peer = importlib.import_module(cls.module)

    def dtype(self, name):
        return getattr(self.peer, "bool" if name == "boolean" else name)

    def array(self, values, dtype="float32"):
        return self.peer.asarray(values, dtype=self.dtype(dtype), device=self.device)

    def test_wick_reads_every_dtype_and_layout(self):
        for dtype in self.dtypes:
            whole = self.array([index % 2 if dtype == "boolean" else index for index in range(24)], dtype).reshape(4, 6)
            repeated = self.peer.broadcast_to(whole[1], (2, 6))
            for view in [whole, whole.T, whole[1:, 1::2], whole[2, 3, ...], whole[:0], repeated]:
                # NumPy makes its broadcasts read-only, which only the versioned form can say.
                for versioned in [True] if view is repeated else [True, False]:
                    with self.subTest(dtype=dtype, shape=view.shape, versioned=versioned):
                        tensor = Wick.of(view, versioned)
                        self.assertEqual(str(tensor), f"{dtype}{list(view.shape)} {self.device}")
                        self.assertEqual(tensor.values(len(flat(view))), flat(view))
                        back = self.peer.from_dlpack(tensor)
                        self.assertEqual((back.shape, back.dtype, flat(back)), (view.shape, view.dtype, flat(view)))

    def test_the_peer_reads_every_dtype_after_wick_has_let_go(self):
        for dtype in self.dtypes:
            for versioned in [True, False]:
                with self.subTest(dtype=dtype, versioned=versioned):
                    array = self.peer.from_dlpack(Wick(sample(DTYPES.index(dtype), self.device == "cuda"), versioned))
                    successor = Wick(sample(DTYPES.index(dtype), self.device == "cuda"))
                    fill(successor.handle, 0)
                    synchronize()
                    self.assertEqual((tuple(array.shape), array.dtype), ((3, 3), self.dtype(dtype)))
                    self.assertEqual(flat(array), [1] * 9 if dtype == "boolean" else SAMPLE)

    def test_writes_are_seen_on_both_sides(self):
        array = self.array([0, 1, 2, 3])
        tensor = Wick.of(array[1::2])
        fill(tensor.handle, 7)
        synchronize()
        self.assertEqual(flat(array), [0, 7, 2, 7])
        self.peer.from_dlpack(tensor)[0] = 5
        self.assertEqual(tensor.values(2), [5, 7])

    def test_a_foreign_dtype_is_refused(self):
        for dtype in ["uint16", "complex64"]:
            with self.assertRaisesRegex(WickError, f"from_dlpack: wick has no dtype for {dtype}"):
                Wick.of(self.array([1, 2], dtype))

    def test_the_producers_memory_lasts_just_as_long_as_its_last_user(self):
        array, is_held = self.watched_array()
        back = self.peer.from_dlpack(Wick.of(array))
        del array
        synchronize()
        self.assertTrue(is_held())
        del back
        synchronize()
        gc.collect()
        self.assertFalse(is_held())


class NumPy(Exchange, unittest.TestCase):
    module, device = "numpy", "cpu"
    dtypes = tuple(dtype for dtype in DTYPES if dtype != "bfloat16")

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        if cls.peer.lib.NumpyVersion(cls.peer.__version__) < "2.3.0":
            raise unittest.SkipTest(f"NumPy {cls.peer.__version__} is older than 2.3")

    def watched_array(self):
        array = self.array([1, 2])
        reference = weakref.ref(array)
        return array, lambda: reference() is not None

    def test_read_only_travels_both_ways(self):
        array = self.array([1, 2])
        array.flags.writeable = False
        tensor = Wick.of(array)
        with self.assertRaisesRegex(WickError, "read-only"):
            fill(tensor.handle, 0)
        self.assertFalse(self.peer.from_dlpack(tensor).flags.writeable)

    def test_a_reversed_view_is_refused(self):
        with self.assertRaisesRegex(WickError, r"negative strides \[-1\]"):
            Wick.of(self.array([1, 2])[::-1])


class TorchOnCpu(Exchange, unittest.TestCase):
    module, device, dtypes = "torch", "cpu", DTYPES

    def watched_array(self):
        buffer = (ctypes.c_float * 2)()
        reference = weakref.ref(buffer)
        return self.peer.frombuffer(buffer, dtype=self.peer.float32), lambda: reference() is not None


class TorchOnCuda(Exchange, unittest.TestCase):
    module, device, dtypes = "torch", "cuda", DTYPES
    count = 1 << 20

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        if not (has_gpu() and cls.peer.cuda.is_available()):
            failure = AssertionError if os.environ.get("WICK_REQUIRE_GPU") == "1" else unittest.SkipTest
            raise failure("wick and PyTorch do not both have a GPU")

    def watched_array(self):
        gc.collect()
        synchronize()
        before = self.peer.cuda.memory_allocated()
        return self.array([1, 2]), lambda: self.peer.cuda.memory_allocated() > before

    def rounds(self):
        """Twice on the default stream and twice on another, since loading and allocating can hide a missing wait."""
        for stream in [self.peer.cuda.default_stream(), self.peer.cuda.Stream()]:
            for value in [1.0, 2.0]:
                with self.peer.cuda.stream(stream):
                    yield stream, value
                self.peer.cuda.synchronize()

    def made_slowly(self, value):
        array = self.peer.zeros(self.count, device="cuda")
        self.peer.cuda._sleep(30_000_000)
        return array.fill_(value)

    def assert_all(self, array, value):
        self.assertEqual((array.min().item(), array.max().item()), (value, value))

    def test_streams_are_ordered_by_the_protocol(self):
        for _, value in self.rounds():
            tensor = Wick.of(self.made_slowly(value))
            self.assert_all(self.peer.from_dlpack(Wick(double_slowly(tensor.handle))), 2 * value)

    def test_wick_runs_on_the_peers_stream(self):
        for stream, value in self.rounds():
            array = self.peer.zeros(self.count, device="cuda")
            with wick_on(stream.cuda_stream):
                tensor = Wick.of(array)
                array += self.made_slowly(value)
                doubled = Wick(double_slowly(tensor.handle))
                fill(tensor.handle, 9)
                self.assert_all(array, 9)
            self.assert_all(self.peer.from_dlpack(doubled), 2 * value)

    def test_the_peer_runs_on_wicks_stream(self):
        for value in [1.0, 2.0]:
            with self.peer.cuda.stream(self.peer.cuda.ExternalStream(current_stream())):
                array = self.peer.zeros(self.count, device="cuda")
                tensor = Wick.of(array)
                array += self.made_slowly(value)
                self.assertEqual(tensor.values(self.count)[-1], value)

    def test_neither_side_reuses_memory_that_the_other_still_reads(self):
        for _, value in self.rounds():
            tensor = Wick.of(self.peer.full((self.count,), value, device="cuda"))
            doubled = Wick(double_slowly(tensor.handle))
            del tensor
            spoiler = Wick.of(self.peer.full((self.count,), -1.0, device="cuda"))
            array = self.peer.from_dlpack(doubled)
            self.peer.cuda._sleep(200_000_000)
            copy = array.clone()
            del array, doubled
            Wick(double_slowly(spoiler.handle))
            self.assert_all(copy, 2 * value)

    def test_pinned_memory_is_shared(self):
        array = self.peer.arange(4.0).pin_memory()
        tensor = Wick.of(array)
        self.assertEqual((str(tensor), tensor.values(4)), ("float32[4] cpu", [0, 1, 2, 3]))
        self.assertEqual(self.peer.from_dlpack(tensor).data_ptr(), array.data_ptr())


if __name__ == "__main__":
    result = unittest.main(exit=False, verbosity=2).result
    for _, reason in result.skipped:
        print(f"Skipped: {reason}.")
    sys.exit(1 if not result.wasSuccessful() else 77 if result.testsRun == 0 else 0)
