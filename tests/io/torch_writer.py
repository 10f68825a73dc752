"""Writes files as torch.save does, without PyTorch. Python's own pickler does the work, on stand-ins for its names."""

import collections
import io
import pickle
import struct
import sys
import types
import zipfile
from dataclasses import dataclass
from unittest import mock

MODULES = {}


def named(path):
    """A class that is pickled as `path`, such as "torch.FloatStorage"."""
    module, _, name = path.rpartition(".")
    package = module.partition(".")[0]
    MODULES.setdefault(package, types.ModuleType(package))
    members = vars(MODULES.setdefault(module, types.ModuleType(module)))
    return members.setdefault(name, type(name, (), {"__module__": module}))


class Call:
    """Is pickled as a call of `path`, whose result is then given `state`."""

    def __init__(self, path, *arguments, state=None):
        self.function, self.arguments, self.state = named(path), arguments, state

    def __reduce__(self):
        return self.function, self.arguments, self.state


@dataclass(eq=False)
class Storage:
    data: bytes
    kind: str = "Float"
    element_bytes: int = 4

    def __post_init__(self):
        self.type = named(f"torch.{self.kind}Storage")
        self.count = len(self.data) // self.element_bytes


def view(storage, offset, shape, strides, *more):
    function = f"torch._utils._rebuild_tensor_v{3 if storage.kind == 'Untyped' else 2}"
    return Call(function, storage, offset, shape, strides, False, collections.OrderedDict(), *more)


def floats(*values):
    return view(Storage(struct.pack(f"<{len(values)}f", *values)), 0, (len(values),), (1,))


def parameter(tensor):
    return Call("torch._utils._rebuild_parameter", tensor, True, collections.OrderedDict())


def module(parameters, buffers, children, **others):
    return Call("models.Layer", state={"_parameters": parameters, "_buffers": buffers, "_modules": children, **others})


def pickled(value, protocol, is_old):
    """The pickle, and the storages that it refers to by their positions."""
    storages = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, item):
            if not isinstance(item, Storage):
                return None
            if item not in storages:
                storages.append(item)
            return ("storage", item.type, str(storages.index(item)), "cuda:0", item.count, *[None] * is_old)

    file = io.BytesIO()
    with mock.patch.dict(sys.modules, MODULES):
        Pickler(file, protocol).dump(value)
    return file.getvalue(), storages


def old_file(value, protocol=2):
    data, storages = pickled(value, protocol, is_old=True)
    preamble = [pickle.dumps(part, protocol) for part in [0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}]]
    keys = pickle.dumps([str(key) for key in reversed(range(len(storages)))], protocol)
    return b"".join([*preamble, data, keys, *(struct.pack("<q", s.count) + s.data for s in reversed(storages))])


def archive(members, method=zipfile.ZIP_STORED, zip64=False):
    file = io.BytesIO()
    with mock.patch("zipfile.ZIP64_LIMIT", 0 if zip64 else zipfile.ZIP64_LIMIT), zipfile.ZipFile(file, "w") as writer:
        for name, content in members.items():
            writer.writestr(zipfile.ZipInfo(f"model/{name}"), content, method)
    return file.getvalue()


def members_of(value, protocol=2):
    data, storages = pickled(value, protocol, is_old=False)
    return {"data.pkl": data, **{f"data/{key}": storage.data for key, storage in enumerate(storages)}}


def zip_file(value, protocol=2):
    return archive(members_of(value, protocol))
