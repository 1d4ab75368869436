"""From an archive to the folder that the cache keeps."""

import filecmp
import os
from pathlib import Path

from packaging.utils import canonicalize_name

from codexlab.environments.archive import PROJECT, Description, unpack_archive
from codexlab.environments.bytecode import compile_packages, compile_project
from codexlab.environments.environment import Environment
from codexlab.environments.inside.workspace import overlay
from codexlab.environments.locations import METADATA, PACKAGES
from codexlab.io.errors import CodexlabError, SandboxError, is_disk_full
from codexlab.io.retries import TransientError, is_transient
from codexlab.sandbox.config import Limits, SandboxConfig

_BUILD_LIMITS = Limits(cpu_seconds=600, wall_seconds=1800, memory_mb=4096, processes=256, disk_mb=2048, output_mb=256)


def build_environment(name: str, archive: Path, work: Path, bytecode: Path, config: SandboxConfig) -> Path:
    """Build the environment inside the empty folder `work`, and return its folder, which may then be moved."""
    root = work / "root"
    description = unpack_archive(name, archive, root)
    source = root / PROJECT / description.folder
    source.mkdir(parents=True, exist_ok=True)

    environment = _install(name, description, source, work / "scratch", config)
    environment.packages.rename(root / PACKAGES)
    (root / METADATA).mkdir()
    if environment.built:
        _add_build(environment.built, source, root / METADATA)

    compile_project(source)
    compile_packages(root / PACKAGES, bytecode)
    return root


def _install(name: str, description: Description, source: Path, scratch: Path, config: SandboxConfig) -> Environment:
    # A plugin may depend on the project itself, whose release would be a second copy of every function.
    own_name = canonicalize_name(description.project.partition(" ")[0])
    pins = [pin for pin in description.pins if canonicalize_name(pin.partition("==")[0]) != own_name]

    scratch.mkdir()
    environment = Environment(scratch, config, _BUILD_LIMITS, pins)
    try:
        environment.set_up_exactly(source, description.builds)
    except CodexlabError as error:
        if isinstance(error, SandboxError) or is_disk_full(error):
            raise
        failure = f"The environment {name} could not be built ({error})."
        if is_transient(error) or environment.transient_failures:
            raise TransientError(f"{failure} Check the network and pip's index, and run the command again.") from None
        way_out = "Use the Python and the package index that the dataset was made with, or make the dataset anew."
        raise CodexlabError(f"{failure} {way_out}") from None
    return environment


def _add_build(built: Path, source: Path, metadata: Path) -> None:
    """Lay the unpacked wheel over the source, and keep only its metadata apart."""
    originals = [path for path in source.rglob("*.py") if path.is_file() and path.stat().st_size]
    overlay(str(built), str(source))
    _link_moved_modules(originals, built, source)
    for folder in built.glob("*.dist-info"):
        folder.rename(metadata / folder.name)


def _link_moved_modules(originals: list[Path], built: Path, source: Path) -> None:
    """Where the build has copied lib/a.py to a.py, make lib/a.py a link: to hide one of the two is to hide both."""
    for original in originals:
        parts = original.relative_to(source).parts
        for start in range(1, len(parts)):
            module = Path(*parts[start:])
            copy = source / module
            is_new = (built / module).is_file() and copy.is_file() and not (built.joinpath(*parts)).exists()
            if is_new and filecmp.cmp(original, copy, shallow=False):
                original.unlink()
                original.symlink_to(os.path.relpath(copy, original.parent))
                break
