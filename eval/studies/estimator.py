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
        k: The k of each pass@k. By default 2, 10 and 100, as far as there are samples.
        overwrite: Replace output that was made from another run.
    """
    scores = read_scores(run)
    counts = [(problem["samples"], problem["passed"]) for problem in scores["per_problem"].values()]
    fewest = min(n for n, _ in counts)
    ks = usable_ks(k or (min(2, fewest), 10, 100), fewest)
    settings = arguments_as_config(study_estimator, k=k)
    with Output(out, "study estimator", [ESTIMATOR], settings, {"run": digest(scores)}, overwrite, [run]) as output:
        if output.reused:
            return output.reused
        curves = [_bias_curve(counts, size, fewest) for size in ks]
        study = {"run": describe_scores(scores), "curves": curves}
        write_json(output.path / ESTIMATOR, study)
        return output.finish(study)


def expected_plug_in(n: int, c: int, drawn: int, k: int) -> float:
    """Return the plug-in estimator's mean over every way of taking `drawn` of n samples, of which c pass.

    The same mean for the unbiased estimator is pass@k itself.
    """
    subsets = math.comb(n, drawn)
    terms = []
    for passes in range(min(c, drawn) + 1):
        probability = math.comb(c, passes) * math.comb(n - c, drawn - passes) / subsets  # hypergeometric
        plug_in = 1 - (1 - passes / drawn) ** k
        terms.append(probability * plug_in)
    return math.fsum(terms)


def _bias_curve(counts: Sequence[tuple[int, int]], k: int, fewest: int) -> Row:
    """Return the bias at k against the number of samples drawn. `counts` has each problem's n and c."""
    unbiased = [pass_at_k(n, c, k) for n, c in counts]
    larger_sizes = [size for size in usual_ks(fewest) if size > k]
    points = []
    for drawn in [k, *larger_sizes]:
        expected = {(n, c): expected_plug_in(n, c, drawn, k) for n, c in set(counts)}
        plug_in = [expected[n, c] for n, c in counts]
        points.append({"n": drawn, "plug_in": statistics.fmean(plug_in), "bias": paired_difference(unbiased, plug_in)})
    return {"k": k, "unbiased": statistics.fmean(unbiased), "points": points}
