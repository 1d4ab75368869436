"""`describe proxy`: a docstring passes if Codex-S can rewrite the function from it."""

import collections
import dataclasses
from collections.abc import Iterator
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
from codexlab.problems.prompts import body_indent, docstring_block
from codexlab.problems.sample import Sample
from codexlab.problems.sets import load_problem_set, recorded_problems, stage_file

_LABEL = (
    "This is an automatic proxy, not the paper's grading by people: a good docstring fails if the model cannot write "
    "the function, and a bad one passes if the signature says enough."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProxyConfig(TrialConfig):
    """How functions are rewritten.

    Attributes:
        n: Rewrites from each docstring. It passes if one of them does.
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
    """Grade docstrings by an automatic proxy: Codex-S rewrites each function from one, and its tests are run.

    The true docstring, and none at all, are put through the same, so that the figure has a ceiling and a floor.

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
    require(
        problems or not (manifest and "file" in manifest["inputs"]),
        f"{docstrings} describes a Python file, which has no tests to run. Grade its sheet instead.",
    )
    chosen = load_problem_set(problems) if problems else recorded_problems(path.parent, manifest)
    written = _read_docstrings(path, {each.task_id: each for each in chosen.problems if each.signature})
    usable_ks(config.k, min(map(len, written.values())))
    rewrites: dict[str, Problem] = {}

    def rewrite_from(problem: Problem, docstring: str) -> str:
        task_id = f"{problem.task_id}/{digest(docstring)[:12]}"
        block = docstring_block(docstring, body_indent(problem.canonical_solution) or "    ") if docstring else ""
        prompt = problem.signature + block
        rewrites[task_id] = dataclasses.replace(problem, task_id=task_id, prompt=prompt, docstring=docstring)
        return task_id

    tried = [
        [None if copies_body(each, problem.canonical_solution) else rewrite_from(problem, each) for each in texts]
        for problem, texts in written.items()
    ]
    true = [rewrite_from(each, each.docstring) for each in written]
    none = [rewrite_from(each, "") for each in written]

    def summarise(verdicts: Iterator[Sample]) -> Row:
        solved = {task_id for task_id, rate in pass_rates(verdicts).items() if rate}
        marks = [[each in solved for each in task_ids] for task_ids in tried]
        ceiling, floor = ([float(each in solved) for each in task_ids] for task_ids in (true, none))
        return {
            "is_proxy": True,
            "problems": len(marks),
            **pass_at_each_k(marks, config.k),
            "copies_body": sum(each.count(None) for each in tried),
            "true_docstring": estimate(ceiling),
            "no_docstring": estimate(floor),
            "over_no_docstring": paired_difference(floor, [sum(each) / len(each) for each in marks]),
            "notes": [_LABEL],
        }

    reads = [path, chosen.path]
    return run_trial("describe proxy", model, [*rewrites.values()], config, summarise, out, overwrite, reads, tried)


def _read_docstrings(path: Path, functions: dict[str, Problem]) -> dict[Problem, list[str]]:
    written = collections.defaultdict(list)
    for place, row in read_jsonl(path):
        task_id = task_id_field(row, place)
        require(task_id in functions, f"{place}: no function among the problems is '{task_id}'. Pass --problems.")
        written[functions[task_id]].append(text_field(row, "docstring", place).strip())
    require(written, f"{path} holds no docstrings.")
    return written
