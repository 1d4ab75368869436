"""The short `--help`, which fits one screen. `--help_all` is argparse's own help."""

import argparse
import dataclasses
import re
import shutil
import textwrap

_FEW_FLAGS = 8  # a command with no more than these shows them all
_MAX_WIDTH = 120
_TEXT_COLUMN = 26
# The sentence that lists the benchmarks stays with the one before it.
_END_OF_FIRST_SENTENCE = re.compile(r"(?<=\.) (?=[A-Z])(?!The benchmarks)")


@dataclasses.dataclass(frozen=True)
class Usage:
    """What the short help shows of a command.

    Attributes:
        example: The arguments of an example, which follow the command's name.
        flags: The names of the main flags that the example does not use, separated by spaces.
    """

    example: str = ""
    flags: str = ""


def short_help(parser: argparse.ArgumentParser, usage: Usage) -> str:
    width = min(shutil.get_terminal_size().columns, _MAX_WIDTH)
    positionals = [action for action in parser._actions if not action.option_strings]
    flags = [action for action in parser._actions if action.option_strings and not action.dest.startswith("help")]
    main_flags = _main_flags(flags, usage)

    required = [f"{flag.option_strings[0]} {flag.metavar}" for flag in flags if flag.required]
    synopsis = " ".join(["usage:", parser.prog, *map(_placeholder, positionals), *required, "[flags]"])
    first_paragraph = (parser.description or "").partition("\n\n")[0]
    entries = "\n".join(_format_entry(action, width) for action in [*positionals, *main_flags])
    example = _wrap_command(f"{parser.prog} {usage.example}", width)
    footer = "--help_all says more."
    if len(main_flags) < len(flags):
        footer = f"--help_all lists all {len(flags)} flags."
    return "\n\n".join([synopsis, textwrap.fill(first_paragraph, width), entries, f"Example:\n{example}", footer])


def _main_flags(flags: list[argparse.Action], usage: Usage) -> list[argparse.Action]:
    """Return the flags to show: first those that `usage` names, in its order, and then the required ones."""
    named = re.findall(r"(?<!\S)--?([\w.]+)", usage.example) + usage.flags.split()
    if len(flags) > _FEW_FLAGS:
        flags = [flag for flag in flags if flag.required or flag.dest in named]

    def position(flag: argparse.Action) -> int:
        return named.index(flag.dest) if flag.dest in named else len(named)

    return sorted(flags, key=position)


def _placeholder(positional: argparse.Action) -> str:
    if positional.nargs == "?":
        return f"[{positional.metavar}]"
    if positional.nargs == "+":
        return f"{positional.metavar}..."
    return str(positional.metavar)


def _format_entry(action: argparse.Action, width: int) -> str:
    """Return an argument's name, the first sentence of its help, and its default."""
    full_text, _, default = (action.help or "").replace("%%", "%").partition(" Default: ")
    text = _END_OF_FIRST_SENTENCE.split(full_text)[0]
    if default:
        text += f" Default: {default}"
    name = action.option_strings[0] if action.option_strings else action.metavar
    opening = f"  {name} ".ljust(_TEXT_COLUMN)
    indent = " " * _TEXT_COLUMN
    return textwrap.fill(text, width, initial_indent=opening, subsequent_indent=indent, break_on_hyphens=False)


def _wrap_command(command: str, width: int) -> str:
    """Break a command into lines only before a flag, and with backslashes, so that it can be pasted."""
    start, *flags = re.split(r" (?=-)", command.strip())
    lines = [f"  {start}"]
    for flag in flags:
        if len(f"{lines[-1]} {flag} \\") > width:
            lines.append("   ")
        lines[-1] += f" {flag}"
    return " \\\n".join(lines)
