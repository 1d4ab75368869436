"""`study estimator`: how far 1 - (1 - c/n)^k falls below pass@k."""

import math
import statistics
from collections.abc import Sequence

from codexlab.eval.pass_at_k import paired_difference, pass_at_k, usable_ks, usual_ks
from codexlab.eval.scores import describe_scores, read_scores
from codexlab.io.files import StrPath, write_json
from codexlab.io.jsonl import Row
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output, Result
from codexlab.settings.identity import arguments_as_config

ESTIMATOR = "estimator.json"


def study_estimator(run: StrPath, out: StrPath, *, k: tuple[int, ...] = (), overwrite: bool = False) -> Result:
    """Measure the bias of the plug-in estimator of pass@k, 1 - (1 - c/n)^k, against the number of samples.

    Args:
        run: The folder of a `grade` or `evaluate` run, or its scores.json.
        out: The folder for estimator.json.
        k: By default 2, 10 and 100, as far as there are samples.
        overwrite: Replace output that was made from another run.
    """
    scores = read_scores(run)
    counts = [(each["samples"], each["passed"]) for each in scores["per_problem"].values()]
    fewest = min(n for n, _ in counts)
    ks = usable_ks(k or (min(2, fewest), 10, 100), fewest)
    settings = arguments_as_config(study_estimator, k=k)
    with Output(out, "study estimator", [ESTIMATOR], settings, {"run": digest(scores)}, overwrite, [run]) as output:
        if output.reused:
            return output.reused
        study = {"run": describe_scores(scores), "curves": [_curve(counts, each, fewest) for each in ks]}
        write_json(output.path / ESTIMATOR, study)
        return output.finish(study)


def expected_plug_in(n: int, c: int, drawn: int, k: int) -> float:
    """Its mean over every way of taking `drawn` of the n samples. That of the unbiased estimator is pass@k itself."""
    subsets = math.comb(n, drawn)
    return math.fsum(
        math.comb(c, passes) * math.comb(n - c, drawn - passes) / subsets * (1 - (1 - passes / drawn) ** k)
        for passes in range(min(c, drawn) + 1)
    )


def _curve(counts: Sequence[tuple[int, int]], k: int, fewest: int) -> Row:
    unbiased = [pass_at_k(n, c, k) for n, c in counts]
    points = []
    for drawn in sorted({k, *(each for each in usual_ks(fewest) if each > k)}):
        expected = {pair: expected_plug_in(*pair, drawn, k) for pair in set(counts)}
        plug_in = [expected[pair] for pair in counts]
        points.append({"n": drawn, "plug_in": statistics.fmean(plug_in), "bias": paired_difference(unbiased, plug_in)})
    return {"k": k, "unbiased": statistics.fmean(unbiased), "points": points}
