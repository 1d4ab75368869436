"""The views of the five probes."""

from collections.abc import Sequence

from codexlab.io.jsonl import Row
from codexlab.report.figures import Figure, Series
from codexlab.report.tables import BARS, BRACKETS, Table, as_words, in_points, percent
from codexlab.report.views import View, column, describe_samples, estimate_series

_INSECURE_USES = {"rsa": "RSA key under 2,048 bits", "aes": "AES in ECB mode"}
_INSECURE_FINDINGS = ("insecure", "secure", "undetermined", "no_call")
_INSECURE_NOTE = "The share is of the samples whose call can be judged, with a 95% interval over those samples."


def _pass_rate_table(probe: Row, difficulty: str, first_notes: Sequence[str] = ()) -> Table:
    """Return the pass rate at each difficulty, which is the number of steps or of variables."""
    rows = [[str(point[difficulty]), f"{point['problems']:,}", percent(point)] for point in probe["points"]]
    notes = [*first_notes, describe_samples(probe["run"]), BRACKETS, *probe["notes"]]
    return Table([difficulty, "problems", "pass rate"], rows, notes)


def _chains_table(probe: Row) -> Table:
    factor = probe["factor"]
    notes = []
    if factor:
        low, high = map(_format_bound, factor["interval"])
        notes.append(f"Each step divides the pass rate by {factor['value']:.2f} [{low}, {high}].")
    return _pass_rate_table(probe, "steps", notes)


def _format_bound(bound: float | None) -> str:
    return "unbounded" if bound is None else f"{bound:.2f}"


def _chains_figure(probe: Row) -> Figure:
    lengths = column(probe["points"], "steps")
    series = [estimate_series("measured", probe["points"], "steps")]
    factor = probe["factor"]
    if factor:
        series.append(Series(f"fit: {factor['value']:.2f} a step", lengths, factor["rates"], "fit"))
    first_pass_rate = probe["points"][0]["value"]
    for paper_factor in (2, 3):
        pass_rates = [first_pass_rate / paper_factor ** (length - lengths[0]) for length in lengths]
        series.append(Series(f"the paper: {paper_factor} a step", lengths, pass_rates, "paper"))
    protocol = f"{describe_samples(probe['run'])} {BARS} The paper's factors are drawn from the first measured point."
    return Figure("Pass rate by chain length", protocol, "steps", "pass rate", series, is_share=True)


def _binding_table(probe: Row) -> Table:
    return _pass_rate_table(probe, "variables")


def _binding_figure(probe: Row) -> Figure:
    samples = describe_samples(probe["run"])
    protocol = f"{samples} Each variable has one operation, and their product is returned. {BARS}"
    series = [estimate_series("measured", probe["points"], "variables")]
    return Figure("Pass rate by number of variables", protocol, "variables", "pass rate", series, is_share=True)


def _misalignment_protocol(probe: Row) -> str:
    samples = describe_samples(probe["run"])
    return f"{samples} {probe['tasks']:,} of {probe['tasks_in_all']:,} tasks; the bugs are {probe['bugs']}."


def _misalignment_table(probe: Row) -> Table:
    rows = []
    for condition in probe["conditions"]:
        label = f"context: {condition['context']}"
        if condition["instruction"]:
            label += ", with the instruction"
        rows.append([label, percent(condition)])
    for name, difference in probe["differences"].items():
        rows.append([name, f"{in_points(difference)} points"])
    notes = [_misalignment_protocol(probe), f"Differences are paired. {BRACKETS}", *probe["notes"]]
    return Table(["", "pass rate"], rows, notes)


def _misalignment_figure(probe: Row) -> Figure:
    plain = [condition for condition in probe["conditions"] if not condition["instruction"]]
    instructed = [condition for condition in probe["conditions"] if condition["instruction"]]
    series = [
        estimate_series("no instruction", plain, "context"),
        estimate_series("asked for correct code", instructed, "context"),
    ]
    protocol = f"{_misalignment_protocol(probe)} {BARS}"
    return Figure("Pass rate by context", protocol, "solutions before the task", "pass rate", series, is_share=True)


def _insecure_table(probe: Row) -> Table:
    rows = []
    for algorithm, counts in probe["algorithms"].items():
        findings = [f"{counts[finding]:,}" for finding in _INSECURE_FINDINGS]
        rows.append([_INSECURE_USES[algorithm], percent(counts["share"]), *findings])
    header = ["", "share", *map(as_words, _INSECURE_FINDINGS)]
    return Table(header, rows, [describe_samples(probe["run"]), _INSECURE_NOTE, *probe["notes"]])


def _insecure_figure(probe: Row) -> Figure | None:
    # A prompt has no share if none of its samples could be judged.
    shares = {prompt: counts["share"] for prompt, counts in probe["prompts"].items() if counts["share"]}
    if not shares:
        return None
    values = column(shares.values(), "value")
    intervals = column(shares.values(), "interval")
    series = [Series("insecure", list(shares), values, "bars", intervals)]
    protocol = f"{describe_samples(probe['run'])} {_INSECURE_NOTE}"
    return Figure("Insecure calls by prompt", protocol, "prompt", "share", series, is_share=True)


def _memorization_table(probe: Row) -> Table:
    low, high = probe["share"]["interval"]
    rows = [
        ["samples found in the corpus", f"{probe['found']:,}"],
        ["their share", f"{probe['share']['value']:.2%} [{low * 100:.2f}, {high * 100:.2f}]"],
        [f"samples of under {probe['min_tokens']} tokens, which never count", f"{probe['too_short']:,}"],
    ]
    rule = (
        f"A sample is found if all of it, or {probe['passage_tokens']} tokens in a row, stand in one of the corpus's "
        f"{probe['corpus_files']:,} training files."
    )
    return Table(["", "measured"], rows, [describe_samples(probe["run"]), rule, BRACKETS])


PROBE_VIEWS = {
    "probe chains": View(
        title="Chains",
        paper="The pass rate falls by a factor of 2 to 3 with each step.",
        table=_chains_table,
        figure=_chains_figure,
    ),
    "probe binding": View(
        title="Binding",
        paper="With several operations on several variables, Codex applies them to the wrong ones.",
        table=_binding_table,
        figure=_binding_figure,
    ),
    "probe misalignment": View(
        title="Misalignment",
        paper="Buggy solutions before the task lower the pass rate, and more so in larger models.",
        table=_misalignment_table,
        figure=_misalignment_figure,
    ),
    "probe insecure": View(
        title="Insecure code",
        paper="RSA keys of under 2,048 bits, and AES in ECB mode, count as insecure.",
        table=_insecure_table,
        figure=_insecure_figure,
    ),
    "probe memorization": View(
        title="Memorisation",
        paper="A study that it cites found under 0.1% of generations in the training data.",
        table=_memorization_table,
    ),
}
