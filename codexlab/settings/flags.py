"""A typed, documented function's command line: its signature gives the flags, its docstrings the help."""

import argparse
import dataclasses
import inspect
import json
import os
import re
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NoReturn

from codexlab.io.errors import CodexlabError, brief
from codexlab.settings.conversion import NUMBER, alternatives, as_list, convert, list_type
from codexlab.settings.help import Usage, short_help
from codexlab.settings.loading import load_config, packaged_configs, read_config
from codexlab.settings.suggestions import likeliest_key

_CONFIG_FILE = "config_file"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CodexlabError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse_arguments(
    function: Callable[..., object], packaged: str, prog: str, arguments: Sequence[str], usage: Usage
) -> tuple[dict[str, Any], bool]:
    """The function's keyword arguments, and whether --json was given."""
    wants_help = {"-h", "--help", "--help_all"} & set(arguments)
    parser, flags = _parser(function, packaged, prog, _chosen_config(packaged, arguments) if wants_help else {})
    if {"-h", "--help"} & set(arguments):
        print(short_help(parser, usage))
        parser.exit()
    arguments = _join_numbers(arguments, flags)
    _check_flags([each.partition("=")[0] for each in arguments if re.match(r"--\S*(=|$)", each)], flags)
    for index, argument in enumerate(arguments):
        following = "".join(arguments[index + 1 : index + 2]).lower()
        if flags.get(argument) is bool and following not in ("true", "false"):
            arguments[index] += "=true"  # argparse would take the next word, even a positional one, as the value
    given = vars(parser.parse_intermixed_args(arguments))
    as_json = given.pop("json")
    return _keywords(function, packaged, given), as_json


def _chosen_config(packaged: str, arguments: Sequence[str]) -> dict[str, Any]:
    """The values of the config that the command line names, since they are the defaults of its flags."""
    for before, argument in zip(["", *arguments], arguments, strict=False):
        is_flags_value = before.startswith("--") and "=" not in before and not before.startswith("--help")
        is_file = argument.endswith((".yaml", ".yml")) and os.path.isfile(argument)
        if packaged and not is_flags_value and (is_file or argument in packaged_configs(packaged)):
            return read_config(argument, packaged)
    return {}


def _check_flags(given: Sequence[str], flags: Mapping[str, Any]) -> None:
    for flag in given:
        if flag not in flags:
            meant = likeliest_key(flag[2:], [each[2:] for each in flags])
            advice = f"Did you mean '--{meant}'?" if meant else "--help_all lists the flags."
            raise CodexlabError(f"Unknown flag {flag}. {advice}")


class _Repeatable(argparse.Action):
    """A flag that is given again adds to a list, and otherwise overrides; but no set of problems is dropped unsaid."""

    def __call__(self, parser: Any, given: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        earlier = getattr(given, self.dest, None)
        if earlier is not None and typing.get_origin(self.const) is tuple:
            value = tuple(dict.fromkeys([*as_list(earlier, self.dest), *as_list(value, self.dest)]))
        elif earlier not in (None, value) and self.dest.endswith("problems"):
            raise CodexlabError(f"{flag} takes one value, and is given both {brief(earlier)} and {brief(value)}.")
        setattr(given, self.dest, value)


def _keywords(function: Callable[..., object], packaged: str, given: dict[str, Any]) -> dict[str, Any]:
    annotations = typing.get_type_hints(function)
    keywords = {}
    for name in [name for name in given if name in annotations]:
        value = given.pop(name)
        keywords[name] = value if isinstance(value, list) else convert(annotations[name], value, f"--{name}")
    if "config" in annotations:
        file = given.pop(_CONFIG_FILE, None)
        keywords["config"] = load_config(alternatives(annotations["config"])[0], file, packaged, given)
    return keywords


def _parser(
    function: Callable[..., object], packaged: str, prog: str, chosen: Mapping[str, Any]
) -> tuple[argparse.ArgumentParser, dict[str, Any]]:
    description = (inspect.getdoc(function) or "").partition("\nArgs:")[0]
    parser = _Parser(
        prog, description=description, allow_abbrev=False, argument_default=argparse.SUPPRESS, add_help=False
    )
    parser.add_argument("-h", "--help", action="store_true", help="Show the main flags and an example.")
    parser.add_argument("--help_all", action="help", help="Show this.")
    annotations = typing.get_type_hints(function)
    helps = _documented(function)
    flags: dict[str, Any] = {"--help": None, "--help_all": None, "--json": None}
    positional = True
    for name, parameter in inspect.signature(function).parameters.items():
        positional = positional and name != "out" and parameter.kind is not parameter.KEYWORD_ONLY
        if name == "config":
            if packaged:
                names = ", ".join(packaged_configs(packaged))
                parser.add_argument(_CONFIG_FILE, metavar="CONFIG", help=f"A YAML file, or one of: {names}.")
            for setting in _settings(alternatives(annotations[name])[0], "", None, chosen):
                flags |= _add_flag(parser, *setting)
        elif positional:
            many = any(typing.get_origin(option) is Sequence for option in alternatives(annotations[name]))
            count = "+" if many else "?" if parameter.default is None else None
            parser.add_argument(name, metavar=name.upper(), nargs=count, help=helps[name])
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


def _settings(
    cls: type, prefix: str, section: Any, chosen: Mapping[str, Any], unset_section: str = ""
) -> Iterator[tuple[str, Any, Any, str]]:
    """Each key with its annotation, default and help. `chosen` holds a config file's values for this section."""
    annotations = typing.get_type_hints(cls)
    helps = _documented(cls)
    for field in dataclasses.fields(cls):
        key = prefix + field.name
        annotation = annotations[field.name]
        default = getattr(section, field.name, field.default)
        text = helps[field.name]
        wanted = alternatives(annotation)[0]
        if isinstance(wanted, type) and dataclasses.is_dataclass(wanted):
            if type(None) in alternatives(annotation):
                yield key, annotation, None, text
            values = chosen.get(field.name)
            is_off = default is None and values is None
            inner = values if isinstance(values, dict) else {}
            yield from _settings(wanted, f"{key}.", default, inner, unset_section or (key if is_off else ""))
        elif field.name in chosen:
            yield key, annotation, convert(annotation, chosen[field.name], key), text
        elif unset_section and _is_worth_showing(default):
            text += f" With any key of {unset_section} set, this one is {json.dumps(default)} unless given."
            yield key, annotation, None, f"{text} Default: {unset_section} is off."
        else:
            yield key, annotation, default, text


def _is_worth_showing(default: Any) -> bool:
    return default not in (None, (), dataclasses.MISSING) and default is not False


def _add_flag(parser: argparse.ArgumentParser, name: str, annotation: Any, default: Any, text: str) -> dict[str, Any]:
    """Return the flag with its type."""
    wanted = alternatives(annotation)[0]
    options: dict[str, Any] = {"metavar": name.rpartition(".")[2].upper()}
    if default is inspect.Parameter.empty:
        options["required"] = True
    elif _is_worth_showing(default):
        text += f" Default: {json.dumps(default)}."
    if typing.get_origin(wanted) is Literal:
        options["metavar"] = "|".join(typing.get_args(wanted))
    elif wanted is bool:
        options = {"metavar": "true|false"}
    kind = list_type(annotation) or wanted
    spellings = [f"-{name}", f"--{name}"] if len(name) == 1 else [f"--{name}"]
    parser.add_argument(*spellings, dest=name, help=text, action=_Repeatable, const=kind, **options)
    return {f"--{name}": kind}


def _join_numbers(arguments: Sequence[str], flags: Mapping[str, Any]) -> list[str]:
    """`--k 1 10` is read as `--k 1,10`."""
    joined: list[str] = []
    for argument in arguments:
        follows_list = len(joined) > 1 and flags.get(joined[-2]) in (tuple[int, ...], tuple[float, ...])
        if follows_list and re.fullmatch(rf"(?=\.?\d){NUMBER}(?<=\d),?", argument):
            joined[-1] = f"{joined[-1].rstrip(',')},{argument}"
        else:
            joined.append(argument)
    return joined
