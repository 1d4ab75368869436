"""What a run shows: whether the last Codex-S beats the models before it, on which problems, and by which round."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from codexlab.eval.runs import Run
from codexlab.eval.scores import read_scores
from codexlab.eval.studies.arms import compare_arms
from codexlab.eval.studies.turned import turned_problems
from codexlab.io.jsonl import Row
from codexlab.problems.chains import SOURCE

_RIVALS = {"base": "the base model", "codex": "Codex"}
_EXAMPLES_A_ROUND = 2


@dataclasses.dataclass(frozen=True)
class Scored:
    """One set of problems, with its evaluations' folders by temperature and then by model, the earliest first."""

    title: str  # if it has a better one than its file's name
    folders: Mapping[float, Mapping[str, Path]]

    def runs(self) -> dict[str, Run]:
        return {model: Run(folder) for model, folder in self.folders[min(self.folders)].items()}


def find(sets: Sequence[Scored], ks: Sequence[int]) -> Row:
    """Examples come from the set with a clear gain, real problems before synthetic; failing that, from the first."""
    compared = [_compare(each, ks) for each in sets]
    ranks = [(each["verdict"] != "better", _is_synthetic_gain(each)) for each in compared]
    runs = sets[ranks.index(min(ranks))].runs()
    first, last = (list(runs)[at] for at in (0, -1))

    def examples(before: str, after: str, most: int) -> list[Row]:
        turned = turned_problems(runs[before], runs[after], most)
        return [each | {"models": [before, after]} for each in turned]

    trained = [pair for pair in itertools.pairwise(runs) if pair[1] not in _RIVALS]
    return {
        "model": last,
        "sentences": _sentences(compared, last),
        "sets": compared,
        "example": next(iter(examples(first, last, 1)), None),
        "examples_by_round": [each for pair in trained for each in examples(*pair, _EXAMPLES_A_ROUND)],
    }


def _compare(scored: Scored, ks: Sequence[int]) -> Row:
    """As in the paper, one sample is drawn cold and several are drawn hot: the scores play no part in that choice."""
    by_k = []
    for k in ks:
        folders = scored.folders[min(scored.folders) if k == 1 else max(scored.folders)]
        scores = {model: [read_scores(folder)] for model, folder in folders.items()}
        by_k.append(compare_arms(scores, [k], [model for model in list(folders)[:-1] if model in _RIVALS]))
    *_, last = by_k[0]["arms"].values()
    intervals = [each["interval"] for each in last[f"pass@{ks[0]}"]["over"].values()]
    verdict = "unclear" if intervals else "alone"
    if any(high < 0 for _, high in intervals):
        verdict = "worse"
    elif intervals and all(low > 0 for low, _ in intervals):
        verdict = "better"
    problems = Run(next(iter(folders.values()))).problems.problems
    return {
        "title": scored.title or by_k[0]["benchmark"],
        "is_synthetic": all(each.source == SOURCE for each in problems),
        "verdict": verdict,
        "by_k": by_k,
    }


def _is_synthetic_gain(compared: Row) -> bool:
    return bool(compared["verdict"] == "better" and compared["is_synthetic"])


def _sentences(compared: Sequence[Row], last: str) -> list[str]:
    name = _RIVALS.get(last, "Codex-S")
    gains = [each for each in compared if each["verdict"] == "better"]
    sentences = [_sentence(each, name, last) for each in [*gains, *(each for each in compared if each not in gains)]]
    if gains and all(map(_is_synthetic_gain, gains)):
        sentences.append("The chains are synthetic: this run shows no gain on real problems.")
    elif any(each["is_synthetic"] for each in compared):
        sentences.append("The chains are synthetic.")
    return [each[0].upper() + each[1:] for each in sentences]


def _sentence(compared: Row, name: str, last: str) -> str:
    first = compared["by_k"][0]
    measure = f"pass@{first['k'][0]}"
    score = first["arms"][last][measure]
    opening = f"on {compared['title']}, {name}"

    def rivals(models: Sequence[str]) -> str:
        return " and ".join(f"{_RIVALS[each]} ({first['arms'][each][measure]['value']:.1%})" for each in models)

    own = f"{score['value']:.1%} {measure}"
    ahead = [model for model, gain in score["over"].items() if gain["interval"][0] > 0]
    behind = [model for model, gain in score["over"].items() if gain["interval"][1] < 0]
    level = [model for model in score["over"] if model not in ahead + behind]
    relations = {"beats": ahead, "is worse than": behind, "is within noise of": level}
    clauses = [f"{words} {rivals(models)}" for words, models in relations.items() if models]
    return f"{opening} ({own}) {', and '.join(clauses)}." if clauses else f"{opening} has {own}."
