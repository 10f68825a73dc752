"""Small tokenizers in the styles of well-known models, which the `tokenizers` package trains."""
# ruff: noqa: RUF001

import base64
import json
import struct

from comparison import SENTENCES
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
# The last scripts are left out, so that some characters are unknown.
CORPUS = SENTENCES[:4] * 3 + SENTENCES[-3:] * 2


def character_map(replacements):
    """SentencePiece's precompiled map. Each node of its trie gets a block of 256 units."""
    units, strings = [256 << 10] + [0] * 511, b""
    for key, replacement in replacements.items():
        block = 256
        for byte in key.encode():
            unit = block ^ byte
            if not units[unit]:
                units[unit] = (unit ^ len(units)) << 10 | byte
                units += [0] * 256
            block = unit ^ units[unit] >> 10
        units[unit] |= 0x100
        units[block] = 1 << 31 | len(strings)
        strings += replacement.encode() + b"\0"
    return struct.pack(f"<{1 + len(units)}I", 4 * len(units), *units) + strings


CHARACTER_MAP = character_map(
    {"\n": " ", "\r": " ", "\u00a0": " ", "\x04": "", "ﬁ": "fi", "e\u0301": "é", "Ａ": "A", "½": "1/2", "ｶﾞ": "ガ"}
)


def assemble(model, trainer, corpus, **parts):
    tokenizer = Tokenizer(model)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    trainer.show_progress = False
    tokenizer.train_from_iterator(corpus, trainer)
    return json.loads(tokenizer.to_str())


def template(single, pair, *special_tokens):
    return processors.TemplateProcessing(single, pair, [(token, id) for id, token in enumerate(special_tokens)])


def byte_level(corpus, size, splitters, ignore_merges=False, **parts):
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet)
    model = models.BPE(ignore_merges=ignore_merges)
    splitter = pre_tokenizers.Sequence(splitters)
    return assemble(model, trainer, corpus, pre_tokenizer=splitter, decoder=decoders.ByteLevel(), **parts)


def gpt2(corpus=CORPUS, size=500):
    return byte_level(corpus, size, [pre_tokenizers.ByteLevel(add_prefix_space=False)])


def smollm(corpus=CORPUS, size=500):
    return byte_level(corpus, size, [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)])


def roberta(corpus=CORPUS, size=500):
    processor = processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    return byte_level(corpus, size, [pre_tokenizers.ByteLevel(add_prefix_space=True)], post_processor=processor)


def splitters_for(words):
    return [pre_tokenizers.Split(Regex(words), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]


def llama3(corpus=CORPUS, size=500):
    processor = processors.Sequence([processors.ByteLevel(), template("<s> $A", "<s> $A <s> $B", "<s>")])
    description = byte_level(corpus, size, splitters_for(LLAMA3_WORDS), ignore_merges=True, post_processor=processor)
    del description["model"]["merges"][-60:]  # Their tokens can then be found only as whole words.
    return description


def qwen2(corpus=CORPUS, size=500):
    return byte_level(corpus, size, splitters_for(LLAMA3_WORDS.replace("{1,3}", "")), normalizer=normalizers.NFC())


def mistral(corpus=CORPUS, size=600):
    """It merges across words, and spells unknown characters in bytes."""
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    description = assemble(
        models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True),
        trainers.BpeTrainer(vocab_size=size, special_tokens=["<s>", "</s>", "<unk>", *BYTE_TOKENS], limit_alphabet=150),
        corpus,
        pre_tokenizer=pre_tokenizers.Metaspace(prepend_scheme="first"),
        post_processor=template("<s> $A", "<s> $A <s> $B", "<s>"),
        decoder=decoders.Sequence(steps),
    )
    description["pre_tokenizer"]["split"] = False
    del description["added_tokens"][3:]
    return description


def llama2(corpus=CORPUS, size=600):
    steps = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    return mistral(corpus, size) | {"normalizer": {"type": "Sequence", "normalizers": steps}, "pre_tokenizer": None}


def clip(corpus=CORPUS, size=400):
    return assemble(
        models.BPE(unk_token="<unk>"),
        trainers.BpeTrainer(
            vocab_size=size, special_tokens=["<unk>"], end_of_word_suffix="</w>", continuing_subword_prefix="##"
        ),
        corpus,
        pre_tokenizer=pre_tokenizers.Whitespace(),
        decoder=decoders.BPEDecoder(),
    )


def bert(corpus=CORPUS, size=400):
    return assemble(
        models.WordPiece(max_input_chars_per_word=10),
        trainers.WordPieceTrainer(vocab_size=size, special_tokens=["[CLS]", "[SEP]", "[UNK]", "[PAD]"]),
        corpus,
        normalizer=normalizers.BertNormalizer(),
        pre_tokenizer=pre_tokenizers.BertPreTokenizer(),
        post_processor=processors.BertProcessing(("[SEP]", 1), ("[CLS]", 0)),
        decoder=decoders.WordPiece(),
    )


def t5(corpus=CORPUS, size=300):
    description = assemble(
        models.Unigram(),
        trainers.UnigramTrainer(vocab_size=size, special_tokens=["</s>", "<pad>", "<unk>"], unk_token="<unk>"),
        corpus,
        pre_tokenizer=pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]),
        post_processor=template("$A </s>", "$A </s> $B:1 </s>:1", "</s>"),
        decoder=decoders.Metaspace(),
    )
    normalizer = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(CHARACTER_MAP).decode()}
    return description | {"normalizer": normalizer}


def unigram_with_bytes(corpus=CORPUS, size=300):
    description = t5(corpus, size)
    description["model"]["vocab"] += [[token, -20.0] for token in BYTE_TOKENS[:0xF0]]
    description["model"]["byte_fallback"] = True
    return description


def word_level(corpus=CORPUS, size=100):
    trainer = trainers.WordLevelTrainer(vocab_size=size, special_tokens=["<unk>"])
    return assemble(models.WordLevel(unk_token="<unk>"), trainer, corpus, pre_tokenizer=pre_tokenizers.Whitespace())


ALL = [gpt2, smollm, roberta, llama3, qwen2, mistral, llama2, clip, bert, t5, unigram_with_bytes, word_level]
