"""`scaling fit`: from training runs or a CSV to fit.json and its plots."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

from codexlab.io.errors import CodexlabError, require
from codexlab.io.files import StrPath, as_names, write_json
from codexlab.io.jsonl import Row
from codexlab.io.progress import warn
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output, Result
from codexlab.report.scaling import left_out_notes
from codexlab.report.scaling_figures import FIGURES, figures_of
from codexlab.scaling.laws import fit_laws
from codexlab.scaling.points import Trials
from codexlab.scaling.reading import read_trials

FIT = "fit.json"
FIT_STAGE = "scaling fit"
FIT_FILES = [FIT, *(f"{name}.{suffix}" for name, suffix in itertools.product(FIGURES, ("svg", "pdf", "csv")))]


def fit_scaling(
    sources: Sequence[StrPath] | StrPath,
    out: StrPath,
    *,
    compute: tuple[float, ...] = (),
    embeddings: bool = False,
    overwrite: bool = False,
) -> Result:
    """Fit held-out loss to a power law of the model's size, and plot it beside the paper's.

    With several budgets, two laws in size and tokens are fitted too. Runs that differ only in seed are repeats. Where
    several learning rates or other settings were tried, only the best is used.

    Args:
        sources: Folders that hold Codex training runs, or CSV files with columns for the parameters, the loss and,
            if you have them, the tokens or FLOPs, and the learning rate.
        out: The folder for fit.json, and for the plots as SVG, PDF and CSV.
        compute: Give the best size and tokens for these FLOPs. By default 1, 10 and 100 times the largest run's.
        embeddings: Count the embeddings among the parameters, as Hoffmann et al. do and the paper does not.
        overwrite: Replace a fit that was made from other runs.
    """
    require(all(6 < flops < 1e100 for flops in compute), "compute must list numbers of FLOPs, such as 1e21.")
    paths = [Path(name) for name in as_names(sources)]
    trials = read_trials(paths, embeddings)
    rows = _rows(trials)

    points = sorted(trial.point for trial in trials.used)
    inputs = {"points": digest([dataclasses.astuple(point) for point in points])}
    if compute or embeddings:
        inputs["choices"] = digest([compute, embeddings])

    with Output(out, FIT_STAGE, FIT_FILES, None, inputs, overwrite, paths) as output:
        # The fit lists the rows that were left out, so it is redone if they changed. An earlier release listed none.
        if output.reused and output.reused.counts.get("rows", rows) == rows:
            return output.reused
        output.redo()
        return save_fit(fit_trials(trials, compute) | {"embeddings": embeddings}, output)


def save_fit(fit: Row, output: Output) -> Result:
    write_json(output.path / FIT, fit)
    for name, figure in figures_of(fit).items():
        figure.save_for_print(output.path, name)
    for warning in fit["warnings"]:
        warn(warning)
    return output.finish(fit)


def _rows(trials: Trials) -> Row:
    return {"used": len(trials.used), "left_out": trials.left_out}


def fit_trials(trials: Trials, compute: Sequence[float] = ()) -> Row:
    rows = _rows(trials)
    try:
        fit = fit_laws([trial.point for trial in trials.used], compute)
    except CodexlabError as error:
        # The rows that were left out may be the reason why too few remain.
        raise CodexlabError(" ".join([str(error), *left_out_notes(rows)])) from None
    return fit | {"rows": rows, "columns": trials.columns, "warnings": trials.warnings + fit["warnings"]}
