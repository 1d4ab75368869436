"""How a project's tests run, as arguments of `python`. No shell line of the project's is ever run as it stands."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from codexlab.environments.declarations import Declarations, dig, lines, shell_commands

Command = tuple[str, ...]
PYTEST = ("-m", "pytest")
UNITTEST = ("-m", "unittest", "discover")
ONLY_DOCTESTS = "--override-ini=python_files=none"
_WITHOUT_DOCTESTS = ("setup.py", "conf.py", "__main__.py", "tests", "test_*.py")
_MOST_COMMANDS = 4
_WRAPPERS = {"uv", "poetry", "pipenv", "pdm", "hatch", "coverage", "xvfb-run", "env", "time"}
_LIKE_PYTEST = {"pytest", "py.test", "nosetests", "nose", "nose2", "green", "trial", "stestr"}
# The others serve coverage, reports and parallel runs, whose plugins are not installed.
_KEPT_OPTIONS = {"-k", "-m", "-c", "--ignore", "--ignore-glob", "--deselect", "--import-mode", "--doctest-glob"}
_KEPT_FLAGS = {"--doctest-modules", "--pyargs"}
_SKIPPED_OPTIONS = {"--cov", "--cov-config", "--cov-report", "-p", "-n", "-W", "-o", "--rootdir", "--junitxml"}


def find_suite(project: Declarations) -> tuple[str, list[Command]]:
    """Where the commands were found, and the commands."""
    for place, script in project.scripts():
        found = (_python_arguments(words, project) for line in script for words in shell_commands(line))
        if commands := list(dict.fromkeys(filter(None, found))):
            return place, commands[:_MOST_COMMANDS]
    return "pytest's defaults", [pytest_command([], project)]


def pytest_command(words: Sequence[str], project: Declarations) -> Command:
    settings = [
        *(dig(project.read(name), "pytest") for name in ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")),
        project.pyproject("tool", "pytest", "ini_options") or project.pyproject("tool", "pytest"),
        dig(project.read("tox.ini"), "pytest"),
        dig(project.read("setup.cfg"), "tool:pytest"),
    ]
    added = dig(next(filter(None, settings), None), "addopts")
    if not isinstance(added, list):
        added = next(shell_commands(" ".join(lines(added))), [])
    arguments = list(_pytest_arguments([*map(str, added), *words], project))
    if not any(not each.startswith("-") for each in arguments) and project.holds("tests.py"):
        arguments.append("tests.py")  # which pytest's own pattern misses
    return (*PYTEST, *arguments)


def doctest_command(project: Declarations, packages: Sequence[str]) -> Command:
    """For the docstrings of the packages and of loose modules, and for the README and the manual."""
    places = [next(filter(project.holds, [f"src/{name}"]), name) for name in packages] or ["."]
    patterns = [f"{folder}*.{end}" for folder in ("", "doc*/**/", "test*/") for end in ("rst", "md", "txt", "doctest")]
    pages = [name for name in project.names(*patterns, "*.py") if ">>> " in project.text(name) and name != "setup.py"]
    options = ["--doctest-modules", ONLY_DOCTESTS, *(f"--ignore-glob=*/{name}" for name in _WITHOUT_DOCTESTS)]
    options += [f"--doctest-glob=*{end}" for end in (".md", ".doctest")]
    return (*PYTEST, *options, *dict.fromkeys(f"./{name}" for name in [*places, *pages]))


def _python_arguments(words: list[str], project: Declarations) -> Command | None:
    while words and re.match(r"\w+=", words[0]):
        words = words[1:]
    program = PurePosixPath(words[0]).name if words else ""
    if program in _LIKE_PYTEST:
        return pytest_command(words[1:], project)
    if not (program in _WRAPPERS or re.fullmatch(r"python[\d.]*", program)) or {"pip", "install", "add"} & {*words}:
        return None
    for index, word in enumerate(words[1:], start=1):
        if word in _LIKE_PYTEST:
            return pytest_command(words[index + 1 :], project)
        if word in ("unittest", "doctest"):
            return ("-m", *words[index:])
        if word.endswith(".py") and "test" in word.lower() and project.holds(word):
            return tuple(words[index:])
    return None


def _pytest_arguments(words: list[str], project: Declarations) -> Iterator[str]:
    remaining = iter(words)
    for word in remaining:
        if word in _KEPT_OPTIONS:
            value = next(remaining, "")
            yield f"{word}={value}" if word.startswith("--") else word + (value or " ")
        elif word in _SKIPPED_OPTIONS:
            next(remaining, "")
        elif (
            word in _KEPT_FLAGS
            or word.partition("=")[0] in _KEPT_OPTIONS
            or (not word.startswith("-") and ("--pyargs" in words or (word and project.holds(word.partition("::")[0]))))
        ):
            yield word
