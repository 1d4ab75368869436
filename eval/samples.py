"""Reading samples as human-eval, EvalPlus and bigcode-evaluation-harness write them, each joined to its problem."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from codexlab.eval.chat import program_from_reply
from codexlab.io.errors import CodexlabError, require
from codexlab.io.jsonl import Row, as_object, read_values, task_id_field, text_field
from codexlab.io.progress import warn
from codexlab.problems.problem import Problem
from codexlab.problems.registry import task_id_aliases
from codexlab.problems.sample import Sample


def read_samples(path: Path, problems: Sequence[Problem], extract_code: bool = False) -> Iterator[Sample]:
    by_id = {alias: problem for problem in problems for alias in task_id_aliases(problem.task_id)}
    by_id |= {problem.task_id: problem for problem in problems}
    for place, row in _rows(path, problems):
        task_id = task_id_field(row, place)
        problem = by_id.get(task_id) or by_id.get(task_id.lower())
        if problem is None:
            raise CodexlabError(
                f"{place}: '{task_id}' is not among the problems, whose ids look like '{problems[0].task_id}'. "
                "Pass the --problems that these samples answer."
            )
        is_whole = row.get("solution") is not None
        text = text_field(row, "solution" if is_whole else "completion", place)
        if extract_code:
            yield Sample(problem, program_from_reply(text, problem), row, place)
        else:
            yield Sample(problem, text if is_whole else problem.program(text), row, place)


def _rows(path: Path, problems: Sequence[Problem]) -> Iterator[tuple[str, Row]]:
    for index, (place, value) in enumerate(read_values(path)):
        if not isinstance(value, list):
            yield place, as_object(value, place)
            continue
        # bigcode-evaluation-harness: a list of whole programs for each problem, which only its position names.
        require(index < len(problems), f"{place}: there are only {len(problems)} problems. Check --problems.")
        problem = problems[index]
        require(
            problem.cases is not None or not value or any(problem.entry_point in str(text) for text in value),
            f"{place}: none of these programs names {problem.entry_point}, the function of {problem.task_id}. "
            "Lists must be in the order of --problems, and each program must include its prompt.",
        )
        yield from ((place, {"task_id": problem.task_id, "solution": text}) for text in value)


def check_samples(path: Path, problems: Sequence[Problem], extract_code: bool) -> int:
    """Read the whole file, so that a bad line is named before any work starts. Return the number of samples."""
    total = repeats = fenced = 0
    for sample in read_samples(path, problems):
        total += 1
        prompt = sample.problem.prompt.strip()
        completion = sample.row.get("completion")
        repeats += bool(prompt) and isinstance(completion, str) and completion.lstrip().startswith(prompt)
        fenced += "```python" in sample.code
    require(total, f"{path} holds no samples.")
    if repeats and not extract_code:
        warn(f"{repeats} of {total} completions repeat their prompt. Whole programs belong under the key 'solution'.")
    if fenced > total / 10 and not extract_code:
        warn(f"{fenced} of {total} samples hold Markdown code blocks. For chat replies, pass --extract_code.")
    return total
