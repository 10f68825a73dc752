"""published_test.py TEXT_ANSWERS: checks wick::text against the `tokenizers` package, on published tokenizers and on
every code point. It downloads from the Hugging Face hub and takes several minutes, so CI does not run it."""

import json
import pydoc_data.topics
import unicodedata
import unittest

from comparison import SENTENCES, Comparison, code_point_texts, mixed_texts

# isort: split
import parts
import styles
from huggingface_hub import hf_hub_download

# One of each design is tried on every code point.
DISTINCT_MODELS = [
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-bert/bert-base-uncased",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
]
MODELS = [
    *DISTINCT_MODELS,
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "google/flan-t5-small",
    "FacebookAI/roberta-base",
    "openai/whisper-tiny",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
]
PROSE = list(pydoc_data.topics.topics.values())
# No version of Unicode has characters in the planes that are left out, except for private use.
USED_PLANES = [*range(0x34000), *range(0xE0000, 0xE0200)]


class Published(Comparison):
    def load_model(self, name):
        path = hf_hub_download(name, "tokenizer.json")
        self.assertIsNone(self.ask(path=path))
        reference = styles.Tokenizer.from_file(path)
        reference.no_truncation()
        reference.no_padding()
        return reference

    def check_texts(self, reference):
        self.check_everything(reference, 1000)
        self.check_encoding(reference, PROSE)
        self.check_encoding(reference, (c * n for c in " \n.-=a0é" for n in [*range(2, 70), 20_000]))

    def test_published_models(self):
        for name in MODELS:
            with self.subTest(name):
                reference = self.load_model(name)
                self.check_texts(reference)
                reference.enable_padding(
                    pad_id=self.ask(text="", add_special_tokens=False, padding=True, max_length=1)[0]
                )
                self.check_rows(reference, mixed_texts(20), mixed_texts(20)[::-1])

    def test_styles_that_are_trained_here(self):
        for style in styles.llama2, styles.mistral, styles.llama3, styles.qwen2:
            with self.subTest(style.__name__):
                self.check_texts(self.load(json.dumps(style(PROSE + SENTENCES * 5, 6000))))

    def test_every_code_point_in_published_models(self):
        for name in DISTINCT_MODELS:
            with self.subTest(name):
                reference = self.load_model(name)
                rows = self.check_encoding(reference, code_point_texts(range(0x110000), " a{}'s"))
                self.check_decoding(reference, rows[:256], stream=False)

    def test_code_points_in_each_part(self):
        """The frames show whether a character joins letters, digits and marks, and how it moves among accents."""
        for kind, some, frame in [
            ("normalizer", parts.UNICODE_NORMALIZERS, "a\u0345{}\u0334"),
            ("pre_tokenizer", parts.UNICODE_PRE_TOKENIZERS, "a{}1.{}"),
        ]:
            for part in some:
                with self.subTest(part):
                    self.check_encoding(
                        self.load(parts.revealing(**{kind: part})), code_point_texts(USED_PLANES, frame)
                    )

    def test_composing_every_character(self):
        texts = [unicodedata.normalize("NFD", text) for text in code_point_texts(USED_PLANES, "{}")]
        self.check_encoding(self.load(parts.revealing(normalizer={"type": "NFC"})), texts)

    def test_clusters_in_a_published_character_map(self):
        normalizer = json.loads(self.load_model("google-t5/t5-small").to_str())["normalizer"]
        texts = code_point_texts(range(0x10000), "\u00a0{}", "{}\u0301", "a{}")
        self.check_encoding(self.load(parts.revealing(normalizer=normalizer)), texts)


if __name__ == "__main__":
    unittest.main()
