"""The `tokenizers` package on one thread. It is fastest without offsets, on a batch of short texts."""

import argparse
import os
import time
from pathlib import Path

os.environ["TOKENIZERS_PARALLELISM"] = "false"

from tokenizers import Tokenizer


def measure(path: Path, batch: list[str]) -> tuple[float, float]:
    """The seconds to load, and those to encode. The ids are left inside the package, which spares it their copy."""
    start = time.perf_counter()
    tokenizer = Tokenizer.from_file(str(path))
    loaded = time.perf_counter()
    for first in range(0, len(batch), 64):
        tokenizer.encode_batch_fast(batch[first : first + 64])
    return loaded - start, time.perf_counter() - loaded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=Path, required=True)
    parser.add_argument("names", nargs="+")
    arguments, _ = parser.parse_known_args()
    lines = (arguments.files / "text.txt").read_text(encoding="utf-8").splitlines(keepends=True)
    batches = [["".join(lines[i : i + count]) for i in range(0, len(lines), count)] for count in (4, 64)]
    for name in arguments.names:
        print(f"@start {name}", flush=True)
        loading, encoding = zip(*(measure(arguments.files / f"{name}.json", batch) for batch in batches), strict=True)
        print(f"@figure {min(encoding)} seconds")
        print(f"@figure {min(loading)} seconds_to_load")
        print("@done", flush=True)


if __name__ == "__main__":
    main()
