"""A program written against a release keeps working. If a test here fails, change the code."""

import dataclasses
import inspect
import json
import re
import typing
from pathlib import Path

import pytest

import codexlab

RELEASES = {path.stem: json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("*.json"))}
CONFIGS = Path(codexlab.__file__).parent / "configs"
FREE_DEFAULTS = {"concurrency", "compile", "micro_batch_size", "gradient_checkpointing"}  # they decide no result
FREE_DEFAULTS |= {
    "batch_size",
    "warmup_steps",
    "keep_checkpoints",
    "max_new_tokens",
    "chat",
    "max_tests",
}  # CHANGELOG.md has the upgrade steps
DELETED = {"min_layers", "max_cases", "max_solutions"}  # no page showed them; CHANGELOG.md has the upgrade step


def released_in(section):
    return [(release, name) for release, interface in RELEASES.items() for name in interface[section]]


def holds(released, today):
    """A section's default may have gained keys."""
    if isinstance(released, dict) and isinstance(today, dict):
        return all(key in today and (key in FREE_DEFAULTS or holds(released[key], today[key])) for key in released)
    return released == today


@pytest.mark.parametrize(("release", "name"), released_in("names"))
def test_a_name_keeps_its_arguments_or_keys_with_their_order_and_defaults(release, name):
    assert name in codexlab.__all__
    released = {key: value for key, value in RELEASES[release]["names"][name].items() if key not in DELETED}
    today = inspect.signature(getattr(codexlab, name)).parameters if released else {}
    assert released.keys() <= today.keys()
    positional = [key for key, each in released.items() if each["positional"]]
    assert [key for key, each in today.items() if each.kind is not each.KEYWORD_ONLY][: len(positional)] == positional
    for key, parameter in today.items():
        if key not in released:
            assert parameter.default is not parameter.empty, f"{key} is new, so it needs a default"
        elif "default" in released[key] and key not in FREE_DEFAULTS:
            default = json.loads(json.dumps(parameter.default, default=dataclasses.asdict))
            assert holds(released[key]["default"], default), key


def read_usage(usage):
    """The flags with their choices, those that are required, and the positional arguments."""
    flags = {
        flag: set(value.split("|")) if "|" in value else set()
        for flag, value in re.findall(r"(?<![\w.])(--?[\w.]+) ?([^\s\[\]]*)", usage)
    }
    required = re.sub(r"\[-[^\]]*\]", "", usage)
    return flags, set(re.findall(r"--\w+", required)), re.sub(r"--\w+ \S+", "", required).split()


@pytest.mark.parametrize(("release", "command"), released_in("usage"))
def test_a_command_keeps_its_flags(release, command, cli, capsys):
    with pytest.raises(SystemExit):
        cli(*command.split(), "--help_all")
    usage = " ".join(capsys.readouterr().out.partition("\n\n")[0].split()).removeprefix(f"usage: codexlab {command} ")
    flags, required, positional = read_usage(usage)
    released_flags, released_required, released_positional = read_usage(RELEASES[release]["usage"][command])
    released_flags = {flag: choices for flag, choices in released_flags.items() if flag[2:] not in DELETED}
    assert released_flags.keys() <= flags.keys()
    assert all(choices <= flags[flag] for flag, choices in released_flags.items())
    assert required <= released_required
    for argument, released in zip(positional, released_positional, strict=True):
        assert argument in (released, f"[{released}]")  # it may have become optional


@pytest.mark.parametrize(("release", "kind"), released_in("packaged"))
def test_packaged_configs_keep_their_names(release, kind):
    assert all((CONFIGS / kind / name).is_file() for name in RELEASES[release]["packaged"][kind])


def test_every_section_of_a_public_config_is_public():
    configs = filter(dataclasses.is_dataclass, (getattr(codexlab, name) for name in codexlab.__all__))
    kinds = {
        kind
        for config in configs
        for hint in typing.get_type_hints(config).values()
        for kind in (hint, *typing.get_args(hint))
    }
    assert {kind.__name__ for kind in kinds if dataclasses.is_dataclass(kind)} <= set(codexlab.__all__)
