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


def grade_file(samples: Path, problems: str, out: Path, config: codexlab.GradeConfig) -> list[Row]:
    codexlab.grade(samples, out, config, problems=problems, overwrite=True)
    return [row for _, row in read_jsonl(out / "verdicts.jsonl")]


def grade_rows(samples: list[Row], problems: str, out: Path, config: codexlab.GradeConfig) -> list[Row]:
    out.mkdir(parents=True, exist_ok=True)
    write_jsonl(out / "input.jsonl", samples)
    return grade_file(out / "input.jsonl", problems, out, config)


def check_references(source: str, out: Path, settings: Row) -> None:
    problems = load_problem_set(source).problems
    references = [{"task_id": problem.task_id, "completion": problem.canonical_solution} for problem in problems]
    empty_bodies = [{"task_id": problem.task_id, "completion": ""} for problem in problems]
    for name, samples, should_pass in [("references", references, True), ("empty bodies", empty_bodies, False)]:
        verdicts = grade_rows(samples, source, out / name, codexlab.GradeConfig(**settings))
        print(f"{name}: {sum(row['passed'] for row in verdicts)} of {len(verdicts)} pass")
        for row in verdicts:
            if row["passed"] != should_pass:
                print(f"  {row['task_id']}: {row['failure']} {row['result'][:100]!r}")


def check_verdicts(source: str, out: Path, settings: Row) -> None:
    rows = grade_file(Path(source), "humaneval", out, codexlab.GradeConfig(**settings))
    differing = [(number, row) for number, row in enumerate(rows, start=1) if row["passed"] != row["reference_passed"]]
    print(f"{len(rows) - len(differing)} of {len(rows)} verdicts equal the reference")
    for number, row in differing:
        print(f"  line {number}, {row['task_id']}: {row['result'][:80]!r}, reference {row['reference_result'][:80]!r}")


def check_apps(source: str, out: Path, settings: Row) -> None:
    samples = []
    for _, row in read_jsonl(Path(source)):
        for solution in json.loads(row["solutions"] or "[]"):
            samples.append({"task_id": row["problem_id"], "solution": solution})
    for rule in ("lenient", "strict"):
        results = grade_rows(samples, source, out / rule, codexlab.GradeConfig(rule=rule, **settings))
        kinds = collections.Counter(row["failure"] for row in results if not row["passed"])
        print(f"{rule}: {len(results) - kinds.total()} of {len(results)} pass; failures: {dict(kinds.most_common())}")


if __name__ == "__main__":
    checks = {"references": check_references, "verdicts": check_verdicts, "apps": check_apps}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("check", choices=checks)
    parser.add_argument("source")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--isolation", default="auto")
    arguments = parser.parse_args()
    settings = {"workers": arguments.workers, "isolation": arguments.isolation}
    checks[arguments.check](arguments.source, arguments.out, settings)
