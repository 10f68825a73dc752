"""torchvision's ResNet-50 for inference, in float16 and channels last, on 224 x 224 images."""

import functools

import torch
import torchvision
from model_timing import Step, main


def inference(batch: int, compiled: bool) -> Step:
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    layout = {"device": "cuda", "dtype": torch.float16, "memory_format": torch.channels_last}
    model = torchvision.models.resnet50().eval().to(**layout)
    images = torch.randn(batch, 3, 224, 224).to(**layout)
    if compiled:
        model = torch.compile(model, mode="reduce-overhead")
    return lambda: model(images)


if __name__ == "__main__":
    main(
        {
            f"{batch}/{mode}": functools.partial(inference, batch, mode == "compiled")
            for batch in (1, 128)
            for mode in ("eager", "compiled")
        }
    )
