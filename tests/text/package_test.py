"""package_test.py TEXT_ANSWERS: checks wick::text against the `tokenizers` package, on small tokenizers made here."""

import itertools
import json
import struct
import tempfile
import unittest
from pathlib import Path

from comparison import SENTENCES, Comparison, code_point_texts, mixed_texts

# isort: split
import parts
import styles

STYLES = {style.__name__: style() for style in styles.ALL}


def added_token(content, **flags):
    unset = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"id": 0, "content": content, **unset, **flags}


class Parts(Comparison):
    def test_styles_of_models(self):
        for name, description in STYLES.items():
            with self.subTest(name):
                self.check_everything(self.load(json.dumps(description)), 60)

    def test_normalizers(self):
        for part in parts.NORMALIZERS:
            with self.subTest(part["type"]):
                description = parts.revealing(normalizer=part, pre_tokenizer=parts.metaspace("first"))
                self.check_encoding(self.load(description), mixed_texts(60))

    def test_pre_tokenizers(self):
        for part in parts.PRE_TOKENIZERS:
            with self.subTest(part):
                description = parts.revealing(pre_tokenizer=part, added_tokens=[added_token("<a>")])
                self.check_encoding(self.load(description), mixed_texts(60, ["<a>"]))

    def test_characters_on_which_versions_of_unicode_differ(self):
        starts = [0x880, 0x1AB0, 0x1C80, 0x2E40, 0xA7C0, 0x10D40, 0x11380, 0x11930, 0x16EA0, 0x1CCD0, 0x1E030, 0x2EBE0]
        texts = list(code_point_texts((start + i for start in starts for i in range(64)), "a{}\u0334 1{}."))
        for kind, some in ("normalizer", parts.UNICODE_NORMALIZERS), ("pre_tokenizer", parts.UNICODE_PRE_TOKENIZERS):
            for part in some:
                with self.subTest(part):
                    self.check_encoding(self.load(parts.revealing(**{kind: part})), texts)

    def test_decoders(self):
        replace = {"type": "Replace", "pattern": {"Regex": "e ?"}, "content": "E"}
        strip, fuse = {"type": "Strip", "content": "a", "start": 2, "stop": 0}, {"type": "Fuse"}
        ctc = {"type": "CTC", "pad_token": "a", "word_delimiter_token": "e", "cleanup": True}
        word_piece = {"type": "WordPiece", "prefix": "a", "cleanup": False}
        for steps in [], [ctc], [word_piece], [strip], [fuse, strip], [fuse, replace], [parts.metaspace("never")]:
            with self.subTest(steps):
                reference = self.load(json.dumps(STYLES["t5"] | {"decoder": {"type": "Sequence", "decoders": steps}}))
                self.check_decoding(reference, self.check_encoding(reference, mixed_texts(30, ["aaaa"])))

    def test_added_tokens(self):
        names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
        for style, values in itertools.product(["bert", "mistral"], itertools.product([False, True], repeat=5)):
            flags = dict(zip(names, values, strict=True))
            tokens = [added_token("Él", **flags), added_token("Éléa", **flags), added_token("a b"), added_token("é")]
            description = STYLES[style] | {"added_tokens": STYLES[style]["added_tokens"] + tokens}
            with self.subTest(style, **flags):
                reference = self.load(json.dumps(description))
                reference.encode_special_tokens = flags["special"] and flags["rstrip"]
                self.check_encoding(reference, mixed_texts(25, ["Él", " él ", "Éléa", " Él  ", "a b"]))


class Rows(Comparison):
    FIRSTS = ("", "a b c", SENTENCES[0], "a b c d e f", "a b c d e f")
    SECONDS = ("a", SENTENCES[1], "a", "a b c d e f", "a b c d e f g")

    def test_batches_and_pairs(self):
        for name, adds in itertools.product(["gpt2", "roberta", "llama3", "bert", "t5"], [True, False]):
            with self.subTest(name, adds=adds):
                reference = self.load(json.dumps(STYLES[name]))
                reference.enable_padding(pad_id=reference.token_to_id("[PAD]") or reference.token_to_id("<pad>") or 0)
                self.check_rows(reference, self.FIRSTS, add_special_tokens=adds)
                self.check_rows(reference, self.FIRSTS, self.SECONDS, add_special_tokens=adds)

    def test_saved_truncation_and_padding_apply_only_when_asked_for(self):
        plain = self.load(json.dumps(STYLES["bert"]))
        for side, length, multiple in itertools.product(["left", "right"], [None, 13], [None, 8]):
            reference = self.load(plain.to_str())
            reference.enable_truncation(12 if multiple is None else 11 + (side == "left"), direction=side)
            reference.enable_padding(
                direction=side, pad_id=3, pad_type_id=2, length=length, pad_to_multiple_of=multiple
            )
            self.load(reference.to_str())
            self.check_encoding(plain, self.FIRSTS)
            self.check_rows(reference, self.FIRSTS, truncation=True, padding=True)
            self.check_rows(reference, self.FIRSTS, self.SECONDS, truncation=True, padding=True)
            self.assertEqual(self.ask(text="a", padding=True), reference.encode("a").ids)

    def test_cuts_only_the_text_that_the_file_names(self):
        reference = self.load(json.dumps(STYLES["bert"]))
        for strategy in "only_first", "only_second":
            reference.enable_truncation(12, strategy=strategy)
            self.load(reference.to_str())
            self.check_rows(reference, ["a b c d e f"], ["a b c d e f g"], truncation=True)


def gguf_value(value):
    """The number of a value's type, and its bytes."""
    if isinstance(value, list | bytes):
        items = [(0, bytes([item])) if isinstance(value, bytes) else gguf_value(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(content for _, content in items)
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    number, form = {bool: (7, "<?"), int: (5, "<i"), float: (6, "<f")}[type(value)]
    return number, struct.pack(form, value)


class Gguf(Comparison):
    def load_gguf(self, description, respell=str, **fields):
        """Gives wick the vocabulary as GGUF. Returns any error, and the package's tokenizer."""
        reference = self.load(json.dumps(description))
        tokens = [reference.id_to_token(id) for id in range(reference.get_vocab_size())]
        special = {token["content"] for token in description["added_tokens"]}
        fields = {
            "tokens": [token if token in special else respell(token) for token in tokens],
            "token_type": [3 if token in special else 6 if token in styles.BYTE_TOKENS else 1 for token in tokens],
            "merges": [" ".join(merge) for merge in description["model"].get("merges", [["a", "b"]])],
            **fields,
        }
        content = struct.pack("<4sIQQ", b"GGUF", 3, 0, len(fields))
        for key, value in fields.items():
            number, stored = gguf_value(value)
            content += gguf_value(f"tokenizer.ggml.{key}")[1] + struct.pack("<I", number) + stored
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "model.gguf").write_bytes(content + bytes(-len(content) % 32))
            return self.ask(path=folder), reference

    def check_gguf(self, description, **fields):
        error, reference = self.load_gguf(description, **fields)
        self.assertIsNone(error)
        self.check_everything(reference, 60)

    def test_byte_level_families(self):
        for style, name in ("gpt2", "gpt-2"), ("smollm", "smollm"), ("llama3", "llama-bpe"), ("qwen2", "qwen2"):
            with self.subTest(name):
                self.check_gguf(STYLES[style], model="gpt2", pre=name, bos_token_id=0)

    def test_merges_by_score(self):
        """The package needs the merges listed, as `transformers` lists them when it converts such a vocabulary."""
        model = STYLES["llama2"]["model"]
        vocabulary = model["vocab"]
        cuts = [[token[:i], token[i:]] for token in sorted(vocabulary, key=vocabulary.get) for i in range(len(token))]
        merges = [[left, right] for left, right in cuts if left in vocabulary and right in vocabulary]
        description = STYLES["llama2"] | {"model": model | {"merges": merges}}
        scores = [-float(id) for id in range(len(vocabulary))]
        self.check_gguf(description, model="llama", scores=scores, bos_token_id=0, unknown_token_id=2)

    def test_word_piece(self):
        description = styles.bert(SENTENCES[:4])  # GGUF cannot spell a piece that starts with "▁".
        description["model"]["max_input_chars_per_word"] = 100
        fields = {"model": "bert", "bos_token_id": 0, "seperator_token_id": 1, "unknown_token_id": 2}
        self.check_gguf(description, respell=lambda t: t[2:] if t.startswith("##") else "▁" + t, **fields)

    def test_unigram(self):
        rounded = [[token, round(score * 64) / 64] for token, score in STYLES["t5"]["model"]["vocab"]]
        self.check_gguf(
            STYLES["t5"] | {"model": STYLES["t5"]["model"] | {"vocab": rounded}},
            model="t5",
            scores=[score for _, score in rounded],
            precompiled_charsmap=styles.CHARACTER_MAP,
            add_space_prefix=True,
            remove_extra_whitespaces=True,
            eos_token_id=0,
        )

    def test_refuses_by_name(self):
        for words, fields in {
            'pre is "chameleon"': {"model": "gpt2", "pre": "chameleon"},
            "no tokenizer.ggml.pre": {"model": "gpt2"},
            'model is "rwkv"': {"model": "rwkv"},
            "scores has 1 entries": {"model": "llama", "scores": [0.0]},
            "eos_token_id is 9999": {"model": "gpt2", "pre": "gpt-2", "eos_token_id": 9999},
            "tokenizer.ggml.merges": {"model": "gpt2", "pre": "gpt-2", "merges": [1]},
        }.items():
            self.assertIn(words, self.load_gguf(STYLES["gpt2"], **fields)[0]["error"])


if __name__ == "__main__":
    unittest.main()
