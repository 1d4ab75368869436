"""`--help` on one screen. `--help_all` is argparse's own."""

import argparse
import dataclasses
import re
import shutil
import textwrap

_FEW_FLAGS = 8  # so many are all shown
_WIDEST = 120
_TEXT_COLUMN = 26


@dataclasses.dataclass(frozen=True)
class Usage:
    """What follows the command's name in an example, and the flags that matter beside those in it."""

    example: str = ""
    flags: str = ""


def short_help(parser: argparse.ArgumentParser, usage: Usage) -> str:
    width = min(shutil.get_terminal_size().columns, _WIDEST)
    positional = [action for action in parser._actions if not action.option_strings]
    flags = [action for action in parser._actions if action.option_strings and not action.dest.startswith("help")]
    wanted = [*re.findall(r"(?<!\S)--?([\w.]+)", usage.example), *usage.flags.split()]
    shown = [action for action in flags if action.required or action.dest in wanted or len(flags) <= _FEW_FLAGS]
    shown.sort(key=lambda action: [*wanted, action.dest].index(action.dest))
    required = [f"{action.option_strings[0]} {action.metavar}" for action in flags if action.required]
    more = f"--help_all lists all {len(flags)} flags." if len(shown) < len(flags) else "--help_all says more."
    sections = [
        " ".join(["usage:", parser.prog, *map(_placeholder, positional), *required, "[flags]"]),
        textwrap.fill((parser.description or "").partition("\n\n")[0], width),
        "\n".join(_entry(action, width) for action in [*positional, *shown]),
        f"Example:\n{_command(f'{parser.prog} {usage.example}', width)}",
        more,
    ]
    return "\n\n".join(sections)


def _placeholder(action: argparse.Action) -> str:
    return {"?": "[{}]", "+": "{}..."}.get(str(action.nargs), "{}").format(action.metavar)


def _entry(action: argparse.Action, width: int) -> str:
    """The first sentence of its help, and its default."""
    text, _, default = (action.help or "").replace("%%", "%").partition(" Default: ")
    sentence = re.split(r"(?<=\.) (?=[A-Z])(?!The benchmarks)", text)[0] + (f" Default: {default}" if default else "")
    name = action.option_strings[0] if action.option_strings else action.metavar
    opening = f"  {name} ".ljust(_TEXT_COLUMN)
    return textwrap.fill(
        sentence, width, initial_indent=opening, subsequent_indent=" " * _TEXT_COLUMN, break_on_hyphens=False
    )


def _command(command: str, width: int) -> str:
    """Broken only before a flag, so that it can be pasted."""
    first, *parts = re.split(r" (?=-)", command.strip())
    lines = [f"  {first}"]
    for part in parts:
        if len(f"{lines[-1]} {part} \\") > width:
            lines.append("   ")
        lines[-1] += f" {part}"
    return " \\\n".join(lines)
