"""readers_test.py WRITE_SAMPLE_LOG: reads a log's files with TensorBoard, and with Python's CSV and XML parsers."""

import csv
import math
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from xml.etree import ElementTree

try:
    import numpy as np
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
except ImportError as error:
    print(f"Skipped: {error}. `.ci/run test` installs TensorBoard.")
    sys.exit(77)

WRITER = str(Path(sys.argv.pop(1)).resolve())
FORMULAS = ["=1+1", "+a", "-a", "@a", "\t=a", " =a", "\r=a"]
NAMES = [
    "loss/train",
    'a "b",\nc',
    "</text><script>&amp;",
    "größe 重み",
    "'quoted",
    "\x1b[31m\uffff",
    "n" * 300,
    *FORMULAS,
]
VALUES = [0.1, -2.5, 0.0, 1e-320, 1.7e308, math.inf, -math.inf, math.nan]
STEPS = [-1, 0, 1, 127, 128, 2**31, 2**53 + 1, 2**63 - 1]

Row = tuple[str, int, float]


class ReadersTest(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name) / "runs" / "first"
        self.rows = [(name, step, value) for step, value in zip(STEPS, VALUES, strict=True) for name in NAMES]
        self.start = time.time()
        # The second run continues the first.
        self.log(self.rows[:40])
        self.log(self.rows[40:])

    def log(self, rows: list[Row]) -> None:
        arguments = [str(field) for row in rows for field in row]
        finished = subprocess.run([WRITER, self.folder, *arguments], capture_output=True, text=True, check=True)
        self.notices = finished.stderr

    def test_tensorboard_reads_every_value(self) -> None:
        if "libprotozero-dev" in self.notices:
            self.skipTest(self.notices)
        self.assertEqual(self.notices, "")
        reader = EventAccumulator(str(self.folder), size_guidance={"scalars": 0}).Reload()
        self.assertEqual(reader.file_version, 2)
        self.assertCountEqual(reader.Tags()["scalars"], NAMES)
        with np.errstate(over="ignore"):
            expected = np.array(VALUES).astype(np.float32)
        for name in NAMES:
            events = reader.Scalars(name)
            self.assertEqual([event.step for event in events], STEPS)
            np.testing.assert_array_equal([event.value for event in events], expected)
            self.assertTrue(all(self.start <= event.wall_time <= time.time() for event in events))

    def test_the_table_is_exact_and_holds_no_formula(self) -> None:
        with (self.folder / "scalars.csv").open(newline="", encoding="utf-8") as file:
            header, *rows = csv.reader(file, strict=True)
        self.assertEqual(header, ["name", "step", "value", "time"])
        expected = [
            ("'" + name if name in [*FORMULAS, "'quoted"] else name, step, repr(value))
            for name, step, value in self.rows
        ]
        self.assertEqual([(name, int(step), repr(float(value))) for name, step, value, _ in rows], expected)

    def test_the_picture_shows_names_as_text(self) -> None:
        picture = ElementTree.parse(self.folder / "scalars.svg").getroot()
        self.assertEqual({part.tag.split("}")[1] for part in picture}, {"rect", "text", "polyline", "circle"})
        titles = [part.text for part in picture if part.get("font-weight") == "bold"]
        unprintable = dict.fromkeys([*range(32), 0xFFFF], "?")
        self.assertCountEqual(titles, [name.translate(unprintable) for name in NAMES])


if __name__ == "__main__":
    unittest.main(verbosity=2)
