"""From verdicts to scores.json."""

import collections
import dataclasses
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from codexlab.eval.pass_at_k import bootstrap_interval, estimate, pass_at_k, usual_ks
from codexlab.io.errors import require
from codexlab.io.files import StrPath, read_json
from codexlab.io.jsonl import Row
from codexlab.problems.forms.mbpp import mbpp_number
from codexlab.problems.problem import Problem
from codexlab.problems.sample import Sample
from codexlab.problems.sets import ProblemSet, stage_file
from codexlab.sampling.temperatures import refuse_several_temperatures

SCORES = "scores.json"
MANY = 0.1  # of the samples


@dataclasses.dataclass
class Counts:
    samples: int = 0
    passed: int = 0
    timeouts: int = 0

    def add(self, outcome: str) -> None:
        self.samples += 1
        self.passed += outcome == "passed"
        self.timeouts += outcome == "timeout"


class Tally:
    def __init__(self, verdicts: Iterable[Sample]) -> None:
        self.of: dict[str, Counts] = collections.defaultdict(Counts)
        self.after_examples: dict[str, Counts] = collections.defaultdict(Counts)
        self.outcomes = dict.fromkeys(["passed", "failed", "timeout"], 0)
        self.failures: collections.Counter[str] = collections.Counter()
        self.empty = 0  # of the samples that did not pass
        self.cut_off = 0
        self.replies = 0
        self.one_process: set[str] = set()  # task ids
        for verdict in verdicts:
            task_id = verdict.problem.task_id
            outcome = verdict.row["outcome"]
            self.of[task_id].add(outcome)
            if verdict.row.get("passed_examples"):
                self.after_examples[task_id].add(outcome)
            self.outcomes[outcome] += 1
            if verdict.row.get("one_process"):
                self.one_process.add(task_id)
            self.replies += verdict.is_reply
            if outcome != "passed":
                self.failures[verdict.row["failure"]] += 1
                self.empty += verdict.is_empty
                self.cut_off += verdict.row.get("finish_reason") == "length"


def read_scores(run: StrPath) -> Row:
    refuse_several_temperatures(Path(run))
    path = stage_file(run, SCORES)
    require(path.suffix == ".json", f"{path} is not a scores.json. Give the folder that `codexlab grade` wrote.")
    scores = read_json(path)
    require("per_problem" in scores, f"{path} was not written by `codexlab grade` or `codexlab evaluate`.")
    return scores


def describe_scores(scores: Row) -> Row:
    """What a study says about the samples that it looked at."""
    known = {key: scores["protocol"][key] for key in ("model", "temperature", "top_p") if key in scores["protocol"]}
    return known | {key: scores[key] for key in ("benchmark", "problems", "problems_in_benchmark", "samples")}


def score(tally: Tally, problems: ProblemSet, ks: Sequence[int], protocol: Row) -> Row:
    graded = [problem for problem in problems.problems if problem.task_id in tally.of]
    fewest = min(counts.samples for counts in tally.of.values())
    usable = sorted({k for k in ks if k <= fewest})
    has_cases = any(problem.cases is not None for problem in graded)
    subsets = {
        name: _figures(tally, [problem.task_id for problem in graded if problem.subset == name], usable, has_cases)
        for name in dict.fromkeys(problem.subset for problem in graded if problem.subset)
    }
    notes = [f"pass@{k} needs {k} samples of every problem; the fewest here is {fewest}." for k in ks if k > fewest]
    if len(graded) < problems.total:
        notes.append(f"These are {len(graded)} of {problems.total} problems: do not compare with scores on them all.")
    notes += _unfinished_notes(tally, graded[0], protocol)
    if protocol.get("prompts") == "text":
        notes.append("The server tokenized the prompts, so their last tokens may be unusual ones, which moves scores.")
    if tally.replies and not protocol.get("extract_code"):
        notes.append(f"{tally.replies:,} of the samples are chat replies, and their code was taken from them.")
    if shared := len(tally.one_process):
        notes.append(f"In {shared:,} of the problems the tests share a process with the sample, which could rig them.")
    if test_sets := protocol.get("trained_on_test_sets"):
        notes.append(f"This model was trained on, or chosen by, test problems of {', '.join(test_sets)}.")
    return {
        **_figures(tally, [problem.task_id for problem in graded], usable, has_cases),
        "benchmark": problems.name,
        "problems_in_benchmark": problems.total,
        "samples": sum(tally.outcomes.values()),
        "outcomes": tally.outcomes,
        "failures": dict(tally.failures.most_common()),
        "empty_samples": tally.empty,
        "cut_off_samples": tally.cut_off,
        **({"one_process_problems": shared} if shared else {}),
        "subsets": subsets,
        "notes": notes,
        "protocol": {**protocol, "interval": "95% bootstrap over problems"},
        "per_problem": {problem.task_id: vars(tally.of[problem.task_id]) for problem in graded},
    }


def _unfinished_notes(tally: Tally, problem: Problem, protocol: Row) -> Iterator[str]:
    """Such a score measures the form of the prompt, or the limit on length, as much as the model."""
    total = sum(tally.outcomes.values())
    if tally.empty >= MANY * total:
        advice = "The model may not know this form of prompt."
        if mbpp_number(problem.task_id) and not problem.signature:
            advice += " One that writes after a signature needs mbpp-function, or FILE:test-function."
        yield f"{tally.empty:,} of {total:,} samples are empty. {advice}"
    if tally.cut_off >= MANY * total:
        limit = f" at {protocol['max_new_tokens']:,} new tokens" if "max_new_tokens" in protocol else ""
        advice = "Raise max_new_tokens, unless they only repeat themselves."
        yield f"{tally.cut_off:,} of {total:,} samples were cut off{limit} and fail. {advice}"


def _figures(tally: Tally, task_ids: list[str], ks: list[int], has_cases: bool) -> Row:
    pools = {"": [tally.of[task_id] for task_id in task_ids]}
    if has_cases:
        # Where no sample passes the statement's examples, there is nothing to filter by.
        pools["filtered_"] = [tally.after_examples.get(task_id, tally.of[task_id]) for task_id in task_ids]
    values = {
        f"{prefix}pass@{k}{suffix}": [
            pass_at_k(each.samples, each.passed + each.timeouts * bool(suffix), min(k, each.samples)) for each in pool
        ]
        for prefix, pool in pools.items()
        for k in ks
        for suffix in (["", "_with_timeouts"] if has_cases else [""])
    }
    return {
        **{name: statistics.fmean(per_problem) for name, per_problem in values.items()},
        "intervals": {name: bootstrap_interval(per_problem) for name, per_problem in values.items()},
        "problems": len(task_ids),
    }


def pass_at_k_curve(scores: Row) -> list[Row]:
    """pass@k with its interval, from k = 1 up to the fewest samples of any problem."""
    counts = [(each["samples"], each["passed"]) for each in scores["per_problem"].values()]
    ks = usual_ks(min(n for n, _ in counts))
    return [{"k": k, **estimate([pass_at_k(n, c, k) for n, c in counts])} for k in ks]
