"""What a trained model's folder tells the runs that start from it: its Codex's learning rate, and the data it saw."""

import dataclasses
from pathlib import Path

from codexlab.io.files import write_json
from codexlab.io.jsonl import Row
from codexlab.models.provenance import LINEAGE, lineage_of
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.manifest import read_manifest
from codexlab.tokenizer.loading import locate_pretrained
from codexlab.train.data.order import Seen


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lineage:
    codex_learning_rate: float | None = None
    seen: dict[str, Seen] = dataclasses.field(default_factory=dict)  # by `data_key`
    is_untrained: bool = False
    test_sets: tuple[str, ...] = ()  # that the model, or one that it descends from, was trained on or chosen by

    def write(self, folder: Path, objective: str, is_chat: bool) -> None:
        fields = {
            "objective": objective,
            "chat": is_chat,
            "codex_learning_rate": self.codex_learning_rate,
            "seen": {key: vars(seen) for key, seen in self.seen.items()},
            "test_sets": self.test_sets,
        }
        write_json(folder / LINEAGE, fields)


def data_key(fingerprint: str, sequences: int, objective: str) -> str:
    """Return the key of a source in `Lineage.seen`. Cut into other sequences, the same data has another order."""
    return digest([fingerprint, sequences, objective])[:16]


def read_lineage(model: str | None) -> Lineage:
    """Return the lineage of a model's folder or name. None stands for a model with random weights."""
    if model is None:
        return Lineage(is_untrained=True)
    stored = lineage_of(model)
    if not stored:
        return Lineage(is_untrained=_run_manifest(model).get("stage") == "fresh model")
    return Lineage(
        codex_learning_rate=stored["codex_learning_rate"],
        seen={key: Seen(**fields) for key, fields in stored["seen"].items()},
        test_sets=tuple(stored.get("test_sets", ())),
    )


def _run_manifest(model: str) -> Row:
    """Return the manifest of the run whose model/ this is, or an empty row for any other model."""
    folder = Path(locate_pretrained(model))
    if folder.name == "model" and folder.is_dir():
        return read_manifest(folder.parent) or {}
    return {}
