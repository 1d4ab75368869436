"""Turn a typed function into a command, which parses its flags and prints its result."""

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


def _count_lines(counts: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    """Yield a `key: value` line for each count that is set, with nested counts indented."""
    for key, value in counts.items():
        if isinstance(value, dict) and value:
            yield f"{indent}{key}:"
            yield from _count_lines(value, indent + "  ")
        elif value in ({}, None) or key == "funnel":  # a dataset's funnel has tables of its own
            continue
        elif isinstance(value, float):
            yield f"{indent}{key}: {value:.4g}"
        else:
            yield f"{indent}{key}: {value}"


def describe_counts(result: Result) -> str:
    """List a result's counts in their stored order, and then say where the output is."""
    ending = "Nothing was written." if result.counts.get("dry_run") else f"Output: {result.out}"
    return "\n".join([*_count_lines(result.counts), ending])


@dataclasses.dataclass(frozen=True)
class Command:
    """A function as a command.

    Parameters before `out` are positional and the others are flags. The fields of a parameter named `config` become
    dotted flags.

    Attributes:
        function: Does the work. Its signature gives the flags, and its docstring gives the help.
        describe: Turns the function's result into text for the terminal.
        packaged: A folder of `configs/`. If it is set, the command first takes a YAML file or the name of a config in
            that folder, whose values the flags override.
        usage: The example and the flags that the short help shows.
    """

    function: Callable[..., Result | Row | Iterator[str]]
    describe: Callable[[Any], str] = describe_counts
    packaged: str = ""
    usage: Usage = Usage()

    @property
    def summary(self) -> str:
        """The first line of the function's docstring."""
        docstring = inspect.getdoc(self.function) or ""
        return docstring.partition("\n")[0]

    def run(self, prog: str, arguments: Sequence[str], quiet: bool = False) -> None:
        keywords, as_json = parse_arguments(self.function, self.packaged, prog, arguments, self.usage)
        result = self.function(**keywords)

        # `generate` yields its text as the model writes it.
        if isinstance(result, Iterator):
            if as_json:
                _stream(iter([to_line({"completion": "".join(result)})]))
            else:
                _stream(result)
            return

        if quiet:
            return
        if not as_json:
            print(self.describe(result))
        elif isinstance(result, Result):
            print(json.dumps({"out": str(result.out), **result.counts}))
        else:
            print(json.dumps(result))


def _stream(pieces: Iterator[str]) -> None:
    """Print text as it arrives. A pipe gets it exactly; a terminal gets no control characters, and a final newline."""
    is_terminal = sys.stdout.isatty()
    for piece in pieces:
        if is_terminal:
            piece = "".join(character for character in piece if character.isprintable() or character in "\n\t")
        print(piece, end="", flush=True)
    if is_terminal:
        print()
