"""pytest and setuptools, linked from codexlab's own Python: a project that needs no more needs no package index."""

import contextlib
import functools
import importlib.metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from codexlab.environments.requirements import parse_requirements

_SHARED_TOOLS = ("pytest", "setuptools")


@functools.cache
def _distributions() -> dict[str, importlib.metadata.Distribution]:
    """Return the shared tools and their dependencies, by name."""
    distributions = {}
    names = list(_SHARED_TOOLS)
    for name in names:  # the list grows as dependencies are found
        distributions[name] = importlib.metadata.distribution(name)
        requirements = parse_requirements(distributions[name].requires or [])
        dependencies = {str(canonicalize_name(requirement.name)) for requirement in requirements}
        names += sorted(dependencies.difference(names))
    return distributions


@functools.cache
def shared_tool_versions() -> dict[str, str]:
    return {name: distribution.version for name, distribution in _distributions().items()}


@functools.cache
def shared_tool_paths() -> list[Path]:
    """Return the tools' packages, loose modules and metadata folders."""
    paths = set()
    for distribution in _distributions().values():
        top_level_entries = {file.parts[0] for file in distribution.files or []} - {"..", "__pycache__"}
        paths |= {Path(str(distribution.locate_file(entry))) for entry in top_level_entries}
    return sorted(paths)


def link_shared_tools(folder: Path) -> None:
    folder.mkdir()
    for path in shared_tool_paths():
        with contextlib.suppress(FileExistsError):
            (folder / path.name).symlink_to(path)
