"""A pretrained ladder's models and laws, before and after fine-tuning, as tables and figures."""

import statistics
from collections.abc import Sequence

from codexlab.io.errors import printable
from codexlab.io.jsonl import Row
from codexlab.report.figures import Figure, Series, short_number
from codexlab.report.tables import Table
from codexlab.report.views import column

MEASURES = {"loss": "held-out loss", "bits_per_byte": "held-out bits per byte"}


def pretrained_tables(fit: Row) -> list[Table]:
    pretrained = fit["pretrained"]
    laws = []
    for law in pretrained["laws"]:
        low, high = law["intervals"]["alpha"]
        alpha = f"{law['alpha']:.3f} [{low:.3f}, {high:.3f}]"
        laws.append([f"{MEASURES[law['measure']]}, {law['when']}", alpha, f"{law['r2']:.3f}"])
    notes = []
    if fit["measure"] != "loss":
        notes.append("The models' tokenizers differ, so only bits per byte compare, and every law is fitted on those.")

    models = []
    for before in pretrained["before"]:
        after = [run for run in pretrained["after"] if run["model"] == before["model"]]
        row = [printable(before["model"]), short_number(before["parameters"])]
        for measure in MEASURES:
            row += [f"{before[measure]:.3f}", f"{statistics.fmean(column(after, measure)):.3f}" if after else ""]
        models.append(row)
    header = ["model", "size", "loss before", "after", "bits per byte before", "after"]
    tables = [Table(["fine-tuning", "alpha", "R^2"], laws, notes), Table(header, models)]
    if pretrained["from_random"]:
        tables.append(_starts_table(fit))
    return tables


def _starts(fit: Row) -> dict[str, list[Row]]:
    """Return the runs of the model that was trained from random weights too."""
    from_random = fit["pretrained"]["from_random"]
    fine_tunes = [run for run in fit["pretrained"]["fine_tunes"] if run["model"] == from_random[0]["model"]]
    return {"pretrained": fine_tunes, "random weights": from_random}


def _means_by_tokens(runs: Sequence[Row], measure: str) -> dict[int, float]:
    means = {}
    for tokens in sorted(set(column(runs, "tokens"))):
        means[tokens] = statistics.fmean(run[measure] for run in runs if run["tokens"] == tokens)
    return means


def _starts_table(fit: Row) -> Table:
    starts = _starts(fit)
    pretrained, random = (_means_by_tokens(runs, fit["measure"]) for runs in starts.values())
    rows = [[short_number(tokens), f"{pretrained[tokens]:.3f}", f"{random[tokens]:.3f}"] for tokens in pretrained]
    note = f"The {MEASURES[fit['measure']]} of {printable(starts['pretrained'][0]['model'])}, from each start."
    return Table(["tokens", *starts], rows, [note])


def starts_figure(fit: Row) -> Figure | None:
    if not fit.get("pretrained", {}).get("from_random"):
        return None
    series = []
    for start, runs in _starts(fit).items():
        means = _means_by_tokens(runs, fit["measure"])
        series.append(Series(start, list(means), list(means.values())))
    protocol = f"{runs[0]['model']} and the same architecture with random weights, each trained on each budget."
    y_label = MEASURES[fit["measure"]]
    return Figure("A pretrained and a random start", protocol, "training tokens", y_label, series, True, True)


def before_and_after_figure(fit: Row, measure: str, size_label: str) -> Figure | None:
    series = []
    for law in fit.get("pretrained", {}).get("laws", ()):
        if law["measure"] == measure:
            models, band = fit["pretrained"][law["when"]], law["band"]
            label = f"{law['when']}: \N{GREEK SMALL LETTER ALPHA} = {law['alpha']:.3f}"
            series.append(Series(label, column(models, "parameters"), column(models, measure), "points"))
            series.append(Series("", column(band, "parameters"), column(band, "loss"), "fit", column(band, "interval")))
    if not series:
        return None
    protocol = "Least squares on the logarithms, with each line's 95% interval. All are measured on the same text."
    return Figure("Before and after fine-tuning", protocol, size_label, MEASURES[measure], series, True, True)
