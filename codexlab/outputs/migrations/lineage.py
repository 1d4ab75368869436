"""Filling in the keys that an earlier release left out of a trained model's codexlab.json."""

from pathlib import Path

from codexlab.io.jsonl import Row
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.manifest import read_manifest


def migrate_lineage(model: Path, lineage: Row) -> Row:
    """Return the lineage with `chat` and `seen`. `model` is its folder, which does not exist for a model on the Hub."""
    lineage = dict(lineage)
    if "chat" not in lineage:  # only the card says so
        card = model / "README.md"
        lineage["chat"] = card.is_file() and b"through its chat template" in card.read_bytes()
    if "seen" not in lineage:
        lineage["seen"] = _seen_by_run(model)
    return lineage


def _seen_by_run(model: Path) -> Row:
    """Work it out from the run's manifest. Such a run has one source of data, and begins at its start."""
    manifest = read_manifest(model.parent) if model.name == "model" and model.is_dir() else None
    if not manifest or manifest.get("stage") != "train":
        return {}
    counts = manifest["counts"]
    config = manifest["config"]
    size = counts["train_sequences"]
    sequences = min(counts["step_kept"] * config["batch_size"], round(counts["passes_planned"] * size))
    data_key = digest([manifest["inputs"]["data"], size, config["objective"]])[:16]
    return {data_key: {"sequences": sequences, "seeds": [[0, config["seed"]]]}}
