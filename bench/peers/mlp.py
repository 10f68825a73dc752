"""The MLP's training step as PyTorch's own CUDA graph, with the fused optimizer and with no batch copied in."""

import model_timing
import torch
from torch import nn


def graph() -> model_timing.Step:
    net = nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10)).cuda()
    optimizer = torch.optim.AdamW(net.parameters(), fused=True, capturable=True)
    batch, labels = torch.randn(128, 784, device="cuda"), torch.randint(10, (128,), device="cuda")

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(net(batch), labels))
        optimizer.step()

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    recorded = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recorded):
        step()
    # A graph does not keep the tensors that it uses alive; `step` does.
    return lambda: (recorded.replay(), step)


if __name__ == "__main__":
    model_timing.main({"graph": graph})
