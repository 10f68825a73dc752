"""seeds.py FOLDER: writes a few good files for each fuzz target to start from, into FOLDER/TARGET."""

import gzip
import importlib
import io
import json
import struct
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from onnx_seeds import onnx


def write_binaries(folder: Path) -> None:
    def entry(kind: int, capability: int, flags: int) -> bytes:
        return struct.pack("<HHIQQHHIQQ", kind, 1, 48, 8, 0, 8, 8, capability, 0, flags) + b"GPU code"

    entries = entry(1, 80, 0) + entry(2, 90, 0x100000)
    (folder / "module").write_bytes(struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries)
    for name, section in [("linked", ".nv_fatbin"), ("relocatable", "__nv_relfatbin")]:
        source = f'.section {section}\n.globl {name}\n{name}: .incbin "module"\n.zero 8\n.incbin "module"\n'
        subprocess.run(["as", "-o", name], input=source.encode(), cwd=folder, check=True)
    subprocess.run(["ar", "rcs", "archive", "linked", "relocatable"], cwd=folder, check=True)


def safetensors() -> Iterator[bytes]:
    sizes = {"BOOL": 4, "I16": 8, "U64": 32, "BF16": 8, "F32": 16, "F8_E4M3": 4, "F8_E5M2": 4, "F4": 2, "C64": 32}
    for dtype, size in sizes.items():
        header = {
            "__metadata__": {"format": "pt"},
            "w\u00e9\U0001f600": {"dtype": dtype, "shape": [2, 2], "data_offsets": [0, size], "note": [{}, 1.5, None]},
            "empty": {"dtype": "U8", "shape": [0], "data_offsets": [size, size]},
        }
        text = json.dumps(header).encode()
        yield struct.pack("<Q", len(text)) + text + bytes(range(size))


def npy() -> Iterator[bytes]:
    for descr, size in [("'|b1'", 1), ("'>i2'", 2), ('u"<u8"', 8), ("'>f'", 4), ("'|O'", 1), ("[('a', '<f4')]", 4)]:
        header = f"{{'descr': {descr}, 'fortran_order': {size == 2}, 'shape': (2L, 3), }}\n".encode()
        length = struct.pack("<BxH", 1, len(header)) if size < 8 else struct.pack("<BxI", 3, len(header))
        yield b"\x93NUMPY" + length + header + bytes(range(6 * size))


def npz() -> Iterator[bytes]:
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        for zip64_from in (zipfile.ZIP64_LIMIT, 0):
            file = io.BytesIO()
            with mock.patch("zipfile.ZIP64_LIMIT", zip64_from), zipfile.ZipFile(file, "w") as archive:
                for name, content in zip(["a.npy", "b", "data.pk"], npy(), strict=False):
                    archive.writestr(zipfile.ZipInfo(name), content, method)
            yield file.getvalue()


def torch() -> Iterator[bytes]:
    sys.path.append(str(Path(__file__).parents[1] / "io"))
    writer = importlib.import_module("torch_writer")
    call, view, storage = writer.Call, writer.view, writer.Storage(bytes(range(96)))
    untyped = writer.Storage(bytes(range(8)), "Untyped", 1)
    views = [
        view(storage, 1, (2, 3, 2), (1, 2, 8)),
        view(storage, 0, (2, 3), (1, 2)),
        view(storage, 2, (), ()),
        storage,
    ]
    dtype = call("numpy.dtype", "i2", state=(3, ">"))
    values = [
        {"views": views, 7: (view(untyped, 0, (2,), (2,), writer.named("torch.uint16")), 0.5, {2**70})},
        writer.module({"w": writer.parameter(views[0])}, {"b": views[1]}, {}, _non_persistent_buffers_set={"b"}),
        call("__torch__.Net", state={"training": True, "list": call("torch.jit._pickle.build_tensorlist", views[:1])}),
        call("numpy.core._reconstruct", state=(1, (2,), dtype, True, b"\xff123")),
        call("numpy.core._frombuffer", b"1234", dtype, (2,), "C"),
    ]
    for protocol, value in enumerate(values, start=1):
        yield writer.old_file(value, protocol)
        yield writer.archive({**writer.members_of(value), "byteorder": b"big"})
    yield writer.archive(writer.members_of(writer.floats(1, 2)), zipfile.ZIP_DEFLATED, zip64=True)


def gguf() -> Iterator[bytes]:
    def text(content: bytes) -> bytes:
        return struct.pack("<Q", len(content)) + content

    fields = [
        text(b"general.alignment") + struct.pack("<II", 4, 16),
        text(b"split.count") + struct.pack("<IH", 2, 1),
        text(b"name") + struct.pack("<I", 8) + text(b"caf\xc3\xa9"),
        text(b"scores") + struct.pack("<IIQff", 9, 6, 2, 0.5, -1),
        text(b"nested") + struct.pack("<IIQIQ?IQq", 9, 9, 2, 7, 1, True, 11, 1, -5),
    ]
    for kind, size in [(0, 1024), (2, 144), (3, 160), (7, 192), (8, 272), (10, 84), (12, 144), (13, 176), (14, 210)]:
        tensors = text(b"w") + struct.pack("<IQQIQ", 2, 256, 1, kind, 16) + text(b"b") + struct.pack("<IIQ", 0, 30, 0)
        header = b"GGUF" + struct.pack("<IQQ", 3, 2, len(fields)) + b"".join(fields) + tensors
        yield header + bytes(-len(header) % 16) + bytes(number % 251 for number in range(16 + size))


def idx() -> Iterator[bytes]:
    for code, size in [(8, 1), (9, 1), (11, 2), (12, 4), (13, 4), (14, 8)]:
        yield struct.pack(">xxBBII", code, 2, 2, 3) + bytes(range(6 * size))


def plain_and_gzipped(files: Iterator[bytes]) -> list[bytes]:
    return [form for file in files for form in (file, gzip.compress(file, mtime=0))]


def exif(order: str, mark: bytes) -> bytes:
    return mark + struct.pack(order + "HIH" + 2 * "HHIHxx", 42, 8, 2, 0x100, 3, 1, 24, 0x112, 3, 1, 6)


INDEX = json.dumps({"metadata": {"total_size": 8}, "weight_map": {"a": "x/1.safetensors", "b": "2.safetensors"}})
OTHER_FILES = [b"version https://git-lfs.github.com/spec/v1\nsize 12\n", b"\xef\xbb\xbf <html>", b"\x80\x02 a pickle"]
SEEDS = {
    "safetensors": list(safetensors()),
    "npy": [*plain_and_gzipped(npy()), b"".join(npy())],
    "npz": list(npz()),
    "torch": list(torch()),
    "gguf": list(gguf()),
    "idx": plain_and_gzipped(idx()) + OTHER_FILES,
    "onnx": list(onnx()),
    "index": [INDEX.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")],
    "exif": [exif("<", b"II"), exif(">", b"MM")],
    "binary": [],
}

if __name__ == "__main__":
    root = Path(sys.argv[1])
    for target, seeds in SEEDS.items():
        (root / target).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            (root / target / str(number)).write_bytes(seed)
    write_binaries(root / "binary")
