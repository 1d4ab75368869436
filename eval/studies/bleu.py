"""`study bleu`: whether likeness to the reference tells correct samples from wrong ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codexlab.eval.pass_at_k import estimate, percentile_interval, resampled_sums
from codexlab.eval.runs import Run
from codexlab.io.errors import require
from codexlab.io.files import StrPath, atomic_text, write_json
from codexlab.io.jsonl import Row, to_line
from codexlab.io.progress import Progress
from codexlab.outputs.folder import Output, Result
from codexlab.problems.sample import Sample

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
    import sacrebleu.metrics

    graded = Run(run, problems)
    graded.require_verdicts()
    with_reference = {problem.task_id for problem in graded.problems.problems if problem.canonical_solution.strip()}
    require(with_reference & graded.sizes.keys(), f"No sampled problem of {graded.problems.name} has a solution.")
    with Output(out, "study bleu", [BLEU, SAMPLE_SCORES], None, graded.inputs, overwrite, graded.reads) as output:
        if output.reused:
            return output.reused
        study = _run_study(graded, with_reference, sacrebleu.metrics.BLEU(effective_order=True), output.path)
        write_json(output.path / BLEU, study)
        return output.finish(study)


def _run_study(run: Run, with_reference: set[str], metric: Any, folder: Path) -> Row:
    """Write each sample's BLEU to bleu.jsonl, and return the contents of bleu.json."""
    tally = _BleuTally()
    with atomic_text(folder / SAMPLE_SCORES) as file, Progress("BLEU", len(run.sizes), "problems") as progress:
        for samples in run.by_problem():
            if samples[0].problem.task_id in with_reference:
                rows = _score_samples(metric, samples)
                file.writelines(map(to_line, rows))
                tally.add(
                    correct=[row["bleu"] for row in rows if row["passed"]],
                    wrong=[row["bleu"] for row in rows if not row["passed"]],
                )
            progress.advance()
    notes = []
    if left_out := len(run.sizes.keys() - with_reference):
        notes.append(f"{left_out:,} problems have no reference solution, and are left out.")
    return {"run": run.description(), "signature": str(metric.get_signature()), **tally.summary(), "notes": notes}


def _score_samples(metric: Any, samples: Sequence[Sample]) -> list[Row]:
    """Return the rows of bleu.jsonl for one problem's samples."""
    problem = samples[0].problem
    bleu_by_body: dict[str, float] = {}
    rows = []
    for index, sample in enumerate(samples):
        body = sample.body
        if body not in bleu_by_body:
            bleu = metric.sentence_score(body, [problem.canonical_solution]).score
            bleu_by_body[body] = min(bleu, 100.0)  # rounding can put a perfect score above the last bin
        rows.append(
            {"task_id": problem.task_id, "sample": index, "passed": sample.row["passed"], "bleu": bleu_by_body[body]}
        )
    return rows


class _BleuTally:
    """The distributions of BLEU among correct and wrong samples, kept by problem for the bootstrap."""

    def __init__(self) -> None:
        self._histograms: list[list[NDArray[np.int64]]] = []  # [problem, correct or wrong, bin]
        self._correct_sum = 0.0
        self._wrong_sum = 0.0
        # For each problem with both kinds, the chance that a correct sample has a higher BLEU than a wrong one.
        self._win_chances: list[float] = []

    def add(self, correct: Sequence[float], wrong: Sequence[float]) -> None:
        self._histograms.append([np.histogram(correct, _BINS)[0], np.histogram(wrong, _BINS)[0]])
        self._correct_sum += sum(correct)
        self._wrong_sum += sum(wrong)
        if correct and wrong:
            sorted_wrong = np.sort(wrong)
            below = np.searchsorted(sorted_wrong, correct, "left")
            below_or_equal = np.searchsorted(sorted_wrong, correct, "right")
            self._win_chances.append(float(np.mean([below, below_or_equal])) / len(wrong))  # a tie counts as half

    def summary(self) -> Row:
        totals = np.sum(self._histograms, axis=0)
        correct, wrong = totals
        overlap = None
        if correct.any() and wrong.any():
            resampled = resampled_sums(self._histograms)  # [resample, correct or wrong, bin]
            has_both = resampled.sum(axis=2).min(axis=1) > 0
            overlap = {"value": float(_overlap(totals)), "interval": percentile_interval(_overlap(resampled[has_both]))}
        return {
            "bins": _BINS.tolist(),
            "correct": _distribution(correct, self._correct_sum),
            "wrong": _distribution(wrong, self._wrong_sum),
            "overlap": overlap,
            "problems_with_both": len(self._win_chances),
            "correct_scores_higher": estimate(self._win_chances) if self._win_chances else None,
        }


def _distribution(histogram: NDArray[np.int64], bleu_sum: float) -> Row:
    samples = histogram.sum()
    return {"samples": int(samples), "mean": bleu_sum / samples if samples else None, "counts": histogram.tolist()}


def _overlap(histograms: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the area that two histograms share, each scaled to an area of 1. The last two axes hold the pair."""
    densities = histograms / histograms.sum(axis=-1, keepdims=True)
    return np.asarray(densities.min(axis=-2).sum(axis=-1))
