"""package_cases.py FOLDER [ONNX_CASES FLAG...]: the onnx package's operator cases.

It writes them into the folder, unless they are there already. Then it has the program `onnx_cases` replay them.
"""

import fcntl
import hashlib
import os
import re
import sys
import warnings
from pathlib import Path

try:
    import onnx
    from corpus import Corpus, is_plain
    from onnx.backend.test.case.node import collect_testcases
except ImportError as error:
    print(f"Skipped: {error}. `.ci/run test` installs the onnx package.")
    sys.exit(77)


# These expect NumPy's own random numbers, which the format asks of no runtime. Only their shapes are checked.
RANDOM = re.compile(r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?")

# These expect what rounding decides, more closely than it allows. They get this absolute tolerance, and are counted
# apart from those that pass.
ROUNDED = {
    # It expects a softmax that rounds to float16 after each step, where wick's rounds once.
    r"test_attention_4d_causal_fp16_expanded": 1e-4,
    # Where the exact result is 0, they expect the 1.9e-7 that NumPy's transform leaves in float32.
    r"test_dft_inverse(_opset19)?": 1e-6,
}


def write_cases(folder):
    corpus = Corpus(folder)
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    for case in cases:
        ((inputs, outputs),) = case.data_sets
        settings = {
            "rtol": case.rtol,
            "atol": case.atol,
            "check": "shapes" if RANDOM.fullmatch(case.name) else "values",
        }
        for pattern, atol in ROUNDED.items():
            if re.fullmatch(pattern, case.name):
                settings |= {"atol": atol, "check": "rounded"}
        group = "plain" if is_plain([*inputs, *outputs]) else "other"
        corpus.add(case.name, case.model, inputs, outputs, group=group, **settings)
    corpus.finish()


def main(folder, program=None, *flags):
    sources = Path(__file__).read_bytes() + Path(__file__).with_name("corpus.py").read_bytes()
    origin = f"onnx {onnx.__version__} {hashlib.sha256(sources).hexdigest()}\n"
    Path(folder).mkdir(parents=True, exist_ok=True)
    with (Path(folder) / "origin.txt").open("a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)  # Tests run side by side, and only one of them is to write.
        stamp.seek(0)
        if stamp.read() != origin:
            stamp.truncate(0)
            write_cases(folder)
            stamp.write(origin)
    if program:
        os.execv(program, [program, folder, *flags])


if __name__ == "__main__":
    main(*sys.argv[1:])
