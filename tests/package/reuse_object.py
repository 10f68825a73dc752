"""reuse_object.py BUILD FETCHED COMMAND...: a compiler launcher for the wick that FetchContent has put in FETCHED.

BUILD is a finished build of the same sources. Where it ran the same command, folders aside, its object is copied. Any
other command is run. ccache cannot do this, as the paths from the build folder to the sources differ.
"""

import json
import os
import shlex
import sys


def output_of(words):
    return words[words.index("-o") + 1]


def without_outputs(words):
    pairs = zip(["", *words], words, strict=False)
    return [word for previous, word in pairs if word != "-MD" and not {previous, word} & {"-o", "-MT", "-MF"}]


def main():
    build, fetched, *command = sys.argv[1:]
    with open(f"{build}/CMakeCache.txt") as cache:  # noqa: PTH123 - importing pathlib would double this script's time
        source = next(line for line in cache if line.startswith("wick_SOURCE_DIR:")).partition("=")[2].rstrip()
    with open(f"{build}/compile_commands.json") as database:  # noqa: PTH123
        known = json.load(database)

    wanted = [
        word.replace(f"{fetched}/wick-src", source).replace(f"{fetched}/wick-build", build)
        for word in without_outputs(command)
    ]
    for entry in known:
        if entry["file"] in wanted and without_outputs(words := shlex.split(entry["command"])) == wanted:
            os.execvp("cp", ["cp", f"{build}/{output_of(words)}", output_of(command)])
    print(f"compiling {output_of(command)}", flush=True)
    os.execvp(command[0], command)


main()
