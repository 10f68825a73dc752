"""commands_test.py LLAMA: that program on tiny seeded models, beside the same model in NumPy."""

import json
import re
import unittest

from llama_case import LLAMA3, MODELS, QWEN2, VERSE, LlamaCase, llama_files

np, gguf = llama_files.np, llama_files.gguf

TURNS = (
    "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
CHATML = (
    "{% for message in messages %}{% if loop.first and messages[0]['role'] != 'system' %}"
    "{{ '<|im_start|>system\nBe brief.<|im_end|>\n' }}{% endif %}" + TURNS
)


def reference_logits(config, weights, tokens):
    def project(x, name):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * weights[f"{name}.weight"]

    width, count = llama_files.head_width(config), len(tokens)
    frequencies = config["rope_theta"] ** (-np.arange(0, width, 2) / width)
    frequencies /= llama_files.llama3_divisors(config) if "rope_scaling" in config else 1
    turns = np.exp(1j * np.outer(np.arange(count), frequencies))

    def heads(x, name):
        x = project(x, name).reshape(count, -1, width).swapaxes(0, 1)
        return x.repeat(config["num_attention_heads"] // len(x), 0)

    def turned(x):
        return (x[..., : width // 2] + 1j * x[..., width // 2 :]) * turns

    x = weights["model.embed_tokens.weight"][tokens].astype("f8")
    for layer in (f"model.layers.{number}" for number in range(config["num_hidden_layers"])):
        q, k, v = (heads(norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn.{it}_proj") for it in "qkv")
        shares = np.tril(np.exp((turned(q) @ turned(k).conj().swapaxes(1, 2)).real / width**0.5))
        mixed = shares @ v / shares.sum(-1, keepdims=True)
        x += project(mixed.swapaxes(0, 1).reshape(count, -1), f"{layer}.self_attn.o_proj")
        gate, up = (
            project(norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp.{it}_proj") for it in ("gate", "up")
        )
        x += project(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    return project(norm(x, "model.norm"), "model.embed_tokens" if config["tie_word_embeddings"] else "lm_head")


class Commands(LlamaCase):
    def weights(self, kind="F32"):
        kind = gguf.GGMLQuantizationType[kind]
        weights = llama_files.read_weights(self.folder / "tiny")
        return {name: gguf.dequantize(gguf.quantize(it, kind), kind) if it.ndim == 2 else it for name, it in weights}

    def reference_perplexity(self, config, kind="F32"):
        """Of two windows of 60 tokens."""
        losses = []
        for window in np.reshape(list((VERSE * 5).encode())[:120], (2, 60)):
            logits = reference_logits(config, self.weights(kind), window)[30:-1]
            losses += list(np.log(np.exp(logits).sum(1)) - logits[np.arange(29), window[31:]])
        return np.exp(np.mean(losses))

    def test_each_family_computes_the_reference_from_both_kinds_of_file(self):
        prompt = VERSE * 21  # More than is read at once.
        for name, config in MODELS.items():
            self.write_model(config)
            for model in ("tiny", "tiny.gguf"):
                with self.subTest(name=name, model=model):
                    found = self.perplexity("--context", 60, model=model)
                    self.assertAlmostEqual(found / self.reference_perplexity(config), 1, delta=1e-4)
            ids = self.ids(prompt, 8)
            logits = reference_logits(config, self.weights(), [*prompt.encode(), *ids[:-1]])
            self.assertEqual(ids, list(logits[-len(ids) :].argmax(1)))

    def test_quantised_weights_come_from_a_file_or_are_made_while_loading(self):
        for kind in ("Q8_0", "Q4_0"):
            self.write_model(LLAMA3, kind)
            found = self.perplexity("--context", 60, model="tiny.gguf")
            self.assertAlmostEqual(found / self.reference_perplexity(LLAMA3, kind), 1, delta=0.01)
            self.assertAlmostEqual(self.perplexity("--context", 60, "--quantize", kind.lower()) / found, 1, delta=1e-3)

    def test_fine_tuning_learns_a_text_over_quantised_weights(self):
        self.write_model(QWEN2, "Q4_0")
        flags = ["verse.txt", "--context", 27, "--batch", 2, "--steps", 60, "--lr", 0.02, "--out", "new/tuned"]
        losses = re.findall(r"loss (\S+)", self.llama("finetune", *flags, model="tiny.gguf"))
        self.assertLess(float(losses[-1]), float(losses[0]) / 10)
        # The adapters fit the folder too, so the rows of both are in one order.
        for model, more in [("tiny.gguf", []), ("tiny", ["--quantize", "q4_0"])]:
            text = self.llama("generate", "a grey", "--tokens", 20, "--adapters", "new/tuned", *more, model=model)
            self.assertEqual(text, VERSE + "\n")

    def test_fine_tuning_replaces_only_the_adapters_that_it_continues(self):
        self.write_model(QWEN2)
        flags = ["finetune", "verse.txt", "--context", 8, "--steps", 1]
        saved = self.folder / "llama-adapters/adapter_model.safetensors"
        self.llama(*flags)
        first = saved.read_bytes()
        self.llama(*flags, "--adapters", "llama-adapters", "--out", "other")
        for more in (["--seed", 1], ["--adapters", "other"]):
            self.assertIn("has adapters already", self.llama(*flags, *more, status=1))
        self.assertEqual(saved.read_bytes(), first)
        self.llama(*flags, "--adapters", "./llama-adapters/")
        self.assertNotEqual(saved.read_bytes(), first)

    def test_a_chat_is_written_as_its_template_says(self):
        opening = "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
        for template, flags, system in [
            (CHATML, [], "<|im_start|>system\nBe brief.<|im_end|>\n"),
            (CHATML.replace("\n", "\\n"), ["--system", "Rhyme."], "<|im_start|>system\nRhyme.<|im_end|>\n"),
            ("{% for message in messages %}" + TURNS, [], ""),
        ]:
            self.write_model(QWEN2, template=template)
            for model in ("tiny", "tiny.gguf"):
                output = self.llama("chat", "--show-prompt", "--tokens", 4, *flags, model=model, typed=b"hi\r\n\nbye")
                start = system + opening
                answer = output.removeprefix(start).partition("\n" + start)[0]
                second = f"{start}{answer}<|im_end|>\n{opening.replace('hi', 'bye')}"
                # The cache of the first turn is used again, which must not change the second answer.
                continued = self.llama("generate", "--tokens", 4, "--prompt", second)
                ending = continued.removeprefix(re.sub(r"<\|im_\w+\|>", "", second))
                self.assertEqual(output, f"{start}{answer}\n{second}{ending}")

    def test_what_it_does_not_know_is_refused_by_name(self):
        self.write_model(QWEN2, template=CHATML.replace("assistant", "robot"))
        for model in ("tiny", "tiny.gguf"):
            self.assertIn("unknown chat template", self.llama("chat", model=model, status=1))
        for change, name in [
            ({"model_type": "gemma"}, '"gemma"'),
            ({"rope_scaling": {"type": "yarn", "factor": 4}}, '"yarn"'),
            ({"rope_parameters": {"rope_type": "dynamic"}}, '"dynamic"'),
            ({"hidden_act": "gelu"}, '"gelu"'),
            ({"use_sliding_window": True}, "use_sliding_window"),
            ({"num_key_value_heads": 3}, "3 key heads"),
            ({"num_hidden_layers": 1}, "model.layers.1.mlp.up_proj.weight"),
        ]:
            (self.folder / "tiny/config.json").write_text(json.dumps(QWEN2 | change))
            self.assertIn(name, self.llama("generate", "a", status=1))
        for key, value in [("qwen2.rope.scaling.type", "yarn"), ("qwen2.expert_count", 8)]:
            self.write_model(QWEN2, **{key: value})
            self.assertIn(f"{key} is {json.dumps(value)}", self.llama("generate", "a", model="tiny.gguf", status=1))
        self.assertIn("no chat template", self.llama("chat", status=1))
        whole = (self.folder / "tiny.gguf").read_bytes()
        for content, reason in [(whole.replace(b"qwen2", b"mamba"), '"mamba"'), (whole[:-100], "is cut off")]:
            (self.folder / "tiny.gguf").write_bytes(content)
            self.assertIn(reason, self.llama("generate", "a", model="tiny.gguf", status=1))

    def test_results_that_are_not_finite_are_an_error(self):
        self.write_model(QWEN2, "Q4_0", CHATML)
        weights = {it.name: it for it in gguf.GGUFReader(self.folder / "tiny.gguf").tensors}
        whole = (self.folder / "tiny.gguf").read_bytes()
        for name in ("blk.0.ffn_up.weight", "output.weight"):
            start, nan_scale = weights[name].data_offset, np.float16("nan").tobytes()
            (self.folder / "bad.gguf").write_bytes(whole[:start] + nan_scale + whole[start + 2 :])
            for command in (["generate", "a"], ["chat"]):
                self.assertIn("not finite", self.llama(*command, "--tokens", 3, model="bad.gguf", typed=b"a", status=1))

    def test_bad_text_is_refused(self):
        self.write_model(QWEN2, template=CHATML)
        (self.folder / "latin.txt").write_bytes("naïve ".encode("latin-1") * 9)
        for reason, command, arguments, typed in [
            ("UTF-8", "generate", [b"na\xefve"], b""),
            ("UTF-8", "chat", [], b"na\xefve\n"),
            ("UTF-8", "finetune", ["latin.txt", "--context", 8], b""),
            ("700 positions", "generate", ["a" * 700], b""),
            ("context of 40", "chat", ["--context", 40], b"a" * 40),
            ("give more text", "finetune", ["verse.txt"], b""),
        ]:
            self.assertIn(reason, self.llama(command, *arguments, typed=typed, status=1))
        self.assertEqual(len(self.ids("a" * 699, 5)), 1)


if __name__ == "__main__":
    unittest.main()
