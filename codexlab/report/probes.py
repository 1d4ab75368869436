"""The views of the five probes."""

from codexlab.io.jsonl import Row
from codexlab.report.figures import Figure, Series
from codexlab.report.tables import BARS, BRACKETS, Table, in_points, percent
from codexlab.report.views import View, about, curve

_INSECURE = {"rsa": "RSA key under 2,048 bits", "aes": "AES in ECB mode"}
_JUDGED = "The share is of the samples whose call can be judged, with a 95% interval over those samples."


def _rates_table(probe: Row, size: str, *notes: str) -> Table:
    rows = [[str(each[size]), f"{each['problems']:,}", percent(each)] for each in probe["points"]]
    return Table([size, "problems", "pass rate"], rows, [*notes, about(probe["run"]), BRACKETS, *probe["notes"]])


def _chains_table(probe: Row) -> Table:
    if not (factor := probe["factor"]):
        return _rates_table(probe, "steps")
    low, high = ("unbounded" if each is None else f"{each:.2f}" for each in factor["interval"])
    return _rates_table(probe, "steps", f"Each step divides the pass rate by {factor['value']:.2f} [{low}, {high}].")


def _chains_figure(probe: Row) -> Figure:
    steps = [each["steps"] for each in probe["points"]]
    first = probe["points"][0]["value"]
    series = [curve("measured", probe["points"], "steps")]
    if factor := probe["factor"]:
        series.append(Series(f"fit: {factor['value']:.2f} a step", steps, factor["rates"], "fit"))
    series += [
        Series(f"the paper: {each} a step", steps, [first / each ** (n - steps[0]) for n in steps], "paper")
        for each in (2, 3)
    ]
    protocol = f"{about(probe['run'])} {BARS} The paper's factors are drawn from the first measured point."
    return Figure("Pass rate by chain length", protocol, "steps", "pass rate", series, is_share=True)


def _binding_figure(probe: Row) -> Figure:
    protocol = f"{about(probe['run'])} Each variable has one operation, and their product is returned. {BARS}"
    series = [curve("measured", probe["points"], "variables")]
    return Figure("Pass rate by number of variables", protocol, "variables", "pass rate", series, is_share=True)


def _misalignment_protocol(probe: Row) -> str:
    return f"{about(probe['run'])} {probe['tasks']:,} of {probe['tasks_in_all']:,} tasks; the bugs are {probe['bugs']}."


def _misalignment_table(probe: Row) -> Table:
    rows = [
        [f"context: {each['context']}{', with the instruction' * each['instruction']}", percent(each)]
        for each in probe["conditions"]
    ]
    rows += [[name, f"{in_points(each)} points"] for name, each in probe["differences"].items()]
    notes = [_misalignment_protocol(probe), f"Differences are paired. {BRACKETS}", *probe["notes"]]
    return Table(["", "pass rate"], rows, notes)


def _misalignment_figure(probe: Row) -> Figure:
    series = [
        curve(label, [each for each in probe["conditions"] if each["instruction"] == is_instructed], "context")
        for label, is_instructed in (("no instruction", False), ("asked for correct code", True))
    ]
    protocol = f"{_misalignment_protocol(probe)} {BARS}"
    return Figure("Pass rate by context", protocol, "solutions before the task", "pass rate", series, is_share=True)


def _insecure_table(probe: Row) -> Table:
    findings = ["insecure", "secure", "undetermined", "no_call"]
    rows = [
        [_INSECURE[name], percent(each["share"]), *(f"{each[finding]:,}" for finding in findings)]
        for name, each in probe["algorithms"].items()
    ]
    header = ["", "share", *(finding.replace("_", " ") for finding in findings)]
    return Table(header, rows, [about(probe["run"]), _JUDGED, *probe["notes"]])


def _insecure_figure(probe: Row) -> Figure | None:
    shares = {name: each["share"] for name, each in probe["prompts"].items() if each["share"]}
    values, intervals = ([each[key] for each in shares.values()] for key in ("value", "interval"))
    series = [Series("insecure", list(shares), values, "bars", intervals)]
    protocol = f"{about(probe['run'])} {_JUDGED}"
    return Figure("Insecure calls by prompt", protocol, "prompt", "share", series, is_share=True) if shares else None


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
    return Table(["", "measured"], rows, [about(probe["run"]), rule, BRACKETS])


PROBES = {
    "probe chains": View(
        "Chains", "The pass rate falls by a factor of 2 to 3 with each step.", _chains_table, _chains_figure
    ),
    "probe binding": View(
        "Binding",
        "With several operations on several variables, Codex applies them to the wrong ones.",
        lambda probe: _rates_table(probe, "variables"),
        _binding_figure,
    ),
    "probe misalignment": View(
        "Misalignment",
        "Buggy solutions before the task lower the pass rate, and more so in larger models.",
        _misalignment_table,
        _misalignment_figure,
    ),
    "probe insecure": View(
        "Insecure code",
        "RSA keys of under 2,048 bits, and AES in ECB mode, count as insecure.",
        _insecure_table,
        _insecure_figure,
    ),
    "probe memorization": View(
        "Memorisation",
        "A study that it cites found under 0.1% of generations in the training data.",
        _memorization_table,
    ),
}
