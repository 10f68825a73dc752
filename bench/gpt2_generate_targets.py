"""The rows and target for generating text with GPT-2."""

from rows import SPEED, Row, Source, Target, faster, row


def gpt2_generate() -> list[Row]:
    def beside(label: str, *modes: str, target: Target = SPEED, figure: str = "seconds") -> Row:
        peer, *others = (Source("gpt2.py", f"generate/{mode}", figure) for mode in modes)
        return Row(label, "ms", target, Source("wick", "gpt2_generate/16", figure), None, peer, other_peers=(*others,))

    graphs = ("graph", "graph/cudnn_attention")
    return [
        # Each program runs its cases in one process and in this order, so only the first has a true first time.
        beside("GPT-2, 128 new tokens, peer's best", "eager", *graphs, "compiled"),
        beside("  torch.compile in a CUDA graph", "compiled"),
        beside("  CUDA graph", *graphs),
        beside("  eager", "eager", target=faster(5)),
        beside("  the first time, eager", "eager", figure="first_seconds"),
        row("  after a prompt of 896", "ms", "gpt2_generate/896", peer=None),
    ]
