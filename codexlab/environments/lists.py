"""The lists of packages in a project's files, each as lines in the form of a requirements file."""

import collections
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from packaging.utils import canonicalize_name

from codexlab.environments.declarations import Declarations, as_dict, as_list, dig, text_lines

_LARGEST_LOCK = 2**23
_INCLUDED_FILE = re.compile(r"(?:-r|--requirement)[ =]*(?:\{tox\w+\}/?)?(\S+)")
_FILE_PATTERNS = ("*requirements*.txt", "requirements/*.txt", "test*/requirements*.txt")
_FOR_RUNNING = re.compile(r"requirements([-_./](base|common|main|default|app|prod|production|requirements))?\.txt")
_FOR_DEVELOPING = re.compile(r"(?<![a-z])(dev|develop|development|local)(?![a-z])")
_ONE_VERSION = re.compile(r"(\^|~|==?)? *(\d+(?:\.\d+)*)([\w.*+]*)")
PIN = re.compile(r"\w[\w.-]*==\w[\w.+!-]*")


def for_running(project: Declarations) -> list[str]:
    """Return what an application lists as its own dependencies, outside any wheel's metadata."""
    lines = _from_files(project, [name for name in project.names(*_FILE_PATTERNS) if _FOR_RUNNING.fullmatch(name)])
    lines += text_lines(dig(project.read("setup.cfg"), "options", "install_requires"))
    lines += _from_table(project.pyproject("tool", "poetry", "dependencies"))
    return lines + _from_table(dig(project.read("Pipfile"), "packages"))


def for_testing(project: Declarations, groups: list[str]) -> list[str]:
    lines = _from_files(project, [name for name in project.names(*_FILE_PATTERNS) if "test" in name])
    for group in groups:
        lines += _group(project, group)
    return lines


def for_developing(project: Declarations) -> list[str]:
    lines = _from_files(project, list(filter(_FOR_DEVELOPING.search, project.names(*_FILE_PATTERNS))))
    lines += _group(project, "dev")
    lines += text_lines(project.pyproject("tool", "uv", "dev-dependencies"))
    lines += text_lines(project.pyproject("tool", "hatch", "envs", "default", "dependencies"))
    lines += _from_table(project.pyproject("tool", "poetry", "dev-dependencies"))
    return lines + _from_table(dig(project.read("Pipfile"), "dev-packages"))


def for_any_purpose(project: Declarations) -> list[str]:
    lines = _from_files(project, project.names(*_FILE_PATTERNS)) + for_developing(project)
    for group in [
        *as_dict(project.pyproject("dependency-groups")),
        *as_dict(project.pyproject("tool", "poetry", "group")),
    ]:
        lines += _group(project, group)
    return lines


def locked_versions(project: Declarations) -> list[str]:
    """Return NAME==VERSION for each package to which the project's lock file gives just one version."""
    versions: dict[str, set[str]] = collections.defaultdict(set)
    for lock in ("uv.lock", "poetry.lock", "pdm.lock"):
        # A lock file is large, and these two lines open every package's table.
        for name, version in re.findall(r'(?m)^name = "(.+)"\nversion = "(.+)"$', project.text(lock, _LARGEST_LOCK)):
            versions[canonicalize_name(name)].add(version)
    with contextlib.suppress(ValueError, RecursionError):
        pipenv = json.loads(project.text("Pipfile.lock"))
        for name, entry in (as_dict(dig(pipenv, "develop")) | as_dict(dig(pipenv, "default"))).items():
            versions[canonicalize_name(name)].add(str(dig(entry, "version") or "").removeprefix("=="))

    # codexlab's plugins need a recent pytest, which may not work with old plugins of the project's.
    pins = []
    for name, found in sorted(versions.items()):
        if len(found) == 1 and name not in ("pytest", "pluggy", "pytest-asyncio"):
            pins.append(f"{name}=={found.pop()}")
    return list(filter(PIN.fullmatch, pins))


def with_included_files(project: Declarations, lines: list[str], depth: int = 4, folder: str = ".") -> Iterator[str]:
    """Yield the lines without pip's options, and each `-r FILE` replaced by that file's lines."""
    for line in lines:
        included = _INCLUDED_FILE.match(line)
        if not included:
            yield line.partition(" --")[0].strip()
        elif depth:
            name = f"{folder}/{included[1]}"
            yield from with_included_files(project, text_lines(project.text(name)), depth - 1, name.rpartition("/")[0])


def _from_files(project: Declarations, names: list[str]) -> list[str]:
    return list(with_included_files(project, [f"-r {name}" for name in names]))


def _group(project: Declarations, name: str) -> list[str]:
    """Return the group of this name, in whichever tool's form the project has written it."""
    pyproject = project.read("pyproject.toml")
    lines = list(_dependency_group(dig(pyproject, "dependency-groups"), name))
    lines += text_lines(dig(pyproject, "project", "optional-dependencies", name))
    lines += text_lines(dig(pyproject, "tool", "pdm", "dev-dependencies", name))
    lines += text_lines(dig(pyproject, "tool", "hatch", "envs", name, "dependencies"))
    return lines + _from_table(dig(pyproject, "tool", "poetry", "group", name, "dependencies"))


def _dependency_group(groups: Any, name: str, depth: int = 3) -> Iterator[str]:
    """Yield the requirements of a PEP 735 group, and of the groups that it includes."""
    for entry in as_list(dig(groups, name)):
        if isinstance(entry, str):
            yield entry
        elif depth:
            yield from _dependency_group(groups, str(dig(entry, "include-group")), depth - 1)


def _from_table(table: Any) -> list[str]:
    """Read Poetry's or Pipenv's table of packages. One that comes from a path or a URL is left out."""
    lines = []
    for name, entry in as_dict(table).items():
        settings = entry if isinstance(entry, dict) else {"version": entry}
        if (
            name == "python"
            or settings.get("optional")
            or not settings.keys().isdisjoint(("path", "git", "url", "file"))
        ):
            continue
        extras = ",".join(text_lines(settings.get("extras")))
        line = f"{name}[{extras}]{_specifier(settings.get('version'))}"
        if markers := settings.get("markers"):
            line += f"; {markers}"
        lines.append(line)
    return lines


def _specifier(constraint: Any) -> str:
    """Return one of Poetry's constraints as PEP 440 writes it, or "" for any version: ^1.2 is >=1.2,==1.*."""
    if not isinstance(constraint, str) or constraint.strip() == "*" or "|" in constraint:
        return ""
    match = _ONE_VERSION.fullmatch(constraint.strip())
    if not match:
        return re.sub(r"(?<=\w) +(?=[<>!=])", ",", constraint)
    operator, release, suffix = match.groups()
    numbers = release.split(".")
    if operator == "^":  # all up to the first number that is not zero stay as they are
        leading_zeros = len(re.findall(r"0\.", re.sub(r"[1-9].*", "", release)))
        return f">={release}{suffix},=={'.'.join(numbers[: leading_zeros + 1])}.*"
    if operator == "~":
        return f">={release}{suffix},=={'.'.join(numbers[:2])}.*"
    return f"=={release}{suffix}"
