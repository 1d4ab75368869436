"""Benchmarks by name: HumanEval from the package that ships it, the others from the Hub."""

import gzip
import hashlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.jsonl import Row, read_jsonl

_HUMANEVAL_SHA256 = "1d49078ba3e2b196b9344535bef34a43021f038fad9561d6ee7c53450609a6a2"
TITLES = {
    "humaneval": "HumanEval",
    "humaneval+": "HumanEval+",
    "mbpp": "MBPP",
    "mbpp-sanitized": "MBPP, sanitized",
    "apps": "APPS",
}
_DATASETS: dict[str, dict[str, Any]] = {
    "humaneval+": {"path": "evalplus/humanevalplus"},
    "mbpp": {"path": "google-research-datasets/mbpp", "name": "full"},
    "mbpp-sanitized": {"path": "google-research-datasets/mbpp", "name": "sanitized"},
    # By file: the repository's own loader is a script, which datasets no longer runs.
    "apps": {"path": "json", "data_files": {"test": "hf://datasets/codeparrot/apps/test.jsonl"}},
}


def humaneval_file() -> Path:
    package = importlib.util.find_spec("human_eval")
    if package is None or package.origin is None:
        raise CodexlabError("HumanEval comes with the human-eval package. Run: pip install human-eval")
    path = Path(package.origin).parent / "data" / "HumanEval.jsonl.gz"
    require(
        path.is_file() and hashlib.sha256(gzip.decompress(path.read_bytes())).hexdigest() == _HUMANEVAL_SHA256,
        f"{path} is not the official HumanEval. Run: pip install --force-reinstall human-eval==1.0.3",
    )
    return path


def benchmark_rows(name: str) -> Iterator[tuple[str, Row]]:
    """The rows of the benchmark's test split."""
    if name == "humaneval":
        return read_jsonl(humaneval_file())
    import datasets

    try:
        rows = datasets.load_dataset(**_DATASETS[name], split="test")
    except Exception as error:  # datasets and the Hub client each raise their own
        raise CodexlabError(
            f"Cannot fetch {TITLES[name]} from the Hub ({first_line(error)}). Give its file as --problems instead."
        ) from None
    return ((f"{TITLES[name]}, row {number}", row) for number, row in enumerate(rows, start=1))
