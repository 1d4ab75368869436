"""Getting an environment from the cache, where it is built once, when it is first needed."""

import contextlib
import dataclasses
import fcntl
import functools
import os
from collections.abc import Iterator
from pathlib import Path

from codexlab.environments.archive import PROJECT, SUFFIX, read_description
from codexlab.environments.inside.workspace import own_import_path
from codexlab.environments.locations import METADATA, PACKAGES, private_folder, python_tag
from codexlab.environments.tools import link_shared_tools, shared_tool_paths
from codexlab.io.cache import cache_folder
from codexlab.io.errors import CodexlabError, is_disk_full, require
from codexlab.io.files import remove
from codexlab.outputs.fingerprints import digest
from codexlab.problems.problem import ENVIRONMENT_NAME
from codexlab.sandbox.config import SandboxConfig


@dataclasses.dataclass(frozen=True)
class Prepared:
    """An environment in the cache.

    Attributes:
        root: The one folder that a job must mount.
        source: The project's files, with what its build made. Its own modules lie nowhere else.
        own_path: The first argument of `use_only`.
        installed: The second argument of `use_only`.
    """

    root: Path
    source: Path
    own_path: list[str]
    installed: list[str]


def prepare(name: str, archive: str, config: SandboxConfig) -> Prepared:
    """Return the environment of this name. If the cache lacks it, it is first built from the archive at that path."""
    require(ENVIRONMENT_NAME.fullmatch(name), f"{name!r} is not the name of an environment.")
    root = cache_folder() / "environments" / python_tag() / name
    tools = root / _tools_name()
    if not tools.is_dir():
        try:
            _complete(root, tools, archive, config)
        except OSError as error:
            if is_disk_full(error):
                raise
            way_out = "Set CODEXLAB_CACHE to a folder that you can write to."
            raise CodexlabError(f"The environment {name} could not be stored ({error}). {way_out}") from None

    source, is_built = _project_in(root)
    installed = [str(root / METADATA), str(root / PACKAGES), str(tools)]
    return Prepared(root, source, own_import_path(str(source), is_built), installed)


def _complete(root: Path, tools: Path, archive: str, config: SandboxConfig) -> None:
    """Make whichever of the environment and its tools is still missing when the lock is free."""
    from codexlab.environments.building import build_environment
    from codexlab.environments.bytecode import compile_in_place

    work = private_folder("building") / root.name
    with _locked(work.with_name(f"{root.name}.lock")):
        remove(work)  # a killed build has left it
        work.mkdir()
        try:
            if not root.is_dir():
                _require_archive(root.name, archive)
                built = build_environment(root.name, Path(archive), work, private_folder("bytecode"), config)
                built.rename(private_folder("environments") / root.name)
            if not tools.is_dir():
                link_shared_tools(work / tools.name)
                compile_in_place(shared_tool_paths())
                (work / tools.name).rename(tools)
        finally:
            remove(work)


def _require_archive(name: str, archive: str) -> None:
    place = archive or f"environments/{name}{SUFFIX} beside the problems"
    require(
        archive and os.path.isfile(archive),
        f"The environment {name} is not built on this machine, and its archive is missing ({place}). "
        "Copy the dataset's whole folder, or make the dataset anew.",
    )


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold a lock against other threads and processes. The kernel frees it if this process is killed."""
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing would not do, if a forked process has the file open too


@functools.cache
def _tools_name() -> str:
    """The tools are links into one installation of codexlab, so an environment has a folder of them for each."""
    return f"tools-{digest([str(path) for path in shared_tool_paths()])[:12]}"


@functools.lru_cache(maxsize=4096)
def _project_in(root: Path) -> tuple[Path, bool]:
    """Return the project's folder, and whether it was built. The environment's name settles both."""
    description = read_description(root)
    return root / PROJECT / description.folder, description.builds
