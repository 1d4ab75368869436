"""Can a dataset's problems be solved from their prompts alone?

python scripts/check_fairness.py prompts runs/problems --out prompts.txt
python scripts/check_fairness.py grade runs/problems --answers answers.txt --out runs/fairness

Give prompts.txt, and nothing else, to a solver who runs no code. In answers.txt each body follows its prompt's
`#### TASK_ID` line, indented as it would stand in the file.
"""

import argparse
import json
import random
import re
from pathlib import Path

import codexlab
from codexlab.io.files import write_jsonl
from codexlab.problems.sets import load_problem_set


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["prompts", "grade"])
    parser.add_argument("problems")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--answers", type=Path, nargs="+", default=[])
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    chosen = random.Random(given.seed).sample(load_problem_set(given.problems).problems, given.count)
    if given.action == "prompts":
        given.out.write_text("".join(f"#### {each.task_id}\n{each.prompt}\n" for each in chosen), encoding="utf-8")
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
    print(json.dumps({"solved": scores["pass@1"], "interval": scores["intervals"]["pass@1"], "answered": len(bodies)}))


if __name__ == "__main__":
    main()
