"""The pages of section 3: one for each function, or group of them, in the public headers."""

import re
from pathlib import Path

import roff
from headers import NAME, Header, Passage, mentions, narrow, without_comments
from roff import Lines

CODE_WIDTH = 71
LINKED = re.compile(rf"{NAME}(\(\))?|docs/\w+\.md")
# These are long and have a topic page, so only their own header's functions show them.
SHOWN_AT_HOME = ("packhash_status", "PACKHASH_STATUS_MAP", "packhash_loop_ops")


class Api:
    def __init__(self, root: Path, topics: dict[str, str]) -> None:
        self.headers = [Header(path) for path in sorted(root.glob("include/packhash/*.h"))]
        self.adapters = {path.stem for path in root.glob("adapters/*.c")}
        self.topics = topics
        self.discussed = {name: mentions((root / "docs" / name).read_text(encoding="utf-8"))
                          for name in topics}
        passages = [passage for header in self.headers for passage in header.passages]
        self.functions = {name: each for each in passages for name in each.functions}
        self.definitions = {name: each for each in passages for name in each.types + each.constants}

    def page(self, passage: Passage) -> Lines:
        shown = self.definitions_for(passage)
        yield from (roff.heading("name"), self.name_line(passage))
        yield from self.synopsis(passage)
        yield roff.heading("description")
        yield from self.prose(description(passage))
        for title, group in (("types", [each for each in shown if each.types]),
                             ("constants", [each for each in shown if not each.types])):
            if group:
                yield roff.heading(title)
            for each in group:
                yield from self.definition(each)
        yield roff.heading("notes")
        yield f"Common to all of {roff.bold(include(passage.header))}:"
        yield from self.prose(passage.header.comment)
        yield from self.see_also(passage, shown)

    def name_line(self, passage: Passage) -> str:
        return rf"{', '.join(passage.functions)} \- {roff.escape(summary(description(passage)))}"

    def synopsis(self, passage: Passage) -> Lines:
        yield roff.heading("synopsis")
        yield from roff.code(f"#include {include(passage.header)}")
        for prototype in passage.functions.values():
            folded = roff.code(narrow(prototype, CODE_WIDTH))
            yield from (re.sub(rf"({NAME})\(", r"\\fB\1\\fR(", row) for row in folded)
        stem = passage.header.name.removesuffix(".h")
        module = f"packhash-{stem}" if stem in self.adapters else "packhash"
        link = "Build with " + roff.bold(f"pkg-config --cflags --libs {module}")
        yield from roff.paragraph(
            link + ("." if stem in self.adapters else ", or with your loop's module, such as "
                    + roff.bold("packhash-libevent") + "."))

    def definitions_for(self, function: Passage) -> list[Passage]:
        """The types that its prototype leads to, and the constants that go with any of them."""
        found = [function]
        for passage in found:
            code = without_comments("".join(passage.functions.values()) or passage.code)
            code = code.replace("int64_t status", "packhash_status")
            names = mentions(code) + [name for name in mentions(passage.comment + passage.code)
                                      if name.isupper()]
            wanted = [self.definitions[name] for name in names if name in self.definitions
                      and (name not in SHOWN_AT_HOME
                           or self.definitions[name].header is function.header)]
            found += [each for each in dict.fromkeys(wanted + constants_of(passage))
                      if each not in found]
        return found[1:]

    def definition(self, passage: Passage) -> Lines:
        yield roff.subheading(", ".join(passage.types or passage.constants))
        yield from self.prose(passage.comment)
        yield from roff.code(narrow(passage.code, CODE_WIDTH))

    def prose(self, comment: str) -> Lines:
        for text in filter(None, comment.split("\n\n")):
            if text.startswith("    "):
                yield from roff.code(text)
            else:
                escaped = roff.escape(" ".join(text.split()))
                yield from roff.paragraph(LINKED.sub(self.link, escaped))

    def link(self, match: re.Match[str]) -> str:
        name = match[0].removesuffix("()")
        if name in self.functions:
            return roff.reference(name, 3)
        return self.topics.get(name.removeprefix("docs/"), roff.bold(name))

    def see_also(self, passage: Passage, shown: list[Passage]) -> Lines:
        named = mentions(" ".join(each.comment for each in [passage, *shown]))
        beside = [name for each in passage.header.passages for name in each.functions]
        names = {*named, *beside} & self.functions.keys() - passage.functions.keys()
        pages = [roff.reference(name, 3) for name in sorted(names)]
        pages.append(roff.reference("libpackhash", 7))
        pages += [page for name, page in self.topics.items()
                  if name == "callbacks.md" or passage.functions.keys() & self.discussed[name]]
        yield from (roff.heading("see also"), ", ".join(pages))

    def index(self) -> Lines:
        for header in self.headers:
            passages = [each for each in header.passages if each.functions]
            if passages:
                yield roff.subheading(include(header))
            for passage in passages:
                yield from roff.tagged(
                    ", ".join(roff.reference(name, 3) for name in passage.functions),
                    roff.escape(summary(description(passage))))


def constants_of(passage: Passage) -> list[Passage]:
    """A flag's comment names its owner, or else the flag stands right above it."""
    owners = {*passage.types, *passage.functions}
    found: list[Passage] = []
    run: list[Passage] = []
    owned = False
    for each in passage.header.passages:
        if each.constants and not each.types:
            run.append(each)
            owned = owned or bool(owners.intersection(mentions(each.comment)))
            continue
        if owned or (each is passage and not any("packhash_" in flag.comment for flag in run)):
            found += run
        run, owned = [], False
    return found


def include(header: Header) -> str:
    return f"<packhash/{header.name}>"


def description(passage: Passage) -> str:
    name, prototype = next(iter(passage.functions.items()))
    if name.startswith("packhash_default_") and not passage.comment:
        return (f"Returns an empty {prototype.split()[0]}. Its struct_size is set and all else is "
                "zero, so a program that starts from it keeps working when fields are appended.")
    return passage.comment or passage.header.comment


def summary(comment: str) -> str:
    """Its first clause."""
    clause = re.split(r"[.:;](?: |$)", " ".join(comment.split()))[0]
    return re.sub(r"^[A-Z](?=[a-z ])", lambda match: match[0].lower(), clause)
