"""A typed, documented function's command line: its signature gives the flags, and its docstrings give the help."""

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
from codexlab.settings.conversion import (
    NUMBER,
    as_list,
    convert,
    is_optional,
    is_section,
    list_type,
    main_type,
    union_members,
)
from codexlab.settings.help import Usage, short_help
from codexlab.settings.loading import load_config, packaged_configs, read_config
from codexlab.settings.suggestions import likeliest_key

_CONFIG_FILE = "config_file"
# "name: text" under Args or Attributes, with its further lines.
_DOCSTRING_ENTRY = re.compile(r"^    (\w+): (.+(?:\n {8}.+)*)", re.MULTILINE)
_FURTHER_NUMBER = re.compile(rf"(?=\.?\d){NUMBER}(?<=\d),?")


@dataclasses.dataclass(frozen=True)
class _Flag:
    name: str  # a parameter's name, or a config's dotted key
    annotation: Any
    default: Any
    help: str


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str) -> None:
        super().__init__(
            prog, description=description, allow_abbrev=False, argument_default=argparse.SUPPRESS, add_help=False
        )
        self.flag_types: dict[str, Any] = {"--help": None, "--help_all": None, "--json": None}

    def error(self, message: str) -> NoReturn:
        raise CodexlabError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def add_flag(self, flag: _Flag) -> None:
        options: dict[str, Any] = {"metavar": flag.name.rpartition(".")[2].upper(), "help": flag.help}
        value_type = main_type(flag.annotation)
        if flag.default is inspect.Parameter.empty:
            options["required"] = True
        elif _is_worth_showing(flag.default):
            options["help"] += f" Default: {json.dumps(flag.default)}."
        if typing.get_origin(value_type) is Literal:
            options["metavar"] = "|".join(typing.get_args(value_type))
        elif value_type is bool:
            options["metavar"] = "true|false"

        spellings = [f"--{flag.name}"]
        if len(flag.name) == 1:
            spellings.insert(0, f"-{flag.name}")
        flag_type = list_type(flag.annotation) or value_type
        self.add_argument(*spellings, dest=flag.name, action=_RepeatableAction, const=flag_type, **options)
        self.flag_types[f"--{flag.name}"] = flag_type


class _RepeatableAction(argparse.Action):
    """A flag that is given again adds to its list or, if it takes one value, overrides it. `const` is its type."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        earlier = getattr(namespace, self.dest, None)
        if earlier is not None and typing.get_origin(self.const) is tuple:
            items = as_list(earlier, self.dest) + as_list(value, self.dest)
            value = tuple(dict.fromkeys(items))
        elif earlier not in (None, value) and self.dest.endswith("problems"):
            # Overriding would drop a set of problems without a word.
            raise CodexlabError(f"{flag} takes one value, and is given both {brief(earlier)} and {brief(value)}.")
        setattr(namespace, self.dest, value)


def parse_arguments(
    function: Callable[..., object], packaged: str, prog: str, arguments: Sequence[str], usage: Usage
) -> tuple[dict[str, Any], bool]:
    """Return the function's keyword arguments, and whether --json was given.

    `packaged` is the kind of packaged config that the command takes as a positional argument, or "" if it takes none.
    """
    wants_short_help = "-h" in arguments or "--help" in arguments
    file_values = {}
    if packaged and (wants_short_help or "--help_all" in arguments):
        file_values = _read_named_config(packaged, arguments)
    parser = _build_parser(function, packaged, prog, file_values)
    if wants_short_help:
        print(short_help(parser, usage))
        parser.exit()

    arguments = _join_numbers(arguments, parser.flag_types)
    _require_known_flags(arguments, parser.flag_types)
    arguments = _complete_switches(arguments, parser.flag_types)
    values = vars(parser.parse_intermixed_args(arguments))
    as_json = values.pop("json")
    return _to_keywords(function, packaged, values), as_json


def _read_named_config(packaged: str, arguments: Sequence[str]) -> dict[str, Any]:
    """Return the values of the config that the command line names. The help shows them as the flags' defaults."""
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        is_value_of_flag = previous.startswith("--") and "=" not in previous and not previous.startswith("--help")
        if is_value_of_flag:
            continue
        is_file = argument.endswith((".yaml", ".yml")) and os.path.isfile(argument)
        if is_file or argument in packaged_configs(packaged):
            return read_config(argument, packaged)
    return {}


def _join_numbers(arguments: Sequence[str], flag_types: Mapping[str, Any]) -> list[str]:
    """Rewrite `--k 1 10` as `--k 1,10`."""
    joined: list[str] = []
    for argument in arguments:
        follows_list = len(joined) > 1 and flag_types.get(joined[-2]) in (tuple[int, ...], tuple[float, ...])
        if follows_list and _FURTHER_NUMBER.fullmatch(argument):
            joined[-1] = f"{joined[-1].rstrip(',')},{argument}"
        else:
            joined.append(argument)
    return joined


def _require_known_flags(arguments: Sequence[str], flag_types: Mapping[str, Any]) -> None:
    for argument in arguments:
        flag = argument.partition("=")[0]
        if not re.match(r"--\S*(=|$)", argument) or flag in flag_types:
            continue
        known_keys = [known.removeprefix("--") for known in flag_types]
        if meant := likeliest_key(flag.removeprefix("--"), known_keys):
            raise CodexlabError(f"Unknown flag {flag}. Did you mean '--{meant}'?")
        raise CodexlabError(f"Unknown flag {flag}. --help_all lists the flags.")


def _complete_switches(arguments: Sequence[str], flag_types: Mapping[str, Any]) -> list[str]:
    """Rewrite a bare `--overwrite` as `--overwrite=true`, or argparse would take the next word as its value."""
    completed = []
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if flag_types.get(argument) is bool and following.lower() not in ("true", "false"):
            argument += "=true"
        completed.append(argument)
    return completed


def _to_keywords(function: Callable[..., object], packaged: str, values: dict[str, Any]) -> dict[str, Any]:
    """Convert the parsed values. Those that are not the function's own parameters belong to its config."""
    annotations = typing.get_type_hints(function)
    keywords = {}
    overrides = {}
    for name, value in values.items():
        if name not in annotations:
            overrides[name] = value
        elif isinstance(value, list):  # a positional argument that takes several values
            keywords[name] = value
        else:
            keywords[name] = convert(annotations[name], value, f"--{name}")
    if "config" in annotations:
        file = overrides.pop(_CONFIG_FILE, None)
        keywords["config"] = load_config(main_type(annotations["config"]), file, packaged, overrides)
    return keywords


def _build_parser(function: Callable[..., object], packaged: str, prog: str, file_values: Mapping[str, Any]) -> _Parser:
    description = (inspect.getdoc(function) or "").partition("\nArgs:")[0]
    parser = _Parser(prog, description)
    parser.add_argument("-h", "--help", action="store_true", help="Show the main flags and an example.")
    parser.add_argument("--help_all", action="help", help="Show this.")

    annotations = typing.get_type_hints(function)
    helps = _docstring_entries(function)
    is_positional = True
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "out" or parameter.kind is parameter.KEYWORD_ONLY:
            is_positional = False
        annotation = annotations[name]
        if name == "config":
            if packaged:
                names = ", ".join(packaged_configs(packaged))
                nargs = "?" if parameter.default is None else None
                parser.add_argument(
                    _CONFIG_FILE, metavar="CONFIG", nargs=nargs, help=f"A YAML file, or one of: {names}."
                )
            for flag in _config_flags(main_type(annotation), file_values):
                parser.add_flag(flag)
        elif is_positional:
            nargs = _positional_nargs(annotation, parameter.default)
            parser.add_argument(name, metavar=name.upper(), nargs=nargs, help=helps[name])
        else:
            parser.add_flag(_Flag(name, annotation, parameter.default, helps[name]))

    parser.add_argument("--json", action="store_true", default=False, help="Print the result as JSON.")
    return parser


def _positional_nargs(annotation: Any, default: Any) -> str | None:
    if any(typing.get_origin(member) is Sequence for member in union_members(annotation)):
        return "+"
    if default is None:
        return "?"
    return None


def _docstring_entries(documented: Any) -> dict[str, str]:
    """Return the entries under "Args:" or "Attributes:" in a function's or a class's docstring, inherited ones too."""
    owners = [documented]
    if isinstance(documented, type):
        owners = [base for base in reversed(documented.__mro__) if base is not object]
    entries = {}
    for owner in owners:
        for name, text in _DOCSTRING_ENTRY.findall(inspect.getdoc(owner) or ""):
            entries[name] = " ".join(text.split()).replace("%", "%%")  # argparse formats its help with %
    return entries


def _config_flags(
    cls: type, file_values: Mapping[str, Any], prefix: str = "", defaults: Any = None, off_section: str = ""
) -> Iterator[_Flag]:
    """Yield a flag for each key of a config class, and of the sections in it.

    Args:
        cls: The class of the config, or of one of its sections.
        file_values: What a config file sets in this section.
        prefix: The section's dotted key, and a dot.
        defaults: The section that its parent has by default, if any.
        off_section: The key of the outermost section around these keys that is None by default, if any.
    """
    annotations = typing.get_type_hints(cls)
    helps = _docstring_entries(cls)
    for field in dataclasses.fields(cls):
        key = prefix + field.name
        annotation = annotations[field.name]
        default = getattr(defaults, field.name, field.default)
        text = helps[field.name]
        if is_section(annotation):
            if is_optional(annotation):  # `--lora null` turns the section off
                yield _Flag(key, annotation, None, text)
            section_values = file_values.get(field.name)
            inner_off_section = off_section
            if not off_section and default is None and section_values is None:
                inner_off_section = key
            if not isinstance(section_values, dict):
                section_values = {}
            yield from _config_flags(main_type(annotation), section_values, f"{key}.", default, inner_off_section)
        elif field.name in file_values:
            yield _Flag(key, annotation, convert(annotation, file_values[field.name], key), text)
        elif off_section and _is_worth_showing(default):
            text += f" With any key of {off_section} set, this one is {json.dumps(default)} unless given."
            yield _Flag(key, annotation, None, f"{text} Default: {off_section} is off.")
        else:
            yield _Flag(key, annotation, default, text)


def _is_worth_showing(default: Any) -> bool:
    return default not in (None, (), dataclasses.MISSING) and default is not False
