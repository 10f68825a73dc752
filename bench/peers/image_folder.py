"""torchvision's ImageFolder with a worker for each core: through Pillow, its default, and through its own decoder."""

import argparse
import os
import statistics
import time

import torch
from torchvision import datasets, io
from torchvision.transforms import v2


def images_per_second(root: str, decoder: str) -> float:
    steps = [v2.Resize(256), v2.CenterCrop(224)]
    if decoder == "pillow":
        images = datasets.ImageFolder(root, v2.Compose([*steps, v2.PILToTensor()]))
    else:
        images = datasets.ImageFolder(root, v2.Compose(steps), loader=lambda path: io.decode_image(path, "RGB"))
    workers = len(os.sched_getaffinity(0))
    loader = torch.utils.data.DataLoader(images, 32, shuffle=True, num_workers=workers, persistent_workers=True)

    def epoch() -> float:
        start = time.perf_counter()
        for _ in loader:
            pass
        return time.perf_counter() - start

    epoch()
    return len(images) / statistics.median(epoch() for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", required=True)
    parser.add_argument("names", nargs="+", choices=["pillow", "native"])
    arguments, _ = parser.parse_known_args()
    for name in arguments.names:
        print(f"@start {name}", flush=True)
        print(f"@figure {images_per_second(arguments.files, name)} images_per_second")
        print("@done", flush=True)


if __name__ == "__main__":
    main()
