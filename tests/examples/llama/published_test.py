"""published_test.py LLAMA: that program against `transformers`, PEFT and llama.cpp.

It needs PyTorch, transformers and peft. The tests of SmolLM2 also need a folder in LLAMA_MODEL, or
`scripts/get_weights.sh HuggingFaceTB/SmolLM2-135M-Instruct`. That of perplexity needs llama.cpp's programs on PATH, and
that of the other chat templates needs the trl package, which holds their published texts.
"""

import importlib.util
import math
import os
import re
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

from llama_case import LLAMA3, MODELS, QWEN2, ROOT, VERSE, LlamaCase, llama_files

try:
    import peft
    import torch
    import transformers
except ImportError as error:
    print(f"Skipped: {error}")
    sys.exit(77)

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
SMOLLM2 = Path(os.environ.get("LLAMA_MODEL") or CACHE / "wick/models/HuggingFaceTB/SmolLM2-135M-Instruct")
TRL = importlib.util.find_spec("trl")
TEMPLATES = "smollm2 qwen2 qwen2_base qwen2_5 qwen2_5_v2 qwen2_5_base llama3 llama3_1 llama3_1_v2 llama3_2 tinyllama"
TOKENS = torch.tensor([list((VERSE * 5).encode())])


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def greedy(model, tokens, count):
    return model.generate(input_ids=tokens, max_new_tokens=count, do_sample=False)[0, tokens.size(1) :].tolist()


class Seeded(LlamaCase):
    def assert_agrees(self, reference, *flags):
        half = TOKENS.size(1) // 2
        loss = torch.nn.functional.cross_entropy(reference(TOKENS).logits[0, half:-1], TOKENS[0, half + 1 :]).item()
        for model in ("tiny", "tiny.gguf"):
            self.assertAlmostEqual(math.log(self.perplexity(*flags, model=model)), loss, delta=5e-5)
            self.assertEqual(self.ids(VERSE * 5, 30, *flags, model=model), greedy(reference, TOKENS, 30))

    def test_each_family_agrees(self):
        for name, config in MODELS.items():
            with self.subTest(name):
                self.write_model(config)
                reference = load(self.folder / "tiny")
                self.assert_agrees(reference)
                reference.save_pretrained(self.folder / "tiny")  # Which spells the configuration in the newest way.
                self.assert_agrees(reference)

    def test_peft_reads_the_adapters(self):
        self.write_model(LLAMA3)
        for targets in ("q_proj,k_proj,down_proj", "layers.1.self_attn.k_proj,o_proj"):
            flags = ["--context", 32, "--steps", 5, "--lr", 0.01, "--rank", 3, "--alpha", 4.5, "--targets", targets]
            self.llama("finetune", "verse.txt", *flags, "--out", "tuned", model="tiny.gguf")
            tuned = peft.PeftModel.from_pretrained(load(self.folder / "tiny"), self.folder / "tuned")
            self.assertLess(self.perplexity("--adapters", "tuned"), 0.9 * self.perplexity())
            self.assert_agrees(tuned, "--adapters", "tuned")
            shutil.rmtree(self.folder / "tuned")

    def test_it_reads_the_adapters_of_peft(self):
        self.write_model(QWEN2)
        patterns = {"rank_pattern": {"k_proj": 2}, "alpha_pattern": {"^model.layers.0.mlp.up_proj": 1}}
        for settings in ({"lora_dropout": 0.5}, {"use_rslora": True}, patterns):
            config = peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False, **settings)
            tuned = peft.get_peft_model(load(self.folder / "tiny"), config).eval()
            tuned.save_pretrained(self.folder / "tuned")
            self.assert_agrees(tuned, "--adapters", "tuned")

    @unittest.skipUnless(TRL, "needs the trl package")
    def test_known_chat_templates_are_written_exactly(self):
        for name in TEMPLATES.split():
            template = (Path(TRL.origin).parent / f"chat_templates/{name}.jinja").read_text()
            self.write_model(QWEN2, template=template)
            tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(self.folder / "tiny")
            for system in ([], [" Be brief.\n"], [""]):
                flags = ["--show-prompt", "--tokens", 3, *(["--system", *system] if system else [])]
                questions = ["\u00a0 Why? \u3000", "Next"]
                output = self.llama("chat", *flags, typed="\n".join(questions).encode())
                messages = [{"role": "system", "content": text} for text in system]
                prompts = []
                for question in questions:
                    messages.append({"role": "user", "content": question})
                    prompts.append(tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))
                    self.assertEqual(output[: len(prompts[-1])], prompts[-1], name)
                    answer, start, rest = output.removeprefix(prompts[-1]).partition("\n" + prompts[0][:9])
                    messages.append({"role": "assistant", "content": answer})
                    output = start[1:] + rest


@unittest.skipUnless((SMOLLM2 / "model.safetensors").exists(), f"needs {SMOLLM2}")
class SmolLM2(LlamaCase):
    def test_greedy_tokens_are_equal(self):
        tokenizer, reference = transformers.AutoTokenizer.from_pretrained(SMOLLM2), load(SMOLLM2)
        prompt = "The fewest bytes move fastest, because"
        expected = greedy(reference, tokenizer(prompt, return_tensors="pt").input_ids, 50)
        self.assertEqual(len(expected), 50)
        self.assertEqual(self.ids(prompt, 50, model=SMOLLM2), expected)

        messages, output = [], ""
        for question in ("Name a colour.", "And another?"):
            messages.append({"role": "user", "content": question})
            tokens = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt").input_ids
            answer = tokenizer.decode(greedy(reference, tokens, 12), skip_special_tokens=True)
            messages.append({"role": "assistant", "content": answer})
            output += answer + "\n"
        self.assertEqual(
            self.llama("chat", "--tokens", 12, model=SMOLLM2, typed=b"Name a colour.\nAnd another?"), output
        )

    @unittest.skipUnless(shutil.which("llama-perplexity"), "needs llama.cpp")
    def test_perplexity_is_that_of_llama_cpp(self):
        def run(*command):
            finished = subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
            return (finished.stdout + finished.stderr).decode(errors="replace")

        llama_files.write_gguf(SMOLLM2, self.folder / "floats.gguf", pattern="smollm")
        (self.folder / "text.txt").write_text((ROOT / "CONTRIBUTING.md").read_text()[:4500])
        for kind in ("Q8_0", "Q4_0", "Q4_K_M"):
            run("llama-quantize", "floats.gguf", "model.gguf", kind)
            peer = run("llama-perplexity", "-m", "model.gguf", "-f", "text.txt", "-c", "512", "-b", "512")
            expected = float(re.search(r"Final estimate: PPL = (\S+)", peer)[1])
            found = self.perplexity(model="model.gguf", text="text.txt")
            print(f"{kind}: perplexity {found}, and {expected} in llama.cpp")
            self.assertAlmostEqual(found / expected, 1, delta=0.01)


if __name__ == "__main__":
    unittest.main()
