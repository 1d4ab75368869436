"""`describe proxy`: a docstring passes if Codex-S can rewrite the function from it."""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from codexlab.eval.docstrings.copying import copies_body
from codexlab.eval.docstrings.describing import DOCSTRINGS
from codexlab.eval.docstrings.sheet import pass_at_each_k
from codexlab.eval.pass_at_k import estimate, paired_difference, usable_ks
from codexlab.eval.trials import TrialConfig, pass_rates, run_trial
from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row, read_jsonl, task_id_field, text_field
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Result
from codexlab.outputs.manifest import read_manifest
from codexlab.problems.problem import Problem
from codexlab.problems.prompts import docstring_block
from codexlab.problems.sample import Sample
from codexlab.problems.sets import load_problem_set, recorded_problems, stage_file
from codexlab.pysource.functions import body_indent

_LABEL = (
    "This is an automatic proxy, not the paper's grading by people: a good docstring fails if the model cannot write "
    "the function, and a bad one passes if the signature says enough."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProxyConfig(TrialConfig):
    """How functions are rewritten.

    Attributes:
        n: Rewrites from each docstring. The docstring passes if one of its rewrites does.
        k: The k of each pass@k, over a function's docstrings.
    """

    n: int = 1
    temperature: float = 0.0
    k: tuple[int, ...] = (1, 10)


def grade_docstrings_by_proxy(
    docstrings: StrPath,
    out: StrPath,
    config: ProxyConfig | None = None,
    *,
    model: StrPath,
    problems: StrPath | None = None,
    overwrite: bool = False,
) -> Result:
    """Grade docstrings by an automatic proxy: Codex-S rewrites the function from each docstring, and is tested.

    The true docstring and no docstring at all are graded the same way, so that the score has a ceiling and a floor.

    Args:
        docstrings: A `describe` folder, or a file whose lines have task_id and docstring.
        out: The folder for proxy.json, the rewrites and their verdicts.
        config: How functions are rewritten.
        model: The model that rewrites them.
        problems: By default those that the folder was made on, or else humaneval.
        overwrite: Replace output that was made from other settings or inputs.
    """
    config = config or ProxyConfig()
    path = stage_file(docstrings, DOCSTRINGS)
    manifest = read_manifest(path.parent) if path.name == DOCSTRINGS else None
    describes_a_file = manifest and "file" in manifest["inputs"]
    require(
        problems or not describes_a_file,
        f"{docstrings} describes a Python file, which has no tests to run. Grade its sheet instead.",
    )
    problem_set = load_problem_set(problems) if problems else recorded_problems(path.parent, manifest)
    docstrings_by_problem = _read_docstrings(path, problem_set.problems)
    usable_ks(config.k, min(map(len, docstrings_by_problem.values())))  # a bad k fails now, not after the sampling
    rewrites = _Rewrites(docstrings_by_problem)
    return run_trial(
        "describe proxy",
        model,
        list(rewrites.problems.values()),
        config,
        functools.partial(_summarise, rewrites, config.k),
        out,
        overwrite,
        reads=[path, problem_set.path],
        also_depends_on=rewrites.from_written,
    )


def _read_docstrings(path: Path, problems: list[Problem]) -> dict[Problem, list[str]]:
    functions = {problem.task_id: problem for problem in problems if problem.signature}
    docstrings = collections.defaultdict(list)
    for place, row in read_jsonl(path):
        task_id = task_id_field(row, place)
        require(task_id in functions, f"{place}: no function among the problems is '{task_id}'. Pass --problems.")
        docstrings[functions[task_id]].append(text_field(row, "docstring", place).strip())
    require(docstrings, f"{path} holds no docstrings.")
    return docstrings


class _Rewrites:
    """The problems to sample: each function with each distinct docstring in its prompt.

    Attributes:
        problems: Those problems, by task id.
        from_written: For each function, the task id for each written docstring, or None if that copies the body.
        from_true: For each function, the task id for its true docstring.
        from_none: For each function, the task id for no docstring.
    """

    def __init__(self, docstrings_by_problem: dict[Problem, list[str]]) -> None:
        self.problems: dict[str, Problem] = {}
        self.from_written: list[list[str | None]] = []
        for problem, docstrings in docstrings_by_problem.items():
            task_ids = []
            for docstring in docstrings:
                is_copy = copies_body(docstring, problem.canonical_solution)
                task_ids.append(None if is_copy else self._add(problem, docstring))
            self.from_written.append(task_ids)
        self.from_true = []
        for problem in docstrings_by_problem:
            self.from_true.append(self._add(problem, problem.docstring))
        self.from_none = []
        for problem in docstrings_by_problem:
            self.from_none.append(self._add(problem, ""))

    def _add(self, problem: Problem, docstring: str) -> str:
        task_id = f"{problem.task_id}/{digest(docstring)[:12]}"
        prompt = problem.signature
        if docstring:
            prompt += docstring_block(docstring, body_indent(problem.canonical_solution) or "    ")
        self.problems[task_id] = dataclasses.replace(problem, task_id=task_id, prompt=prompt, docstring=docstring)
        return task_id


def _summarise(rewrites: _Rewrites, ks: Sequence[int], verdicts: Iterator[Sample]) -> Row:
    solved = {task_id for task_id, pass_rate in pass_rates(verdicts).items() if pass_rate > 0}
    marks = []
    for task_ids in rewrites.from_written:
        marks.append([task_id in solved for task_id in task_ids])
    shares_correct = [sum(function_marks) / len(function_marks) for function_marks in marks]
    ceiling = [float(task_id in solved) for task_id in rewrites.from_true]
    floor = [float(task_id in solved) for task_id in rewrites.from_none]
    return {
        "is_proxy": True,
        "problems": len(marks),
        **pass_at_each_k(marks, ks),
        "copies_body": sum(task_ids.count(None) for task_ids in rewrites.from_written),
        "true_docstring": estimate(ceiling),
        "no_docstring": estimate(floor),
        "over_no_docstring": paired_difference(floor, shares_correct),
        "notes": [_LABEL],
    }
