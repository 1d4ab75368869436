"""An output folder's life: claim it, resume or skip the work, and write the manifest last."""

import dataclasses
import fcntl
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from codexlab.io.errors import CodexlabError, require
from codexlab.io.files import StrPath, partial_name, read_json, remove, write_json
from codexlab.io.jsonl import Row
from codexlab.io.progress import say
from codexlab.outputs.manifest import MANIFEST, STARTED, is_unfinished, read_manifest
from codexlab.outputs.version import FORMAT_VERSION, library_versions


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
    """Files that are worth keeping when the rest of a folder is redone.

    Attributes:
        files: Their names.
        settings: The only settings that they depend on, beside the inputs.
        count: The setting that may rise without --overwrite, since that only adds to them.
    """

    files: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    count: str = ""


class Output:
    """Holds a stage's folder for the length of a `with` block.

    Args:
        out: The folder.
        stage: The command that writes it.
        files: The names that the stage writes there. Nothing else in the folder is ever touched.
        config: Every setting that can change the result.
        inputs: Fingerprints of what the stage reads.
        overwrite: Whether output made from other settings or inputs may be replaced.
        reads: Paths that the stage reads, which it must not replace.
        reusable: Those of the files that can outlive a change of settings.
    """

    def __init__(
        self,
        out: StrPath,
        stage: str,
        files: Sequence[str],
        config: Mapping[str, Any],
        inputs: Mapping[str, str],
        overwrite: bool,
        reads: Sequence[StrPath] = (),
        reusable: Sequence[Reusable] = (),
    ) -> None:
        self.path = Path(out)
        self.reused: Result | None = None
        self._identity: Row = json.loads(json.dumps({"stage": stage, "config": config, "inputs": inputs}))
        self._files = [self.path / name for name in files]
        self._overwrite, self._reusable = overwrite, reusable
        self._began = time.monotonic()
        for source in reads:
            require(
                not any(Path(source).resolve().is_relative_to(file.resolve()) for file in self._files),
                f"Writing to {self.path} would replace the input {source}. Choose another --out.",
            )

    def __enter__(self) -> Self:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise CodexlabError(f"Cannot use {self.path} as a folder: {error.strerror}. Change --out.") from None
        try:
            self._take_lock()
            self._claim()
        except BaseException:
            os.close(self._lock)
            raise
        return self

    def __exit__(self, *error: object) -> None:
        try:
            if self._holds_no_work():
                remove(self.path / STARTED)
        finally:
            os.close(self._lock)

    def finish(self, counts: Mapping[str, Any], **more: Any) -> Result:
        manifest = {
            "format_version": FORMAT_VERSION,
            **self._identity,
            **more,
            "counts": counts,
            "files": [file.name for file in self._files if file.exists()],
            "seconds": round(time.monotonic() - self._began, 1),
            "versions": library_versions(),
        }
        write_json(self.path / MANIFEST, manifest)
        remove(self.path / STARTED)
        return Result(self.path, json.loads(json.dumps(counts)))

    def _take_lock(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CodexlabError(f"Another codexlab is writing to {self.path}. Wait, or change --out.") from None
        except OSError:
            pass  # Some cluster file systems have no locks.

    def _written(self) -> list[Path]:
        return [path for file in self._files for path in (file, partial_name(file)) if os.path.lexists(path)]

    def _holds_no_work(self) -> bool:
        """A start that left nothing must not stand in the way of the corrected command."""
        return not any(path.is_file() or any(path.glob("*")) for path in self._written())

    def _claim(self) -> None:
        manifest = read_manifest(self.path)
        earlier = manifest or (read_json(self.path / STARTED) if is_unfinished(self.path) else None)
        if earlier is None:
            if foreign := [path.name for path in [*self._written(), self.path / MANIFEST] if os.path.lexists(path)]:
                self._require_overwrite(f"already holds {', '.join(foreign)}")
                for name in foreign:
                    remove(self.path / name)
        elif changes := self._changes_since(earlier):
            self._clear_for(changes, earlier)
        elif manifest and all((self.path / name).exists() for name in manifest["files"]):
            say(f"  {self.path} is already finished")
            self.reused = Result(self.path, manifest["counts"], reused=True)
            return
        write_json(self.path / STARTED, self._identity)
        remove(self.path / MANIFEST)

    def _changes_since(self, earlier: Row) -> dict[str, str]:
        """Each change in words, by the name of its setting; an input's has none."""
        require(
            earlier["stage"] == self._identity["stage"],
            f"{self.path} holds the output of `{earlier['stage']}`. Give this command its own --out.",
        )
        changes = dict(_changed_settings(earlier["config"], self._identity["config"]))
        old, new = earlier["inputs"], self._identity["inputs"]
        if inputs := [f"the input '{name}' changed" for name in old | new if old.get(name) != new.get(name)]:
            changes[""] = "; ".join(inputs)
        return changes

    def _clear_for(self, changes: dict[str, str], earlier: Row) -> None:
        counts = {each.count for each in self._reusable if each.count}
        others = changes.keys() - {name for name in counts if self._identity["config"][name] > earlier["config"][name]}
        if others and not (is_unfinished(self.path) and self._holds_no_work()):
            self._require_overwrite(f"was made differently ({'; '.join(changes.values())})")
        kept: list[str] = []
        for each in self._reusable:
            changed = {key.partition(".")[0] for key in changes if key in others or key != each.count}
            kept += each.files if changed.isdisjoint(["", *each.settings]) else ()
        # Until the last stale file is gone, a crash must leave the folder marked as the earlier command's.
        write_json(self.path / STARTED, {key: earlier[key] for key in self._identity})
        for path in [self.path / MANIFEST, *self._written()]:
            if path.name not in kept:
                remove(path)

    def _require_overwrite(self, conflict: str) -> None:
        require(self._overwrite, f"{self.path} {conflict}. Pass --overwrite to replace it, or change --out.")


def _changed_settings(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            yield from _changed_settings(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key, f"{key} was {json.dumps(old)}, now {json.dumps(new)}"
