"""The rows and target for generating text with GPT-2."""

from rows import SPEED, Row, Source, Target, faster, row


def gpt2_generate() -> list[Row]:
    def beside(label: str, target: Target, figure: str) -> Row:
        peer = Source("gpt2.py", "generate", figure)
        return Row(label, "ms", target, Source("wick", "gpt2_generate/16", figure), peer=peer)

    return [
        beside("GPT-2, 128 new tokens, eager", faster(5), "seconds"),
        beside("  the first time", SPEED, "first_seconds"),
        row("  after a prompt of 896", "ms", "gpt2_generate/896", peer=None),
    ]
