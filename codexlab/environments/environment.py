"""A project's own environment. Wheels are downloaded and unpacked here; whatever must be built, in the sandbox."""

import base64
import contextlib
import importlib.metadata
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from codexlab.data_pipeline.factory.config import TraceConfig
from codexlab.data_pipeline.factory.steps import IN_SANDBOX, step_job
from codexlab.data_pipeline.sources.archives import archive_members
from codexlab.data_pipeline.sources.projects import Project, unpack
from codexlab.environments.declarations import Declarations, lines
from codexlab.environments.requirements import needed_by_tests, parsed
from codexlab.io.errors import CodexlabError, SandboxError, first_line, is_disk_full, require
from codexlab.io.jsonl import Row
from codexlab.io.retries import is_transient, tells_of_transient_failure
from codexlab.sandbox.jobs import Execution
from codexlab.sandbox.pool import Sandbox

_LENT = ("pytest", "setuptools")  # from codexlab's environment, so that a project that needs no more needs no index
_HEADERS = ("/usr/include", sysconfig.get_path("include"))
_INSTALL_SECONDS = 900


class Environment:
    """Everything lies under `scratch`. `notes` tells what went wrong without ending the work."""

    def __init__(self, scratch: Path, config: TraceConfig, versions: Sequence[str] = ()) -> None:
        self._versions = parsed(versions)
        self._scratch = scratch
        self._config = config
        self._tools = scratch / "tools"
        self.packages = scratch / "packages"
        self._lent = _lend(self._tools)
        self.built: Path | None = None
        self.notes: list[str] = []
        self.unreached: list[str] = []  # what could not be installed, for a reason that may pass
        self._has_index_failed = False  # at pip's last try

    def set_up(self, source: Path) -> None:
        project = Declarations(source)
        name = source.name
        declared = []
        if project.holds("setup.py") or project.pyproject("project") or project.pyproject("build-system"):
            try:
                self.built = self._build(source, self._scratch / "built", depth=1)
            except SandboxError:
                raise
            except CodexlabError as error:
                self.notes.append(f"it could not be built, so its files are imported as they are ({error})")
        for distribution in importlib.metadata.distributions(path=[str(self.built)] if self.built else []):
            name = distribution.name
            declared = distribution.requires or []
        self._install(self._versions or needed_by_tests(project, name, declared), self.packages, depth=2)

    def versions(self) -> list[str]:
        """Of all that was installed for the project."""
        installed = importlib.metadata.distributions(path=[str(self.packages)])
        return sorted({f"{canonicalize_name(each.name)}=={each.version}" for each in installed})

    def run_tests(self, source: Path | None, module: str, command: Sequence[str], records: bool = True) -> Execution:
        installed = [str(folder) for folder in (self.built, self.packages, self._tools) if folder]
        request = {"step": "suite", "module": module, "command": command, "records": records, "installed": installed}
        return self._run(request | {"built": self.built and str(self.built)}, source)

    def _run(self, request: Row, source: Path | None) -> Execution:
        readable = [self._scratch, IN_SANDBOX, *map(Path, _HEADERS), *([source] if source else [])]
        with Sandbox(self._config, self._config.limits, readable) as sandbox:
            return sandbox.run(step_job(request | {"source": str(source)}))

    def _build(self, source: Path, into: Path, depth: int) -> Path:
        system = Declarations(source).pyproject("build-system")
        system = system if isinstance(system, dict) else {}
        tools = Path(tempfile.mkdtemp(dir=self._scratch))
        request = {
            "step": "build",
            "backend": str(system.get("build-backend", "setuptools.build_meta:__legacy__")),
            "backend_path": lines(system.get("backend-path")),
            "installed": [str(tools), str(self._tools)],
        }
        reply = {"needs": system.get("requires")}
        for may_ask in (True, False):
            needs = [each for each in parsed(lines(reply.get("needs"))) if each.name != "wheel"]  # setuptools holds it
            self._install(needs, tools, depth - 1)
            execution = self._run(request | {"may_ask": may_ask}, source)
            require(execution.outcome == "passed", execution.message or "out of time")
            with contextlib.suppress(ValueError, KeyError, TypeError):
                reply = dict(json.loads(execution.stdout))
                (tools / "built.whl").write_bytes(base64.b64decode(str(reply["wheel"])))
                unpack(archive_members(tools / "built.whl"), into)
                return into
        raise CodexlabError("its back end gave no wheel")

    def _install(self, wanted: list[Requirement], into: Path, depth: int) -> None:
        missing = [each for each in wanted if not self._is_lent(each)]
        if not missing or (len(missing) > 1 and self._install_wheels(missing, into)):
            return
        for each in missing:
            # An old pin may have no wheel for this Python.
            if self._install_wheels([each], into) or (
                each.specifier and self._install_wheels([Requirement(each.name)], into)
            ):
                continue
            has_index_failed = self._has_index_failed
            try:
                require(depth > 0, "it has no wheel")
                location = f"pypi:{each.name}{each.specifier}"
                source = Project(location, location, "").fetch(Path(tempfile.mkdtemp(dir=self._scratch)))
                self._build(source, into, depth)
                for built in importlib.metadata.distributions(name=each.name, path=[str(into)]):
                    self._install(parsed(built.requires or []), into, depth - 1)
            except SandboxError:
                raise
            except Exception as error:  # the index's client and the archive's reader raise their own
                if is_disk_full(error):
                    raise
                self.notes.append(f"{each} could not be installed ({first_line(error)})")
                if has_index_failed or is_transient(error):
                    self.unreached.append(self.notes[-1])

    def _install_wheels(self, wanted: list[Requirement], into: Path) -> bool:
        into.mkdir(exist_ok=True)
        command = [sys.executable, "-I", "-m", "pip", "install", "--only-binary=:all:", "--no-compile", "--no-input"]
        command += ["-vv", "--disable-pip-version-check", "--no-user", f"--target={into}", "--", *map(str, wanted)]
        with tempfile.TemporaryDirectory(dir=self._scratch) as empty:
            options: Row = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            options |= {"text": True, "errors": "replace"}
            try:
                pip = subprocess.run(
                    command, cwd=empty, env=os.environ | {"TMPDIR": empty}, timeout=_INSTALL_SECONDS, **options
                )
            except subprocess.TimeoutExpired:
                self._has_index_failed = True
                return False
        # pip tries again by itself. It then says that there is no such project, and the cause only at -vv.
        self._has_index_failed = tells_of_transient_failure(pip.stdout)
        return not pip.returncode

    def _is_lent(self, wanted: Requirement) -> bool:
        version = self._lent.get(canonicalize_name(wanted.name))
        return version is not None and wanted.specifier.contains(version, prereleases=True)


def _lend(folder: Path) -> dict[str, str]:
    """Link the lent packages and what they need into the folder, and return their versions."""
    folder.mkdir()
    versions = {}
    waiting = list(_LENT)
    for name in waiting:
        distribution = importlib.metadata.distribution(name)
        versions[name] = distribution.version
        needs = {str(canonicalize_name(each.name)) for each in parsed(distribution.requires or [])}
        waiting += sorted(needs - {*waiting})
        for top in {file.parts[0] for file in distribution.files or []} - {"..", "__pycache__"}:
            with contextlib.suppress(FileExistsError):
                (folder / top).symlink_to(str(distribution.locate_file(top)))
    return versions
