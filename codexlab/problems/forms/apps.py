"""APPS and TACO. The prompt is the statement and any starter code in a docstring; a sample is a whole program."""

import dataclasses
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from codexlab.io.errors import CodexlabError, require
from codexlab.io.json_limits import LONGEST_ROW, long_integers, parse_json
from codexlab.io.jsonl import Row, text_field
from codexlab.io.text import read_limited
from codexlab.outputs.fingerprints import digest
from codexlab.problems.candidate import Candidate, Dropped
from codexlab.problems.forms.conversion import ImportOptions, function_candidate, program_candidate
from codexlab.problems.forms.examples import tests_from_cases, tests_from_statement
from codexlab.problems.problem import Case, Problem, as_docstring

STOPS = ('\n"""', "\n```")
_HEADING = re.compile(r"^-*\s*((?:Sample|Example) )?(Input|Output|Examples?|Samples?)[ #\d:]*-*[ \t]*$", re.I | re.M)


def apps_folder_rows(root: Path) -> Iterator[tuple[str, Row]]:
    """The original form, with a folder for each problem, as the Hub's rows. `root` may be one such folder."""
    for question in sorted([*root.glob("question.txt"), *root.glob("*/question.txt")]):
        folder = question.parent
        texts = {}
        for name in ("question.txt", "solutions.json", "input_output.json", "starter_code.py", "metadata.json"):
            if (folder / name).exists():
                texts[Path(name).stem] = read_limited(folder / name, LONGEST_ROW)
        metadata = nested_json(texts, "metadata", str(folder), {})
        yield str(folder), {"problem_id": folder.resolve().name, "input_output": "", **metadata, **texts}


def is_apps(row: Row) -> bool:
    """TACO has the same columns."""
    return "question" in row and "input_output" in row


def apps_problem(row: Row, place: str) -> Problem:
    if "problem_id" in row or "id" in row:
        return _numbered_problem(row, place)
    # TACO numbers nothing.
    task_id = f"TACO/{digest(text_field(row, 'question', place))[:12]}"
    problem = _numbered_problem(row | {"problem_id": "0"}, place)
    return dataclasses.replace(problem, task_id=task_id, source=row.get("url") or "TACO", license="Apache-2.0")


def apps_candidate(row: Row, place: str, options: ImportOptions) -> Candidate | Dropped:
    problem = apps_problem(row, place)
    solutions = [str(each) for each in nested_json(row, "solutions", place, [])[: options.max_solutions]]
    name = problem.entry_point or next(iter(re.findall(r"def (\w+)", str(row.get("starter_code") or ""))), "")
    # TACO has starter code beside tests on standard input, too.
    if not name or (problem.cases and not problem.entry_point):
        return program_candidate(problem, solutions, options)
    statement = row["question"]
    test = tests_from_cases((problem.cases or ())[: options.max_cases]) or tests_from_statement(statement)
    return function_candidate(dataclasses.replace(problem, test=test, entry_point=name), statement, solutions)


def _numbered_problem(row: Row, place: str) -> Problem:
    number = str(row.get("problem_id", row.get("id", ""))).removesuffix(".0")  # as pandas may write it
    require(number, f"{place}: the key 'problem_id' is missing.")
    statement = text_field(row, "question", place).strip()
    starter = (row.get("starter_code") or "").strip()
    tests = nested_json(row, "input_output", place, {})
    inputs = tests.get("inputs", [])
    outputs = tests.get("outputs", [])
    function = tests.get("fn_name") or ""
    if function:
        if _are_wrapped(outputs, starter, f"{row.get('source')} {row.get('url')}"):
            outputs = [each[0] for each in outputs]
        arguments = [each if isinstance(each, list) else [each] for each in inputs]
        with long_integers():
            cases = [
                Case(json.dumps(given), json.dumps(result)) for given, result in zip(arguments, outputs, strict=False)
            ]
            examples = [case for case in cases if _is_quoted(case, statement)]
        instruction = f"Complete this code:\n{starter}" if starter else f"Define the function {function}."
    else:
        with long_integers():
            cases = [Case(_lines(given), _lines(result)) for given, result in zip(inputs, outputs, strict=False)]
        # Where an example is also a case, the case has the exact text.
        by_words = {tuple(case.input.split()): case for case in cases if len(case.input) <= len(statement)}
        examples = [by_words.get(tuple(each.input.split()), each) for each in _printed_examples(statement)]
        instruction = "Read from standard input and write to standard output."
    return Problem(
        task_id=f"APPS/{int(number) if number.isdigit() else number}",
        prompt=as_docstring(f"{statement}\n\n{instruction}"),
        canonical_solution=next(iter(nested_json(row, "solutions", place, [])), ""),
        test="",
        entry_point=function,
        source=row.get("url") or "APPS",
        license="MIT",
        subset=row.get("difficulty") or "",
        stops=STOPS,
        cases=tuple(cases),
        examples=tuple(examples),
    )


def _are_wrapped(outputs: list[Any], starter: str, source: str) -> bool:
    """Each output may stand alone in a list. LeetCode's do not, and its annotations tell a real list of one item."""
    if not all(isinstance(each, list) and len(each) == 1 for each in outputs):
        return False
    if "class Solution" not in starter:
        return True
    if not (annotation := re.findall(r"->(.*)", starter)[-1:]):
        return "leetcode" not in source.lower()
    return min(map(_depth, outputs), default=0) > len(re.findall(r"\b[Ll]ist\b|Node", annotation[0]))


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


def nested_json(row: Row, key: str, place: str, empty: Any) -> Any:
    """A column that holds JSON as text, or already parsed."""
    value = row.get(key) or empty
    try:
        value = parse_json(value) if isinstance(value, str) else value
    except ValueError as error:
        raise CodexlabError(f"{place}: '{key}' is not valid JSON ({error}).") from None
    require(isinstance(value, type(empty)), f"{place}: '{key}' must hold a JSON {type(empty).__name__}.")
    return value


def _lines(value: Any) -> str:
    return "\n".join(map(str, value)) + "\n" if isinstance(value, list) else str(value)


def _printed_examples(statement: str) -> list[Case]:
    """The Input and Output blocks under an Examples heading, or headed Sample Input and Sample Output."""
    headings = list(_HEADING.finditer(statement))
    examples = []
    given = None
    in_examples = False
    for heading, end in zip(headings, [*(each.start() for each in headings[1:]), len(statement)], strict=False):
        kind = heading[2].lower()
        block = statement[heading.end() : end].strip("\n")
        in_examples = in_examples or bool(heading[1]) or kind not in ("input", "output")
        if in_examples and kind == "output" and given is not None:
            # Under a Sample Output heading, an explanation may follow after a blank line.
            ending = r"\n\s*\n|\n-----" if heading[1] else r"\n-----"
            examples.append(Case(given.rstrip() + "\n", re.split(ending, block)[0].rstrip() + "\n"))
        given = block if in_examples and kind == "input" else None
    return examples


def _is_quoted(case: Case, statement: str) -> bool:
    """Whether the statement shows this call's arguments, closely followed by its result."""

    def compact(text: str) -> str:
        return re.sub(r"""[\s"'\\]""", "", text).lower()

    if len(case.input) + len(case.output) > len(statement):
        return False
    *arguments, result = (
        re.escape(compact(json.dumps(value, ensure_ascii=False)))
        for value in [*json.loads(case.input), json.loads(case.output)]
    )
    pattern = rf"[(:=]{r',?(?:[a-z_0-9]+=)?'.join(arguments)}(?![\d.])\D{{1,24}}?{result}(?!\d)"
    return bool(re.search(pattern, compact(statement)))
