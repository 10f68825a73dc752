"""The gpt2 program, named by GPT2, on a tiny model that it trains itself."""

import json
import os
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

VERSE = "the weather there is grey, naïve 日本\n"
MERGES = ["t h", "th e", "Ġ the", "e r", "a a", "aa aa"]
SHOWN = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
HIDDEN = [byte for byte in range(256) if byte not in SHOWN]
SPELLINGS = [chr(byte if byte in SHOWN else 256 + HIDDEN.index(byte)) for byte in range(256)]
TOKENS = [*SPELLINGS, *(merge.replace(" ", "") for merge in MERGES), "<|endoftext|>"]
VOCABULARY = {token: index for index, token in enumerate(TOKENS)}
CONFIG = {"model_type": "gpt2", "vocab_size": len(TOKENS), "n_positions": 48, "n_embd": 32, "n_layer": 1, "n_head": 2}
TRAIN = ["train", "--model", "tiny", "--from-scratch", "--batch", "4", "--lr", "0.01", "--dtype", "float32"]


def write_tiny_model(folder):
    """A model's folder with no weights, and a text for it."""
    (folder / "tiny").mkdir()
    (folder / "tiny/config.json").write_text(json.dumps(CONFIG))
    (folder / "tiny/vocab.json").write_text(json.dumps(VOCABULARY))
    (folder / "tiny/merges.txt").write_text("\n".join(["#version: 0.2", *MERGES]), encoding="utf-8")
    (folder / "verse.txt").write_text(VERSE * 200, encoding="utf-8")


class Commands(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        write_tiny_model(self.folder)

    def write(self, name, text, encoding="utf-8"):
        (self.folder / name).write_bytes(text.encode(encoding))

    def start(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([os.environ["GPT2"], *arguments], cwd=self.folder, encoding="utf-8", **pipes)

    def succeeds(self, *arguments):
        process = self.start(*arguments)
        output, errors = process.communicate()
        self.assertEqual(process.returncode, 0, errors)
        return output

    def refuses(self, words, *arguments):
        process = self.start(*arguments, "--device", "cpu")
        _, errors = process.communicate()
        self.assertIn(process.returncode, (1, 2))
        self.assertIn(words, errors)
        self.assertEqual(errors.count("\n"), 1, errors)

    def tokens_of(self, text, encoding="utf-8"):
        self.write("text.txt", text, encoding)
        return [TOKENS[int(line)] for line in self.succeeds("tokenize", "--model", "tiny", "text.txt").split()]

    def test_reads_the_vocabulary_and_the_merges(self):
        self.assertEqual(self.tokens_of("there  the<|endoftext|>"), ["the", "r", "e", "Ġ", "Ġthe", "<|endoftext|>"])

    def test_reads_text_as_people_save_it(self):
        expected = self.tokens_of("café\nthe")
        for encoding in ("utf-8-sig", "utf-16", "cp1252"):
            self.assertEqual(self.tokens_of("café\r\nthe", encoding), expected, encoding)
        for ending in ("é".encode()[:1], "café\n".encode("cp1252")):
            (self.folder / "mixed.txt").write_bytes(VERSE.encode() + ending)
            self.refuses("UTF-8 only up to its line 2", *TRAIN, "mixed.txt")

    def test_reads_the_single_tokenizer_file(self):
        expected = self.tokens_of(VERSE)
        (self.folder / "tiny/vocab.json").unlink()
        splitter = {"type": "ByteLevel", "add_prefix_space": False}
        for merges in (MERGES, [merge.split() for merge in MERGES]):
            model = {"vocab": VOCABULARY, "merges": merges}
            self.write("tiny/tokenizer.json", json.dumps({"model": model, "pre_tokenizer": splitter}))
            self.assertEqual(self.tokens_of(VERSE), expected)

    def test_refuses_a_tokenizer_that_would_give_other_tokens(self):
        train = [*TRAIN, "verse.txt"]
        for count in range(len(MERGES)):
            self.write("tiny/merges.txt", "\n".join(MERGES[:count]))
            self.refuses(f"none of its {count} merges makes", *train)
        self.write("tiny/merges.txt", "\n".join(reversed(MERGES)))
        self.refuses("no earlier merge", *train)
        self.write("tiny/merges.txt", "\n".join(MERGES))
        self.write("tiny/vocab.json", json.dumps({**VOCABULARY, "th": 0}))
        self.refuses("both have the id 0", *train)
        self.write("tiny/vocab.json", json.dumps({**VOCABULARY, "<pad>": len(TOKENS)}))
        self.assertEqual(self.tokens_of("the"), ["the"])

    def test_learns_a_text_and_recites_it(self):
        self.succeeds(*TRAIN, "--steps", "150", "--out", "tuned", "verse.txt")
        generate = ["generate", "--model", "tuned", "--tokens", "35"]
        self.assertIn(VERSE, self.succeeds(*generate, "the weather"))
        drawn = [self.succeeds(*generate, "--temperature", "0.9", "--top-k", "1", "the weather") for _ in range(2)]
        self.assertIn(VERSE, drawn[0])
        self.assertEqual(drawn[0], drawn[1])
        self.assertIn(VERSE, self.succeeds(*generate, "--temperature", "1e-44", "the weather"))
        self.refuses("the prompt has 48 tokens", *generate, "x" * 48)

    def test_an_interrupted_run_resumes_to_the_same_weights(self):
        train = [*TRAIN, "--device", "cpu", "--steps", "400", "--dropout", "0.1", "--report-every", "1", "verse.txt"]
        self.succeeds(*train, "--out", "whole")
        train += ["--out", "resumed", "--checkpoint", "run.safetensors"]
        process = self.start(*train)
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        self.assertNotIn("step 400", process.communicate()[0])
        self.assertIn("Resuming after step", self.succeeds(*train))
        whole, resumed = ((self.folder / name / "model.safetensors").read_bytes() for name in ("whole", "resumed"))
        self.assertEqual(whole, resumed)

    def test_a_run_that_diverges_saves_nothing(self):
        self.succeeds(*TRAIN, "--steps", "1", "--out", "broken", "verse.txt")
        weights = self.folder / "broken/model.safetensors"
        weights.write_bytes(weights.read_bytes()[:-256] + b"\xff" * 256)
        train = ["train", "--model", "broken", "--out", "tuned", "--checkpoint", "run.safetensors", "verse.txt"]
        self.refuses("no longer finite", *train, "--save-every", "1", "--report-every", "50")
        self.assertFalse((self.folder / "tuned/model.safetensors").exists())
        self.assertNotIn(b"exp_avg", (self.folder / "run.safetensors").read_bytes())

    def test_says_what_is_wrong_in_one_sentence(self):
        self.refuses("get_weights.sh", "generate", "--model", "nobody/nothing")
        self.refuses("tiny", "generate", "--model", "tiny", "--tokens", "5")
        self.refuses("absent.txt", *TRAIN, "absent.txt")
        self.refuses("only 48 positions", *TRAIN, "--context", "49", "verse.txt")
        self.write("short.txt", "")
        self.refuses("has 0 tokens", *TRAIN, "short.txt")
        self.write("binary.txt", "\0\1")
        self.refuses("not text", *TRAIN, "binary.txt")
        self.write("tiny/config.json", json.dumps({**CONFIG, "n_head": 5}))
        self.refuses("n_head is 5", "generate", "--model", "tiny", "--tokens", "5")
        self.write("tiny/config.json", "<html>")
        self.refuses("config.json", "generate", "--model", "tiny", "--tokens", "5")


if __name__ == "__main__":
    unittest.main()
