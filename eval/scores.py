"""Turning verdicts into scores.json, and reading that file back."""

import collections
import dataclasses
import statistics
from collections.abc import Iterable, Sequence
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
NOTABLE_SHARE = 0.1  # from this share of the samples, empty or cut-off samples get a note


@dataclasses.dataclass
class Counts:
    """One problem's entry under `per_problem` in scores.json."""

    samples: int = 0
    passed: int = 0
    timeouts: int = 0

    def add(self, outcome: str) -> None:
        self.samples += 1
        if outcome == "passed":
            self.passed += 1
        elif outcome == "timeout":
            self.timeouts += 1


class Tally:
    """All the counts that the scores need, gathered in one pass over the verdicts."""

    def __init__(self, verdicts: Iterable[Sample]) -> None:
        self.by_task: dict[str, Counts] = collections.defaultdict(Counts)
        # The same, over only the samples that pass the examples in the problem's statement.
        self.filtered_by_task: dict[str, Counts] = collections.defaultdict(Counts)
        self.outcomes = dict.fromkeys(["passed", "failed", "timeout"], 0)
        self.failures: collections.Counter[str] = collections.Counter()
        self.empty_failures = 0
        self.cut_off_failures = 0
        self.chat_replies = 0
        self.one_process_tasks: set[str] = set()  # their tests ran in the sample's process
        for verdict in verdicts:
            self._add(verdict)

    @property
    def samples(self) -> int:
        return sum(self.outcomes.values())

    @property
    def fewest_samples(self) -> int:
        return min(counts.samples for counts in self.by_task.values())

    def _add(self, verdict: Sample) -> None:
        task_id = verdict.problem.task_id
        outcome = verdict.row["outcome"]
        self.by_task[task_id].add(outcome)
        if verdict.row.get("passed_examples"):
            self.filtered_by_task[task_id].add(outcome)
        self.outcomes[outcome] += 1
        if verdict.row.get("one_process"):
            self.one_process_tasks.add(task_id)
        if verdict.is_reply:
            self.chat_replies += 1
        if outcome != "passed":
            self.failures[verdict.row["failure"]] += 1
            if verdict.is_empty:
                self.empty_failures += 1
            if verdict.row.get("finish_reason") == "length":
                self.cut_off_failures += 1


def score(tally: Tally, problem_set: ProblemSet, ks: Sequence[int], protocol: Row) -> Row:
    """Return the contents of scores.json."""
    graded = [problem for problem in problem_set.problems if problem.task_id in tally.by_task]
    fewest = tally.fewest_samples
    usable = sorted({k for k in ks if k <= fewest})
    has_cases = any(problem.cases is not None for problem in graded)
    subsets = collections.defaultdict(list)
    for problem in graded:
        if problem.subset:
            subsets[problem.subset].append(problem)

    scores = _pass_at_k_scores(tally, graded, usable, has_cases)
    scores["benchmark"] = problem_set.name
    scores["problems_in_benchmark"] = problem_set.total
    scores["samples"] = tally.samples
    scores["outcomes"] = tally.outcomes
    scores["failures"] = dict(tally.failures.most_common())
    scores["empty_samples"] = tally.empty_failures
    scores["cut_off_samples"] = tally.cut_off_failures
    if tally.one_process_tasks:
        scores["one_process_problems"] = len(tally.one_process_tasks)
    scores["subsets"] = {name: _pass_at_k_scores(tally, subset, usable, has_cases) for name, subset in subsets.items()}
    scores["notes"] = [
        *_coverage_notes(ks, fewest, len(graded), problem_set.total),
        *_unfinished_sample_notes(tally, graded[0], protocol),
        *_protocol_notes(tally, protocol),
    ]
    scores["protocol"] = {**protocol, "interval": "95% bootstrap over problems"}
    scores["per_problem"] = {problem.task_id: vars(tally.by_task[problem.task_id]) for problem in graded}
    return scores


def _pass_at_k_scores(tally: Tally, problems: list[Problem], ks: list[int], has_cases: bool) -> Row:
    """Return each pass@k over these problems, and its interval.

    Contest problems also get the paper's variants for APPS: counting timeouts as passes, and filtering the samples by
    the statement's examples first.
    """
    task_ids = [problem.task_id for problem in problems]
    counts_by_prefix = {"": [tally.by_task[task_id] for task_id in task_ids]}
    if has_cases:
        # Where no sample passes the statement's examples, there is nothing to filter by, so all samples count.
        filtered = [tally.filtered_by_task.get(task_id, tally.by_task[task_id]) for task_id in task_ids]
        counts_by_prefix["filtered_"] = filtered

    values_by_metric = {}
    for prefix, counts in counts_by_prefix.items():
        for k in ks:
            values_by_metric[f"{prefix}pass@{k}"] = _pass_at_k_values(counts, k, timeouts_pass=False)
            if has_cases:
                values_by_metric[f"{prefix}pass@{k}_with_timeouts"] = _pass_at_k_values(counts, k, timeouts_pass=True)

    means = {metric: statistics.fmean(values) for metric, values in values_by_metric.items()}
    intervals = {metric: bootstrap_interval(values) for metric, values in values_by_metric.items()}
    return {**means, "intervals": intervals, "problems": len(problems)}


def _pass_at_k_values(per_problem: list[Counts], k: int, timeouts_pass: bool) -> list[float]:
    values = []
    for counts in per_problem:
        passes = counts.passed
        if timeouts_pass:
            passes += counts.timeouts
        values.append(pass_at_k(counts.samples, passes, min(k, counts.samples)))  # filtering may leave fewer than k
    return values


def _coverage_notes(ks: Sequence[int], fewest: int, num_graded: int, num_problems: int) -> list[str]:
    notes = [f"pass@{k} needs {k} samples of every problem; the fewest here is {fewest}." for k in ks if k > fewest]
    if num_graded < num_problems:
        notes.append(f"These are {num_graded} of {num_problems} problems: do not compare with scores on them all.")
    return notes


def _unfinished_sample_notes(tally: Tally, first_problem: Problem, protocol: Row) -> list[str]:
    """Warn of many empty or cut-off samples.

    Such a score measures the form of the prompt, or the limit on length, as much as it measures the model.
    """
    notes = []
    total = tally.samples
    if tally.empty_failures >= NOTABLE_SHARE * total:
        advice = "The model may not know this form of prompt."
        if mbpp_number(first_problem.task_id) and not first_problem.signature:
            advice += " One that writes after a signature needs mbpp-function, or FILE:test-function."
        notes.append(f"{tally.empty_failures:,} of {total:,} samples are empty. {advice}")
    if tally.cut_off_failures >= NOTABLE_SHARE * total:
        limit = f" at {protocol['max_new_tokens']:,} new tokens" if "max_new_tokens" in protocol else ""
        advice = "Raise max_new_tokens, unless they only repeat themselves."
        notes.append(f"{tally.cut_off_failures:,} of {total:,} samples were cut off{limit} and fail. {advice}")
    return notes


def _protocol_notes(tally: Tally, protocol: Row) -> list[str]:
    """Warn of anything in how the model was trained, sampled or graded that may have moved the score."""
    notes = []
    if protocol.get("prompts") == "text":
        notes.append("The server tokenized the prompts, so their last tokens may be unusual ones, which moves scores.")
    if tally.chat_replies and not protocol.get("extract_code"):
        notes.append(f"{tally.chat_replies:,} of the samples are chat replies, and their code was taken from them.")
    if tally.one_process_tasks:
        count = len(tally.one_process_tasks)
        notes.append(f"In {count:,} of the problems the tests share a process with the sample, which could rig them.")
    if test_sets := protocol.get("trained_on_test_sets"):
        notes.append(f"This model was trained on, or chosen by, test problems of {', '.join(test_sets)}.")
    return notes


def read_scores(run: StrPath) -> Row:
    """Read a scores.json, given the file or its folder."""
    refuse_several_temperatures(Path(run))
    path = stage_file(run, SCORES)
    require(path.suffix == ".json", f"{path} is not a scores.json. Give the folder that `codexlab grade` wrote.")
    scores = read_json(path)
    require("per_problem" in scores, f"{path} was not written by `codexlab grade` or `codexlab evaluate`.")
    return scores


def describe_scores(scores: Row) -> Row:
    """Return what a study says about the samples that it looked at."""
    protocol = scores["protocol"]
    description = {key: protocol[key] for key in ("model", "temperature", "top_p") if key in protocol}
    for key in ("benchmark", "problems", "problems_in_benchmark", "samples"):
        description[key] = scores[key]
    return description


def fewest_samples(scores: Row, task_ids: Iterable[str]) -> int:
    """Return the fewest samples that any of these problems has, which is the largest k that can be estimated."""
    return int(min(scores["per_problem"][task_id]["samples"] for task_id in task_ids))


def pass_at_k_per_problem(scores: Row, k: int, task_ids: Iterable[str]) -> list[float]:
    values = []
    for task_id in task_ids:
        counts = scores["per_problem"][task_id]
        values.append(pass_at_k(counts["samples"], counts["passed"], k))
    return values


def pass_at_k_curve(scores: Row) -> list[Row]:
    """Return pass@k with its interval, from k = 1 up to the fewest samples of any problem."""
    task_ids = list(scores["per_problem"])
    ks = usual_ks(fewest_samples(scores, task_ids))
    return [{"k": k, **estimate(pass_at_k_per_problem(scores, k, task_ids))} for k in ks]
