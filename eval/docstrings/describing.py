"""`describe`."""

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
        n: Docstrings for each function. Raising it later keeps those already drawn.
        temperature: 0 is greedy.
        stops: A docstring is cut before the first of these. By default, its closing quotes.
        max_new_tokens: The most tokens in a docstring.
        chat: It stays false, since Codex-D continues code.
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
    file = PythonFile.read(problems) if os.fspath(problems).lower().endswith((".py", ".pyw")) else None
    chosen = None if file else load_problem_set(problems, limit)
    given = chosen.problems if chosen else file.problems()[:limit] if file else []
    functions = {each.task_id: each for each in given if each.signature and each.canonical_solution.strip()}
    require(functions, f"No problem in {problems} has a solution, and a prompt that is a function with a docstring.")
    if len(functions) < len(given):
        warn(f"{len(given) - len(functions)} of {len(given)} problems have no signature or solution, and are left out")
    prompts = list(map(docstring_request, functions.values()))
    source = open_model(model, config)
    inputs = {"model": source.fingerprint, "problems": digest([[each.task_id, each.prompt] for each in prompts])}
    inputs |= {"file": digest(file.source)} if file else {}
    files = [*DRAWN.files, DOCSTRINGS, DOCUMENTED, NEW_SHEET]
    reads = [chosen.path if chosen else problems]
    same = same_model(source, out, overwrite)
    with Output(out, "describe", files, config, inputs, overwrite, reads, [DRAWN], also_valid=same) as output:
        if output.reused:
            return output.reused
        folder = output.path
        counts = write_samples(source, prompts, config, folder)
        write_jsonl(folder / DOCSTRINGS, _docstrings(folder / SAMPLES, functions))
        counts["copies_body"] = sum(row["copies_body"] for _, row in read_jsonl(folder / DOCSTRINGS))
        counts["sheet"] = write_sheet((row for _, row in read_jsonl(folder / DOCSTRINGS)), functions, folder).name
        if file:
            counts["docstrings_added"] = file.save_with(_likeliest(folder / DOCSTRINGS), folder / DOCUMENTED)
        return output.finish(counts, problems_from=chosen.origin(folder) if chosen else None)


def docstring_request(problem: Problem) -> Problem:
    prompt = docstring_prompt(problem.signature, problem.canonical_solution)
    return dataclasses.replace(problem, prompt=prompt, stops=('"""',))


def _docstrings(samples: Path, functions: Mapping[str, Problem]) -> Iterator[Row]:
    for task_id, rows in itertools.groupby((row for _, row in read_jsonl(samples)), lambda row: row["task_id"]):
        for number, row in enumerate(rows):
            docstring = inspect.cleandoc(row["completion"]).strip()
            yield {
                "task_id": task_id,
                "sample": number,
                "docstring": docstring,
                "copies_body": copies_body(docstring, functions[task_id].canonical_solution),
                **{key: row[key] for key in ("mean_logprob", "finish_reason")},
            }


def _likeliest(docstrings: Path) -> dict[str, str]:
    """For each function, among those that were finished and are not copies."""
    best: dict[str, Row] = {}
    for _, row in read_jsonl(docstrings):
        if row["docstring"] and not row["copies_body"] and row["finish_reason"] != "length":
            best[row["task_id"]] = max(best.get(row["task_id"], row), row, key=lambda each: each["mean_logprob"] or 0)
    return {task_id: row["docstring"] for task_id, row in best.items()}
