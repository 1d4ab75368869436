"""What a run shows: whether the last Codex-S beats the models before it, on which problems, and by which round."""

import collections
import dataclasses
import heapq
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from codexlab.eval.runs import Run
from codexlab.eval.scores import read_scores
from codexlab.eval.studies.arms import compare_arms
from codexlab.io.jsonl import Row
from codexlab.problems.chains import SOURCE
from codexlab.problems.problem import SYNTHESIZED
from codexlab.problems.sample import Sample

# The models that Codex-S is compared with, and their names in a sentence.
_BASELINES = {"base": "the base model", "codex": "Codex"}
_RL = "rl"  # the model of a recipe's RL, which is also compared with the Codex-S that it starts from
_NAMES = _BASELINES | {_RL: "the model after RL"}  # any other model is a Codex-S
_EXAMPLES_PER_ROUND = 2
_MOST_CHARACTERS = 2000


@dataclasses.dataclass(frozen=True)
class ScoredSet:
    """One set of problems, on which several models were evaluated."""

    title: str  # empty if the benchmark's or the file's name will do
    folders: Mapping[float, Mapping[str, Path]]  # the evaluations, by temperature and then by model, earliest first

    def coldest_runs(self) -> dict[str, Run]:
        folders = self.folders[min(self.folders)]
        return {model: Run(folder) for model, folder in folders.items()}

    def folders_for(self, k: int) -> Mapping[str, Path]:
        """As in the paper, pass@1 takes the lowest temperature and larger k the highest, whatever the scores are."""
        temperature = min(self.folders) if k == 1 else max(self.folders)
        return self.folders[temperature]


def make_finding(sets: Sequence[ScoredSet], ks: Sequence[int]) -> Row:
    """Compare the models on every set, and return the comparisons with sentences and examples that sum them up."""
    comparisons = [_compare_models(scored, ks) for scored in sets]
    runs = sets[_index_of_best_set(comparisons)].coldest_runs()
    models = list(runs)
    sentences = _sentences(comparisons, models[-1])

    overall_examples = _examples(runs, models[0], models[-1], limit=1)
    examples_by_round = []
    for before, after in itertools.pairwise(models):
        if after not in _NAMES:
            examples_by_round += _examples(runs, before, after, _EXAMPLES_PER_ROUND)
    return {
        "model": models[-1],
        "sentences": sentences,
        "sets": comparisons,
        "example": overall_examples[0] if overall_examples else None,
        "examples_by_round": examples_by_round,
    }


def _index_of_best_set(comparisons: Sequence[Row]) -> int:
    """Choose the set to take examples from: one with a clear gain, real problems before synthetic; else the first."""
    gains = [index for index, comparison in enumerate(comparisons) if comparison["verdict"] == "better"]
    for index in gains:
        if not comparisons[index]["is_synthetic"]:
            return index
    return gains[0] if gains else 0


def _examples(runs: Mapping[str, Run], before: str, after: str, limit: int) -> list[Row]:
    """Return problems that the model `before` fails and the model `after` passes."""
    problems = newly_solved_problems(runs[before], runs[after], limit)
    return [problem | {"models": [before, after]} for problem in problems]


def _compare_models(scored: ScoredSet, ks: Sequence[int]) -> Row:
    by_k = []
    for k in ks:
        folders = scored.folders_for(k)
        scores = {model: [read_scores(folder)] for model, folder in folders.items()}
        earlier_models = list(folders)[:-1]
        baselines = [model for model in earlier_models if model in _BASELINES]
        if _RL in folders:
            baselines.append(earlier_models[-1])
        by_k.append(compare_arms(scores, [k], baselines))

    # The verdict is on the last model, at the smallest k.
    last_arm = list(by_k[0]["arms"].values())[-1]
    gains = last_arm[f"pass@{ks[0]}"]["over"].values()
    first_folder, *_ = scored.folders_for(ks[-1]).values()
    problems = Run(first_folder).problems.problems
    comparison = {
        "title": scored.title or by_k[0]["benchmark"],
        "is_synthetic": all(problem.source == SOURCE for problem in problems),
        "verdict": _verdict([gain["interval"] for gain in gains]),
        "by_k": by_k,
    }
    if authors := sorted({problem.source for problem in problems if problem.origin == SYNTHESIZED}):
        comparison["written_by"] = authors
    return comparison


def _verdict(intervals: Sequence[Sequence[float]]) -> str:
    """Judge a model by the intervals of its gains over the baselines."""
    if not intervals:
        return "alone"
    if any(high < 0 for _, high in intervals):
        return "worse"
    if all(low > 0 for low, _ in intervals):
        return "better"
    return "unclear"


def _sentences(comparisons: Sequence[Row], model: str) -> list[str]:
    """Return one sentence for each set, with the gains first."""
    gains = [comparison for comparison in comparisons if comparison["verdict"] == "better"]
    others = [comparison for comparison in comparisons if comparison["verdict"] != "better"]
    sentences = [_sentence(comparison, model) for comparison in gains + others]
    for comparison in comparisons:
        if authors := comparison.get("written_by"):
            sentences.append(f"A model, {' and '.join(authors)}, wrote the exercises in {comparison['title']}.")
    if gains and all(comparison["is_synthetic"] for comparison in gains):
        sentences.append("The chains are synthetic: this run shows no gain on real problems.")
    elif any(comparison["is_synthetic"] for comparison in comparisons):
        sentences.append("The chains are synthetic.")
    return sentences


def _sentence(comparison: Row, model: str) -> str:
    """Return a sentence such as `On HumanEval, Codex-S (8.0% pass@1) beats the base model (2.0%).`"""
    at_smallest_k = comparison["by_k"][0]
    arms = at_smallest_k["arms"]
    metric = f"pass@{at_smallest_k['k'][0]}"
    score = arms[model][metric]

    baselines_by_relation: dict[str, list[str]] = {"beats": [], "is worse than": [], "is within noise of": []}
    for baseline, gain in score["over"].items():
        low, high = gain["interval"]
        if low > 0:
            relation = "beats"
        elif high < 0:
            relation = "is worse than"
        else:
            relation = "is within noise of"
        baselines_by_relation[relation].append(f"{_name(baseline)} ({arms[baseline][metric]['value']:.1%})")
    clauses = [f"{relation} {' and '.join(names)}" for relation, names in baselines_by_relation.items() if names]

    opening = f"On {comparison['title']}, {_name(model)}"
    own_score = f"{score['value']:.1%} {metric}"
    if not clauses:
        return f"{opening} has {own_score}."
    return f"{opening} ({own_score}) {', and '.join(clauses)}."


def _name(model: str) -> str:
    return _NAMES.get(model, "Codex-S")


def newly_solved_problems(before: Run, after: Run, most: int) -> list[Row]:
    """Return the `most` newly solved problems that pass most often and, among equals, are the shortest to show."""
    return heapq.nsmallest(most, _newly_solved(before, after), key=_display_order)


def _newly_solved(before: Run, after: Run) -> Iterator[Row]:
    """Yield each problem that only `after` solves, with the commonest failing and the commonest passing answer."""
    failing_answers = {}
    for samples in before.by_problem():
        if not any(sample.row["passed"] for sample in samples):
            failing_answers[samples[0].problem.task_id] = _commonest_body(samples)

    for samples in after.by_problem():
        problem = samples[0].problem
        passing = [sample for sample in samples if sample.row["passed"]]
        if passing and problem.task_id in failing_answers:
            yield {
                "task_id": problem.task_id,
                "prompt": problem.prompt[-_MOST_CHARACTERS:],
                "before": failing_answers[problem.task_id],
                "after": _commonest_body(passing),
                "passed": len(passing),
                "samples": len(samples),
            }


def _display_order(row: Row) -> tuple[int, int]:
    return -row["passed"], len(row["prompt"]) + len(row["before"]) + len(row["after"])


def _commonest_body(samples: Sequence[Sample]) -> str:
    bodies = collections.Counter(sample.body.rstrip() for sample in samples)
    body, _ = bodies.most_common(1)[0]
    return body[:_MOST_CHARACTERS]
