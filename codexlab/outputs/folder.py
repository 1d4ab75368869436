"""An output folder's life: claim it; reuse, resume, repair or replace what it holds; write the manifest last."""

import dataclasses
import fcntl
import json
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from codexlab.io.errors import CodexlabError, DiskFullError, first_line, is_disk_full, require
from codexlab.io.files import StrPath, remove, write_json
from codexlab.io.jsonl import Row
from codexlab.io.progress import say, warn
from codexlab.outputs.contents import changed_files, damaged_files, describe_damage, list_contents
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.manifest import MANIFEST, STARTED, earlier_record
from codexlab.outputs.migrations import REVISION
from codexlab.outputs.migrations.fixes import SCORING_STAGES, bugs_affecting
from codexlab.outputs.migrations.records import NOT_COMPARED, migrate_record
from codexlab.outputs.own_files import OwnFiles
from codexlab.outputs.version import FORMAT_VERSION, library_versions
from codexlab.settings.identity import as_stored, changed_settings, result_settings

_ChangedSettings = dict[str, tuple[Any, Any]]  # the old and the new value, by dotted key


@dataclasses.dataclass(frozen=True)
class Result:
    """What a command made.

    Attributes:
        out: The output folder.
        counts: Its figures, as stored under `counts` in the folder's manifest.json.
        reused: Whether the folder was already finished, so that nothing ran.
    """

    out: Path
    counts: Row
    reused: bool = False


@dataclasses.dataclass(frozen=True)
class Reusable:
    """Files that are kept when the rest of a folder is redone.

    Attributes:
        files: Their names, or globs.
        settings: The only settings that they depend on, beside the inputs.
        count: A setting, such as the number of samples, that may be raised without --overwrite to add to the files.
        results: Finished files that raising `count` replaces. They stay until then, and a copy stays for good.
    """

    files: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    count: str = ""
    results: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Downloads:
    """An input that is fetched, and whose fingerprint therefore changes while a server is down.

    Attributes:
        input: Its name among the inputs.
        asked_for: A fingerprint of it that needs no server.
        unreached: The sources that could not be looked up just now.
    """

    input: str
    asked_for: str
    unreached: Sequence[str]


class Output:
    """Holds a stage's folder for the length of a `with` block.

    In the block, the stage returns `reused` if that is set. Otherwise it writes its files and calls `finish`.

    Args:
        out: The folder.
        stage: The command that writes it.
        files: Globs of what the stage writes there. Nothing else in the folder is ever touched.
        config: A dataclass of the settings, or None.
        inputs: Fingerprints of what the stage reads.
        overwrite: Whether this stage's output from other settings or inputs may be replaced.
        reads: Paths that the stage reads, which it must not replace.
        reusable: Those of the files that can outlive a change of settings.
        downloads: The input that is fetched, if there is one.
        also_valid: By input, a function that tells whether another stored fingerprint, or None, is as good as today's.
    """

    def __init__(
        self,
        out: StrPath,
        stage: str,
        files: Sequence[str],
        config: Any,
        inputs: Mapping[str, str],
        overwrite: bool,
        reads: Iterable[StrPath] = (),
        reusable: Sequence[Reusable] = (),
        *,
        downloads: Downloads | None = None,
        also_valid: Mapping[str, Callable[[str | None], bool]] | None = None,
    ) -> None:
        self.path = Path(out)
        self.reused: Result | None = None
        self._own = OwnFiles(self.path, files)
        self._config = config
        self._overwrite = overwrite
        self._reusable = reusable
        self._downloads = downloads
        self._also_valid = also_valid or {}
        self._record: Row = {
            "stage": stage,
            "config": as_stored(result_settings(config)) if config else {},
            "inputs": dict(inputs),
            "revision": REVISION,
        }
        self._earlier: Row | None = None  # the record that the folder already had
        self._replaces_complete_output = False  # one that is finished, and lacks no download
        self._state_at_start: object = None  # the files' state; None before the work begins and after it is finished
        self._began = time.monotonic()
        require_outside(reads, [self.path / name for name in self._own.names], self.path)

    def __enter__(self) -> Self:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise CodexlabError(f"Cannot use {self.path} as a folder: {error.strerror}. Change --out.") from None
        try:
            self._take_lock()
            self._own.recover()
            self._claim()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if self._state_at_start is not None:
                self._leave_unfinished()
        finally:
            os.close(self._lock)
        if self.reused and not error:  # known only now, since a stage may redo its files
            say(f"  {self.path} is already finished")
        if isinstance(error, Exception) and not isinstance(error, CodexlabError) and is_disk_full(error):
            raise DiskFullError(
                f"The disk is full, or cannot be written ({first_line(error)}). Free some space for {self.path} and "
                "for temporary files. The same command continues from what was saved."
            ) from None

    @property
    def resolved(self) -> Row:
        """The values that the unset settings got when the work began, by dotted key. Empty for new work."""
        return dict(self._record.get("resolved", {}))

    @property
    def revision(self) -> int:
        """The revision of the codexlab that began the work."""
        return int(self._record["revision"])

    def pin(self, resolved: Row) -> None:
        """Store the values worked out for unset settings, so that they hold if a later release resumes the work."""
        self._record["resolved"] = resolved
        write_json(self.path / STARTED, self._started_record())

    def redo(self) -> None:
        """Write the files again, although the folder could be reused."""
        if self.reused:
            self.reused = None
            self._begin(stale=self._own.existing())

    def supersede(self, bug: str, keeps_reusable: bool = False) -> None:
        """Make a finished result again, since a later release has fixed a bug in it. The old result is archived."""
        assert self._earlier
        kept: list[str] = []
        if keeps_reusable:
            for reusable in self._reusable:
                kept += reusable.files
        stale = self._own.existing_except(kept)
        old_results = [path for path in self._own.results() if not self._own.matches(path, kept)]
        copy = self._archive(old_results, f"revision-{self._earlier['revision']}")
        warn(f"{self.path} is from an earlier codexlab, which {bug}. It is made again, and the old one is in {copy}.")
        self._record["revision"] = REVISION
        if not keeps_reusable:
            self._record.pop("resolved", None)
        self.reused = None
        self._begin(stale)

    def commit(self) -> None:
        """Delete the replaced files now rather than at the end. Call this once the inputs are all checked."""
        self._own.discard()

    def record_failed_downloads(self, failures: Sequence[str]) -> None:
        """Record that downloads had transient failures, so that the same command will retry them."""
        if failures and self._downloads:
            require(
                not self._replaces_complete_output,
                f"{self.path} is left as it was, since a source cannot be fetched ({failures[0]}). "
                "Run the command again later, or without that source.",
            )
            self._record["retry"] = self._downloads.asked_for

    def finish(self, counts: Mapping[str, Any], **more: Any) -> Result:
        """Write the manifest, which marks the folder as finished. `more` holds further entries for it."""
        manifest = {
            "format_version": FORMAT_VERSION,
            **self._record,
            **more,
            "counts": as_stored(counts),
            "files": [name for name in self._own.names if (self.path / name).exists()],
            "contents": list_contents(self.path, self._own.results()),
            "seconds": round(time.monotonic() - self._began, 1),
            "versions": library_versions(),
        }
        self.commit()
        write_json(self.path / MANIFEST, manifest)
        remove(self.path / STARTED)
        self._state_at_start = None
        return Result(self.path, manifest["counts"])

    def _take_lock(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CodexlabError(f"Another codexlab is writing to {self.path}. Wait, or change --out.") from None
        except OSError:
            pass  # Some cluster file systems have no locks.

    def _claim(self) -> None:
        """Decide from the folder's record whether to start afresh, replace, resume, repair or reuse."""
        self._earlier = earlier_record(self.path)
        if self._earlier is None:
            self._begin(stale=[])
            return
        stage = self._earlier.get("stage", self._record["stage"])
        require(
            stage == self._record["stage"],
            f"{self.path} holds the output of `{stage}`. Give this command its own --out.",
        )
        if "inputs" not in self._earlier:
            self._require_overwrite("has a damaged record of how it was made")
            self._begin(stale=self._own.existing())
            return

        earlier = migrate_record(self.path, self._earlier)
        self._earlier = earlier
        changed: _ChangedSettings = {}
        if self._config:
            changed = changed_settings(earlier["config"], earlier.get("resolved", {}), self._config)
        changed_inputs = self._changed_inputs(earlier)
        is_complete = _is_finished(earlier) and "retry" not in earlier
        self._replaces_complete_output = is_complete and bool(changed or changed_inputs)

        if self._downloads and self._downloads.input in changed_inputs:
            self.record_failed_downloads(self._downloads.unreached)
            if earlier.get("retry") == self._downloads.asked_for:  # the same sources, of which some were unreachable
                changed_inputs.remove(self._downloads.input)

        if changed or changed_inputs:
            self._replace(earlier, changed, changed_inputs)
        elif "retry" in earlier:
            self._begin(stale=self._own.existing())
        else:
            self._resume_or_reuse(earlier)

    def _changed_inputs(self, earlier: Row) -> list[str]:
        changed = []
        for name in earlier["inputs"] | self._record["inputs"]:
            old = earlier["inputs"].get(name)
            if old in (self._record["inputs"].get(name), NOT_COMPARED):
                continue
            is_still_valid = name in self._also_valid and self._also_valid[name](old)
            if not is_still_valid:
                changed.append(name)
        return changed

    def _replace(self, earlier: Row, changed: _ChangedSettings, changed_inputs: list[str]) -> None:
        """Begin work with other settings or inputs, and keep the files that do not depend on what changed."""
        is_finished = _is_finished(earlier)
        count_keys = {reusable.count for reusable in self._reusable}
        raised = {key for key, (old, new) in changed.items() if key in count_keys and old and new and new > old}
        other_keys = changed.keys() - raised

        # Raising a count only adds to the output. Any other change loses work, if there is some.
        if (changed_inputs or other_keys) and (is_finished or self._own.state()):
            self._require_overwrite(f"was made differently ({_describe_changes(changed, changed_inputs)})")
        if is_finished and raised and not self._overwrite:
            self._archive_results({key: changed[key][0] for key in raised})

        kept: set[str] = set()
        if not changed_inputs:
            kept = self._unaffected_files(set(changed), raised)
        if kept:
            self._inherit(earlier)
        if other_keys:  # the amount of work is asked for anew, so an earlier default does not limit it
            for key in count_keys:
                self._record.get("resolved", {}).pop(key, None)
        if kept and is_finished:
            kept -= self._find_damage(earlier)
        self._begin(stale=self._own.existing_except(kept))

    def _unaffected_files(self, changed_keys: set[str], raised: set[str]) -> set[str]:
        """Return the patterns of the reusable files that depend on none of the changed settings."""
        patterns: set[str] = set()
        for reusable in self._reusable:
            keys = set(changed_keys)
            if reusable.count in raised:
                keys.remove(reusable.count)
            sections = {key.partition(".")[0] for key in keys}
            if sections.isdisjoint(reusable.settings):
                patterns.update(reusable.files, reusable.results)
        return patterns

    def _archive_results(self, old_counts: dict[str, Any]) -> None:
        patterns: list[str] = []
        for reusable in self._reusable:
            patterns += reusable.results
        results = [path for path in self._own.results() if self._own.matches(path, patterns)]
        if results:
            label = "-".join(f"{key}-{count}" for key, count in sorted(old_counts.items()))
            say(f"  the finished result is kept in {self._archive(results, label)}")

    def _archive(self, results: list[Path], label: str) -> Path:
        """The copy's name ends with a digest, so that no other earlier result is ever copied over it."""
        assert self._earlier
        suffix = digest([self._earlier["inputs"], self._earlier["counts"]])[:6]
        return self._own.archive(results, f"{label}-{suffix}")

    def _resume_or_reuse(self, earlier: Row) -> None:
        """Take over a folder that was made with the same settings and inputs."""
        self._inherit(earlier)
        if not _is_finished(earlier):
            self._begin(stale=[])
            return
        if damaged := self._find_damage(earlier):
            self._repair(damaged)
            return
        bugs = bugs_affecting(self.path, earlier)
        if bugs and earlier["stage"] in SCORING_STAGES:
            self.supersede("; and which ".join(bugs), keeps_reusable=True)
        elif bugs and self._overwrite:
            self._record["revision"] = REVISION
            self._record.pop("resolved", None)
            self._begin(stale=self._own.existing())
        else:
            for bug in bugs:
                warn(f"{self.path} is from an earlier codexlab, which {bug}. Pass --overwrite to make it again.")
            self.reused = Result(self.path, as_stored(earlier["counts"]), reused=True)

    def _inherit(self, earlier: Row) -> None:
        """Resumed work keeps the behaviour that it was started with."""
        self._record["revision"] = earlier["revision"]
        if "resolved" in earlier:
            self._record["resolved"] = earlier["resolved"]

    def _find_damage(self, manifest: Row) -> set[str]:
        """Return the names of the damaged files, and warn that they will be repaired."""
        damage = damaged_files(self.path, manifest)
        if damage:
            warn(f"repairing {self.path}: {describe_damage(damage)}.")
        return set(damage)

    def _repair(self, damaged: set[str]) -> None:
        stale = []
        for path in self._own.existing():
            # Damage may be known for a file, or only for its folder.
            if self._own.name_of(path) in damaged or self._own.name_of(path.parent) in damaged:
                stale.append(path)
        self._begin(stale)

    def _begin(self, stale: Sequence[Path]) -> None:
        """Set the stale files aside, and mark the folder as started."""
        foreign = self._own.foreign_names(self._earlier)
        require(
            not foreign,
            f"{self.path} already holds {', '.join(foreign)}, which `{self._record['stage']}` did not write there and "
            "never replaces. Change --out, or move that away.",
        )
        if self._earlier and _is_finished(self._earlier):
            self._own.back_up_edits(changed_files(self.path, self._earlier))
        try:
            self._own.set_aside(stale)
            if self._earlier is None:
                write_json(self.path / STARTED, self._started_record())
            else:
                self._own.set_record_aside(self._started_record())
        except BaseException:
            self._own.put_back()
            raise
        self._state_at_start = self._own.state()

    def _started_record(self) -> Row:
        return self._record | {"files": self._own.names}

    def _leave_unfinished(self) -> None:
        """Keep the new work if there is any. Otherwise undo the start, so that it hinders no corrected command."""
        state = self._own.state()
        if state != self._state_at_start:
            self._own.discard()
            return
        was_restored = self._own.put_back()
        if not was_restored and not state and self._earlier is None:
            remove(self.path / STARTED)

    def _require_overwrite(self, conflict: str) -> None:
        require(self._overwrite, f"{self.path} {conflict}. Pass --overwrite to replace it, or change --out.")
        say(f"  replacing {self.path}, which {conflict}")


def _is_finished(record: Row) -> bool:
    return "counts" in record


def _describe_changes(changed: _ChangedSettings, changed_inputs: list[str]) -> str:
    clauses = [f"{key} was {json.dumps(old)}, now {json.dumps(new)}" for key, (old, new) in changed.items()]
    clauses += [f"the input '{name}' changed" for name in changed_inputs]
    return "; ".join(clauses)


def require_outside(reads: Iterable[StrPath], written: Sequence[Path], out: Path) -> None:
    """Raise if an input lies at or below one of the paths that will be written."""
    places = [path.resolve() for path in written]
    for source in reads:
        path = Path(os.path.realpath(os.path.expanduser(source)))
        require(
            not any(path.is_relative_to(place) for place in places),
            f"Writing to {out} would replace the input {source}. Choose another --out.",
        )
