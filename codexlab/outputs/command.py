"""Turns a typed, documented function into a command: its signature gives the flags, its docstrings the help."""

import argparse
import dataclasses
import inspect
import json
import re
import sys
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NoReturn

from codexlab.io.errors import CodexlabError, require, suggest
from codexlab.io.jsonl import Row
from codexlab.outputs.folder import Result
from codexlab.settings.loading import alternatives, convert, list_type, load_config, packaged_configs

_CONFIG_FILE = "config_file"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CodexlabError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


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


@dataclasses.dataclass(frozen=True)
class Command:
    """A function as a command.

    Parameters before `out` are positional and the others are flags. The fields of a parameter named `config` become
    dotted flags; with `packaged`, a YAML file or the name of a config of that kind supplies their values first.
    """

    function: Callable[..., Result | Row]
    describe: Callable[[Any], str] = describe_counts
    packaged: str = ""

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0]

    def run(self, prog: str, arguments: Sequence[str], quiet: bool = False) -> None:
        parser, flags = self._parser(prog)
        arguments = _join_numbers(arguments, flags)
        for index, argument in enumerate(arguments):
            flag = argument.partition("=")[0]
            following = "".join(arguments[index + 1 : index + 2]).lower()
            if flags.get(argument) is bool and following not in ("true", "false"):
                arguments[index] += "=true"  # argparse would take the next word, even a positional one, as the value
            require(not flag.startswith("--") or flag in flags, f"Unknown flag {flag}. {suggest(flag, flags)}")
        given = vars(parser.parse_intermixed_args(arguments))
        as_json = given.pop("json")
        result = self.function(**self._keywords(given))
        if not quiet:
            figures = {"out": str(result.out), **result.counts} if isinstance(result, Result) else result
            print(json.dumps(figures) if as_json else self.describe(result))

    def _keywords(self, given: dict[str, Any]) -> dict[str, Any]:
        annotations = typing.get_type_hints(self.function)
        keywords = {}
        for name in [name for name in given if name in annotations]:
            value = given.pop(name)
            keywords[name] = value if isinstance(value, list) else convert(annotations[name], value, f"--{name}")
        if "config" in annotations:
            file = given.pop(_CONFIG_FILE, None)
            keywords["config"] = load_config(alternatives(annotations["config"])[0], file, self.packaged, given)
        return keywords

    def _parser(self, prog: str) -> tuple[argparse.ArgumentParser, dict[str, Any]]:
        description = (inspect.getdoc(self.function) or "").partition("\nArgs:")[0]
        parser = _Parser(prog, description=description, allow_abbrev=False, argument_default=argparse.SUPPRESS)
        annotations, helps = typing.get_type_hints(self.function), _documented(self.function)
        flags: dict[str, Any] = {"--help": None, "--json": None}
        positional = True
        for name, parameter in inspect.signature(self.function).parameters.items():
            positional = positional and name != "out" and parameter.kind is not parameter.KEYWORD_ONLY
            if name == "config":
                if self.packaged:
                    names = ", ".join(packaged_configs(self.packaged))
                    parser.add_argument(_CONFIG_FILE, metavar="CONFIG", help=f"A YAML file, or one of: {names}.")
                for setting in _settings(alternatives(annotations[name])[0], "", None):
                    flags |= _add_flag(parser, *setting)
            elif positional:
                many = any(typing.get_origin(option) is Sequence for option in alternatives(annotations[name]))
                parser.add_argument(name, metavar=name.upper(), nargs="+" if many else None, help=helps[name])
            else:
                flags |= _add_flag(parser, name, annotations[name], parameter.default, helps[name])
        parser.add_argument("--json", action="store_true", default=False, help="Print the result as JSON.")
        return parser, flags


def _documented(thing: Any) -> dict[str, str]:
    """The entries under "Args:" or "Attributes:" in a docstring, inherited ones included."""
    entries = {}
    for owner in reversed(thing.__mro__[:-1]) if isinstance(thing, type) else [thing]:
        for name, text in re.findall(r"^    (\w+): (.+(?:\n {8}.+)*)", inspect.getdoc(owner) or "", re.MULTILINE):
            entries[name] = " ".join(text.split()).replace("%", "%%")
    return entries


def _settings(cls: type, prefix: str, section: Any) -> Iterator[tuple[str, Any, Any, str]]:
    annotations, helps = typing.get_type_hints(cls), _documented(cls)
    for field in dataclasses.fields(cls):
        default, wanted = getattr(section, field.name, field.default), alternatives(annotations[field.name])[0]
        is_section = isinstance(wanted, type) and dataclasses.is_dataclass(wanted)
        if not is_section or type(None) in alternatives(annotations[field.name]):
            yield prefix + field.name, annotations[field.name], default, helps[field.name]
        if is_section:
            yield from _settings(wanted, f"{prefix}{field.name}.", default)


def _add_flag(parser: argparse.ArgumentParser, name: str, annotation: Any, default: Any, text: str) -> dict[str, Any]:
    """Return the flag with its type."""
    wanted = alternatives(annotation)[0]
    options: dict[str, Any] = {"metavar": name.rpartition(".")[2].upper()}
    if default is inspect.Parameter.empty:
        options["required"] = True
    elif default not in (None, (), dataclasses.MISSING) and default is not False:
        text += f" Default: {json.dumps(default)}."
    if typing.get_origin(wanted) is Literal:
        options["metavar"] = "|".join(typing.get_args(wanted))
    elif wanted is bool:
        options = {"metavar": "true|false"}
    parser.add_argument(*([f"-{name}"] if len(name) == 1 else []), f"--{name}", dest=name, help=text, **options)
    return {f"--{name}": list_type(annotation) or wanted}


def _join_numbers(arguments: Sequence[str], flags: Mapping[str, Any]) -> list[str]:
    """`--k 1 10` is read as `--k 1,10`."""
    joined: list[str] = []
    for argument in arguments:
        follows_list = len(joined) > 1 and flags.get(joined[-2]) in (tuple[int, ...], tuple[float, ...])
        if follows_list and re.fullmatch(r"[\d.]*\d,?", argument):
            joined[-1] = f"{joined[-1].rstrip(',')},{argument}"
        else:
            joined.append(argument)
    return joined


def exit_status(action: Callable[[], object]) -> int:
    """Run a command; a mistake, a full disk or Ctrl-C ends it with one line instead of a traceback."""
    try:
        action()
    except CodexlabError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted. The same command continues from what was saved.", file=sys.stderr)
        return 130
    return 0
