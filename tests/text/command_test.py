"""command_test.py WICK: checks `wick tokenize`."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = sys.argv.pop(1)
TOKENS = [*(f"<0x{byte:02X}>" for byte in range(256)), "a", "aa", "<s>", "</s>"]
TOKENIZER = {
    "added_tokens": [{"content": token, "special": True} for token in TOKENS[-2:]],
    "model": {"vocab": {token: id for id, token in enumerate(TOKENS)}, "merges": ["a a"], "byte_fallback": True},
    "post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 258], "sep": ["</s>", 259]},
    "decoder": {"type": "ByteFallback"},
}


class Tokenize(unittest.TestCase):
    def run_on(self, given, *flags):
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "tokenizer.json").write_text(json.dumps(TOKENIZER))
            return subprocess.run([PROGRAM, "tokenize", folder, *flags], input=given, capture_output=True, check=False)

    def assert_prints(self, expected, given, *flags):
        result = self.run_on(given, *flags)
        self.assertEqual((result.returncode, result.stdout, result.stderr), (0, expected, b""))

    def assert_refuses(self, words, given, *flags):
        result = self.run_on(given, *flags)
        self.assertEqual((result.returncode, result.stdout), (1, b""))
        self.assertIn(words, result.stderr.decode())

    def test_all_of_the_input_is_one_text(self):
        self.assert_prints(b"258 257 256 13 10 0 10 259\n", b"aaa\r\n\0\n")
        self.assert_prints(b"258 259\n", b"")
        self.assert_prints(b"\n", b"", "--no-special")

    def test_decodes_and_adds_nothing(self):
        self.assert_prints("<s>aaé\0</s>".encode(), b"258 257 195 169 0 259\n", "--decode")
        self.assert_prints(b"aaa", b"\xef\xbb\xbf258\r\n257\t 256", "--decode", "--no-special")
        self.assert_prints(b"", b"\n", "--decode")

    def test_says_what_is_wrong_with_the_input(self):
        self.assert_refuses("not UTF-8 at byte 3", b"caf\xe9")
        self.assert_refuses("no token has the id 260", b"1 260", "--decode")
        self.assert_refuses("no token has the id -1", b"-1", "--decode")
        for word in "1.5", "a", "99999999999999999999":
            self.assert_refuses(f'word 2 of the input is "{word}"', f"1 {word}".encode(), "--decode")


if __name__ == "__main__":
    unittest.main()
