"""The rows for tokenizing, and their text and tokenizers."""

import json
import shutil
import sysconfig
from pathlib import Path

from processes import BenchmarkError
from rows import SPEED, Row, Source, faster

PROGRAM, PEER = "text", "text.py"
TEXT_BYTES = 10_000_000
PUBLISHED = {
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "bert": "google-bert/bert-base-uncased",
    "t5": "google-t5/t5-small",
    "xlm_roberta": "FacebookAI/xlm-roberta-base",
}
LABELS = {
    "gpt2": "GPT-2",
    "smollm2": "SmolLM2",
    "llama3": "Llama 3's rules",
    "llama2": "Llama 2's rules",
    "bert": "BERT",
    "t5": "T5",
    "xlm_roberta": "XLM-RoBERTa",
}
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def rows() -> list[Row]:
    return [
        Row(label, "ms", target, Source(PROGRAM, case, figure), peer=Source(PEER, case, figure))
        for case, name in LABELS.items()
        for label, figure, target in [
            (f"10 MB of text, {name}", "seconds", faster(1)),
            ("  loading", "seconds_to_load", SPEED),
        ]
    ]


def write_text(path: Path, size: int) -> None:
    """The source of Python's own library, which is code and prose that does not repeat itself."""
    text = bytearray()
    for source in sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py")):
        if "site-packages" not in source.parts and len(text) < size:
            text += source.read_bytes()
    if len(text) < size:
        raise BenchmarkError(f"Python's library has only {len(text)} bytes of source here")
    path.write_text(text[:size].decode(errors="ignore"), encoding="utf-8")


def write_llamas(folder: Path) -> None:
    """Their own files need a licence, so their rules get GPT-2's vocabulary."""
    gpt2 = json.loads((folder / "gpt2.json").read_text(encoding="utf-8"))
    split = {"type": "Split", "pattern": {"Regex": LLAMA3_WORDS}, "behavior": "Isolated", "invert": False}
    steps = {"type": "Sequence", "pretokenizers": [split, gpt2["pre_tokenizer"] | {"use_regex": False}]}
    llama3 = gpt2 | {"pre_tokenizer": steps, "model": gpt2["model"] | {"ignore_merges": True}}
    (folder / "llama3.json").write_text(json.dumps(llama3))

    vocabulary = gpt2["model"]["vocab"]
    bytes_too = vocabulary | {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
    one_word = {"type": "Metaspace", "replacement": "Ġ", "prepend_scheme": "first", "split": False}
    llama2 = gpt2 | {"pre_tokenizer": one_word, "model": gpt2["model"] | {"vocab": bytes_too, "byte_fallback": True}}
    (folder / "llama2.json").write_text(json.dumps(llama2))


def write_files(folder: Path, quick: bool) -> None:
    try:
        from huggingface_hub import hf_hub_download  # Here, so that its absence costs only this group.
    except ImportError as error:
        raise BenchmarkError("the tokenizers are fetched with huggingface_hub, which is not installed") from error

    for case, model in PUBLISHED.items():
        shutil.copy(hf_hub_download(model, "tokenizer.json"), folder / f"{case}.json")
    write_llamas(folder)
    write_text(folder / "text.txt", TEXT_BYTES // 100 if quick else TEXT_BYTES)
