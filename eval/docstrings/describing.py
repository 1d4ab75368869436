"""The command `describe`, in which Codex-D writes docstrings."""

import dataclasses
import inspect
import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from codexlab.eval.docstrings.copying import copies_body
from codexlab.eval.docstrings.python_file import PythonFile
from codexlab.eval.docstrings.sheet import NEW_SHEET, write_sheet
from codexlab.io.errors import require
from codexlab.io.files import StrPath, write_jsonl
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.io.progress import warn
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output, Result
from codexlab.problems.problem import Problem
from codexlab.problems.prompts import docstring_prompt
from codexlab.problems.sample import SAMPLES
from codexlab.problems.sets import load_problem_set
from codexlab.sampling.config import FUNCTION_TOKENS, SamplingConfig, require_one_temperature
from codexlab.sampling.sources import open_model, same_model
from codexlab.sampling.stage import DRAWN, write_samples

DOCSTRINGS = "docstrings.jsonl"
DOCUMENTED = "documented.py"


@dataclasses.dataclass(frozen=True, kw_only=True)
class DescribeConfig(SamplingConfig):
    """How docstrings are drawn. The number and the temperature are the paper's.

    Attributes:
        n: Docstrings for each function. Raising it later keeps the docstrings already drawn.
        temperature: 0 is greedy.
        stops: A docstring is cut before the first of these. By default, its closing quotes.
        max_new_tokens: The most tokens in a docstring.
        chat: Must stay false, since Codex-D continues code.
    """

    n: int = 10
    max_new_tokens: int = FUNCTION_TOKENS
    chat: bool = False
    temperature: float = 0.8

    def __post_init__(self) -> None:
        super().__post_init__()
        require_one_temperature(self)
        require(not self.chat, "chat cannot be set here: Codex-D continues code.")


def describe(
    model: StrPath,
    out: StrPath,
    config: DescribeConfig | None = None,
    *,
    problems: StrPath = "humaneval",
    limit: int | None = None,
    overwrite: bool = False,
) -> Result:
    """Have Codex-D write docstrings for problems' solutions, or for the functions in a Python file.

    `describe grade` reads the grading sheet back, and `describe proxy` grades without people.

    Args:
        model: A Codex-D: its folder, a training run's folder, a name on the Hub, or its name on the server.
        out: The folder for docstrings.jsonl, sheet.csv and, for a Python file, the copy documented.py.
        config: How docstrings are drawn.
        problems: A benchmark's name, a file or folder of problems, or a .py file, which is neither run nor changed.
        limit: Take only this many functions, from the start.
        overwrite: Replace output that was made from other settings or inputs. A sheet is never replaced.
    """
    config = config or DescribeConfig()
    require(limit is None or limit >= 1, "limit must be at least 1.")
    python_file = None
    problem_set = None
    if os.fspath(problems).lower().endswith((".py", ".pyw")):
        python_file = PythonFile.read(problems)
        functions = _describable_functions(python_file.problems()[:limit], problems)
    else:
        problem_set = load_problem_set(problems, limit)
        functions = _describable_functions(problem_set.problems, problems)
    requests = [docstring_request(function) for function in functions.values()]

    source = open_model(model, config)
    prompts_digest = digest([[request.task_id, request.prompt] for request in requests])
    inputs = {"model": source.fingerprint, "problems": prompts_digest}
    if python_file:
        inputs["file"] = digest(python_file.source)
    files = [*DRAWN.files, DOCSTRINGS, DOCUMENTED, NEW_SHEET]
    reads = [problem_set.path if problem_set else problems]
    also_valid = same_model(source, out, overwrite)
    with Output(out, "describe", files, config, inputs, overwrite, reads, [DRAWN], also_valid=also_valid) as output:
        if output.reused:
            return output.reused
        folder = output.path
        counts = write_samples(source, requests, config, folder)
        write_jsonl(folder / DOCSTRINGS, _docstring_rows(folder / SAMPLES, functions))
        counts["copies_body"] = sum(1 for row in _read_rows(folder / DOCSTRINGS) if row["copies_body"])
        counts["sheet"] = write_sheet(_read_rows(folder / DOCSTRINGS), functions, folder).name
        if python_file:
            likeliest = _likeliest_docstrings(folder / DOCSTRINGS)
            counts["docstrings_added"] = python_file.save_with(likeliest, folder / DOCUMENTED)
        return output.finish(counts, problems_from=problem_set.origin(folder) if problem_set else None)


def docstring_request(problem: Problem) -> Problem:
    """Return the problem with Codex-D's prompt, so that sampling it gives a docstring."""
    prompt = docstring_prompt(problem.signature, problem.canonical_solution)
    return dataclasses.replace(problem, prompt=prompt, stops=('"""',))


def _describable_functions(problems: list[Problem], source: StrPath) -> dict[str, Problem]:
    """Return the problems that have a signature and a solution, by task id."""
    functions = {}
    for problem in problems:
        if problem.signature and problem.canonical_solution.strip():
            functions[problem.task_id] = problem
    require(functions, f"No problem in {source} has a solution, and a prompt that is a function with a docstring.")
    if left_out := len(problems) - len(functions):
        warn(f"{left_out} of {len(problems)} problems have no signature or solution, and are left out")
    return functions


def _read_rows(path: Path) -> Iterator[Row]:
    for _, row in read_jsonl(path):
        yield row


def _docstring_rows(samples_path: Path, functions: Mapping[str, Problem]) -> Iterator[Row]:
    for task_id, samples in itertools.groupby(_read_rows(samples_path), key=lambda row: row["task_id"]):
        for number, sample in enumerate(samples):
            docstring = inspect.cleandoc(sample["completion"]).strip()
            yield {
                "task_id": task_id,
                "sample": number,
                "docstring": docstring,
                "copies_body": copies_body(docstring, functions[task_id].canonical_solution),
                "mean_logprob": sample["mean_logprob"],
                "finish_reason": sample["finish_reason"],
            }


def _likeliest_docstrings(docstrings_path: Path) -> dict[str, str]:
    """Return each function's docstring with the highest mean log-probability, of those finished and not copied."""
    docstrings: dict[str, str] = {}
    best_logprobs: dict[str, float] = {}
    for row in _read_rows(docstrings_path):
        if not row["docstring"] or row["copies_body"] or row["finish_reason"] == "length":
            continue
        task_id = row["task_id"]
        logprob = row["mean_logprob"] or 0  # a server may give none
        if task_id not in docstrings or logprob > best_logprobs[task_id]:
            docstrings[task_id] = row["docstring"]
            best_logprobs[task_id] = logprob
    return docstrings
