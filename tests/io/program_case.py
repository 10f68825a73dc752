"""What the tests of the `wick` program share. Its path is the first argument of the test."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

WICK = str(Path(sys.argv.pop(1)).resolve())


class ProgramCase(unittest.TestCase):
    """Runs the program in a folder of its own."""

    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def wick(self, *arguments, status=0):
        finished = subprocess.run([WICK, *arguments], cwd=self.folder, capture_output=True, text=True, check=False)
        self.assertEqual(finished.returncode, status, finished.stderr)
        return finished
