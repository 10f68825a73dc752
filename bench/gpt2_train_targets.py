"""The rows and targets for training GPT-2."""

from rows import SPEED, WARM, Row, Source, Target, faster

LITTLE_MORE_MEMORY = Target("<= 1.15x peer", lambda wick, _, peer: wick / peer, most=1.15)


def gpt2_train() -> list[Row]:
    def beside(label: str, unit: str, mode: str, target: Target, figure: str = "seconds") -> Row:
        peer = Source("gpt2.py", f"train/{mode}", figure)
        return Row(label, unit, target, Source("wick", "gpt2_train/50304", figure), peer=peer)

    odd, padded = Source("wick", "gpt2_train/50257"), Source("wick", "gpt2_train/50304")
    return [
        beside("GPT-2 training step, torch.compile", "ms", "compiled", faster(1)),
        beside("  eager", "ms", "eager", SPEED),
        beside("  memory, torch.compile", "MB", "compiled", LITTLE_MORE_MEMORY, "memory"),
        beside("  first step, cold compile cache", "s", "compiled", faster(15), "first_seconds"),
        beside("  first step, warm compile cache", "s", f"compiled{WARM}", SPEED, "first_seconds"),
        beside("  first step, eager", "s", "eager", SPEED, "first_seconds"),
        Row("  vocabulary not padded", "ms", Target("", lambda wick, limit, _: limit / wick), odd, limit=padded),
    ]
