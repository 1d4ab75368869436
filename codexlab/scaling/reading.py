"""Trials from CSV files, as people write them, and from training runs."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from codexlab.io.errors import brief, require
from codexlab.io.jsonl import Row
from codexlab.io.numbers import MAGNITUDES, decimal_mark, positive_number
from codexlab.io.spreadsheets import read_csv
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.manifest import STARTED, finished_outputs, is_unfinished
from codexlab.scaling.points import Point, Trial, Trials
from codexlab.train.config import OptimConfig
from codexlab.train.files import CHECKPOINTS

_COUNT = "(num_?|n_?|number_of_)?(param|parameter)s?(_count)?|model_(size|params|parameters)|size|n"
_NON_EMBEDDING = f"non?_?emb(ed|edding)?s?_({_COUNT})|({_COUNT})_(non?|without)_?emb(ed|edding)?s?"
_TOTAL = f"total_({_COUNT})|({_COUNT})_total"
_HELD_OUT = "(final_|best_)?(held_?out|val|valid|validation|eval|test|dev)"
# For each quantity, the names of its column. Where a file has several, the earlier pattern wins.
_NAMES = {
    "parameters": [_NON_EMBEDDING, "parameters", _COUNT, _TOTAL],
    "tokens": ["tokens", "(.*_)?(n|num)?tokens?(_seen|_trained|_count|_budget)?|d|(training_)?data(set)?(_size)?"],
    "compute": ["(train_|training_|total_)?(flops?|compute)(_budget|_flops?)?|c"],
    "loss": [f"{_HELD_OUT}_loss|loss_{_HELD_OUT}", "loss|l", ".*_loss|loss_.*|nll|cross_entropy"],
    "learning_rate": ["(peak_|max_)?(lr|learning_rate)|rate"],
}
_UNIT = re.compile(rf"_(in_)?({'|'.join(MAGNITUDES)})s?$")
_NEEDED = ("parameters", "loss")
_FEWEST_PARAMETERS = 100
_MOST_RUNS = 5000
_TOO_MANY = f"A fit takes at most {_MOST_RUNS:,} runs. Give each one's final loss only."


def read_trials(paths: Sequence[Path], embeddings: bool) -> Trials:
    trials = Trials()
    distinct = {path.resolve(): path for path in paths}.values()
    for path in distinct:
        if not path.is_dir():
            _read_table(path, embeddings, trials)
    _read_runs([path for path in distinct if path.is_dir()], embeddings, trials)
    trials.keep_comparable()
    require(len(trials.used) <= _MOST_RUNS, _TOO_MANY)
    return trials


def _find_columns(path: Path, header: Sequence[str], embeddings: bool) -> dict[str, tuple[str, float]]:
    """For each quantity, its column and the unit that the name gives, as `Params (M)` does."""
    names = {column: re.sub(r"[\W_]+", "_", column.replace("#", "num_")).strip("_") for column in header}
    found = {}
    for quantity, patterns in _NAMES.items():
        for pattern in [_TOTAL, *patterns[1:3]] if embeddings and quantity == "parameters" else patterns:
            # `Parameters (N)` and `Tokens D` carry their symbol.
            whole = re.compile(f"({pattern})(_[ndcl]|_nats)?")
            matches = [column for column, name in names.items() if whole.fullmatch(_UNIT.sub("", name))]
            require(len(matches) < 2, f"{path}: {' and '.join(matches)} could each be the {quantity}. Remove one.")
            if matches:
                unit = _UNIT.search(names[matches[0]])
                found[quantity] = matches[0], MAGNITUDES[unit[2]] if unit else 1
                break
    for quantity in _NEEDED:
        require(quantity in found, f"{path} has no column '{quantity}'. Its columns are: {', '.join(header)[:400]}.")
    return found


def _read_table(path: Path, embeddings: bool, trials: Trials) -> None:
    rows = list(itertools.islice(read_csv(path, []), _MOST_RUNS + 1))
    require(len(rows) <= _MOST_RUNS, f"{path} has too many rows. {_TOO_MANY}")
    require(rows, f"{path} has no rows. It needs the columns parameters and loss and, if you have it, tokens.")
    filled = [column for column in rows[0][1] if any(row[column] for _, row in rows)]
    columns = _find_columns(path, filled, embeddings)
    trials.columns[path.name] = {quantity: column for quantity, (column, _) in columns.items()}
    usual_mark = decimal_mark([row[columns["loss"][0]] for _, row in rows], None)
    marks = {column: decimal_mark([row[column] for _, row in rows], usual_mark) for column, _ in columns.values()}
    before = len(trials.used)
    for whole_place, row in rows:
        place = path.name + whole_place.removeprefix(str(path))
        given = {name: (column, unit) for name, (column, unit) in columns.items() if row[column] or name in _NEEDED}
        values = {name: unit * positive_number(row[column], marks[column]) for name, (column, unit) in given.items()}
        if values.get("tokens"):
            values.pop("compute", None)
        if bad := next((given[name][0] for name, value in values.items() if not value), None):
            trials.leave_out(place, f"'{bad}' must be a number above 0, not {brief(row[bad])}")
            continue
        tokens = values.get("tokens") or values.get("compute", 0) / (6 * values["parameters"])
        point = Point(values["parameters"], tokens or 0, values["loss"])  # stored fingerprints have 0, not 0.0
        trials.used.append(Trial(point, place, values.get("learning_rate", 0)))
    if any(trial.point.parameters < _FEWEST_PARAMETERS for trial in trials.used[before:]):
        trials.warnings.append(
            f"The sizes in {path.name} are very small. Are they in millions? The exponents do not depend on the unit, "
            "but N_c and the constants do: name the column 'parameters (M)', or write 125M."
        )


def _read_runs(folders: Sequence[Path], embeddings: bool, trials: Trials) -> None:
    protocols: dict[str, Path] = {}
    seen: dict[tuple[object, ...], Path] = {}
    for folder in folders:
        runs = {path: run for path, run in finished_outputs(folder).items() if run["stage"] == "train"}
        has_codex = any(run["counts"]["objective"] == "codex" for run in runs.values())
        require(has_codex, f"{folder} holds no finished Codex training runs.")
        for path in (each.parent for each in sorted(folder.rglob(STARTED))):
            if is_unfinished(path) and (path / CHECKPOINTS).is_dir():
                trials.leave_out(str(path), "it has not finished")
        for path, run in runs.items():
            counts = run["counts"]
            if counts["objective"] != "codex":
                trials.leave_out(str(path), f"it is a {counts['objective']} run, whose loss is on other tokens")
                continue
            require(counts["heldout_loss"], f"{path} has no held-out loss. Build its corpus with a held-out split.")
            measured_on = [
                run["inputs"]["data"],
                counts["context_length"],
                run["config"]["validation"]["max_sequences"],
            ]
            protocols.setdefault(digest(measured_on), path)
            trial = _trial(path, run, embeddings)
            first = seen.setdefault((trial._replace(place=""), run["config"]["seed"]), path)
            if first is path:
                trials.used.append(trial)
            elif first.resolve() != path.resolve():
                trials.leave_out(str(path), f"it is a copy of {first}")
    require(
        len(protocols) <= 1,
        f"{' and '.join(map(str, list(protocols.values())[:2]))} differ in data, context_length or "
        "validation.max_sequences, so their losses cannot be compared.",
    )


def _trial(path: Path, run: Row, embeddings: bool) -> Trial:
    config = run["config"]
    counts = run["counts"]
    optim = dataclasses.asdict(OptimConfig()) | config["optim"]  # an earlier release stored fewer keys
    learning_rate = counts.get("learning_rate") or optim["learning_rate"] or 0
    settings = [
        optim | {"learning_rate": None},
        (config["fresh"] or {}) | {"seed": None},
        run["inputs"].get("model"),
        *(config.get(key) or None for key in ("batch_size", "lora", "fim_rate")),
    ]
    is_by_tokens = config["tokens"] and not config["epochs"] and counts["steps"] == counts["steps_planned"]
    size = counts["parameters" if embeddings else "non_embedding_parameters"]
    point = Point(size, config["tokens"] if is_by_tokens else counts["tokens"], counts["heldout_loss"])
    return Trial(point, str(path), learning_rate, digest(settings))
