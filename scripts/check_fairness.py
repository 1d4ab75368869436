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
    given = parser.parse_args()
    chosen = random.Random(given.seed).sample(load_problem_set(given.problems).problems, given.count)
    if given.action != "grade":
        shown = "#### {0.task_id}\n{0.prompt}\n" + ("{0.test}\n" if given.action == "review" else "")
        given.out.write_text("".join(map(shown.format, chosen)), encoding="utf-8")
        return
    _, *parts = re.split(r"(?m)^#### (.*)\n", "\n".join(each.read_text(encoding="utf-8") for each in given.answers))
    bodies = dict(zip(parts[::2], parts[1::2], strict=True))
    given.out.mkdir(parents=True, exist_ok=True)
    write_jsonl(given.out / "chosen.jsonl", (each.to_row() for each in chosen))
    samples = ({"task_id": each.task_id, "completion": bodies.get(each.task_id, "")} for each in chosen)
    write_jsonl(given.out / "answers.jsonl", samples)
    scores = codexlab.grade(
        given.out / "answers.jsonl", given.out / "graded", problems=given.out / "chosen.jsonl"
    ).counts
    same = sum(
        _tree(each.prompt + bodies.get(each.task_id, "")) == _tree(each.prompt + each.canonical_solution)
        for each in chosen
    )
    figures = {"solved": scores["pass@1"], "interval": scores["intervals"]["pass@1"]}
    print(json.dumps(figures | {"answered": len(bodies), "same_as_reference": same}))


if __name__ == "__main__":
    main()
