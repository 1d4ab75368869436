"""`compare`: the paired difference between two graded runs."""

import statistics

from codexlab.eval.pass_at_k import paired_difference, usable_ks
from codexlab.eval.scores import fewest_samples, pass_at_k_per_problem, read_scores
from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output
from codexlab.settings.identity import arguments_as_config

_EXPECTED_TO_DIFFER = ("model", "has_chat_template", "n", "seed")


def compare(
    a: StrPath, b: StrPath, *, k: tuple[int, ...] = (1, 10, 100), out: StrPath | None = None, overwrite: bool = False
) -> Row:
    """Give pass@k of B minus that of A on the problems that they share, with a paired 95% interval.

    Args:
        a: The folder of a `grade` or `evaluate` run, or its scores.json.
        b: The other run.
        k: The k of each pass@k. Those above the number of samples are left out.
        out: Also keep the result in this folder, for `report`.
        overwrite: Replace a result that was made from other runs.
    """
    first = read_scores(a)
    second = read_scores(b)
    shared = [task_id for task_id in first["per_problem"] if task_id in second["per_problem"]]
    require(
        shared, f"{a} and {b} share no problem: they were graded on {first['benchmark']} and {second['benchmark']}."
    )
    fewest = min(fewest_samples(first, shared), fewest_samples(second, shared))
    result: Row = {"problems": len(shared), "runs": {"a": str(a), "b": str(b)}}
    for size in usable_ks(k, fewest):
        before = pass_at_k_per_problem(first, size, shared)
        after = pass_at_k_per_problem(second, size, shared)
        difference = paired_difference(before, after)
        result[f"pass@{size}"] = {
            "a": statistics.fmean(before),
            "b": statistics.fmean(after),
            "difference": difference["value"],
            "interval": difference["interval"],
        }
    result["notes"] = _comparability_notes(first, second, len(shared))
    if out is not None:
        settings = arguments_as_config(compare, k=k)
        with Output(out, "compare", [], settings, {"a": digest(first), "b": digest(second)}, overwrite) as output:
            output.finish(result)
    return result


def _comparability_notes(first: Row, second: Row, shared: int) -> list[str]:
    """Say what differs between the two runs besides the model."""
    notes = []
    if shared < max(first["problems"], second["problems"]):
        notes.append(f"Only the {shared} shared problems count, of {first['problems']} and {second['problems']}.")
    old = {"benchmark": first["benchmark"], **first["protocol"]}
    new = {"benchmark": second["benchmark"], **second["protocol"]}
    for key in old:
        if key in new and old[key] != new[key] and key not in _EXPECTED_TO_DIFFER:
            notes.append(f"The runs differ in {key}: {old[key]} and {new[key]}.")
    return notes
