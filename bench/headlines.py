"""The rows that the README's plot shows. In each, both wick and the peer run at their best."""

# The title in the plot, the group, and the row's label. Each row's figures are times.
HEADLINES: list[tuple[str, str, str]] = [
    ("Process start to first GPU result", "start", "cold start"),
    ("Uploading 7.68 MB of pageable memory", "copies", "pageable up, 7.68 MB, peer's best"),
    ("Loading 2 GB of weights onto the GPU", "weights", "loading 2 GB"),
    ("MLP training step, against a CUDA graph", "captured", "MLP step, CUDA graphs"),
    ("CNN training step, against a CUDA graph", "captured", "CNN step, CUDA graphs"),
    ("GPT-2 generation, against a CUDA graph", "gpt2_generate", "GPT-2, 128 new tokens, peer's best"),
    ("GPT-2 training, against torch.compile", "gpt2_train", "GPT-2 training step, torch.compile"),
    ("ResNet-50 at batch 128, against torch.compile", "resnet", "ResNet-50, batch 128, torch.compile"),
]
