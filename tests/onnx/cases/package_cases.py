"""package_cases.py FOLDER [ONNX_CASES FLAG...]: the onnx package's operator cases.

It writes them into the folder, unless they are there already. Then it has the program `onnx_cases` replay them.
"""

import fcntl
import hashlib
import os
import sys
import warnings
from pathlib import Path

try:
    import onnx
    from corpus import Corpus, is_plain, with_tensors_only
    from onnx.backend.test.case.node import collect_testcases
except ImportError as error:
    print(f"Skipped: {error}. `.ci/run test` installs the onnx package.")
    sys.exit(77)


def holds_numpys_draws(name):
    """Whether the expected values are NumPy's random numbers, which the format asks of no runtime."""
    return name.startswith(("test_bernoulli", "test_training_dropout")) and "zero_ratio" not in name


def write_cases(folder):
    corpus = Corpus(folder)
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    for case in cases:
        ((inputs, outputs),) = case.data_sets
        settings = {"rtol": case.rtol, "atol": case.atol, "is_random": holds_numpys_draws(case.name)}
        group = "plain" if is_plain([*inputs, *outputs]) else "other"
        corpus.add(case.name, case.model, inputs, outputs, group=group, **settings)
        if any(not info.type.HasField("tensor_type") for info in [*case.model.graph.input, *case.model.graph.output]):
            wrapped = with_tensors_only(case.model, inputs, outputs)
            corpus.add(f"{case.name}_from_tensors", *wrapped, group="wrapped", **settings)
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
