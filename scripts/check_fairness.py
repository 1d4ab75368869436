"""Can a dataset's problems be solved from their prompts alone?

python scripts/check_fairness.py prompts runs/problems --out prompts.txt
python scripts/check_fairness.py grade runs/problems --answers answers.txt --out runs/fairness
python scripts/check_fairness.py review runs/problems --out review.txt

Give prompts.txt, and nothing else, to a solver who runs no code. In answers.txt each body follows its prompt's
`#### TASK_ID` line, indented as it would stand in the file. A solver may know public code by heart, so `grade` counts
the answers that are the reference itself, and `review` writes each prompt with its tests, for a reader to judge
whether the one implies the other.
"""

import argparse
import ast
import json
import random
import re
from pathlib import Path

import codexlab
from codexlab.io.files import write_jsonl
from codexlab.problems.problem import Problem
from codexlab.problems.sets import load_problem_set
from codexlab.pysource.syntax import parse_quietly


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
                file.write(f"{problem.test}\n")


def _grade(problems: list[Problem], answer_files: list[Path], out: Path) -> dict[str, object]:
    text = "\n".join(path.read_text(encoding="utf-8") for path in answer_files)
    _, *ids_and_bodies = re.split(r"(?m)^#### (.*)\n", text)
    bodies = dict(zip(ids_and_bodies[::2], ids_and_bodies[1::2], strict=True))

    samples = []
    same_as_reference = 0
    for problem in problems:
        body = bodies.get(problem.task_id, "")
        samples.append({"task_id": problem.task_id, "completion": body})
        if _tree(problem.prompt + body) == _tree(problem.prompt + problem.canonical_solution):
            same_as_reference += 1

    out.mkdir(parents=True, exist_ok=True)
    write_jsonl(out / "chosen.jsonl", (problem.to_row() for problem in problems))
    write_jsonl(out / "answers.jsonl", samples)
    scores = codexlab.grade(out / "answers.jsonl", out / "graded", problems=out / "chosen.jsonl").counts
    return {
        "solved": scores["pass@1"],
        "interval": scores["intervals"]["pass@1"],
        "answered": len(bodies),
        "same_as_reference": same_as_reference,
    }


if __name__ == "__main__":
    main()
