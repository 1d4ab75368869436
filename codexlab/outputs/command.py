"""A function as a command, which prints its result."""

import dataclasses
import inspect
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from codexlab.io.jsonl import Row, to_line
from codexlab.outputs.folder import Result
from codexlab.settings.flags import parse_arguments
from codexlab.settings.help import Usage


def describe_counts(result: Result) -> str:
    def lines(counts: Mapping[str, Any], indent: str) -> Iterator[str]:
        for key, value in counts.items():
            if isinstance(value, dict) and value:
                yield f"{indent}{key}:"
                yield from lines(value, indent + "  ")
            elif value not in ({}, None) and key != "funnel":
                yield f"{indent}{key}: {f'{value:.4g}' if isinstance(value, float) else value}"

    ending = "Nothing was written." if result.counts.get("dry_run") else f"Output: {result.out}"
    return "\n".join([*lines(result.counts, ""), ending])


def _stream(pieces: Iterator[str]) -> None:
    """A pipe gets the text exactly; a terminal gets no control characters, and a whole last line."""
    is_terminal = sys.stdout.isatty()
    for piece in pieces:
        shown = "".join(letter for letter in piece if letter.isprintable() or letter in "\n\t")
        print(shown if is_terminal else piece, end="", flush=True)
    if is_terminal:
        print()


@dataclasses.dataclass(frozen=True)
class Command:
    """A function as a command.

    Parameters before `out` are positional and the others are flags. The fields of a parameter named `config` become
    dotted flags; with `packaged`, a YAML file or the name of a config of that kind supplies their values first.
    """

    function: Callable[..., Result | Row | Iterator[str]]
    describe: Callable[[Any], str] = describe_counts
    packaged: str = ""
    usage: Usage = Usage()

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0]

    def run(self, prog: str, arguments: Sequence[str], quiet: bool = False) -> None:
        keywords, as_json = parse_arguments(self.function, self.packaged, prog, arguments, self.usage)
        result = self.function(**keywords)
        if isinstance(result, Iterator):
            _stream(iter([to_line({"completion": "".join(result)})]) if as_json else result)
        elif not quiet:
            figures = {"out": str(result.out), **result.counts} if isinstance(result, Result) else result
            print(json.dumps(figures) if as_json else self.describe(result))
