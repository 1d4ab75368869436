"""What a project's own configuration files say about its tests.

The files are only read, never run. They may hold anything, so one that cannot be parsed, or a value of an unexpected
type, counts as empty.
"""

import codecs
import configparser
import contextlib
import dataclasses
import re
import shlex
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from codexlab.settings.yaml_limits import parse_yaml

_LARGEST_FILE = 2**20
_TOX_FACTORS = re.compile(r"^([\w!{},.-]+):\s+")  # such as `py38,lint: `, which says when a line applies
_TOX_FACTORS_THAT_APPLY = re.compile(r"!|\b(py3?|tests?|unit)\b|py.?3\.?1\d|py\{")


def dig(value: Any, *keys: str) -> Any:
    """Return `value[keys[0]][keys[1]]...`, or None where that does not exist."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def text_lines(value: Any) -> list[str]:
    """Return the lines of a text or of a list of texts, without comments, blank lines and line continuations."""
    values = value if isinstance(value, list) else [value]
    text = "\n".join(item for item in values if isinstance(item, str))
    lines = []
    for line in text.replace("\\\n", " ").splitlines():
        content = re.sub(r"(^|\s)#.*", "", line).strip()
        if content:
            lines.append(content)
    return lines


@dataclasses.dataclass(frozen=True)
class Declarations:
    """The files of the project in the folder `root`. Every name is a path from there."""

    root: Path

    def holds(self, name: str) -> bool:
        """Return whether the path exists, and does not lead out of the project."""
        with contextlib.suppress(OSError, ValueError):
            path = (self.root / name).resolve()
            return path.is_relative_to(self.root.resolve()) and path.exists()
        return False

    def names(self, *patterns: str) -> list[str]:
        names = []
        for pattern in patterns:
            names += [str(path.relative_to(self.root)) for path in sorted(self.root.glob(pattern))]
        return names

    def text(self, name: str, limit: int = _LARGEST_FILE) -> str:
        with contextlib.suppress(OSError):
            if self.holds(name) and (self.root / name).is_file():
                with (self.root / name).open("rb") as start:  # PowerShell writes `pip freeze` in UTF-16
                    encoding = "utf-16" if start.read(2) == codecs.BOM_UTF16_LE else "utf-8-sig"
                with (self.root / name).open(encoding=encoding, errors="replace") as file:
                    return file.read(limit)
        return ""

    def read(self, name: str) -> Any:
        """Parse a TOML, YAML or INI file."""
        with contextlib.suppress(ValueError, RecursionError, configparser.Error, yaml.YAMLError):
            if name.endswith((".toml", "Pipfile")):
                return tomllib.loads(self.text(name))
            if name.endswith((".yml", ".yaml")):
                return parse_yaml(self.text(name), allow_repeats=True)
            parser = configparser.RawConfigParser(strict=False)
            parser.read_string(self.text(name))
            return {section: dict(parser[section]) for section in parser.sections()}
        return None

    def pyproject(self, *keys: str) -> Any:
        return dig(self.read("pyproject.toml"), *keys)

    @property
    def is_packaged(self) -> bool:
        return bool(self.holds("setup.py") or self.pyproject("project") or self.pyproject("build-system"))

    def tox(self, key: str) -> list[str]:
        """Return a setting of tox's default environment, without the lines for other Pythons and for linters."""
        for name in ("tox.ini", "setup.cfg"):
            if lines := text_lines(dig(self.read(name), "testenv", key)):
                return [_TOX_FACTORS.sub("", line) for line in lines if _is_for_this_python(line)]

        # In TOML, a command is a list of words.
        settings = self.read("tox.toml") or self.pyproject("tool", "tox")
        entries = []
        for entry in as_list(dig(settings, "env_run_base", key)):
            entries.append(shlex.join(text_lines(entry)) if isinstance(entry, list) else entry)
        return text_lines(entries)

    def scripts(self) -> Iterator[tuple[str, list[str]]]:
        """Yield the name of each place that may say how the tests run, with its shell lines."""
        yield "tox", self.tox("commands")

        travis = self.read(".travis.yml")
        yield "Travis", _all_lines([dig(travis, phase) for phase in ("before_install", "install", "script")])

        for workflow in self.names(".github/workflows/*.y*ml"):
            for job in as_dict(dig(self.read(workflow), "jobs")).values():
                yield "GitHub Actions", _all_lines([dig(step, "run") for step in as_list(dig(job, "steps"))])

        tool = self.pyproject("tool")
        task_tables = [
            dig(tool, "hatch", "envs", "default", "scripts"),
            dig(tool, "hatch", "envs", "test", "scripts"),
            dig(tool, "pdm", "scripts"),
            dig(tool, "poe", "tasks"),
            dig(tool, "taskipy", "tasks"),
        ]
        yield "pyproject", _all_lines([dig(tasks, "test", "cmd") or dig(tasks, "test") for tasks in task_tables])


def _all_lines(values: list[Any]) -> list[str]:
    lines = []
    for value in values:
        lines += text_lines(value)
    return lines


def _is_for_this_python(line: str) -> bool:
    factors = _TOX_FACTORS.match(line)
    return not factors or bool(_TOX_FACTORS_THAT_APPLY.search(factors[1]))


def shell_commands(line: str) -> Iterator[list[str]]:
    """Yield the words of each command on a shell line."""
    # Resolve the placeholders of tox and hatch that matter, then remove all others, and CI's variables.
    line = re.sub(r"\{(?:posargs|args):([^{}]*)\}", r"\1", line).replace("{envpython}", "python")
    line = re.sub(r"\{(toxinidir|tox_root)\}", ".", line).replace("{env_python}", "python").replace("{/}", "/")
    line = re.sub(r"\$\{\{.*?\}\}|\{[^{}]*\}|\$\w+", "", line)
    for command in re.split(r"&&|\|\|?|;(?=\s|$)", line):
        with contextlib.suppress(ValueError):
            if words := shlex.split(command.strip().removeprefix("- ")):
                yield words
