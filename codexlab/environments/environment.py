"""A project's own environment: the project built as a wheel, and the packages that its tests need.

Wheels are downloaded and unpacked on the host, which runs none of their code. Whatever must be built is built in the
sandbox.
"""

import base64
import contextlib
import importlib.metadata
import json
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from codexlab.environments.declarations import Declarations, dig, text_lines
from codexlab.environments.lists import locked_versions
from codexlab.environments.requirements import needed_by_tests, parse_requirements
from codexlab.environments.tools import link_shared_tools, shared_tool_versions
from codexlab.environments.wheels import NotInstalled, install_wheels
from codexlab.io.archives import archive_members, unpack, unpack_project
from codexlab.io.errors import CodexlabError, SandboxError, first_line, is_disk_full, require
from codexlab.io.retries import TransientError, is_transient
from codexlab.sandbox.calls import InsideModule
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.sandbox.jobs import Execution
from codexlab.sandbox.pool import Sandbox

_BUILD = InsideModule("environments.inside.build")
_C_HEADERS = (Path("/usr/include"), Path(sysconfig.get_path("include")))


class Environment:
    """Everything that it installs lies under `scratch`. With `pins`, exactly those packages are installed.

    Attributes:
        packages: The folder of the project's dependencies.
        built: The folder of the project's own unpacked wheel, if one could be built.
        notes: What went wrong without ending the work.
        transient_failures: The notes whose cause may be gone at the next attempt.
    """

    def __init__(self, scratch: Path, config: SandboxConfig, limits: Limits, pins: Sequence[str] = ()) -> None:
        self._scratch = scratch
        self._config = config
        self._limits = limits
        self._pins = parse_requirements(pins)
        self._tools = scratch / "tools"
        link_shared_tools(self._tools)
        self._has_index_failed = False  # at the installer's last attempt
        self.packages = scratch / "packages"
        self.built: Path | None = None
        self.notes: list[str] = []
        self.transient_failures: list[str] = []

    @property
    def import_path(self) -> list[str]:
        return [str(folder) for folder in (self.built, self.packages, self._tools) if folder]

    def set_up(self, source: Path) -> None:
        """Build the project in the folder `source`, and install what its tests need."""
        project = Declarations(source)
        if _can_be_built(project):
            try:
                self.built = self._build(source, self._scratch / "built", depth=1)
            except SandboxError:
                raise
            except CodexlabError as error:
                self.notes.append(f"it could not be built, so its files are imported as they are ({error})")

        # The wheel's metadata is the surest account of the project's name and dependencies.
        name = str(project.pyproject("project", "name") or source.name)
        declared: list[str] = []
        for distribution in installed_in(self.built):
            name = distribution.name
            declared = distribution.requires or []
        needed = self._pins or needed_by_tests(project, name, declared)
        # The locked versions are those that the tests last passed with, but they may have no wheels for this Python.
        locked = [] if self._pins else locked_versions(project)
        missing = self._missing(needed)
        if not (locked and missing and self._install_wheels(missing, self.packages, locked)):
            self._install(needed, self.packages, depth=2)

    def set_up_exactly(self, source: Path, builds: bool) -> None:
        """Install the pins and nothing else, and build the project if `builds`. Any failure raises CodexlabError."""
        self.packages.mkdir()
        try:
            if self._pins:
                install_wheels(self._pins, self.packages, with_dependencies=False)
        except NotInstalled:
            for pin in self._pins:
                self._install_pin(pin)
        if builds:
            self.built = self._build(source, self._scratch / "built", depth=1)

    def _install_pin(self, pin: Requirement) -> None:
        with contextlib.suppress(NotInstalled):
            install_wheels([pin], self.packages, with_dependencies=False)
            return
        try:
            self._build_release(pin, self.packages, depth=1)
        except Exception as error:  # the index's client and the archive's reader raise their own
            if isinstance(error, SandboxError) or is_disk_full(error):
                raise
            cause = first_line(error)
            raise CodexlabError(f"{pin} has no wheel for this Python, and could not be built: {cause}") from error

    def versions(self) -> list[str]:
        """Return NAME==VERSION for every package that was installed for the project."""
        return _versions_in(self.packages)

    def run(self, module: InsideModule, request: Mapping[str, object], source: Path | None) -> Execution:
        """Run `module` in a new sandbox that can read this environment and the project's `source`."""
        readable = [self._scratch, *module.readable, *_C_HEADERS]
        if source:
            readable.append(source)
        with Sandbox(self._config, self._limits, readable, setup=module.setup) as sandbox:
            return sandbox.run(module.job(request))

    def _build(self, source: Path, into: Path, depth: int) -> Path:
        """Build a wheel in the sandbox, as PEP 517 describes, and unpack it into a folder, which is returned."""
        build_system = Declarations(source).pyproject("build-system")
        if not isinstance(build_system, dict):
            build_system = {}
        build_tools = Path(tempfile.mkdtemp(dir=self._scratch))
        request = {
            "source": str(source),
            "backend": str(build_system.get("build-backend", "setuptools.build_meta:__legacy__")),
            "backend_path": text_lines(build_system.get("backend-path")),
            "installed": [str(build_tools), str(self._tools)],
        }

        # The back end may answer the first request with more packages that it needs, in place of a wheel.
        reply = {"needs": build_system.get("requires")}
        for may_ask in (True, False):
            needs = parse_requirements(text_lines(reply.get("needs")))
            needs = [requirement for requirement in needs if requirement.name != "wheel"]  # setuptools includes it
            self._install(needs, build_tools, depth - 1)
            execution = self.run(_BUILD, request | {"may_ask": may_ask}, source)
            require(execution.outcome == "passed", execution.message or "out of time")
            with contextlib.suppress(ValueError, KeyError, TypeError):
                reply = dict(json.loads(execution.stdout))
                wheel = build_tools / "built.whl"
                wheel.write_bytes(base64.b64decode(str(reply["wheel"])))
                unpack(archive_members(wheel), into)
                return into
        raise CodexlabError("its back end gave no wheel")

    def _install(self, requirements: list[Requirement], into: Path, depth: int) -> None:
        """Install as many as can be. `depth` is how many levels of dependencies may still be built from source."""
        missing = self._missing(requirements)
        if len(missing) > 1 and self._install_wheels(missing, into):
            return
        # One at a time, so that a package that fails does not take the others with it. What is installed stays as it
        # is, or a test tool's old pin would replace a package that the project itself needs.
        for requirement in missing:
            installed = _versions_in(into)
            if self._install_wheels([requirement], into, installed):
                continue
            # An old pin may have no wheel for this Python, or may not go with the others.
            if requirement.specifier and self._install_wheels([Requirement(requirement.name)], into, installed):
                continue
            self._install_from_source(requirement, into, depth)

    def _install_from_source(self, requirement: Requirement, into: Path, depth: int) -> None:
        has_index_failed = self._has_index_failed
        try:
            require(depth > 0, "it has no wheel")
            self._build_release(requirement, into, depth)
            for distribution in importlib.metadata.distributions(name=requirement.name, path=[str(into)]):
                self._install(parse_requirements(distribution.requires or []), into, depth - 1)
        except SandboxError:
            raise
        except Exception as error:  # the index's client and the archive's reader raise their own
            if is_disk_full(error):
                raise
            note = f"{requirement} could not be installed ({first_line(error)})"
            self.notes.append(note)
            if has_index_failed or is_transient(error):
                self.transient_failures.append(note)

    def _build_release(self, requirement: Requirement, into: Path, depth: int) -> None:
        from codexlab.environments.index import downloaded

        with downloaded(f"pypi:{requirement.name}{requirement.specifier}") as archive:
            source = unpack_project(archive, Path(tempfile.mkdtemp(dir=self._scratch)))
        self._build(source, into, depth)

    def _install_wheels(self, requirements: list[Requirement], into: Path, constraints: Sequence[str] = ()) -> bool:
        """Return whether all of them could be installed."""
        self._has_index_failed = False
        try:
            install_wheels(requirements, into, constraints)
        except (NotInstalled, TransientError) as error:
            self._has_index_failed = isinstance(error, TransientError)
            return False
        return True

    def _missing(self, requirements: list[Requirement]) -> list[Requirement]:
        return [requirement for requirement in requirements if not self._is_shared_tool(requirement)]

    def _is_shared_tool(self, requirement: Requirement) -> bool:
        version = shared_tool_versions().get(canonicalize_name(requirement.name))
        return version is not None and requirement.specifier.contains(version, prereleases=True)


def _can_be_built(project: Declarations) -> bool:
    tools = project.pyproject("tool")
    if dig(tools, "poetry", "package-mode") is False or dig(tools, "uv", "package") is False:
        return False
    return project.is_packaged


def _versions_in(folder: Path) -> list[str]:
    return sorted({f"{canonicalize_name(package.name)}=={package.version}" for package in installed_in(folder)})


def installed_in(folder: Path | None) -> list[importlib.metadata.Distribution]:
    if folder is None:
        return []
    return list(importlib.metadata.distributions(path=[str(folder)]))
