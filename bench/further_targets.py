"""The rows and targets for the tables in bench/further, which name their own cases."""

import re

from processes import ROOT
from rows import Mean, Row, faster, row

CASE = re.compile(r'\.add(_both_passes)?\(\s*"(\w+)"|"further/(\w+)"')


def names_in(table: str) -> list[str]:
    names = []
    for both_passes, op, other in CASE.findall((ROOT / "bench/further" / f"{table}.h").read_text()):
        names += [op, f"{op}_backward"] if both_passes else [op or other]
    return names


def rows_for(names: list[str], factor: float) -> list[Row]:
    return [row(name.replace("_", " "), "us", f"further/{name}", faster(factor)) for name in names]


def rows() -> list[Row | Mean]:
    names = [name for table in ("elementwise", "arrays", "layers", "linalg", "modules") for name in names_in(table)]
    ops = rows_for([name for name in names if not name.endswith("_backward")], 0.8)
    gradients = rows_for([name for name in names if name.endswith("_backward")], 0.8)
    means = [Mean("geometric mean of the ops", ops, 1.1), Mean("geometric mean of the gradients", gradients)]
    return [*ops, *gradients, *means, *rows_for(names_in("second"), 5)]
