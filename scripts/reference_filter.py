"""reference_filter.py HEADER: prints a public header with the markup that Doxygen needs, so that headers carry none.

A header becomes a page, which the `//` comment at its top introduces; wick.h's is the main page. Any other `//`
comment with a blank line after it heads a section, up to the next one or the end of the scope. Its first sentence is
the section's title.
"""

import re
import sys
from pathlib import Path

OPEN, CLOSE = "/** @{ */", "/** @} */"
NOTE = re.compile(r"(?<=\n\n)(?: *//(?: .*)?\n)+(?=\n)")
NAMESPACE_EDGE = re.compile(r"namespace .* \{|\}  // namespace .*")


def text_of(comment: str) -> str:
    return re.sub(r"(?m)^ *// ?", "", comment).rstrip()


def as_documentation(text: str) -> str:
    return "".join(f"/// {line}\n" for line in text.splitlines())


def as_section(note: re.Match[str]) -> str:
    title, _, rest = text_of(note[0]).replace("\n", " ").partition(". ")
    title = title.removesuffix(".").replace("`", "")  # Doxygen takes no markup in a title.
    indent = " " * (len(note[0]) - len(note[0].lstrip()))
    return indent + as_documentation(f"\\name {title}\n{rest}") + OPEN + "\n"


def with_groups(code: str, page: str) -> str:
    """Ends each section, and puts what is in each namespace on the page."""
    lines: list[str] = []
    section_indent: int | None = None
    is_on_page = False
    depth = 0
    for line in code.splitlines():
        indent = len(line) - len(line.lstrip())
        starts_section, is_edge = line.lstrip().startswith("/// \\name"), NAMESPACE_EDGE.fullmatch(line)
        if section_indent is not None:
            leaves_class = indent < section_indent and re.match(r" *(\};|private:|protected:)", line)
            if leaves_class or is_edge or (starts_section and indent <= section_indent):
                lines.append(CLOSE)
                section_indent = None
        if is_edge and is_on_page:
            lines.append(CLOSE)
        lines.append(line)
        if starts_section:
            section_indent = indent
        if is_edge:
            depth += 1 if line.endswith("{") else -1
            if is_on_page := depth > 0 and line != "namespace detail {":
                lines += [f"/** \\addtogroup {page} */", OPEN]
    return "\n".join(lines)


def with_methods(header: str, folder: Path) -> str:
    """Puts the list of methods where `Tensor` includes it, since Doxygen reads only macros from an included file."""
    macros_and_rows = (folder / "methods.inc").read_text(encoding="utf-8").partition("\n\n")[2]
    return header.replace("#include <wick/methods.inc>\n", macros_and_rows)


def marked_up(name: str, header: str) -> str:
    code = header.removeprefix("#pragma once")
    introduction = NOTE.match(code, 2)
    text = text_of(introduction[0]) if introduction else ""
    if name == "wick.h":
        return as_documentation(f"\\mainpage API reference\n\n{text}\n\nEach header has [a page](modules.html).")
    page = re.sub(r"\W", "_", name)
    # A forward declaration would put a class on two pages, and a one-line namespace of them has no closing comment.
    code = re.sub(r"namespace \w+ \{\n.*;\n\}\n", "", code[introduction.end() if introduction else 0 :])
    return as_documentation(f"\\defgroup {page} wick/{name}\n{text}") + with_groups(NOTE.sub(as_section, code), page)


if __name__ == "__main__":
    path = Path(sys.argv[1]).resolve()
    folder = Path(__file__).resolve().parents[1] / "include/wick"
    name, header = path.relative_to(folder).as_posix(), path.read_text(encoding="utf-8")
    print(marked_up(name, with_methods(header, folder) if name == "tensor.h" else header))
