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
    """Read APPS's original form, a folder for each problem, as the Hub's rows. `root` may be one such folder."""
    for question in sorted([*root.glob("question.txt"), *root.glob("*/question.txt")]):
        folder = question.parent
        texts = {}
        for name in ("question.txt", "solutions.json", "input_output.json", "starter_code.py", "metadata.json"):
            if (folder / name).exists():
                texts[Path(name).stem] = read_limited(folder / name, LONGEST_ROW)
        metadata = _json_column(texts, "metadata", str(folder), {})
        yield str(folder), {"problem_id": folder.resolve().name, "input_output": "", **metadata, **texts}


def is_apps(row: Row) -> bool:
    """Return whether the row has the columns of APPS, which TACO has too."""
    return "question" in row and "input_output" in row


def apps_problem(row: Row, place: str) -> Problem:
    if "problem_id" in row or "id" in row:
        return _numbered_problem(row, place)
    # TACO's rows have no ids, so a digest of the statement stands in.
    task_id = f"TACO/{digest(text_field(row, 'question', place))[:12]}"
    problem = _numbered_problem(row | {"problem_id": "0"}, place)
    return dataclasses.replace(problem, task_id=task_id, source=row.get("url") or "TACO", license="Apache-2.0")


def apps_candidate(row: Row, place: str, options: ImportOptions) -> Candidate | Dropped:
    problem = apps_problem(row, place)
    solutions = [str(solution) for solution in _json_column(row, "solutions", place, [])[: options.max_solutions]]
    name = problem.entry_point or _starter_function(row)
    # TACO has starter code beside tests on standard input, too.
    reads_stdin = problem.cases and not problem.entry_point
    if not name or reads_stdin:
        return program_candidate(problem, solutions, options)
    statement = row["question"]
    cases = (problem.cases or ())[: options.max_cases]
    test = tests_from_cases(cases) or tests_from_statement(statement)
    return function_candidate(dataclasses.replace(problem, test=test, entry_point=name), statement, solutions)


def _starter_function(row: Row) -> str:
    definition = re.search(r"def (\w+)", str(row.get("starter_code") or ""))
    return definition[1] if definition else ""


def _numbered_problem(row: Row, place: str) -> Problem:
    number = str(row.get("problem_id", row.get("id", ""))).removesuffix(".0")  # pandas may write 3 as 3.0
    require(number, f"{place}: the key 'problem_id' is missing.")
    if number.isdigit():
        number = str(int(number))  # folders are named 0003
    statement = text_field(row, "question", place).strip()
    starter = (row.get("starter_code") or "").strip()
    tests = _json_column(row, "input_output", place, {})
    inputs = tests.get("inputs", [])
    outputs = tests.get("outputs", [])
    function = tests.get("fn_name") or ""

    if function:
        if _outputs_are_wrapped(outputs, starter, f"{row.get('source')} {row.get('url')}"):
            outputs = [output[0] for output in outputs]
        with long_integers():
            cases = _call_cases(inputs, outputs)
            examples = [case for case in cases if _statement_shows(case, statement)]
        instruction = f"Complete this code:\n{starter}" if starter else f"Define the function {function}."
    else:
        with long_integers():
            cases = [Case(_as_text(stdin), _as_text(stdout)) for stdin, stdout in zip(inputs, outputs, strict=False)]
        examples = _stdin_examples(statement, cases)
        instruction = "Read from standard input and write to standard output."

    solutions = _json_column(row, "solutions", place, [])
    return Problem(
        task_id=f"APPS/{number}",
        prompt=as_docstring(f"{statement}\n\n{instruction}"),
        canonical_solution=solutions[0] if solutions else "",
        test="",
        entry_point=function,
        source=row.get("url") or "APPS",
        license="MIT",
        subset=row.get("difficulty") or "",
        stops=STOPS,
        cases=tuple(cases),
        examples=tuple(examples),
    )


def _json_column(row: Row, key: str, place: str, empty: Any) -> Any:
    """Return a column that holds JSON, as text or already parsed. `empty` is the default, and gives the type."""
    value = row.get(key) or empty
    if isinstance(value, str):
        try:
            value = parse_json(value)
        except ValueError as error:
            raise CodexlabError(f"{place}: '{key}' is not valid JSON ({error}).") from None
    require(isinstance(value, type(empty)), f"{place}: '{key}' must hold a JSON {type(empty).__name__}.")
    return value


def _call_cases(inputs: list[Any], outputs: list[Any]) -> list[Case]:
    cases = []
    for arguments, result in zip(inputs, outputs, strict=False):
        if not isinstance(arguments, list):
            arguments = [arguments]
        cases.append(Case(json.dumps(arguments), json.dumps(result)))
    return cases


def _outputs_are_wrapped(outputs: list[Any], starter: str, source: str) -> bool:
    """Return whether each expected result has been put in a list of its own, as APPS does for most functions.

    LeetCode's results are not wrapped. There, the return annotation tells a wrapper from a real list of one item.
    """
    if not all(isinstance(output, list) and len(output) == 1 for output in outputs):
        return False
    if "class Solution" not in starter:
        return True
    return_annotations = re.findall(r"->(.*)", starter)
    if not return_annotations:
        return "leetcode" not in source.lower()
    annotated_depth = len(re.findall(r"\b[Ll]ist\b|Node", return_annotations[-1]))
    return min(map(_list_depth, outputs), default=0) > annotated_depth


def _list_depth(value: Any) -> int:
    if not isinstance(value, list):
        return 0
    return 1 + max(map(_list_depth, value), default=0)


def _statement_shows(case: Case, statement: str) -> bool:
    """Return whether the statement shows this call's arguments, closely followed by its result."""
    if len(case.input) + len(case.output) > len(statement):
        return False
    between_arguments = r",?(?:[a-z_0-9]+=)?"  # a comma, and the next parameter's name
    arguments = between_arguments.join(map(_value_pattern, json.loads(case.input)))
    result = _value_pattern(json.loads(case.output))
    pattern = rf"[(:=]{arguments}(?![\d.])\D{{1,24}}?{result}(?!\d)"
    return bool(re.search(pattern, _compact(statement)))


def _value_pattern(value: Any) -> str:
    return re.escape(_compact(json.dumps(value, ensure_ascii=False)))


def _compact(text: str) -> str:
    """Remove the spacing, quotes and case in which a statement's values differ from JSON."""
    return re.sub(r"""[\s"'\\]""", "", text).lower()


def _as_text(value: Any) -> str:
    """Return a case's standard input or output, which may be given as a list of lines."""
    if isinstance(value, list):
        return "\n".join(map(str, value)) + "\n"
    return str(value)


def _stdin_examples(statement: str, cases: list[Case]) -> list[Case]:
    """Return the statement's examples. Where an example is also a case, the case is taken: it has the exact text."""
    cases_by_words = {tuple(case.input.split()): case for case in cases if len(case.input) <= len(statement)}
    return [cases_by_words.get(tuple(example.input.split()), example) for example in _printed_examples(statement)]


def _printed_examples(statement: str) -> list[Case]:
    """Return the Input and Output blocks under an Examples heading, or headed Sample Input and Sample Output."""
    headings = list(_HEADING.finditer(statement))
    block_ends = [heading.start() for heading in headings[1:]] + [len(statement)]
    examples = []
    in_examples = False  # before that, Input and Output head the description of the format
    pending_input = None
    for heading, block_end in zip(headings, block_ends, strict=False):
        has_sample_prefix = bool(heading[1])
        kind = heading[2].lower()
        block = statement[heading.end() : block_end].strip("\n")
        if has_sample_prefix or kind not in ("input", "output"):
            in_examples = True
        if kind == "output" and pending_input is not None:
            # Under a Sample Output heading, an explanation may follow after a blank line.
            ending = r"\n\s*\n|\n-----" if has_sample_prefix else r"\n-----"
            output = re.split(ending, block)[0]
            examples.append(Case(pending_input.rstrip() + "\n", output.rstrip() + "\n"))
        pending_input = block if in_examples and kind == "input" else None
    return examples
