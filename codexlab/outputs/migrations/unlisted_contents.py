"""Finding damage in a folder whose manifest lists no `contents`, from its counts and from each file's own form."""

from collections.abc import Iterator
from pathlib import Path

from codexlab.io.files import read_json
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.io.tables import count_parquet_rows

_TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
_ENDINGS = {".jsonl": b"\n", ".csv": b"\n", ".html": b"</html>", ".svg": b"</svg>"}


def faults_by_counts(folder: Path, name: str, manifest: Row) -> Iterator[tuple[str, str]]:
    """Of one of the manifest's `files`."""
    path = folder / name
    faults = {str(file.relative_to(folder)): fault_of_form(file) for file in _files(path, manifest["counts"])}
    if any(faults.values()):
        yield from ((file, fault) for file, fault in faults.items() if fault)
    elif shortfall := _shortfall(path, manifest["counts"]):
        yield name, shortfall


def fault_of_form(path: Path) -> str | None:
    """What shows in the file alone."""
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
    return None if _ends_well(path) else "is cut short"


def _ends_well(path: Path) -> bool:
    ending = _ENDINGS.get(path.suffix, b"")
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 16))
        tail = file.read()
    return tail.endswith((ending, ending + b"\n")) or (not tail and path.suffix == ".jsonl")


def _files(path: Path, counts: Row) -> list[Path]:
    if path.name == "model":
        index = path / "model.safetensors.index.json"
        weights = [index.name if index.exists() else "model.safetensors"]
        if not fault_of_form(index):
            weights = sorted(set(read_json(index)["weight_map"].values()))
        return [path / name for name in ("config.json", *_TOKENIZER, *weights)]
    if path.name == "tokenizer":
        return [path / name for name in _TOKENIZER]
    if path.name == "splits":
        return [path / f"{split}.parquet" for split in counts["splits"]]
    if path.name == "figures":
        drawn = sorted(path.glob("[0-9][0-9]-*.svg")) + sorted(path.glob("[0-9][0-9]-*.csv"))
        return [each.with_suffix(suffix) for each in drawn for suffix in (".svg", ".csv")] if path.exists() else [path]
    if path.name in ("train", "heldout"):
        return sorted(path.glob("*.parquet"))
    return [path]


def _shortfall(path: Path, counts: Row) -> str | None:
    if f"{path.name}_files" in counts:
        found = sum(map(count_parquet_rows, path.glob("*.parquet")))
        expected = counts[f"{path.name}_files"]
        unit = "source files"
    elif f"{path.name}_tokens" in counts:
        found = sum(shard.stat().st_size for shard in path.glob("*.bin")) // int(counts["dtype"][-1])
        expected = counts[f"{path.name}_tokens"]
        unit = "tokens"
    elif path.name == "figures":
        found = len(list(path.glob("*.svg")))
        expected = counts.get("figures", 0)
        unit = "figures"
    elif path.name == "metrics.jsonl":
        found = sum("loss" in row for _, row in read_jsonl(path))
        expected = counts["steps"]
        unit = "steps"
    elif (lines := _expected_lines(path.name, counts)) is not None:
        with path.open("rb") as file:
            found = sum(chunk.count(b"\n") for chunk in iter(lambda: file.read(2**20), b""))
        expected = lines
        unit = "lines"
    else:
        return None
    return f"holds {found:,} {unit} where {expected:,} were written" if found < expected else None


def _expected_lines(name: str, counts: Row) -> int | None:
    run = counts.get("run", {})
    lines = {
        **dict.fromkeys(
            ["samples.jsonl", "verdicts.jsonl", "docstrings.jsonl"], counts.get("samples", run.get("samples"))
        ),
        "problems.jsonl": counts.get("kept", run.get("problems")),
        "dropped.jsonl": sum(counts.get("dropped", {}).values()),
        "pass_rates.jsonl": counts.get("candidates"),
        "matches.jsonl": counts.get("found"),
        "picks.jsonl": run.get("problems"),
    }
    return lines.get(name)
