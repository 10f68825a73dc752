"""Each normalizer and pre-tokenizer, in a tokenizer whose ids show exactly what the part did."""
# ruff: noqa: RUF001

import base64
import json

from styles import BYTE_TOKENS, CHARACTER_MAP

BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
EXPRESSIONS = [
    r" ?[^(\s|[.,!?…。，、।۔،])]+",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t)?",
    r"[一-龥\u3040-\u30ff]+|\p{Han}|[\p{P}\p{S}]+",
    r"\d{1,3}(?=(?:\d{3})*\b)",
    r"\w+|\B\W|[^\S\n]\P{L}",
    r"^\s*|\s+$",
    r"a*",
]


def split(pattern, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}


def metaspace(scheme, cuts=True):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": cuts}


def bert_normalizer(clean_text, chinese, strip_accents, lowercase):
    flags = {"clean_text": clean_text, "handle_chinese_chars": chinese, "strip_accents": strip_accents}
    return {"type": "BertNormalizer", **flags, "lowercase": lowercase}


# These parts have facts about characters.
UNICODE_NORMALIZERS = [
    *({"type": name} for name in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt")),
    bert_normalizer(True, True, None, True),
]
UNICODE_PRE_TOKENIZERS = [
    *({"type": name} for name in ("BertPreTokenizer", "Whitespace")),
    {"type": "Digits", "individual_digits": True},
    {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True},
]
NORMALIZERS = [
    *UNICODE_NORMALIZERS,
    bert_normalizer(False, True, True, False),
    bert_normalizer(True, False, False, True),
    *({"type": "Strip", "strip_left": left, "strip_right": right} for left, right in [(True, False), (False, True)]),
    {"type": "Prepend", "prepend": "é"},
    {"type": "Replace", "pattern": {"String": "a"}, "content": ""},
    {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "_"},
    {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(CHARACTER_MAP).decode()},
    {"type": "ByteLevel"},
]
PRE_TOKENIZERS = [
    *UNICODE_PRE_TOKENIZERS,
    {"type": "WhitespaceSplit"},
    {"type": "Digits", "individual_digits": False},
    {"type": "CharDelimiterSplit", "delimiter": "a"},
    {"type": "FixedLength", "length": 3},
    *({"type": "Punctuation", "behavior": behavior} for behavior in BEHAVIORS),
    *(split({"String": " "}, behavior, invert) for behavior in BEHAVIORS for invert in (False, True)),
    *(split({"Regex": expression}) for expression in EXPRESSIONS),
    *(metaspace(scheme, cuts) for scheme in ("always", "first", "never") for cuts in (False, True)),
    {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace("first")]},
]


def revealing(**parts):
    """Its tokens are the bytes of each word, and then a mark for the word's end."""
    vocabulary = {token: id for id, token in enumerate(BYTE_TOKENS)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": True, "end_of_word_suffix": "\x01"}
    return json.dumps({"model": model, **parts})
