"""Read trials from CSV files, as people write them, and from folders of training runs."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from codexlab.io.errors import CodexlabError, brief, require
from codexlab.io.jsonl import Row
from codexlab.io.numbers import decimal_mark, positive_number
from codexlab.io.spreadsheets import read_csv
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.manifest import STARTED, finished_outputs, is_unfinished
from codexlab.scaling.columns import (
    REQUIRED,
    Column,
    find_columns,
    is_header,
    is_sum_of,
    setting_headers,
    summary_label,
)
from codexlab.scaling.points import Point, Trial, Trials
from codexlab.train.config import OptimConfig
from codexlab.train.files import CHECKPOINTS

_MIN_PLAUSIBLE_PARAMETERS = 100
_MAX_RUNS = 5000
_TOO_MANY = f"A fit takes at most {_MAX_RUNS:,} runs. Give each run's final loss only."


def read_trials(paths: Sequence[Path], embeddings: bool) -> Trials:
    """Read CSV files and folders of training runs. With `embeddings`, a model's size includes its embeddings."""
    trials = Trials()
    distinct_paths = {path.resolve(): path for path in paths}.values()
    folders = []
    for path in distinct_paths:
        if path.is_dir():
            folders.append(path)
        else:
            _read_table(path, embeddings, trials)
    _read_runs(folders, embeddings, trials)
    trials.keep_best_settings()
    require(len(trials.used) <= _MAX_RUNS, _TOO_MANY)
    return trials


def _read_table(path: Path, embeddings: bool, trials: Trials) -> None:
    placed_rows = list(itertools.islice(read_csv(path, [], is_header), _MAX_RUNS + 1))
    require(len(placed_rows) <= _MAX_RUNS, f"{path} has too many rows. {_TOO_MANY}")
    require(placed_rows, f"{path} has no rows. It needs the columns parameters and loss and, if you have it, tokens.")
    rows = [row for _, row in placed_rows]

    cells_by_header = {}
    for header in rows[0]:
        cells_by_header[header] = [row[header] for row in rows]
    filled_headers = [header for header, cells in cells_by_header.items() if any(cells)]
    columns = find_columns(path, filled_headers, embeddings)
    trials.columns[path.name] = {quantity: column.header for quantity, column in columns.items()}

    # In `1.000`, the point may mark decimals or thousands. Where a column does not show which, the losses decide.
    usual_mark = decimal_mark(cells_by_header[columns["loss"].header], None)
    marks = {column.header: decimal_mark(cells_by_header[column.header], usual_mark) for column in columns.values()}

    runs = []
    for full_place, row in placed_rows:
        place = path.name + full_place.removeprefix(str(path))
        values = _read_values(row, columns, marks)
        unreadable = [columns[quantity].header for quantity, value in values.items() if not value]
        if label := summary_label(row, cells_by_header):
            trials.leave_out(place, f"{brief(label)} is no run")
        elif unreadable:
            trials.leave_out(place, f"'{unreadable[0]}' must be a number above 0, not {brief(row[unreadable[0]])}")
        else:
            runs.append((row, Trial(_point_of(values), place, values.get("learning_rate", 0))))
    points = [trial.point for _, trial in runs]
    if points and is_sum_of(points[-1], points[:-1]):
        points.pop()
        trials.leave_out(runs.pop()[1].place, "it is the total of the other rows")

    # Rows that differ in a setting are a sweep, of which only the best counts.
    other_headers = [header for header in filled_headers if header not in trials.columns[path.name].values()]
    swept = setting_headers([row for row, _ in runs], points, other_headers)
    if swept:
        trials.columns[path.name]["settings"] = "' and '".join(swept)
    for row, trial in runs:
        trials.used.append(trial._replace(settings=digest([row[header] for header in swept]) if swept else ""))

    if any(point.parameters < _MIN_PLAUSIBLE_PARAMETERS for point in points):
        trials.warnings.append(
            f"The sizes in {path.name} are very small. Are they in millions? The exponents do not depend on the unit, "
            "but N_c and the constants do: name the column 'parameters (M)', or write 125M."
        )


def _read_values(row: Row, columns: Mapping[str, Column], marks: Mapping[str, str]) -> dict[str, float]:
    """Return the row's quantities, with 0 for a cell that is not a number above 0. An optional cell may be empty."""
    values = {}
    for quantity, column in columns.items():
        cell = row[column.header]
        if cell or quantity in REQUIRED:
            values[quantity] = column.unit * positive_number(cell, marks[column.header])
    # These two are only needed to work out the tokens.
    if values.get("tokens") or values.get("compute"):
        values.pop("tokens_per_parameter", None)
    if values.get("tokens"):
        values.pop("compute", None)
    return values


def _point_of(values: Mapping[str, float]) -> Point:
    size = values["parameters"]
    tokens = (
        values.get("tokens") or values.get("compute", 0) / (6 * size) or values.get("tokens_per_parameter", 0) * size
    )
    return Point(size, tokens or 0, values["loss"])  # stored fingerprints have 0, not 0.0


def _read_runs(folders: Sequence[Path], embeddings: bool, trials: Trials) -> None:
    first_by_protocol: dict[str, Path] = {}
    first_by_identity: dict[tuple[Trial, int], Path] = {}
    for folder in folders:
        for path, manifest in _codex_runs(folder, trials):
            require(
                manifest["counts"]["heldout_loss"],
                f"{path} has no held-out loss. Build its corpus with a held-out split.",
            )
            first_by_protocol.setdefault(_protocol_digest(manifest), path)

            # The same result from the same settings and seed is a copy, which must not count as a repeat.
            trial = _trial_of_run(path, manifest, embeddings)
            identity = (trial._replace(place=""), manifest["config"]["seed"])
            if identity not in first_by_identity:
                first_by_identity[identity] = path
                trials.used.append(trial)
            elif first_by_identity[identity].resolve() != path.resolve():
                trials.leave_out(str(path), f"it is a copy of {first_by_identity[identity]}")

    if len(first_by_protocol) > 1:
        one, other, *_ = first_by_protocol.values()
        raise CodexlabError(
            f"{one} and {other} differ in data, context_length or validation.max_sequences, so their losses cannot be "
            "compared."
        )


def _codex_runs(folder: Path, trials: Trials) -> Iterator[tuple[Path, Row]]:
    """Yield the finished Codex runs under the folder, with their manifests. Other training runs are left out."""
    runs = {path: manifest for path, manifest in finished_outputs(folder).items() if manifest["stage"] == "train"}
    has_codex = any(manifest["counts"]["objective"] == "codex" for manifest in runs.values())
    require(has_codex, f"{folder} holds no finished Codex training runs.")

    for marker in sorted(folder.rglob(STARTED)):
        path = marker.parent
        if is_unfinished(path) and (path / CHECKPOINTS).is_dir():
            trials.leave_out(str(path), "it has not finished")
    for path, manifest in runs.items():
        objective = manifest["counts"]["objective"]
        if objective == "codex":
            yield path, manifest
        else:
            trials.leave_out(str(path), f"it is a {objective} run, whose loss is on other tokens")


def _protocol_digest(manifest: Row) -> str:
    """Return a digest of what a run's held-out loss was measured on."""
    data = manifest["inputs"]["data"]
    max_sequences = manifest["config"]["validation"]["max_sequences"]
    return digest([data, manifest["counts"]["context_length"], max_sequences])


def _trial_of_run(path: Path, manifest: Row, embeddings: bool) -> Trial:
    config = manifest["config"]
    counts = manifest["counts"]
    optim = dataclasses.asdict(OptimConfig()) | config["optim"]  # an earlier release stored fewer keys
    learning_rate = counts.get("learning_rate") or optim["learning_rate"] or 0
    other_settings = [
        optim | {"learning_rate": None},
        (config["fresh"] or {}) | {"seed": None},
        manifest["inputs"].get("model"),
        config.get("batch_size") or None,
        config.get("lora") or None,
        config.get("fim_rate") or None,
    ]

    # A run that spent its whole token budget counts with that budget, and not with the total of its whole steps.
    spent_its_budget = config["tokens"] and not config["epochs"] and counts["steps"] == counts["steps_planned"]
    tokens = config["tokens"] if spent_its_budget else counts["tokens"]
    size = counts["parameters" if embeddings else "non_embedding_parameters"]
    return Trial(Point(size, tokens, counts["heldout_loss"]), str(path), learning_rate, digest(other_settings))
