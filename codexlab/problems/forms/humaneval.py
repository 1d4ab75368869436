"""HumanEval, from the package that ships it, and its infilling variant. Its row form is also codexlab's own."""

import gzip
import hashlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path

from codexlab.io.errors import CodexlabError, require
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.problems.forms.humaneval_plus import adapt_if_humaneval_plus
from codexlab.problems.problem import Problem, problem_from_row

_HUMANEVAL_SHA256 = "1d49078ba3e2b196b9344535bef34a43021f038fad9561d6ee7c53450609a6a2"


def humaneval_file() -> Path:
    package = importlib.util.find_spec("human_eval")
    if package is None or package.origin is None:
        raise CodexlabError("HumanEval comes with the human-eval package. Run: pip install human-eval")
    path = Path(package.origin).parent / "data" / "HumanEval.jsonl.gz"
    is_official = path.is_file() and hashlib.sha256(gzip.decompress(path.read_bytes())).hexdigest() == _HUMANEVAL_SHA256
    require(is_official, f"{path} is not the official HumanEval. Run: pip install --force-reinstall human-eval==1.0.3")
    return path


def humaneval_rows() -> Iterator[tuple[str, Row]]:
    return read_jsonl(humaneval_file())


def humaneval_problem(row: Row, place: str) -> Problem:
    """Read a row in HumanEval's form, allowing for the names that other benchmarks give its columns."""
    if "prompt" not in row and "complete_prompt" in row:  # BigCodeBench
        row = row | {"prompt": row["complete_prompt"]}
    if row.get("task_id") is None and "name" in row:  # MultiPL-E
        row = row | {"task_id": row["name"]}
    if row.get("stops") is None and "stop_tokens" in row:
        row = row | {"stops": row["stop_tokens"]}
    if row.get("test") is None and isinstance(row.get("tests"), str):
        row = row | {"test": row["tests"]}
    if "prompt" not in row:
        columns = ", ".join(list(row)[:12])
        raise CodexlabError(f"{place}: these columns are of no known form: {columns} (the key 'prompt' is missing).")
    return adapt_if_humaneval_plus(problem_from_row(row, place))


def humaneval_infilling_rows() -> Iterator[tuple[str, Row]]:
    """Yield single-line infilling (Fried et al. 2022; Bavarian et al. 2022): each solution line is a gap in turn."""
    for place, row in humaneval_rows():
        lines = row["canonical_solution"].splitlines(keepends=True)
        for number, line in enumerate(lines):
            if line.strip():
                gap = {
                    "task_id": f"SingleLineInfilling/{row['task_id']}/L{number}",
                    "prompt": row["prompt"] + "".join(lines[:number]),
                    "canonical_solution": line,
                    "suffix": "".join(lines[number + 1 :]),
                }
                yield place, row | gap
