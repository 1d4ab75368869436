"""What a project's tests need, by name. A URL or a path is never passed on, since pip would build what is there."""

import ast
import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from codexlab.environments.declarations import Declarations, dig, items, lines, shell_commands
from codexlab.pysource.syntax import parse_quietly

_FOR_TESTS = ("test", "tests", "testing")
_USUAL = ("hypothesis", "mock", "freezegun", "parameterized", "pytz", "six", "numpy")
_HEAVY = {"numba", "torch", "tensorflow", "jax"}  # installed only where the project says that its tests need them
_MOST_TEST_FILES = 500
# They check, measure or publish the project; no test needs them.
_TOOLING = re.compile(
    r"(pytest(-(cov|xdist|randomly|sugar|html|mypy.*|ruff|flake8|black|checkdocs|enabler|runner|perf|pep8))?|coverage"
    r"|coveralls|codecov|(tox|nox|flake8|sphinx|mkdocs|types|jupyter|nose|python-lsp).*|.*-stubs|mypy|pyright|ty|pylint"
    r"|pyflakes|py(code|doc)style|pep8|ruff|black|isort|bandit|pre-commit|twine|build|pip|uv|poetry|hatch|pdm|furo"
    r"|ipython|ipykernel|notebook|bump.*|towncrier|virtualenv|pipenv)"
)


def parsed(texts: Iterable[str], extras: Iterable[str] = ()) -> list[Requirement]:
    """Those that apply to this Python, without their markers."""
    found = []
    for text in texts:
        with contextlib.suppress(ValueError, KeyError):
            wanted = Requirement(text)
            applies = not wanted.marker or any(wanted.marker.evaluate({"extra": each}) for each in ["", *extras])
            is_file = re.search(r"\.(whl|zip|tar|t?gz|t?bz2?|t?xz|t?lz|lzma|txt|toml)$", wanted.name, re.I)
            if applies and not wanted.url and not is_file:
                wanted.marker = None
                found.append(wanted)
    return found


def needed_by_tests(project: Declarations, own_name: str, declared: list[str]) -> list[Requirement]:
    """`declared` is the Requires-Dist of the project's wheel, if it could be built."""
    asked = [*_in_files(project, project.tox("deps")), *_installed_by_scripts(project)]
    for name in project.names("*requirements*.txt", "requirements/*.txt", "test*/requirements*.txt"):
        if name == "requirements.txt" or "test" in name:
            asked += _in_files(project, [f"-r {name}"])
    for group in [*_FOR_TESTS, *project.tox("dependency_groups")]:
        asked += _group(project.pyproject("dependency-groups"), group)
        asked += lines(project.pyproject("project", "optional-dependencies", group))
        asked += list(project.pyproject("tool", "poetry", "group", group, "dependencies") or [])
    asked += _setup_lists(project.text("setup.py"))
    own = canonicalize_name(own_name)
    extras = [*_FOR_TESTS, *(name for line in project.tox("extras") for name in re.split(r"[,\s]+", line))]
    extras += [name for each in asked if each.startswith(".[") for name in re.findall(r"[\w-]+", each)]
    extras += [name for each in parsed([*asked, *declared], extras) if each.name == own for name in each.extras]
    if not asked and not any("test" in each.partition(";")[2] for each in declared):
        extras.append("dev")
        asked += _group(project.pyproject("dependency-groups"), "dev")
    asked += _imported_by_tests(project, declared)
    essential = parsed(declared or lines(project.pyproject("project", "dependencies")))
    optional = (each for each in parsed([*declared, *asked], extras) if not _TOOLING.fullmatch(_name(each)))
    by_name: dict[str, Requirement] = {}
    for each in [*essential, *optional]:
        by_name.setdefault(_name(each), each)
    return [each for name, each in by_name.items() if name != own]


def _imported_by_tests(project: Declarations, declared: list[str]) -> list[str]:
    """Of what the project lists for any purpose, and of the usual helpers, those that its tests import."""
    listed = [*_USUAL, *(each.partition(";")[0] for each in declared)]
    listed += _in_files(project, [f"-r {name}" for name in project.names("*requirements*.txt")])
    groups = project.pyproject("dependency-groups")
    listed += [each for name in (groups if isinstance(groups, dict) else []) for each in _group(groups, name)]
    texts = map(project.text, project.names("test*.py", "test*/**/*.py", "*/tests/**/*.py")[:_MOST_TEST_FILES])
    imported = {name for text in texts for name in re.findall(r"^(?:from|import) (\w+)", text, re.M)} - _HEAVY
    return [str(each) for each in parsed(listed) if _name(each).replace("-", "_") in imported]


def _name(wanted: Requirement) -> str:
    return canonicalize_name(wanted.name)


def _in_files(project: Declarations, listed: list[str], depth: int = 3, folder: str = ".") -> Iterator[str]:
    for line in listed:
        if not (included := re.match(r"(?:-r|--requirement)[ =]*(?:\{tox\w+\}/?)?(\S+)", line)):
            yield line.partition(" --")[0]
        elif depth:
            name = f"{folder}/{included[1]}"
            yield from _in_files(project, lines(project.text(name)), depth - 1, name.rpartition("/")[0])


def _installed_by_scripts(project: Declarations) -> Iterator[str]:
    for _, script in project.scripts():
        if not any(re.search(r"py\.?test|unittest|nose|test\w*\.py", line) for line in script):
            continue
        for words in (words for line in script for words in shell_commands(line)):
            if "install" in words and any(re.fullmatch(r"pip[\d.]*", word) for word in words):
                given = words[words.index("install") + 1 :]
                for before, word in zip(["", *given], given, strict=False):
                    yield from _in_files(project, [f"-r {word}" if before in ("-r", "--requirement") else word])


def _group(groups: Any, name: str, depth: int = 3) -> Iterator[str]:
    for entry in items(dig(groups, name)):
        if isinstance(entry, str):
            yield entry
        elif depth:
            yield from _group(groups, str(dig(entry, "include-group")), depth - 1)


def _setup_lists(setup: str) -> Iterator[str]:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(parse_quietly(setup)):
            if isinstance(node, ast.keyword) and node.arg in ("install_requires", "tests_require"):
                yield from lines([getattr(each, "value", None) for each in getattr(node.value, "elts", [])])
