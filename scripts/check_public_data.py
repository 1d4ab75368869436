"""Grade public data whose right verdicts are known, and print what agrees and what does not.

python scripts/check_public_data.py OUT references PROBLEMS   references must pass, and empty bodies fail
python scripts/check_public_data.py OUT verdicts SAMPLES      HumanEval samples with `reference_passed`
python scripts/check_public_data.py OUT apps ROWS             people's APPS solutions, under both rules
"""

import argparse
import collections
import json
from pathlib import Path

import codexlab
from codexlab.io.files import write_jsonl
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.problems.sets import load_problem_set


def graded(samples: Path | list[Row], problems: str, out: Path, config: codexlab.GradeConfig) -> list[Row]:
    if isinstance(samples, list):
        out.mkdir(parents=True, exist_ok=True)
        write_jsonl(out / "input.jsonl", samples)
        samples = out / "input.jsonl"
    codexlab.grade(samples, out, config, problems=problems, overwrite=True)
    return [row for _, row in read_jsonl(out / "verdicts.jsonl")]


def references(source: str, out: Path, settings: Row) -> None:
    problems = load_problem_set(source).problems
    for name, should_pass in (("references", True), ("empty bodies", False)):
        rows = [{"task_id": each.task_id, "completion": each.canonical_solution * should_pass} for each in problems]
        verdicts = graded(rows, source, out / name, codexlab.GradeConfig(**settings))
        print(f"{name}: {sum(row['passed'] for row in verdicts)} of {len(verdicts)} pass")
        for row in verdicts:
            if row["passed"] != should_pass:
                print(f"  {row['task_id']}: {row['failure']} {row['result'][:100]!r}")


def verdicts(source: str, out: Path, settings: Row) -> None:
    rows = graded(Path(source), "humaneval", out, codexlab.GradeConfig(**settings))
    differing = [(number, row) for number, row in enumerate(rows, start=1) if row["passed"] != row["reference_passed"]]
    print(f"{len(rows) - len(differing)} of {len(rows)} verdicts equal the reference")
    for number, row in differing:
        print(f"  line {number}, {row['task_id']}: {row['result'][:80]!r}, reference {row['reference_result'][:80]!r}")


def apps(source: str, out: Path, settings: Row) -> None:
    rows = [
        {"task_id": row["problem_id"], "solution": solution}
        for _, row in read_jsonl(Path(source))
        for solution in json.loads(row["solutions"] or "[]")
    ]
    for rule in ("lenient", "strict"):
        results = graded(rows, source, out / rule, codexlab.GradeConfig(rule=rule, **settings))
        kinds = collections.Counter(row["failure"] for row in results if not row["passed"])
        print(f"{rule}: {len(results) - kinds.total()} of {len(results)} pass; failures: {dict(kinds.most_common())}")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (references, verdicts, apps)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("check", choices=checks)
    parser.add_argument("source")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--isolation", default="auto")
    given = parser.parse_args()
    checks[given.check](given.source, given.out, {"workers": given.workers, "isolation": given.isolation})
