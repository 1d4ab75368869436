"""How a project's tests run, as arguments of `python`. No shell line of the project's is ever run as it stands."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from codexlab.environments.declarations import Declarations, dig, shell_commands
from codexlab.environments.pytest_options import ESSENTIAL_OPTIONS, added_options, django_options, pytest_settings

Command = tuple[str, ...]
PYTEST = ("-m", "pytest")
UNITTEST = ("-m", "unittest", "discover")
ONLY_DOCTESTS = "--override-ini=python_files=none"
_DJANGO_TEST_FILES = "--override-ini=python_files=test*.py *_test.py *_tests.py"  # an app has a tests.py
_WITHOUT_DOCTESTS = ("setup.py", "conf.py", "__main__.py", "tests", "test_*.py")
_MOST_COMMANDS = 4
_WRAPPERS = {"uv", "poetry", "pipenv", "pdm", "hatch", "coverage", "xvfb-run", "env", "time"}
_LIKE_PYTEST = {"pytest", "py.test", "nosetests", "nose", "nose2", "green", "trial", "stestr"}
# Other options serve coverage, reports and parallel runs, whose plugins are not installed.
_KEPT_OPTIONS = {"-k", "-m", "-c", "--ignore", "--ignore-glob", "--deselect", "--doctest-glob", *ESSENTIAL_OPTIONS}
_KEPT_FLAGS = {"--doctest-modules", "--pyargs"}
_SKIPPED_OPTIONS = {"--cov", "--cov-config", "--cov-report", "-p", "-n", "-W", "-o", "--rootdir", "--junitxml"}


def find_suite(project: Declarations) -> tuple[str, list[Command]]:
    """Return the first place that says how the tests run, such as "tox", and its test commands."""
    for place, script in project.scripts():
        commands = []
        for line in script:
            for words in shell_commands(line):
                command = _as_test_command(words, project)
                if command and command not in commands:
                    commands.append(command)
        if commands:
            return place, commands[:_MOST_COMMANDS]
    return "pytest's defaults", [pytest_command([], project)]


def pytest_command(words: Sequence[str], project: Declarations) -> Command:
    """Return pytest with those of `words`, and of the project's `addopts`, that decide which tests run."""
    arguments = list(_selecting_arguments([*added_options(project), *words], project))
    names_no_path = all(argument.startswith("-") for argument in arguments)
    if django_options(project) and not dig(pytest_settings(project), "python_files"):
        arguments.append(_DJANGO_TEST_FILES)
    elif names_no_path and project.holds("tests.py"):
        arguments.append("tests.py")  # which pytest's own pattern misses
    return (*PYTEST, *arguments)


def doctest_command(project: Declarations, packages: Sequence[str]) -> Command:
    """Return a command for the examples in the packages, in loose modules, in the README and in the manual."""
    paths = [f"src/{name}" if project.holds(f"src/{name}") else name for name in packages] or ["."]
    patterns = []
    for folder in ("", "doc*/**/", "test*/"):
        patterns += [f"{folder}*.{suffix}" for suffix in ("rst", "md", "txt", "doctest")]
    for name in project.names(*patterns, "*.py"):
        if ">>> " in project.text(name) and name != "setup.py":
            paths.append(name)

    options = ["--doctest-modules", ONLY_DOCTESTS, *django_options(project)]
    options += [f"--ignore-glob=*/{name}" for name in _WITHOUT_DOCTESTS]
    options += ["--doctest-glob=*.md", "--doctest-glob=*.doctest"]
    return (*PYTEST, *options, *dict.fromkeys(f"./{path}" for path in paths))


def _as_test_command(words: list[str], project: Declarations) -> Command | None:
    """Return what `python` needs to run the same tests as this shell command, or None if it runs no tests."""
    while words and re.match(r"\w+=", words[0]):  # environment variables
        words = words[1:]
    if not words:
        return None
    program = PurePosixPath(words[0]).name
    if program in _LIKE_PYTEST:
        return pytest_command(words[1:], project)

    starts_python = program in _WRAPPERS or re.fullmatch(r"python[\d.]*", program)
    installs = not {"pip", "install", "add"}.isdisjoint(words)
    if not starts_python or installs:
        return None
    for index, word in enumerate(words[1:], start=1):
        if word in _LIKE_PYTEST:
            return pytest_command(words[index + 1 :], project)
        if word in ("unittest", "doctest"):
            return ("-m", *words[index:])
        if word.endswith(".py") and "test" in word.lower() and project.holds(word):
            return tuple(words[index:])
    return None


def _selecting_arguments(words: list[str], project: Declarations) -> Iterator[str]:
    """Yield the kept options, each joined to its value, and the paths that exist."""
    remaining = iter(words)
    for word in remaining:
        if word in _KEPT_OPTIONS:
            value = next(remaining, "")
            yield f"{word}={value}" if word.startswith("--") else word + (value or " ")
        elif word in _SKIPPED_OPTIONS:
            next(remaining, "")
        elif word in _KEPT_FLAGS or word.partition("=")[0] in _KEPT_OPTIONS:
            yield word
        elif not word.startswith("-"):
            is_path = word and project.holds(word.partition("::")[0])
            if is_path or "--pyargs" in words:  # under --pyargs, it names a module
                yield word
