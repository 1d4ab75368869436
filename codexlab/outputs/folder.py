"""An output folder's life: claim it; reuse, resume, repair or replace what it holds; write the manifest last."""

import dataclasses
import fcntl
import fnmatch
import json
import math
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
from codexlab.outputs.migrations.fixes import REVISION, SCORING_STAGES, faults_fixed_since
from codexlab.outputs.migrations.records import NOT_COMPARED, migrated
from codexlab.outputs.own_files import OwnFiles
from codexlab.outputs.version import FORMAT_VERSION, library_versions
from codexlab.settings.identity import as_stored, changed_settings, result_settings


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
        count: The setting that may rise without --overwrite, since that only adds to them.
        results: Finished files that such a rise replaces. They stay until then, and a copy stays for good.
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
        unreached: What could not be looked up just now.
    """

    input: str
    asked_for: str
    unreached: Sequence[str]


class Output:
    """Holds a stage's folder for the length of a `with` block.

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
        also_valid: By input, whether a stored fingerprint that differs from today's, or None, stands for the same.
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
        self._earlier: Row | None = None
        self._would_replace_whole = False  # a finished output that lacks no download
        self._state_at_start: object = None  # of the files, from when the work begins until it is finished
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
        """What unset settings came to when the work began, by dotted key. Empty for new work."""
        return dict(self._record.get("resolved", {}))

    @property
    def revision(self) -> int:
        """Of the codexlab that began the work."""
        return int(self._record["revision"])

    def pin(self, resolved: Row) -> None:
        """Store what unset settings have come to. They then hold, whatever a later release would make of them."""
        self._record["resolved"] = resolved
        write_json(self.path / STARTED, self._started())

    def redo(self) -> None:
        """Write the files again, although the folder could be reused."""
        if self.reused:
            self.reused = None
            self._begin(self._own.existing())

    def supersede(self, fault: str, keeps_reusable: bool = False) -> None:
        """Make a finished result again, since a later release has fixed a fault in it. The old one is kept."""
        assert self._earlier
        kept = [name for reusable in self._reusable for name in reusable.files] if keeps_reusable else []
        stale = [path for path in self._own.existing() if not self._is_among(path, kept)]
        old = [path for path in self._own.results() if not self._is_among(path, kept)]
        copy = self._own.keep_earlier(old, self._label(f"revision-{self._earlier.get('revision', 0)}"))
        warn(f"{self.path} is from an earlier codexlab, which {fault}. It is made again, and the old one is in {copy}.")
        self._record["revision"] = REVISION
        if not keeps_reusable:
            self._record.pop("resolved", None)
        self.reused = None
        self._begin(stale)

    def _label(self, words: str) -> str:
        """With a digest, so that no other earlier result is ever copied over it."""
        assert self._earlier
        return f"{words}-{digest([self._earlier['inputs'], self._earlier['counts']])[:6]}"

    def commit(self) -> None:
        """The inputs are all checked, so what is being replaced can go now rather than at the end."""
        self._own.discard()

    def lacks(self, failures: Sequence[str]) -> None:
        """Downloads have failed for a reason that may pass. The same command will try them again."""
        if failures and self._downloads:
            require(
                not self._would_replace_whole,
                f"{self.path} is left as it was, since a source cannot be fetched ({failures[0]}). "
                "Run the command again later, or without that source.",
            )
            self._record["retry"] = self._downloads.asked_for

    def finish(self, counts: Mapping[str, Any], **more: Any) -> Result:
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
        self._earlier = earlier = earlier_record(self.path)
        if earlier is None:
            self._begin([])
            return
        stage = earlier.get("stage", self._record["stage"])
        require(
            stage == self._record["stage"],
            f"{self.path} holds the output of `{stage}`. Give this command its own --out.",
        )
        if "inputs" not in earlier:
            self._require_overwrite("has a damaged record of how it was made")
            self._begin(self._own.existing())
            return
        self._earlier = earlier = migrated(self.path, earlier)
        settings = (
            changed_settings(earlier["config"], earlier.get("resolved", {}), self._config) if self._config else {}
        )
        inputs = self._changed_inputs(earlier)
        self._would_replace_whole = bool(settings or inputs) and "counts" in earlier and "retry" not in earlier
        if self._downloads and self._downloads.input in inputs:
            self.lacks(self._downloads.unreached)
            if earlier.get("retry") == self._downloads.asked_for:
                inputs.remove(self._downloads.input)
        if settings or inputs:
            self._replace(settings, inputs)
        elif "retry" in earlier:
            self._begin(self._own.existing())
        else:
            self._go_on(earlier)

    def _changed_inputs(self, earlier: Row) -> list[str]:
        old = earlier["inputs"]
        new = self._record["inputs"]
        changed = (name for name in old | new if old.get(name) not in (new.get(name), NOT_COMPARED))
        return [name for name in changed if not (name in self._also_valid and self._also_valid[name](old.get(name)))]

    def _replace(self, settings: dict[str, tuple[Any, Any]], inputs: list[str]) -> None:
        assert self._earlier
        counts = {each.count for each in self._reusable}
        raised = {key for key, (old, new) in settings.items() if key in counts and (new or 0) > (old or math.inf)}
        is_finished = "counts" in self._earlier
        if (inputs or settings.keys() - raised) and (is_finished or self._own.state()):
            changes = [f"{key} was {json.dumps(old)}, now {json.dumps(new)}" for key, (old, new) in settings.items()]
            changes += [f"the input '{name}' changed" for name in inputs]
            self._require_overwrite(f"was made differently ({'; '.join(changes)})")
        kept: set[str] = set()
        for each in [] if inputs else self._reusable:
            changed = settings.keys() - (raised & {each.count})
            sections = {key.partition(".")[0] for key in changed}
            if sections.isdisjoint(each.settings):
                kept.update(each.files, each.results)
        if is_finished and raised and not self._overwrite:
            self._keep_results({key: settings[key][0] for key in raised})
        if kept:
            self._inherit(self._earlier)
        if settings.keys() - raised:  # the amount of work is asked for anew, so an earlier default does not limit it
            for count in counts:
                self._record.get("resolved", {}).pop(count, None)
        if kept and is_finished:
            kept -= self._damage(self._earlier)
        self._begin([path for path in self._own.existing() if not self._is_among(path, kept)])

    def _keep_results(self, counts_before: dict[str, Any]) -> None:
        patterns = [name for reusable in self._reusable for name in reusable.results]
        if results := [path for path in self._own.results() if self._is_among(path, patterns)]:
            label = self._label("-".join(f"{key}-{count}" for key, count in sorted(counts_before.items())))
            say(f"  the finished result is kept in {self._own.keep_earlier(results, label)}")

    def _is_among(self, path: Path, patterns: Iterable[str]) -> bool:
        return any(fnmatch.fnmatchcase(self._own.name_of(path), pattern) for pattern in patterns)

    def _go_on(self, earlier: Row) -> None:
        """The settings and the inputs are the same."""
        self._inherit(earlier)
        if "counts" not in earlier:
            self._begin([])
        elif damaged := self._damage(earlier):
            stale = [path for path in self._own.existing() if not damaged.isdisjoint(self._names_of(path))]
            self._begin(stale)
        elif (faults := faults_fixed_since(self.path, earlier)) and earlier["stage"] in SCORING_STAGES:
            self.supersede("; and which ".join(faults), keeps_reusable=True)
        elif faults and self._overwrite:
            self._record["revision"] = REVISION
            self._record.pop("resolved", None)
            self._begin(self._own.existing())
        else:
            for fault in faults:
                warn(f"{self.path} is from an earlier codexlab, which {fault}. Pass --overwrite to make it again.")
            self.reused = Result(self.path, as_stored(earlier["counts"]), reused=True)

    def _inherit(self, earlier: Row) -> None:
        """Work that is carried on keeps the behaviour that it was started with."""
        self._record["revision"] = earlier.get("revision", 0)
        if "resolved" in earlier:
            self._record["resolved"] = earlier["resolved"]

    def _names_of(self, path: Path) -> tuple[str, str]:
        """Damage may be known for a file, or only for its folder."""
        return self._own.name_of(path), self._own.name_of(path.parent)

    def _damage(self, manifest: Row) -> set[str]:
        if faults := damaged_files(self.path, manifest):
            warn(f"repairing {self.path}: {describe_damage(faults)}.")
        return set(faults)

    def _begin(self, stale: Sequence[Path]) -> None:
        foreign = self._own.in_the_way(self._earlier)
        require(
            not foreign,
            f"{self.path} already holds {', '.join(foreign)}, which `{self._record['stage']}` did not write there and "
            "never replaces. Change --out, or move that away.",
        )
        if self._earlier and "counts" in self._earlier:
            self._own.keep_copies(changed_files(self.path, self._earlier))
        try:
            self._own.set_aside(stale)
            if self._earlier is None:
                write_json(self.path / STARTED, self._started())
            else:
                self._own.set_record_aside(self._started())
        except BaseException:
            self._own.put_back()
            raise
        self._state_at_start = self._own.state()

    def _started(self) -> Row:
        return self._record | {"files": self._own.names}

    def _leave_unfinished(self) -> None:
        """A start that wrote nothing costs nothing, and does not stand in the way of the corrected command."""
        state = self._own.state()
        if state != self._state_at_start:
            self._own.discard()
        elif not self._own.put_back() and not state and self._earlier is None:
            remove(self.path / STARTED)

    def _require_overwrite(self, conflict: str) -> None:
        require(self._overwrite, f"{self.path} {conflict}. Pass --overwrite to replace it, or change --out.")


def require_outside(reads: Iterable[StrPath], written: Sequence[Path], out: Path) -> None:
    places = [path.resolve() for path in written]
    for source in reads:
        path = Path(os.path.realpath(os.path.expanduser(source)))
        require(
            not any(path.is_relative_to(place) for place in places),
            f"Writing to {out} would replace the input {source}. Choose another --out.",
        )
