"""Usage: generate.py COMMAND VERSION DIRECTORY

Writes every man page into DIRECTORY, from the public headers, README.md, docs/ and the help of the
built COMMAND.
"""

import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import command
import roff
from functions import Api
from roff import Lines, Markdown

ROOT = Path(__file__).resolve().parent.parent


class Manual:
    def __init__(self, version: str, directory: Path) -> None:
        self.version = version
        self.directory = directory
        seconds = float(os.environ.get("SOURCE_DATE_EPOCH", time.time()))
        self.date = time.strftime("%Y-%m-%d", time.gmtime(seconds))

    def write(self, name: str, section: int, lines: Iterable[str]) -> None:
        title = f'.TH {name} {section} {self.date} "libpackhash {self.version}" libpackhash'
        # Names must not be hyphenated, and are too long for justified lines.
        self.save(name, section, [title, ".nr HY 0", ".ds AD l", ".nh", ".ad l", *lines])

    def save(self, name: str, section: int, lines: Iterable[str]) -> None:
        path = self.directory / f"man{section}" / f"{name}.{section}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(roff.join(lines), encoding="ascii")


def page_of(document: Path) -> tuple[str, int]:
    return ("packhash", 1) if document.stem == "command" else (f"packhash-{document.stem}", 7)


def topic(name: str, document: Markdown) -> Lines:
    yield from (roff.heading("name"), rf"{roff.escape(name)} \- {roff.escape(document.title)}")
    if document.opening:
        yield roff.heading("description")
    yield from document.render(document.blocks)


def overview(readme: Markdown, api: Api) -> Lines:
    opening = readme.opening
    yield from (roff.heading("name"), r"libpackhash \- small values packed into Redis hashes")
    yield roff.heading("synopsis")
    for adapter in sorted(api.adapters):
        yield from roff.code(f"#include <packhash/{adapter}.h>\n"
                             f"cc -std=gnu23 program.c $(pkg-config --cflags --libs packhash-{adapter})")
    yield roff.heading("description")
    yield from readme.render(opening[:1])
    for title, blocks in readme.sections.items():
        if title != "Installing":
            yield roff.subheading(title)
            yield from readme.render(blocks)
    yield roff.heading("functions")
    yield from api.index()
    yield roff.heading("examples")
    yield from readme.render(each for each in opening if each.type == "fence" and each.info == "c")
    yield from (roff.heading("see also"), ", ".join(api.topics.values()))


def main(program: str, version: str, directory: str) -> None:
    manual = Manual(version, Path(directory))
    documents = sorted(ROOT.glob("docs/*.md"))
    topics = {path.name: roff.reference(*page_of(path)) for path in documents}
    api = Api(ROOT, topics)

    for passage in dict.fromkeys(api.functions.values()):
        first, *others = passage.functions
        manual.write(first, 3, api.page(passage))
        for name in others:
            manual.save(name, 3, [f".so man3/{first}.3"])

    for path in documents:
        name, section = page_of(path)
        document = Markdown(path.read_text(encoding="utf-8"), topics)
        body = command.page(program, document) if section == 1 else topic(name, document)
        manual.write(name, section,
                     [*body, roff.heading("see also"), roff.reference("libpackhash", 7)])

    readme = Markdown((ROOT / "README.md").read_text(encoding="utf-8"), topics)
    manual.write("libpackhash", 7, overview(readme, api))


if __name__ == "__main__":
    main(*sys.argv[1:])
