#!/usr/bin/env python3
"""Writes src/text/unicode_tables.h, by asking the `tokenizers` package how it treats each character.

Run it with Python 3.11, whose Unicode version is that of the oldest PCRE2 that wick supports. It needs the packages
`regex` and `tokenizers`, the latter in the version that scripts/common.sh pins.
"""

import textwrap
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import regex
from tokenizers import Regex, normalizers, pre_tokenizers

CHARACTERS = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000)
NEWER = "".join(c for c in regex.findall(r"\P{Cn}", CHARACTERS) if unicodedata.category(c) == "Cn")
CATEGORIES = sorted({unicodedata.category(c) for c in CHARACTERS} - {"Cn"})

HEADER = """#pragma once

// scripts/unicode_tables.py writes this file. The `tokenizers` package takes its facts from several versions of
// Unicode, some older and some newer than PCRE2's and utf8proc's. These tables hold the facts on which they differ.

#include <string_view>

namespace wick::text::detail::tables {

struct Range {
  char32_t first, last;
};

struct CategoryRange {
  std::string_view category;
  char32_t first, last;
};

/// The character `code` in the range becomes `code - first + lower`.
struct CaseRange {
  char32_t first, last, lower;
};

// clang-format off
"""


def ranges(characters: Iterable[str]) -> list[tuple[int, int]]:
    found: list[tuple[int, int]] = []
    for code in sorted(map(ord, characters)):
        if found and found[-1][1] == code - 1:
            found[-1] = (found[-1][0], code)
        else:
            found.append((code, code))
    return found


def table(comment: str, declaration: str, rows: Iterable[str]) -> str:
    lines = textwrap.wrap(" ".join(f"{{{row}}}," for row in rows), 118)
    return f"/// {comment}\ninline constexpr {declaration}[] = {{\n" + "".join(f"  {line}\n" for line in lines) + "};\n"


def set_table(comment: str, name: str, characters: Iterable[str]) -> str:
    return table(comment, f"Range {name}", (f"{first:#x},{last:#x}" for first, last in ranges(characters)))


def removed_by(normalizer: normalizers.Normalizer, text: str = CHARACTERS) -> set[str]:
    return set(text) - set(normalizer.normalize_str(text))


def removed_by_bert(*, clean_text: bool, strip_accents: bool, text: str) -> set[str]:
    return removed_by(normalizers.BertNormalizer(clean_text, False, strip_accents, False), text)


def isolated_by(splitter: pre_tokenizers.PreTokenizer) -> set[str]:
    assigned = regex.findall(r"[^\p{Cn}\p{Co}]", CHARACTERS)
    return {piece for piece, _ in splitter.pre_tokenize_str("aa".join(["", *assigned, ""])) if len(piece) == 1}


def never_normalized() -> set[str]:
    """Characters that decompose, move or compose in today's Unicode, but not in the package's."""
    nfd, nfkd, nfc = (form().normalize_str for form in (normalizers.NFD, normalizers.NFKD, normalizers.NFC))
    active = regex.findall(r"[\P{dt=None}\P{ccc=0}\p{NFC_QC=M}]", CHARACTERS)
    composing = {part for c in active if nfc(c) == c for part in nfd(c)[1:]}

    def is_left_alone(c: str) -> bool:
        between_marks = f"\u0345{c}\u0334"  # These have the highest and the lowest combining class.
        return nfkd(between_marks) == between_marks and c not in composing

    # utf8proc before 2.9 wrongly joins U+11A7 to a Korean syllable.
    return set(filter(is_left_alone, active)) | {"\u11a7"}


def newer_categories() -> list[str]:
    return [
        f'"{category}",{first:#x},{last:#x}'
        for category in CATEGORIES
        for first, last in ranges(removed_by(normalizers.Replace(Regex(rf"\p{{{category}}}"), ""), NEWER))
    ]


def newer_capitals() -> list[str]:
    by_distance: dict[int, list[str]] = {}
    for capital, small in zip(NEWER, normalizers.Lowercase().normalize_str(NEWER), strict=True):
        if capital != small:
            by_distance.setdefault(ord(small) - ord(capital), []).append(capital)
    rows = sorted((*span, span[0] + distance) for distance, some in by_distance.items() for span in ranges(some))
    return [",".join(map(hex, row)) for row in rows]


def main() -> None:
    if unicodedata.unidata_version != "14.0.0":
        raise SystemExit("Run this with Python 3.11.")
    decomposed = normalizers.NFD().normalize_str(CHARACTERS)
    cleaned = removed_by_bert(clean_text=True, strip_accents=False, text=CHARACTERS)
    tables = [
        set_table(
            "What BERT's cleaning removes.", "controls", (c for c in cleaned if not regex.match(r"[\t\n\r\p{Z}]", c))
        ),
        set_table(
            "What BERT takes for accents.",
            "accents",
            removed_by_bert(clean_text=False, strip_accents=True, text=decomposed),
        ),
        set_table("What StripAccents removes.", "marks", removed_by(normalizers.StripAccents())),
        set_table("What BERT and Punctuation split at.", "punctuation", isolated_by(pre_tokenizers.Punctuation())),
        set_table("What Digits splits at.", "numbers", isolated_by(pre_tokenizers.Digits(individual_digits=True))),
        set_table(
            "What the normal forms leave alone, though utf8proc may not.", "never_normalized", never_normalized()
        ),
        set_table("The marks that came after Unicode 14.", "newer_marks", regex.findall(r"\p{M}", NEWER)),
        table(
            "The later characters that a regular expression knows.",
            "CategoryRange newer_categories",
            newer_categories(),
        ),
        table("The later capital letters.", "CaseRange newer_capitals", newer_capitals()),
    ]
    footer = "// clang-format on\n\n}  // namespace wick::text::detail::tables\n"
    (Path(__file__).parent.parent / "src/text/unicode_tables.h").write_text(HEADER + "\n".join(tables) + footer)


if __name__ == "__main__":
    main()
