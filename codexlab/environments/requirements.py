"""Which packages a project's tests need. A URL or a path is never passed on, since pip would build what is there."""

import ast
import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from codexlab.environments.declarations import Declarations, as_dict, as_list, dig, shell_commands, text_lines
from codexlab.pysource.syntax import parse_quietly

_TEST_GROUPS = ("test", "tests", "testing")
_COMMON_TEST_HELPERS = ("hypothesis", "mock", "freezegun", "parameterized", "pytz", "six", "numpy")
_HEAVY = {"numba", "torch", "tensorflow", "jax"}  # installed only where the project says that its tests need them
_MOST_TEST_FILES = 500
_FILE_NAME = re.compile(r"\.(whl|zip|tar|t?gz|t?bz2?|t?xz|t?lz|lzma|txt|toml)$", re.IGNORECASE)
_INCLUDED_FILE = re.compile(r"(?:-r|--requirement)[ =]*(?:\{tox\w+\}/?)?(\S+)")
_RUNS_TESTS = re.compile(r"py\.?test|unittest|nose|test\w*\.py")
# These check, measure or publish the project; no test needs them.
_TOOLING = re.compile(
    r"(pytest(-(cov|xdist|randomly|sugar|html|mypy.*|ruff|flake8|black|checkdocs|enabler|runner|perf|pep8))?|coverage"
    r"|coveralls|codecov|(tox|nox|flake8|sphinx|mkdocs|types|jupyter|nose|python-lsp).*|.*-stubs|mypy|pyright|ty|pylint"
    r"|pyflakes|py(code|doc)style|pep8|ruff|black|isort|bandit|pre-commit|twine|build|pip|uv|poetry|hatch|pdm|furo"
    r"|ipython|ipykernel|notebook|bump.*|towncrier|virtualenv|pipenv)"
)


def parse_requirements(lines: Iterable[str], extras: Iterable[str] = ()) -> list[Requirement]:
    """Return the requirements that apply to this Python and these extras, without their markers."""
    requirements = []
    for line in lines:
        with contextlib.suppress(ValueError, KeyError):
            requirement = Requirement(line)
            marker = requirement.marker
            applies = not marker or any(marker.evaluate({"extra": extra}) for extra in ["", *extras])
            if applies and not requirement.url and not _FILE_NAME.search(requirement.name):
                requirement.marker = None
                requirements.append(requirement)
    return requirements


def needed_by_tests(project: Declarations, project_name: str, declared: list[str]) -> list[Requirement]:
    """`declared` is the Requires-Dist of the project's wheel, if it could be built."""
    own_name = canonicalize_name(project_name)
    for_tests = _listed_for_tests(project)
    extras = _extras_for_tests(project, own_name, for_tests, declared)

    # A project that lists nothing for its tests usually has those packages among its development tools.
    has_test_extra = any("test" in line.partition(";")[2] for line in declared)
    if not for_tests and not has_test_extra:
        extras.append("dev")
        for_tests += _dependency_group(project.pyproject("dependency-groups"), "dev")
    for_tests += _imported_by_tests(project, declared)

    # Where a package is named twice, what the project itself depends on comes first.
    by_name: dict[str, Requirement] = {}
    for requirement in parse_requirements(declared or text_lines(project.pyproject("project", "dependencies"))):
        by_name.setdefault(_name(requirement), requirement)
    for requirement in parse_requirements([*declared, *for_tests], extras):
        if not _TOOLING.fullmatch(_name(requirement)):
            by_name.setdefault(_name(requirement), requirement)
    by_name.pop(own_name, None)
    return list(by_name.values())


def _listed_for_tests(project: Declarations) -> list[str]:
    """Return the requirement lines from every place where a project may list its tests' dependencies."""
    lines = [*_with_included_files(project, project.tox("deps")), *_installed_by_scripts(project)]
    for name in project.names("*requirements*.txt", "requirements/*.txt", "test*/requirements*.txt"):
        if name == "requirements.txt" or "test" in name:
            lines += _with_included_files(project, [f"-r {name}"])
    for group in [*_TEST_GROUPS, *project.tox("dependency_groups")]:
        lines += _dependency_group(project.pyproject("dependency-groups"), group)
        lines += text_lines(project.pyproject("project", "optional-dependencies", group))
        lines += list(project.pyproject("tool", "poetry", "group", group, "dependencies") or [])
    lines += _listed_in_setup(project.text("setup.py"))
    return lines


def _extras_for_tests(project: Declarations, own_name: str, for_tests: list[str], declared: list[str]) -> list[str]:
    extras = list(_TEST_GROUPS)
    for line in project.tox("extras"):
        extras += re.split(r"[,\s]+", line)
    for line in for_tests:
        if line.startswith(".["):  # as in `pip install .[yaml]`
            extras += re.findall(r"[\w-]+", line)
    for requirement in parse_requirements([*for_tests, *declared], extras):
        if requirement.name == own_name:  # one extra includes others by depending on the project itself
            extras += requirement.extras
    return extras


def _imported_by_tests(project: Declarations, declared: list[str]) -> list[str]:
    """Return the packages that the tests import, among common helpers and what the project lists for any purpose."""
    listed = [*_COMMON_TEST_HELPERS, *(line.partition(";")[0] for line in declared)]
    listed += _with_included_files(project, [f"-r {name}" for name in project.names("*requirements*.txt")])
    groups = project.pyproject("dependency-groups")
    for group in as_dict(groups):
        listed += _dependency_group(groups, group)

    imported: set[str] = set()
    for name in project.names("test*.py", "test*/**/*.py", "*/tests/**/*.py")[:_MOST_TEST_FILES]:
        imported.update(re.findall(r"^(?:from|import) (\w+)", project.text(name), re.MULTILINE))
    imported -= _HEAVY
    requirements = parse_requirements(listed)
    return [str(requirement) for requirement in requirements if _name(requirement).replace("-", "_") in imported]


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _with_included_files(project: Declarations, lines: list[str], depth: int = 3, folder: str = ".") -> Iterator[str]:
    """Yield the lines without pip's options, and each `-r FILE` replaced by that file's lines."""
    for line in lines:
        included = _INCLUDED_FILE.match(line)
        if not included:
            yield line.partition(" --")[0]
        elif depth:
            name = f"{folder}/{included[1]}"
            yield from _with_included_files(project, text_lines(project.text(name)), depth - 1, name.rpartition("/")[0])


def _installed_by_scripts(project: Declarations) -> Iterator[str]:
    """Yield what the scripts that run the tests pass to `pip install`."""
    for _, script in project.scripts():
        if not any(map(_RUNS_TESTS.search, script)):
            continue
        for line in script:
            for words in shell_commands(line):
                yield from _with_included_files(project, _pip_install_arguments(words))


def _pip_install_arguments(words: list[str]) -> list[str]:
    """Return them as the lines of a requirements file, or none if the command is not `pip install`."""
    runs_pip = any(re.fullmatch(r"pip[\d.]*", word) for word in words)
    if not runs_pip or "install" not in words:
        return []
    lines = []
    previous = ""
    for word in words[words.index("install") + 1 :]:
        lines.append(f"-r {word}" if previous in ("-r", "--requirement") else word)
        previous = word
    return lines


def _dependency_group(groups: Any, name: str, depth: int = 3) -> Iterator[str]:
    """Yield the requirements of a PEP 735 group, and of the groups that it includes."""
    for entry in as_list(dig(groups, name)):
        if isinstance(entry, str):
            yield entry
        elif depth:
            yield from _dependency_group(groups, str(dig(entry, "include-group")), depth - 1)


def _listed_in_setup(setup: str) -> Iterator[str]:
    """Yield the requirements that a setup.py spells out in a list. It is not run."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(parse_quietly(setup)):
            if isinstance(node, ast.keyword) and node.arg in ("install_requires", "tests_require"):
                elements = getattr(node.value, "elts", [])
                yield from text_lines([getattr(element, "value", None) for element in elements])
