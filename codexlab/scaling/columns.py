"""What the columns and rows of a table of losses mean, as people name them."""

import collections
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from codexlab.io.errors import require
from codexlab.io.jsonl import Row
from codexlab.io.numbers import MAGNITUDES
from codexlab.scaling.points import Point

# Patterns for the names of columns, after their words have been joined by underscores.
_COUNT = "(num_?|n_?|number_of_)?(param|parameter)s?(_count)?|model_(size|params|parameters)|size|n"
_NON_EMBEDDING = f"non?_?emb(ed|edding)?s?_({_COUNT})|({_COUNT})_(non?|without)_?emb(ed|edding)?s?"
_TOTAL = f"total_({_COUNT})|({_COUNT})_total"
_HELD_OUT = "(final_|best_)?(held_?out|val|valid|validation|eval|test|dev)"
# For each quantity, the names of its column. Where a file has several, the earlier pattern wins.
_PATTERNS = {
    "parameters": [_NON_EMBEDDING, "parameters", _COUNT, _TOTAL],
    "tokens": ["tokens", "(.*_)?(n|num)?tokens?(_seen|_trained|_count|_budget)?|d|(training_)?data(set)?(_size)?"],
    "compute": ["(train_|training_|total_)?(flops?|compute)(_budget|_flops?)?|c"],
    "tokens_per_parameter": ["(d|tokens?)_per_(n|param|parameter)s?(_ratio)?|tpp"],
    "loss": [f"{_HELD_OUT}_loss|loss_{_HELD_OUT}", "loss|l", ".*_loss|loss_.*|nll|cross_entropy"],
    "learning_rate": ["(peak_|max_)?(lr|learning_rate)|rate"],
}
_PATTERNS_WITH_EMBEDDINGS = _PATTERNS | {"parameters": [_TOTAL, "parameters", _COUNT]}
_MAY_BE_RATIOS = ("tokens_per_parameter", "loss")
_UNIT = re.compile(rf"_(in_)?({'|'.join(MAGNITUDES)})s?$")
# A slash after a quantity divides it, as in `D/N`. A logger's slashes do not, as in `eval/loss` and `loss/val`.
_DIVISION = re.compile(
    r"(?<![a-z])([dnc]|tokens?|params?|parameters?|[a-z]?flops?|compute|loss|nats)_?/(?!_?(train|val|eval|test|dev|held))"
)
REQUIRED = ("parameters", "loss")

_SETTING = re.compile(
    r"(.*_)?(bs|bsz|batch|wd|decay|warm_?up|beta_?\d?|dropout|optimi[sz]er|schedule|scheduler|momentum|eps|epsilon|"
    r"clip|init|context|ctx|seq|layers?|depth|width|heads?|precision|arch|architecture)(_.*)?"
)
_SEED_OR_MEASUREMENT = re.compile(r".*_(seed|time|second|loss|ppl)s?")  # such as init_seed and batch_time
_REPEAT = re.compile(
    r"(.*_)?(seed|run|repeat|replica|replicate|rep|trial|fold|id|name|date|time|hours?|minutes?|seconds?|runtime|host|"
    r"node|gpu|device|user|status|state|notes?|comments?|loss|ppl|perplexity|acc|accuracy)s?(_.*)?"
)
_TOTAL_LABEL = re.compile(r"(?i)\W*(\w+ )?(sub)?totals?( \w+)?\W*")
_SUMMARY_LABEL = re.compile(r"(?i)\W*(sum|mean|average|avg|median|overall|all( runs)?|min|max|std|stdev)\W*")


class Column(NamedTuple):
    header: str
    unit: float  # as the header gives it: a million for `Params (M)`


def is_header(cells: Sequence[str]) -> bool:
    """Return whether a line names the columns, and is no title above them."""
    return all(_headers_of(quantity, _PATTERNS[quantity], cells) for quantity in REQUIRED)


def find_columns(path: Path, headers: Sequence[str], embeddings: bool) -> dict[str, Column]:
    """Return the column of each quantity that the file has."""
    columns = {}
    for quantity, patterns in (_PATTERNS_WITH_EMBEDDINGS if embeddings else _PATTERNS).items():
        matches = _headers_of(quantity, patterns, headers)
        require(len(matches) < 2, f"{path}: {' and '.join(matches)} could each be the {quantity}. Remove one.")
        if matches:
            unit = _UNIT.search(_name(matches[0]))
            columns[quantity] = Column(matches[0], MAGNITUDES[unit[2]] if unit else 1)
    for quantity in REQUIRED:
        require(quantity in columns, f"{path} has no column '{quantity}'. Its columns are: {', '.join(headers)[:400]}.")
    return columns


def _headers_of(quantity: str, patterns: Sequence[str], headers: Sequence[str]) -> list[str]:
    """Return the headers that match the first of the patterns that any matches."""
    names = {header: _UNIT.sub("", _name(header)) for header in headers}
    if quantity not in _MAY_BE_RATIOS:
        names = {header: name for header, name in names.items() if "_per_" not in name}
    for pattern in patterns:
        with_symbol = re.compile(f"({pattern})(_[ndcl]|_nats)?")  # as in `Parameters (N)` and `Tokens D`
        if matches := [header for header, name in names.items() if with_symbol.fullmatch(name)]:
            return matches
    return []


def _name(header: str) -> str:
    """Join the header's words by underscores, with "per" for a division."""
    header = _DIVISION.sub(r"\1_per_", header).replace("#", "num_")
    return re.sub(r"[\W_]+", "_", header).strip("_")


def setting_headers(rows: Sequence[Row], points: Sequence[Point], other_headers: Sequence[str]) -> list[str]:
    """Return the columns that tell a sweep's runs apart. Rows that differ only in the rest are repeats of one run.

    A column with an unknown name is a setting if the same few values recur from size to size, as no measurement does.
    """
    headers = []
    for header in other_headers:
        values_by_run = collections.defaultdict(set)
        sizes_by_value = collections.defaultdict(set)
        for row, point in zip(rows, points, strict=True):
            values_by_run[point.parameters, point.tokens].add(row[header])
            sizes_by_value[row[header]].add(point.parameters)
        is_swept = any(len(values) > 1 for values in values_by_run.values())
        recurs = 2 * sum(len(sizes) > 1 for sizes in sizes_by_value.values()) > len(sizes_by_value)

        name = _name(header)
        is_named_as_setting = _SETTING.fullmatch(name) and not _SEED_OR_MEASUREMENT.fullmatch(name)
        if is_swept and (is_named_as_setting or (recurs and not _REPEAT.fullmatch(name))):
            headers.append(header)
    return headers


def summary_label(row: Row, cells_by_header: Mapping[str, Sequence[str]]) -> str | None:
    """Return the label of a row that sums others up. `mean` is no such label where it is a setting of several rows."""
    for header, cell in row.items():
        is_alone = _SUMMARY_LABEL.fullmatch(cell) and cells_by_header[header].count(cell) == 1
        is_total = _TOTAL_LABEL.fullmatch(cell) and len(set(cells_by_header[header])) > 1
        if is_alone or is_total:
            return str(cell)
    return None


def is_sum_of(last: Point, others: Sequence[Point]) -> bool:
    """Return whether a row with no label is a spreadsheet's sum of the sizes, with the sum or mean of the losses."""
    total_loss = sum(point.loss for point in others)
    if len(others) < 3 or not math.isclose(last.parameters, sum(point.parameters for point in others), rel_tol=1e-3):
        return False
    return any(math.isclose(last.loss, loss, rel_tol=5e-3) for loss in (total_loss, total_loss / len(others)))
