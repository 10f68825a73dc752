"""What the tests of the llama program share. Its path is the first argument of the test."""

import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).parents[3]
LLAMA = str(Path(sys.argv.pop(1)).resolve())
sys.path.append(str(ROOT / "bench"))
try:
    import llama_files
except ImportError as error:
    print(f"Skipped: {error}. `.ci/run test` installs it.")
    sys.exit(77)

SIZES = {"vocab_size": 288, "max_position_embeddings": 700, "num_hidden_layers": 2, "hidden_size": 64}
SIZES |= {"intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2, "eos_token_id": 259}
SCALING = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SCALING |= {"original_max_position_embeddings": 48}
LLAMA3 = {**SIZES, "model_type": "llama", "rms_norm_eps": 1e-5, "rope_theta": 500.0, "rope_scaling": SCALING}
LLAMA3 |= {"tie_word_embeddings": True}
QWEN2 = {**SIZES, "model_type": "qwen2", "rms_norm_eps": 1e-2, "rope_theta": 1e6, "tie_word_embeddings": False}
BIASED = {**QWEN2, "model_type": "llama", "attention_bias": True, "mlp_bias": True, "head_dim": 8}
MODELS = {"llama3": LLAMA3, "qwen2": QWEN2, "biased": BIASED}
VERSE = "a grey sea, naïve 日本\n"  # With no "th", its tokens are its bytes.


class LlamaCase(unittest.TestCase):
    """Runs the program on the CPU, in a folder of its own."""

    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        (self.folder / "verse.txt").write_text(VERSE * 5, encoding="utf-8")

    def write_model(self, config, kind="F32", template=None, **fields):
        """As the folder "tiny", and as "tiny.gguf"."""
        llama_files.write_seeded(self.folder / "tiny", config, template)
        llama_files.write_gguf(self.folder / "tiny", self.folder / "tiny.gguf", kind, **fields)

    def llama(self, command, *arguments, model="tiny", typed=b"", status=0):
        """Returns the output, or the errors of a run that is to fail."""
        words = [word if isinstance(word, bytes) else str(word) for word in ("--model", model, *arguments)]
        finished = subprocess.run(
            [LLAMA, command, "--device", "cpu", *words], cwd=self.folder, input=typed, capture_output=True, check=False
        )
        self.assertEqual(finished.returncode, status, finished.stderr)
        return (finished.stderr if status else finished.stdout).decode()

    def ids(self, prompt, count, *arguments, model="tiny"):
        output = self.llama("generate", "--ids", "--tokens", count, "--prompt", prompt, *arguments, model=model)
        return [int(line) for line in output.split()]

    def perplexity(self, *arguments, model="tiny", text="verse.txt"):
        return float(re.match(r"perplexity (\S+),", self.llama("perplexity", text, *arguments, model=model))[1])
