"""Finding damage in a folder whose manifest is too old to list its `contents`, with their sizes and digests.

Each file is checked by its format, and the amount of data is compared with the manifest's counts.
"""

from pathlib import Path
from typing import NamedTuple

from codexlab.io.files import read_json
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.io.tables import count_parquet_rows

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
_ENDINGS = {".jsonl": b"\n", ".csv": b"\n", ".html": b"</html>", ".svg": b"</svg>"}


class _Amount(NamedTuple):
    actual: int
    expected: int
    unit: str


def damage_by_counts(folder: Path, name: str, counts: Row) -> dict[str, str]:
    """Check one of the manifest's `files`, which may be a folder. Return what is wrong, by path in `folder`."""
    path = folder / name
    damage = {}
    for file in _expected_files(path, counts):
        if problem := _format_damage(file):
            damage[str(file.relative_to(folder))] = problem
    if damage:
        return damage
    amount = _measure(path, counts)
    if amount and amount.actual < amount.expected:
        return {name: f"holds {amount.actual:,} {amount.unit} where {amount.expected:,} were written"}
    return {}


def _format_damage(path: Path) -> str | None:
    """Return the damage that shows in the file alone."""
    if not path.is_file():
        return "is missing"
    try:
        if path.suffix == ".json":
            read_json(path)
        elif path.suffix == ".parquet":
            count_parquet_rows(path)
        elif path.suffix == ".safetensors":
            from safetensors import safe_open

            safe_open(path, "np")
    except Exception:  # each reader raises its own
        return "cannot be read"
    return None if _has_proper_ending(path) else "is cut short"


def _has_proper_ending(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 16))
        tail = file.read()
    if not tail and path.suffix == ".jsonl":
        return True
    ending = _ENDINGS.get(path.suffix, b"")
    return tail.endswith((ending, ending + b"\n"))


def _expected_files(path: Path, counts: Row) -> list[Path]:
    if path.name == "model":
        return [path / name for name in ("config.json", *_TOKENIZER_FILES, *_weight_files(path))]
    if path.name == "tokenizer":
        return [path / name for name in _TOKENIZER_FILES]
    if path.name == "splits":
        return [path / f"{split}.parquet" for split in counts["splits"]]
    if path.name == "figures" and path.exists():
        return _figure_files(path)
    if path.name in ("train", "heldout"):
        return sorted(path.glob("*.parquet"))
    return [path]


def _weight_files(model: Path) -> list[str]:
    index = model / "model.safetensors.index.json"
    if not index.exists():
        return ["model.safetensors"]
    if _format_damage(index):
        return [index.name]
    return sorted(set(read_json(index)["weight_map"].values()))


def _figure_files(figures: Path) -> list[Path]:
    """Each figure is a drawing and a table, so either file shows that the other belongs there too."""
    files = []
    for file in sorted(figures.glob("[0-9][0-9]-*.svg")) + sorted(figures.glob("[0-9][0-9]-*.csv")):
        files += [file.with_suffix(".svg"), file.with_suffix(".csv")]
    return files


def _measure(path: Path, counts: Row) -> _Amount | None:
    """Return how much a file or folder holds and how much it should, or None if the counts do not say."""
    if f"{path.name}_files" in counts:
        rows = sum(map(count_parquet_rows, path.glob("*.parquet")))
        return _Amount(rows, counts[f"{path.name}_files"], "source files")
    if f"{path.name}_tokens" in counts:
        size = sum(shard.stat().st_size for shard in path.glob("*.bin"))
        token_bytes = int(counts["dtype"][-1])
        return _Amount(size // token_bytes, counts[f"{path.name}_tokens"], "tokens")
    if path.name == "figures":
        return _Amount(len(list(path.glob("*.svg"))), counts.get("figures", 0), "figures")
    if path.name == "metrics.jsonl":
        steps = sum(1 for _, row in read_jsonl(path) if "loss" in row)
        return _Amount(steps, counts["steps"], "steps")
    expected_lines = _expected_lines(path.name, counts)
    if expected_lines is None:
        return None
    return _Amount(_count_lines(path), expected_lines, "lines")


def _count_lines(path: Path) -> int:
    lines = 0
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            lines += chunk.count(b"\n")
    return lines


def _expected_lines(name: str, counts: Row) -> int | None:
    run = counts.get("run", {})
    samples = counts.get("samples", run.get("samples"))
    lines_by_file = {
        "samples.jsonl": samples,
        "verdicts.jsonl": samples,
        "docstrings.jsonl": samples,
        "problems.jsonl": counts.get("kept", run.get("problems")),
        "dropped.jsonl": sum(counts.get("dropped", {}).values()),
        "pass_rates.jsonl": counts.get("candidates"),
        "matches.jsonl": counts.get("found"),
        "picks.jsonl": run.get("problems"),
    }
    return lines_by_file.get(name)
