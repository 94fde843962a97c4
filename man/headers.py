"""Reads the public headers, as clang-format lays them out.

A comment belongs to the declarations below it, up to the next comment or blank line.
"""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

NAME = r"\b(?:packhash|PACKHASH)_\w+"
COMMENT = r"/\*(?:(?!\*/).)*\*/"
# After its first line, only a closing brace or a directive within it starts in the first column.
DECLARATION = r"\S[^\n]*(?:\n+[ }][^\n]*|\n#[^\n]*(?=\n[ }]))*"
PIECE = re.compile(rf"^(?:{COMMENT}|{DECLARATION}|\n)", re.M | re.S)
SCAFFOLDING = re.compile(r'\A.*?^extern "C" \{\n#endif\n|^#ifdef __cplusplus\n\}.*', re.M | re.S)


@dataclass(eq=False)
class Passage:
    """A comment, and the declarations that it describes."""

    header: "Header"
    comment: str
    declarations: list[str]

    @property
    def code(self) -> str:
        return "\n".join(self.declarations)

    @property
    def functions(self) -> dict[str, str]:
        """Each function's prototype on one line, by name."""
        found = (re.match(rf"(?:static inline )?(?!typedef)(\w[\w *]*?({NAME})\(.*?\))(?:;| \{{)",
                          " ".join(each.split())) for each in self.declarations)
        return {match[2]: match[1].replace("( ", "(") + ";" for match in found if match}

    @property
    def types(self) -> list[str]:
        found = (re.search(rf"\(\*({NAME})\)|({NAME});$", without_comments(each).strip())
                 for each in self.declarations if each.startswith("typedef"))
        return [match[1] or match[2] for match in found if match]

    @property
    def constants(self) -> list[str]:
        """Its macros and the members of its nameless enums."""
        pattern = r"#define (PACKHASH_\w+)|(PACKHASH_\w+) ="
        return [macro or member for each in self.declarations if not each.startswith("typedef")
                for macro, member in re.findall(pattern, without_comments(each))]


class Header:
    def __init__(self, path: Path) -> None:
        source = path.read_text(encoding="utf-8")
        self.name = path.name
        self.comment = uncomment(PIECE.findall(source)[0])
        self.passages: list[Passage] = []
        passage = Passage(self, "", [])
        for piece in PIECE.findall(SCAFFOLDING.sub("", source)):
            if piece.startswith("/*") or piece == "\n":
                passage = Passage(self, uncomment(piece), [])
                continue
            if not passage.declarations:
                self.passages.append(passage)
            passage.declarations.append(piece)


def uncomment(comment: str) -> str:
    return re.sub(r"(?m)^(/\*| \*(?!/)) ?| *\*/", "", comment).strip()


def without_comments(source: str) -> str:
    return re.sub(COMMENT, "", source, flags=re.S)


def mentions(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(NAME, text)))


def narrow(source: str, width: int) -> str:
    """Folds C to a terminal's width."""
    source = re.sub(r"\n +\* |(?<=[,(])\n {8,}(?=[a-z].*[,;]$)", " ", source, flags=re.M)
    rows = (fold(re.sub(r" +\\$", r" \\", row), width) for row in source.splitlines())
    return "\n".join(rows)


def fold(row: str, width: int) -> str:
    if len(row) <= width or row.endswith("\\") or (row[0] == "#" and "/* " not in row):
        return row
    if "/* " in row:
        indent = row.index("/* ") + 3
    else:
        indent = row.find("(") + 1 if 0 < row.find("(") < 40 and "(*" not in row else 8
        # Break only between parameters.
        row = re.sub(r"(?<!,) ", "\0", row)
    rows = textwrap.wrap(row.replace(" */", "\0*/"), width, subsequent_indent=" " * indent,
                         break_long_words=False, break_on_hyphens=False)
    return "\n".join(rows).replace("\0", " ")
