"""Keeping a recorded project's environment, in which its in-project problems will run."""

from pathlib import Path

from codexlab.data_pipeline.factory.record.privacy import RecordingScreen
from codexlab.data_pipeline.factory.record.storage import Summary, archive_path
from codexlab.data_pipeline.sources.projects import STDLIB, Project
from codexlab.environments.archive import Description
from codexlab.environments.cache import prepare
from codexlab.environments.packing import pack
from codexlab.io.errors import CodexlabError, SandboxError, first_line, is_disk_full
from codexlab.io.files import remove
from codexlab.io.retries import is_transient
from codexlab.sandbox.config import SandboxConfig


def can_have_environment(project: Project) -> bool:
    return not (project.module or project.is_corpus or project.name == STDLIB)


def store_environment(
    project: Project,
    source: Path,
    is_built: bool,
    screen: RecordingScreen,
    config: SandboxConfig,
    summary: Summary,
    folder: Path,
) -> None:
    """Write the project's archive in the folder and its name in the summary, or else a note of why there is none."""
    assert summary.origin
    description = Description(project=summary.origin.source, pins=tuple(summary.dependencies or ()), builds=is_built)
    name = ""
    try:
        name = pack(source, description, screen.redacted_file, folder, asks_git=source == Path(project.location))
        # The build may need a file that was left out. Found now, that costs only this project's in-project problems.
        if description.pins or description.builds:
            prepare(name, str(archive_path(folder, name)), config)
    except (CodexlabError, OSError) as error:
        if isinstance(error, SandboxError) or is_disk_full(error):
            raise
        remove(archive_path(folder, name))
        cause = screen.redacted(first_line(error).replace(name, "of the project") if name else first_line(error))
        summary.notes.append(f"it gives only standalone problems: {cause}")
        if is_transient(error):
            summary.unreached.append(summary.notes[-1])
    else:
        summary.environment = name
