"""What a trained model's folder tells the runs that start from it: its Codex's rate, and the data that it has seen."""

import dataclasses
from pathlib import Path

from codexlab.io.files import write_json
from codexlab.io.jsonl import Row
from codexlab.models.provenance import LINEAGE, lineage_of
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.manifest import read_manifest
from codexlab.tokenizer.loading import locate_pretrained
from codexlab.train.data.order import Seen


@dataclasses.dataclass(frozen=True)
class Lineage:
    codex_learning_rate: float | None = None
    seen: dict[str, Seen] = dataclasses.field(default_factory=dict)  # by `data_key`
    is_untrained: bool = False
    test_sets: tuple[str, ...] = ()  # that it, or a model that it descends from, was trained on or chosen by

    def write(self, folder: Path, objective: str, is_chat: bool) -> None:
        seen = {key: vars(each) for key, each in self.seen.items()}
        how = {"objective": objective, "chat": is_chat, "codex_learning_rate": self.codex_learning_rate}
        write_json(folder / LINEAGE, how | {"seen": seen, "test_sets": self.test_sets})


def data_key(fingerprint: str, sequences: int, objective: str) -> str:
    """Cut into other sequences, the same data has another order."""
    return digest([fingerprint, sequences, objective])[:16]


def read_lineage(model: str | None) -> Lineage:
    if model is None:
        return Lineage(is_untrained=True)
    folder = Path(locate_pretrained(model))
    manifest = (read_manifest(folder.parent) if folder.name == "model" and folder.is_dir() else None) or {}
    if not (stored := lineage_of(model)):
        return Lineage(is_untrained=manifest.get("stage") == "fresh model")
    seen = stored["seen"] if "seen" in stored else _seen_by_manifest(manifest)
    test_sets = tuple(stored.get("test_sets", ()))
    return Lineage(stored["codex_learning_rate"], {key: Seen(**each) for key, each in seen.items()}, False, test_sets)


def _seen_by_manifest(manifest: Row) -> Row:
    """For runs from before revision 4, which had one source and began at its start."""
    if manifest.get("stage") != "train":
        return {}
    counts = manifest["counts"]
    config = manifest["config"]
    size = counts["train_sequences"]
    sequences = min(counts["step_kept"] * config["batch_size"], round(counts["passes_planned"] * size))
    key = data_key(manifest["inputs"]["data"], size, config["objective"])
    return {key: {"sequences": sequences, "seeds": [[0, config["seed"]]]}}
