"""GPT-2 124M in plain PyTorch, with seeded weights: a training step, and greedy generation with a key-value cache."""

import functools

import torch
from model_timing import Step, main
from torch import nn
from torch.nn import functional

WIDTH, HEADS, LAYERS, POSITIONS = 768, 12, 12, 1024
VOCABULARY, PADDED_VOCABULARY = 50257, 50304
BATCH = 16
PROMPT, NEW_TOKENS = 16, 128


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor, cache: torch.Tensor | None, start: int) -> torch.Tensor:
        batch, length, _ = x.shape
        q, k, v = (part.view(batch, length, HEADS, -1).transpose(1, 2) for part in self.qkv(self.ln_1(x)).chunk(3, 2))
        if cache is not None:
            cache[0, :, :, start : start + length], cache[1, :, :, start : start + length] = k, v
            k, v = cache[:, :, :, : start + length]
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=start == 0)
        x = x + self.out(mixed.transpose(1, 2).reshape(x.shape))
        return x + self.down(functional.gelu(self.up(self.ln_2(x)), approximate="tanh"))


class Gpt2(nn.Module):  # type: ignore[misc]
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.wte, self.wpe = nn.Embedding(vocabulary, WIDTH), nn.Embedding(POSITIONS, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.ln_f = nn.LayerNorm(WIDTH)
        for parameter in self.parameters():
            if parameter.dim() == 2:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, tokens: torch.Tensor, cache: torch.Tensor | None = None, start: int = 0) -> torch.Tensor:
        x = self.wte(tokens) + self.wpe.weight[start : start + tokens.shape[1]]
        for layer, block in enumerate(self.blocks):
            x = block(x, None if cache is None else cache[layer], start)
        return functional.linear(self.ln_f(x), self.wte.weight)


def training(compiled: bool) -> Step:
    with torch.device("cuda"):
        model = Gpt2(PADDED_VOCABULARY)
        tokens, targets = torch.randint(VOCABULARY, (2, BATCH, POSITIONS))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)

    def loss_of(tokens: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            return functional.cross_entropy(model(tokens).flatten(0, 1), targets.flatten())

    forward = torch.compile(loss_of) if compiled else loss_of

    def step() -> None:
        optimizer.zero_grad()
        forward(tokens, targets).backward()
        optimizer.step()

    return step


def generation() -> Step:
    """A step reads the prompt and makes all the new tokens."""
    torch.set_grad_enabled(False)
    # cuDNN's attention, the default, would build a plan for every length.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with torch.device("cuda"):
        model = Gpt2(VOCABULARY).to(torch.bfloat16)
        prompt = torch.randint(VOCABULARY, (1, PROMPT))
        cache = torch.zeros(LAYERS, 2, 1, HEADS, POSITIONS, WIDTH // HEADS, dtype=torch.bfloat16)

    def step() -> None:
        tokens, start = prompt, 0
        for _ in range(NEW_TOKENS):
            tokens, start = model(tokens, cache, start)[:, -1:].argmax(2), start + tokens.shape[1]

    return step


if __name__ == "__main__":
    main(
        {
            "train/eager": functools.partial(training, False),
            "train/compiled": functools.partial(training, True),
            "generate": generation,
        }
    )
