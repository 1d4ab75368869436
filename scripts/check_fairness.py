"""Can a dataset's problems be solved from their prompts alone?

python scripts/check_fairness.py prompts runs/problems --out prompts.txt
python scripts/check_fairness.py grade runs/problems --answers answers.txt --out verdicts.jsonl
python scripts/check_fairness.py review runs/problems --out review.txt

Give prompts.txt, and nothing else, to a solver who runs no code. In answers.txt each body follows its prompt's
`#### TASK_ID` line, indented as it would stand in the file. A solver may know public code by heart, so `grade` counts
the answers that are the reference itself, and `review` writes each prompt with its tests, for a reader to judge
whether the one implies the other.

To see whether the tests are strong, ask the solver for plausible wrong answers instead. Few of those should pass.
"""

import argparse
import ast
import json
import random
import re
import textwrap
from pathlib import Path

import codexlab
from codexlab.environments.cache import prepare
from codexlab.io.files import write_jsonl
from codexlab.problems.problem import Problem
from codexlab.problems.sets import load_problem_set
from codexlab.pysource.functions import definitions_named, opening_line, source_lines
from codexlab.pysource.syntax import parse_quietly
from codexlab.sandbox.config import SandboxConfig


def _tree(program: str) -> str:
    try:
        return ast.dump(parse_quietly(program))
    except SyntaxError:
        return program


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["prompts", "grade", "review"])
    parser.add_argument("problems")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--answers", type=Path, nargs="+", default=[])
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    problems = random.Random(options.seed).sample(load_problem_set(options.problems).problems, options.count)
    if options.action == "grade":
        print(json.dumps(_grade(problems, options.answers, options.out)))
        return
    with options.out.open("w", encoding="utf-8") as file:
        for problem in problems:
            file.write(f"#### {problem.task_id}\n{problem.prompt}\n")
            if options.action == "review":
                file.write(f"{problem.test or _project_tests(problem)}\n")


def _grade(problems: list[Problem], answer_files: list[Path], out: Path) -> dict[str, object]:
    text = "\n".join(path.read_text(encoding="utf-8") for path in answer_files)
    _, *ids_and_bodies = re.split(r"(?m)^#### (.*)\n", text)
    bodies = dict(zip(ids_and_bodies[::2], ids_and_bodies[1::2], strict=True))

    samples = [(problem.task_id, bodies[problem.task_id]) for problem in problems if problem.task_id in bodies]
    with codexlab.Verifier(problems) as verifier:
        verdicts = verifier.check(samples)

    by_id = {problem.task_id: problem for problem in problems}
    rows = []
    for (task_id, body), verdict in zip(samples, verdicts, strict=True):
        problem = by_id[task_id]
        is_reference = _tree(problem.prompt + body) == _tree(problem.reference)
        rows.append({"task_id": task_id, "completion": body, "is_reference": is_reference, **verdict.to_row()})
    write_jsonl(out, rows)
    return {
        "answered": len(rows),
        "passed": sum(row["passed"] for row in rows),
        "same_as_reference": sum(row["is_reference"] for row in rows),
    }


def _project_tests(problem: Problem) -> str:
    """Return the source of the project's test functions that judge the problem, without their fixtures."""
    source = prepare(problem.environment, problem.archive, SandboxConfig()).source
    texts = []
    for test in dict.fromkeys(test_id.partition("[")[0] for test_id in problem.project_tests):
        path, _, name = test.partition("::")
        text = (source / path).read_text(errors="replace")
        for function in definitions_named(parse_quietly(text), name.replace("::", ".")):
            lines = source_lines(text)[opening_line(function) - 1 : function.end_lineno]
            texts.append(f"# {test}\n{textwrap.dedent(''.join(lines))}")
    return "\n".join(texts)


if __name__ == "__main__":
    main()
