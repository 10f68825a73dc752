"""seeds.py FOLDER: writes a few good files for each fuzz target to start from, into FOLDER/TARGET."""

import struct
import subprocess
import sys
from pathlib import Path


def write_binaries(folder: Path) -> None:
    def entry(kind: int, capability: int, flags: int) -> bytes:
        return struct.pack("<HHIQQHHIQQ", kind, 1, 48, 8, 0, 8, 8, capability, 0, flags) + b"GPU code"

    entries = entry(1, 80, 0) + entry(2, 90, 0x100000)
    (folder / "module").write_bytes(struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries)
    for name, section in [("linked", ".nv_fatbin"), ("relocatable", "__nv_relfatbin")]:
        source = f'.section {section}\n.globl {name}\n{name}: .incbin "module"\n.zero 8\n.incbin "module"\n'
        subprocess.run(["as", "-o", name], input=source.encode(), cwd=folder, check=True)
    subprocess.run(["ar", "rcs", "archive", "linked", "relocatable"], cwd=folder, check=True)


if __name__ == "__main__":
    f = Path(sys.argv[1]) / "binary"
    f.mkdir(parents=True, exist_ok=True)
    write_binaries(f)
