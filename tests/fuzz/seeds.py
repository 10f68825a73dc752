"""seeds.py FOLDER: writes a few good files for each fuzz target to start from, into FOLDER/TARGET."""

import base64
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


TOKENS = ["<s>", "a", "b", "▁", "Ġ", "ab", "aa", "▁a", "##b", "<0xC3>", "<0xA9>"]
# SentencePiece's character map, with "A" as its only key.
CHARACTER_MAP = struct.pack("<I260xI760x", 1024, 0x41 | 0x100 | 0x40 << 10) + b"a\0"


def tokenizer_json() -> Iterator[bytes]:
    def steps(key: str, *parts: str | dict) -> dict:
        return {"type": "Sequence", key: [{"type": part} if isinstance(part, str) else part for part in parts]}

    ids = {token: id for id, token in enumerate(TOKENS)}
    replace = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "▁"}
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}
    split = {"type": "Split", "pattern": {"Regex": r"(?i:'s)|[^\s\p{L}]+|\w\b|\u0041*"}, "behavior": "MergedWithNext"}
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 1}
    precompiled = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(CHARACTER_MAP).decode()}
    slots = [{"SpecialToken": {"id": "s", "type_id": 1}}, {"Sequence": {"id": "A"}}]
    template = {"type": "TemplateProcessing", "single": slots, "pair": slots, "special_tokens": {"s": {"ids": [0]}}}
    shared = {
        "added_tokens": [{"content": "<s>", "special": True}, {"content": "b'", "lstrip": True, "single_word": True}],
        "truncation": {"max_length": 9, "strategy": "OnlySecond", "direction": "Left"},
        "padding": {"strategy": {"Fixed": 9}, "direction": "Left", "pad_id": 0},
    }
    for parts in [
        {
            "model": {"vocab": ids, "merges": ["a b", ["a", "a"]], "unk_token": "<s>", "byte_fallback": True},
            "normalizer": steps("normalizers", "NFKC", replace, "Strip"),
            "decoder": steps("decoders", replace, "ByteFallback", "Fuse", strip),
            "post_processor": template,
        },
        {
            "model": {"vocab": ids, "merges": ["a ##b"], "continuing_subword_prefix": "##", "ignore_merges": True},
            "pre_tokenizer": steps("pretokenizers", split, "Digits", "ByteLevel"),
            "decoder": {"type": "ByteLevel"},
        },
        {
            "model": {"type": "WordPiece", "vocab": ids, "unk_token": "<s>"},
            "normalizer": {"type": "BertNormalizer"},
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["<s>", 0]},
            "decoder": {"type": "WordPiece"},
        },
        {
            "model": {"vocab": [[token, -1.25] for token in TOKENS], "unk_id": 0},
            "normalizer": precompiled,
            "pre_tokenizer": metaspace,
            "decoder": metaspace,
        },
    ]:
        yield json.dumps(shared | parts, ensure_ascii=False).encode()


def gguf_vocabularies() -> Iterator[bytes]:
    def text(content: str) -> bytes:
        return struct.pack("<Q", len(content.encode())) + content.encode()

    count = len(TOKENS)
    for model in "gpt2", "llama", "bert", "t5":
        fields = {
            "model": struct.pack("<I", 8) + text(model),
            "pre": struct.pack("<I", 8) + text("qwen2"),
            "tokens": struct.pack("<IIQ", 9, 8, count) + b"".join(map(text, TOKENS)),
            "merges": struct.pack("<IIQ", 9, 8, 1) + text("a b"),
            "scores": struct.pack(f"<IIQ{count}f", 9, 6, count, *range(count)),
            "token_type": struct.pack("<IIQ", 9, 0, count) + bytes([3] + [1] * (count - 1)),
            "precompiled_charsmap": struct.pack("<IIQ", 9, 0, len(CHARACTER_MAP)) + CHARACTER_MAP,
            **{f"{role}_token_id": struct.pack("<II", 4, 0) for role in ("bos", "eos", "seperator", "unknown")},
        }
        header = b"GGUF" + struct.pack("<IQQ", 3, 0, len(fields))
        header += b"".join(text(f"tokenizer.ggml.{key}") + value for key, value in fields.items())
        yield header + bytes(-len(header) % 32)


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
    "tokenizer": [*tokenizer_json(), *gguf_vocabularies()],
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
