"""Seeded models of the Llama and Qwen2 families as hub folders, and any such folder as a GGUF file.

The benchmarks and the tests of the `llama` example share this. It needs NumPy, and the safetensors and gguf packages.
"""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors.numpy

Config = dict[str, Any]  # as in config.json
Array = Any

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]


def head_width(config: Config) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def weight_shapes(config: Config) -> Iterator[tuple[str, tuple[int, ...]]]:
    width, inner, words = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    queries, keys = (head_width(config) * config[f"num_{kind}_heads"] for kind in ("attention", "key_value"))
    attention_bias, mlp_bias = config.get("attention_bias", False), config.get("mlp_bias", False)
    qkv_bias = attention_bias or config["model_type"] == "qwen2"
    layer = [
        ("self_attn.q_proj", queries, width, qkv_bias),
        ("self_attn.k_proj", keys, width, qkv_bias),
        ("self_attn.v_proj", keys, width, qkv_bias),
        ("self_attn.o_proj", width, queries, attention_bias),
        ("mlp.gate_proj", inner, width, mlp_bias),
        ("mlp.up_proj", inner, width, mlp_bias),
        ("mlp.down_proj", width, inner, mlp_bias),
    ]
    yield "model.embed_tokens.weight", (words, width)
    for number in range(config["num_hidden_layers"]):
        for name in ("input_layernorm", "post_attention_layernorm"):
            yield f"model.layers.{number}.{name}.weight", (width,)
        for name, rows, columns, has_bias in layer:
            yield f"model.layers.{number}.{name}.weight", (rows, columns)
            if has_bias:
                yield f"model.layers.{number}.{name}.bias", (rows,)
    yield "model.norm.weight", (width,)
    if not config.get("tie_word_embeddings"):
        yield "lm_head.weight", (words, width)


def byte_tokenizer() -> Config:
    """A tokenizer.json in which each byte is the token of its own number, but that "th" is one token."""
    shown = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    hidden = [byte for byte in range(256) if byte not in shown]
    tokens = [chr(byte if byte in shown else 256 + hidden.index(byte)) for byte in range(256)]
    vocabulary = {token: number for number, token in enumerate([*tokens, "th", *SPECIAL_TOKENS])}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": vocabulary[it], "content": it, "special": True, **flags} for it in SPECIAL_TOKENS],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": ["t h"]},
    }


def write_seeded(folder: Path, config: Config, chat_template: str | None = None) -> None:
    """The weights are float16, and scaled so that every layer matters to the result."""
    generator = np.random.default_rng(0)
    weights = {}
    for name, shape in weight_shapes(config):
        noise = generator.random(shape, np.float32) - 0.5
        scaled = noise * (4 / math.sqrt(shape[1])) if len(shape) == 2 else noise + name.endswith("norm.weight")
        weights[name] = scaled.astype(np.float16)
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    settings = {"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>", "chat_template": chat_template}
    for name, content in {"config": config, "tokenizer": byte_tokenizer(), "tokenizer_config": settings}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def read_weights(folder: Path) -> Iterator[tuple[str, Array]]:
    deserialize: Any = safetensors.deserialize  # It also reads bfloat16, which NumPy lacks.
    for name, tensor in deserialize((folder / "model.safetensors").read_bytes()):
        values = np.frombuffer(tensor["data"], {"BF16": "u2", "F16": "f2", "F32": "f4"}[tensor["dtype"]])
        if tensor["dtype"] == "BF16":
            values = (values.astype("u4") << 16).view("f4")
        yield name, values.astype("f4").reshape(tensor["shape"])


def llama3_divisors(config: Config) -> Array:
    """What Llama 3's scaling divides each rotary frequency by."""
    scaling, width = config["rope_scaling"], head_width(config)
    turns = scaling["original_max_position_embeddings"] / (2 * math.pi)
    turns /= config["rope_theta"] ** (np.arange(0, width, 2) / width)
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return (1 / (kept + (1 - kept) / scaling["factor"])).astype("f4")


def add_vocabulary(writer: Any, folder: Path, size: int, pattern: str) -> None:
    tokenizer, settings = (json.loads((folder / f"tokenizer{it}.json").read_bytes()) for it in ("", "_config"))
    tokens, kinds = [f"[PAD{number}]" for number in range(size)], size * [gguf.TokenType.UNUSED]
    for token, number in tokenizer["model"]["vocab"].items():
        tokens[number], kinds[number] = token, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pattern)
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([it if isinstance(it, str) else " ".join(it) for it in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(tokens.index(settings["bos_token"]))
    writer.add_eos_token_id(tokens.index(settings["eos_token"]))
    writer.add_add_bos_token(False)
    if settings.get("chat_template"):
        writer.add_chat_template(settings["chat_template"])


def write_gguf(folder: Path, path: Path, kind: str = "F32", pattern: str = "gpt-2", **fields: Any) -> None:
    """Every matrix has the type `kind`. `pattern` names how the byte-level tokenizer splits words."""
    config = json.loads((folder / "config.json").read_bytes())
    family, layers = config["model_type"], config["num_hidden_layers"]
    writer = gguf.GGUFWriter(path, family)
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_width(config))
    writer.add_value_length(head_width(config))
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    add_vocabulary(writer, folder, config["vocab_size"], pattern)
    for key, value in fields.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    if config.get("rope_scaling"):
        writer.add_tensor("rope_freqs.weight", llama3_divisors(config))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], layers)
    for name, values in read_weights(folder):
        if family == "llama" and ("q_proj" in name or "k_proj" in name):
            # The two halves of each head are interleaved.
            values = (
                values.reshape(-1, 2, head_width(config) // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
            )
        stored = gguf.GGMLQuantizationType[kind if values.ndim == 2 else "F32"]
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), gguf.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
