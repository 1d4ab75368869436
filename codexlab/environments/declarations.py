"""What a project's own files say about its tests. They are only read, and one that cannot be is passed over."""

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
_TOX_FACTORS = re.compile(r"^([\w!{},.-]+):\s+")


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def lines(value: Any) -> list[str]:
    """Of a text, or of a list of texts."""
    texts = [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]
    joined = "\n".join(texts).replace("\\\n", " ")
    return [text for line in joined.splitlines() if (text := re.sub(r"(^|\s)#.*", "", line).strip())]


@dataclasses.dataclass(frozen=True)
class Declarations:
    root: Path

    def holds(self, name: str) -> bool:
        with contextlib.suppress(OSError, ValueError):
            path = (self.root / name).resolve()
            return path.is_relative_to(self.root.resolve()) and path.exists()
        return False

    def names(self, *patterns: str) -> list[str]:
        return [str(path.relative_to(self.root)) for pattern in patterns for path in sorted(self.root.glob(pattern))]

    def text(self, name: str) -> str:
        with contextlib.suppress(OSError):
            if self.holds(name) and (self.root / name).is_file():
                with (self.root / name).open(encoding="utf-8-sig", errors="replace") as file:
                    return file.read(_LARGEST_FILE)
        return ""

    def read(self, name: str) -> Any:
        with contextlib.suppress(ValueError, RecursionError, configparser.Error, yaml.YAMLError):
            if name.endswith(".toml"):
                return tomllib.loads(self.text(name))
            if name.endswith((".yml", ".yaml")):
                return parse_yaml(self.text(name), allow_repeats=True)
            parser = configparser.RawConfigParser(strict=False)
            parser.read_string(self.text(name))
            return {section: dict(parser[section]) for section in parser.sections()}
        return None

    def pyproject(self, *keys: str) -> Any:
        return dig(self.read("pyproject.toml"), *keys)

    def tox(self, key: str) -> list[str]:
        """The lines of a setting of the default environment, those for other Pythons and for linters left out."""
        for name in ("tox.ini", "setup.cfg"):
            if found := lines(dig(self.read(name), "testenv", key)):
                return [_TOX_FACTORS.sub("", line) for line in found if _is_for_this_python(line)]
        value = dig(self.read("tox.toml") or self.pyproject("tool", "tox"), "env_run_base", key)
        return lines([shlex.join(lines(each)) if isinstance(each, list) else each for each in items(value)])

    def scripts(self) -> Iterator[tuple[str, list[str]]]:
        """Each place that may say how the tests run, with its shell lines."""
        yield "tox", self.tox("commands")
        travis = self.read(".travis.yml")
        yield "Travis", [line for key in ("before_install", "install", "script") for line in lines(dig(travis, key))]
        for name in self.names(".github/workflows/*.y*ml"):
            jobs = dig(self.read(name), "jobs")
            for job in jobs.values() if isinstance(jobs, dict) else []:
                yield "GitHub Actions", [line for step in items(dig(job, "steps")) for line in lines(dig(step, "run"))]
        tool = self.pyproject("tool")
        tasks = [dig(tool, "hatch", "envs", name, "scripts") for name in ("default", "test")]
        tasks += [dig(tool, "pdm", "scripts"), dig(tool, "poe", "tasks"), dig(tool, "taskipy", "tasks")]
        tests = [dig(each, "test", "cmd") or dig(each, "test") for each in tasks]
        yield "pyproject", [line for test in tests for line in lines(test)]


def _is_for_this_python(line: str) -> bool:
    factors = _TOX_FACTORS.match(line)
    return not factors or bool(re.search(r"!|\b(py3?|tests?|unit)\b|py.?3\.?1\d|py\{", factors[1]))


def shell_commands(line: str) -> Iterator[list[str]]:
    """The words of each command, with tox's and CI's placeholders resolved or removed."""
    line = re.sub(r"\{(?:posargs|args):([^{}]*)\}", r"\1", line).replace("{envpython}", "python")
    line = re.sub(r"\{(toxinidir|tox_root)\}", ".", line).replace("{env_python}", "python").replace("{/}", "/")
    line = re.sub(r"\$\{\{.*?\}\}|\{[^{}]*\}|\$\w+", "", line)
    for command in re.split(r"&&|\|\|?|;(?=\s|$)", line):
        with contextlib.suppress(ValueError):
            if words := shlex.split(command.strip().removeprefix("- ")):
                yield words
