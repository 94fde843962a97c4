"""packhash(1): what the command's help says, and then its manual."""

import re
import subprocess

import roff
from roff import Lines

OPTION = re.compile(r"^  (--[\w-]+) (\S*) +(.*)", re.M)


def page(program: str, manual: roff.Markdown) -> Lines:
    overall = get_help(program)
    listing = overall.split("Commands:\n")[1].split("\n\n")[0]
    helps = {name: get_help(program, name) for name in re.findall(r"(?m)^  (\w+)", listing)}
    opening = manual.opening
    summary = roff.plain(opening[0]).removeprefix("packhash ").rstrip(".")
    yield from (roff.heading("name"), rf"packhash \- {roff.escape(summary)}")
    yield roff.heading("synopsis")
    yield from roff.code("\n".join(re.findall(r"usage: (.*)", "".join(helps.values()))))
    yield roff.heading("description")
    yield from manual.render(opening)
    yield from render_options(overall, helps)
    yield from manual.render(manual.blocks[len(opening):])


def get_help(program: str, *command: str) -> str:
    return subprocess.check_output([program, *command, "--help"], text=True)


def render_options(overall: str, helps: dict[str, str]) -> Lines:
    yield roff.heading("options")
    for option, operand, description in OPTION.findall(overall):
        accepting = [name for name, text in helps.items() if f"\n  {option} " in text]
        others = [name for name in helps if name not in accepting]
        if not others:
            scope = "every command"
        elif len(others) < len(accepting):
            scope = "every command but " + ", ".join(map(roff.bold, others))
        else:
            scope = ", ".join(map(roff.bold, accepting))
        tag = roff.bold(option) + (rf" \fI{roff.escape(operand)}\fR" if operand else "")
        yield from roff.tagged(tag, roff.escape(description), rf"\fIFor:\fR {scope}")
