"""The rows and targets for language models, which the `llama` example and llama.cpp's `llama-bench` measure.

Both read the same GGUF files, whose weights are seeded. That needs the gguf package, and the peer must be on PATH.
"""

import json
import os
import re
import statistics
import tempfile
from pathlib import Path
from typing import Any

from processes import BenchmarkError, Figures, checked
from rows import RATE, SPEED, Row, Source, Target, faster, higher_rate

PROGRAM, PEER = "llama", "llama.cpp"
FINE_TUNING = "billion/Q4_0/finetune"
SECONDS_TO_RUN = 300


def shape(layers: int, width: int, inner: int, heads: tuple[int, int], words: int) -> dict[str, Any]:
    return {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_attention_heads": heads[0],
        "num_key_value_heads": heads[1],
        "vocab_size": words,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e5,
        "tie_word_embeddings": True,
    }


SHAPES = {"smollm2": shape(30, 576, 1536, (9, 3), 49_152), "billion": shape(16, 2048, 8192, (32, 8), 128_256)}
QUICK_SHAPE = shape(1, 64, 128, (2, 1), 288)


def cpu() -> list[Row]:
    return [
        Row(label, "/s", higher_rate(0.9), Source(PROGRAM, case, figure), peer=Source(PEER, case, figure))
        for kind, case in [("Q8_0", "smollm2/Q8_0"), ("Q4_0", "smollm2/Q4_0")]
        for label, figure in [(f"SmolLM2-135M in {kind}, new tokens", "generation"), ("  prompt tokens", "prompt")]
    ]


def gpu() -> list[Row]:
    def below(gibibytes: float) -> Target:
        return Target(f"<= {gibibytes:g} GiB", lambda wick, *_: wick / (gibibytes * 2**30), "{:.0%}", most=1)

    packed, peer = (Source(program, "billion/Q4_0", "token_seconds") for program in (PROGRAM, PEER))
    prompt, peer_prompt = (source._replace(figure="prompt") for source in (packed, peer))
    return [
        Row("1B Llama in Q4_0, one token", "ms", faster(1), packed, peer=peer),
        Row("  peer: wick in bfloat16", "ms", faster(1.6), packed, peer=packed._replace(case="billion/bfloat16")),
        Row("  prompt tokens", "/s", RATE, prompt, peer=peer_prompt),
        Row("  fine-tuning on 512 tokens: tensors", "MB", below(1.5), Source(PROGRAM, FINE_TUNING, "peak")),
        Row("  all on the card", "MB", below(2), Source(PROGRAM, FINE_TUNING, "card")),
        Row("  tokens", "/s", SPEED, Source(PROGRAM, FINE_TUNING, "training")),
    ]


def model_file(case: str, folder: Path, quick: bool) -> Path:
    """Writes it at its first use. For bfloat16 it is the hub's folder."""
    try:
        import llama_files
    except ImportError as error:
        raise BenchmarkError(f"{error}; run `pip install gguf safetensors`") from error
    name, kind = case.split("/")[:2]
    hub_folder, path = folder / name, folder / (name if kind == "bfloat16" else f"{name}-{kind}.gguf")
    if not hub_folder.exists():
        llama_files.write_seeded(hub_folder, QUICK_SHAPE if quick else SHAPES[name])
    if not path.exists():
        llama_files.write_gguf(hub_folder, path, kind)
    return path


def number_in(output: str, pattern: str) -> float:
    if not (found := re.findall(pattern, output)):
        raise BenchmarkError(f"unexpected output: {output[-300:]}")
    return float(found[-1])


def fine_tune(command: list[str]) -> Figures:
    flags = ["--context", "512", "--steps", "6", "--report-every", "3", "--gpu-memory", "1536"]
    with tempfile.TemporaryDirectory() as scratch:
        text = Path(scratch, "text.txt")
        text.write_text("Some words to learn. " * 200)
        adapters = tempfile.mkdtemp(dir=scratch)
        output = checked([*command, *flags, "--out", adapters, str(text)], timeout=SECONDS_TO_RUN).output
    return {
        "peak": number_in(output, r"at most (\d+) MiB") * 2**20,
        "card": number_in(output, r"(\d+) MiB are in use") * 2**20,
        "training": number_in(output, r"(\d+) tokens/s"),
    }


def peer_rates(model: Path, on_gpu: bool, prompt: str, tokens: str, runs: str) -> Figures:
    """The best of its settings for attention."""
    place = ["-ngl", "99"] if on_gpu else ["-dev", "none", "-t", str(len(os.sched_getaffinity(0)))]
    command = ["llama-bench", "-m", str(model), "-p", prompt, "-n", tokens, "-r", runs, "-fa", "0,1", "-o", "json"]
    results = json.loads(checked([*command, *place], timeout=SECONDS_TO_RUN).output)
    if on_gpu and "CUDA" not in results[0]["backends"]:
        raise BenchmarkError("the llama-bench on PATH does not run on CUDA")
    return {
        figure: max(statistics.median(result["samples_ts"]) for result in results if result[count])
        for figure, count in [("prompt", "n_prompt"), ("generation", "n_gen")]
    }


def measure(programs: Path, folder: Path, quick: bool, program: str, case: str) -> Figures:
    model, on_gpu = model_file(case, folder, quick), case.startswith("billion")
    llama, flags = str(programs / PROGRAM), ["--model", str(model), "--device", "cuda" if on_gpu else "cpu"]
    if case == FINE_TUNING:
        return fine_tune([llama, "finetune", *flags])
    prompt, tokens, runs = ("8", "4", "1") if quick else ("512", "512", "5") if on_gpu else ("256", "64", "3")
    if program == PEER:
        rates = peer_rates(model, on_gpu, prompt, tokens, runs)
    else:
        command = [llama, "bench", *flags, "--prompt-tokens", prompt, "--tokens", tokens, "--runs", runs]
        output = checked(command, timeout=SECONDS_TO_RUN).output
        rates = {figure: number_in(output, rf"{figure}: .* at (\S+) tokens/s") for figure in ("prompt", "generation")}
    return {**rates, "token_seconds": 1 / rates["generation"]}
