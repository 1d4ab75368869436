"""Which packages a project's tests need. A URL or a path is never passed on: what is there would have to be built."""

import ast
import contextlib
import re
from collections.abc import Iterable, Iterator

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from codexlab.environments import lists
from codexlab.environments.declarations import Declarations, shell_commands, text_lines
from codexlab.environments.undeclared import Usage
from codexlab.pysource.syntax import parse_quietly

_TEST_GROUPS = ("test", "tests", "testing")
_COMMON_TEST_HELPERS = ("hypothesis", "mock", "freezegun", "parameterized", "pytz", "six", "numpy")
_HEAVY = {"numba", "torch", "tensorflow", "jax"}  # installed only where the project says that its tests need them
_FILE_NAME = re.compile(r"\.(whl|zip|tar|t?gz|t?bz2?|t?xz|t?lz|lzma|txt|toml)$", re.IGNORECASE)
_RUNS_TESTS = re.compile(r"py\.?test|unittest|nose|test\w*\.py")
# These check, measure or publish the project; no test needs them.
_TOOLING = re.compile(
    r"(pytest(-(cov|xdist|randomly|sugar|html|mypy.*|ruff|flake8|black|checkdocs|enabler|runner|perf|pep8))?|coverage"
    r"|coveralls|codecov|(tox|nox|flake8|sphinx|mkdocs|types|jupyter|nose|python-lsp).*|.*-stubs|mypy|pyright|ty|pylint"
    r"|pyflakes|py(code|doc)style|pep8|ruff|black|isort|bandit|pre-commit|twine|build|pip|uv|poetry|hatch|pdm|furo"
    r"|ipython|ipykernel|notebook|bump.*|towncrier|virtualenv|pipenv|pluggy)"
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
    usage = Usage(project)
    dependencies = declared or text_lines(project.pyproject("project", "dependencies"))
    for_running = [*lists.for_running(project), *_listed_in_setup(project.text("setup.py"))]
    for_tests = _listed_for_tests(project)
    extras = _extras_for_tests(project, own_name, [*for_running, *for_tests], declared)

    # A project that lists nothing for its tests usually has those packages among its development tools.
    has_test_extra = any("test" in line.partition(";")[2] for line in declared)
    if not parse_requirements(for_tests) and not has_test_extra:
        extras.append("dev")
        for_developing = parse_requirements(lists.for_developing(project))
        for_tests += [str(requirement) for requirement in for_developing if _name(requirement) not in _HEAVY]
    for_tests += _used_by_tests(project, declared, usage)
    if not project.is_packaged and not parse_requirements(for_running):
        for_tests += usage.well_known_packages()

    # Where a package is named twice, what the project itself depends on comes first.
    by_name: dict[str, Requirement] = {}
    for requirement in parse_requirements(dependencies):
        by_name.setdefault(_name(requirement), requirement)
    for requirement in parse_requirements([*declared, *for_running, *for_tests], extras):
        if not _TOOLING.fullmatch(_name(requirement)):
            by_name.setdefault(_name(requirement), requirement).extras |= requirement.extras
    by_name.pop(own_name, None)
    if "pytest-asyncio" in by_name:  # its old releases fail under the recent pytest that runs the tests
        by_name["pytest-asyncio"] = Requirement("pytest-asyncio")
    return list(by_name.values())


def _listed_for_tests(project: Declarations) -> list[str]:
    """Return the requirement lines from every place where a project may list its tests' dependencies."""
    lines = [*lists.with_included_files(project, project.tox("deps")), *_installed_by_scripts(project)]
    return lines + lists.for_testing(project, [*_TEST_GROUPS, *project.tox("dependency_groups")])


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


def _used_by_tests(project: Declarations, declared: list[str], usage: Usage) -> list[str]:
    """Return the plugins that the tests use, and what they import of common helpers and of all that is listed."""
    listed = [*(line.partition(";")[0] for line in declared), *lists.for_any_purpose(project), *_COMMON_TEST_HELPERS]
    imported = usage.imported_by_tests - _HEAVY
    used = []
    for requirement in parse_requirements(listed):
        name = _name(requirement)
        if name.replace("-", "_") in imported or name in usage.plugins:
            used.append(str(requirement))
    return used + sorted(usage.plugins)


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _installed_by_scripts(project: Declarations) -> Iterator[str]:
    """Yield what the scripts that run the tests pass to `pip install`."""
    for _, script in project.scripts():
        if not any(map(_RUNS_TESTS.search, script)):
            continue
        for line in script:
            for words in shell_commands(line):
                yield from lists.with_included_files(project, _pip_install_arguments(words))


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


def _listed_in_setup(setup: str) -> Iterator[str]:
    """Yield the requirements that a setup.py spells out in a list. It is not run."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(parse_quietly(setup)):
            if isinstance(node, ast.keyword) and node.arg in ("install_requires", "tests_require"):
                elements = getattr(node.value, "elts", [])
                yield from text_lines([getattr(element, "value", None) for element in elements])
