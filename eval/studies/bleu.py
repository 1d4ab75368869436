"""`study bleu`: whether likeness to the reference tells correct samples from wrong ones."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from codexlab.eval.pass_at_k import estimate, percentile_interval, resampled_sums
from codexlab.eval.runs import Run
from codexlab.io.errors import require
from codexlab.io.files import StrPath, atomic_text, write_json
from codexlab.io.jsonl import Row, to_line
from codexlab.io.progress import Progress
from codexlab.outputs.folder import Output, Result

BLEU = "bleu.json"
SAMPLE_SCORES = "bleu.jsonl"
_BINS = np.linspace(0, 100, 21)


def study_bleu(run: StrPath, out: StrPath, *, problems: StrPath | None = None, overwrite: bool = False) -> Result:
    """Give the BLEU of correct and of wrong samples against the reference solution, and how far the two overlap.

    Args:
        run: The folder of a `grade` or `evaluate` run, or a file of verdicts.
        out: The folder for bleu.json, and bleu.jsonl with each sample's score.
        problems: By default those that the folder was made on, or else humaneval.
        overwrite: Replace output that was made from another run.
    """
    from sacrebleu.metrics import BLEU as Metric

    graded = Run(run, problems)
    graded.require_verdicts()
    with_reference = {each.task_id for each in graded.problems.problems if each.canonical_solution.strip()}
    require(with_reference & graded.sizes.keys(), f"No sampled problem of {graded.problems.name} has a solution.")
    with Output(out, "study bleu", [BLEU, SAMPLE_SCORES], None, graded.inputs, overwrite, graded.reads) as output:
        if output.reused:
            return output.reused
        metric = Metric(effective_order=True)
        tally = _Tally()
        with atomic_text(output.path / SAMPLE_SCORES) as file, Progress("BLEU", len(graded.sizes), "problems") as bar:
            for group in graded.by_problem():
                problem = group[0].problem
                bodies = [each.body for each in group]
                if problem.task_id in with_reference:
                    scores = {
                        body: min(metric.sentence_score(body, [problem.canonical_solution]).score, 100.0)
                        for body in set(bodies)
                    }
                    rows = [
                        {
                            "task_id": problem.task_id,
                            "sample": index,
                            "passed": each.row["passed"],
                            "bleu": scores[body],
                        }
                        for index, (each, body) in enumerate(zip(group, bodies, strict=True))
                    ]
                    file.writelines(map(to_line, rows))
                    tally.add(*([row["bleu"] for row in rows if row["passed"] is kind] for kind in (True, False)))
                bar.advance()
        left_out = len(graded.sizes.keys() - with_reference)
        notes = [f"{left_out:,} problems have no reference solution, and are left out."] if left_out else []
        study = {"run": graded.description(), "signature": str(metric.get_signature()), **tally.figures()}
        write_json(output.path / BLEU, study | {"notes": notes})
        return output.finish(study | {"notes": notes})


class _Tally:
    def __init__(self) -> None:
        self._histograms: list[list[NDArray[np.int64]]] = []  # by problem, the correct and the wrong
        self._sums = [0.0, 0.0]
        self._wins: list[float] = []

    def add(self, correct: Sequence[float], wrong: Sequence[float]) -> None:
        self._histograms.append([np.histogram(each, _BINS)[0] for each in (correct, wrong)])
        self._sums = [self._sums[0] + sum(correct), self._sums[1] + sum(wrong)]
        if correct and wrong:
            below = [np.searchsorted(np.sort(wrong), correct, side) for side in ("left", "right")]
            self._wins.append(float(np.mean(below)) / len(wrong))  # a tie counts as half

    def figures(self) -> Row:
        totals = np.sum(self._histograms, axis=0)
        kinds = {
            kind: {"samples": int(row.sum()), "mean": total / row.sum() if row.any() else None, "counts": row.tolist()}
            for kind, row, total in zip(("correct", "wrong"), totals, self._sums, strict=True)
        }
        overlap = None
        if totals.any(axis=1).all():
            resampled = resampled_sums(self._histograms)
            has_both = resampled.sum(axis=2).min(axis=1) > 0
            overlap = {"value": float(_overlap(totals)), "interval": percentile_interval(_overlap(resampled[has_both]))}
        return {
            "bins": _BINS.tolist(),
            **kinds,
            "overlap": overlap,
            "problems_with_both": len(self._wins),
            "correct_scores_higher": estimate(self._wins) if self._wins else None,
        }


def _overlap(histograms: NDArray[np.float64]) -> NDArray[np.float64]:
    """The area that two histograms share, each scaled to an area of 1."""
    return np.asarray((histograms / histograms.sum(axis=-1, keepdims=True)).min(axis=-2).sum(axis=-1))
