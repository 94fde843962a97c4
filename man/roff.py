"""Writes text, code and Markdown in the language of man(7)."""

import re
from collections.abc import Iterable, Iterator

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

Lines = Iterator[str]

ESCAPES = {"\\": r"\e", "-": r"\-", "'": r"\(aq", '"': r"\(dq", "`": r"\(ga", "^": r"\(ha",
           "~": r"\(ti"}
FONTS = {"strong": "B", "em": "I"}


def escape(text: str) -> str:
    """Text that prints as it is, so that an option or a program can be pasted."""
    return "".join(ESCAPES.get(each, each) if each.isascii() else rf"\[u{ord(each):04X}]"
                   for each in text)


def bold(text: str) -> str:
    return rf"\fB{escape(text)}\fR"


def reference(name: str, section: int) -> str:
    return f"{bold(name)}({section})"


def line(escaped: str) -> str:
    """A line of text, which a leading dot would make a request."""
    return re.sub(r"^\.", r"\\&.", escaped.strip())


def heading(title: str) -> str:
    return f'.SH "{escape(title.upper())}"'


def subheading(title: str) -> str:
    return f'.SS "{escape(title)}"'


def paragraph(escaped: str) -> Lines:
    yield from (".PP", line(escaped))


def tagged(tag: str, *bodies: str) -> Lines:
    yield from (".TP 4", line(tag) or r"\&")
    for number, body in enumerate(bodies):
        yield from (".br", line(body)) if number else (line(body),)


def code(text: str) -> Lines:
    yield from (".PP", ".EX")
    yield from (r"\&" + escape(row.rstrip()) for row in text.strip("\n").splitlines())
    yield ".EE"


def join(lines: Iterable[str]) -> str:
    """A heading begins a paragraph already, and formatters warn of an empty one."""
    return re.sub(r"(?m)^(\.S[HS] .*\n)\.PP\n", r"\1", "\n".join(lines) + "\n")


class Markdown:
    """A document, with the man pages to which its links may lead, by file name."""

    def __init__(self, source: str, pages: dict[str, str]) -> None:
        tokens = MarkdownIt("commonmark").enable("table").parse(source)
        title, *self.blocks = SyntaxTreeNode(tokens).children
        self.title = plain(title)
        self.pages = pages
        self.opening: list[SyntaxTreeNode] = []
        self.sections: dict[str, list[SyntaxTreeNode]] = {}
        current = self.opening
        for block in self.blocks:
            if block.type == "heading":
                current = self.sections.setdefault(plain(block), [])
            else:
                current.append(block)

    def render(self, blocks: Iterable[SyntaxTreeNode]) -> Lines:
        for block in blocks:
            if block.type == "heading":
                yield (heading if block.tag == "h2" else subheading)(plain(block))
            elif block.type == "paragraph":
                yield from paragraph(self.inline(block))
            elif block.type in ("fence", "code_block"):
                yield from indented(code(block.content))
            elif block.type in ("bullet_list", "ordered_list"):
                yield from self.items(block)
            elif block.type == "table":
                yield from self.table(block)
            else:
                yield from self.render(block.children)

    def items(self, block: SyntaxTreeNode) -> Lines:
        for number, item in enumerate(block.children, 1):
            yield f".IP {number}. 4" if block.type == "ordered_list" else r".IP \(bu 2"
            first, *rest = item.children
            yield line(self.inline(first))
            if rest:
                yield from indented(self.render(rest))

    def table(self, block: SyntaxTreeNode) -> Lines:
        """As a list, since sentences side by side do not fit a terminal."""
        head, *rows = ([self.inline(cell) for cell in row.children]
                       for part in block.children for row in part.children)
        if len(head) == 2:
            yield from tagged(*(rf"\fI{label}\fR" for label in head))
        for tag, *cells in rows:
            yield from tagged(tag, *(rf"\fI{label}:\fR {cell}" if len(cells) > 1 and label else cell
                                     for label, cell in zip(head[1:], cells) if cell))

    def inline(self, node: SyntaxTreeNode) -> str:
        if node.type == "text":
            return escape(node.content)
        if node.type == "code_inline":
            return bold(node.content)
        if node.type in ("softbreak", "hardbreak"):
            return " "
        text = "".join(map(self.inline, node.children))
        if node.type in FONTS:
            return rf"\f{FONTS[node.type]}{text}\fR"
        if node.type == "link":
            page = self.pages.get(str(node.attrs["href"]).split("#")[0].split("/")[-1])
            return f"{text} [{page}]" if page else text
        return text


def indented(lines: Iterable[str]) -> Lines:
    yield from (".RS 4", *lines, ".RE")


def plain(node: SyntaxTreeNode) -> str:
    return "".join(map(plain, node.children)) if node.children else node.content
