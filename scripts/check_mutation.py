"""A second opinion on a dataset's mutation score: other faults, made from tokens, and run through the grader.

python scripts/check_mutation.py runs/problems --count 300
"""

import argparse
import json
import random

from codexlab.problems.problem import Problem
from codexlab.problems.sets import load_problem_set
from codexlab.pysource.mutants import one_token_mutants
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.verifier.judge import Judge

_MOST_A_PROBLEM = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--survivors", action="store_true", help="Print the line of each fault that is not caught.")
    given = parser.parse_args()
    draws = random.Random(0)
    problems = load_problem_set(given.problems).problems
    faults: list[tuple[Problem, str]] = []
    for problem in draws.sample(problems, min(given.count, len(problems))):
        bodies = list(one_token_mutants(problem.canonical_solution))
        faults += [(problem, body) for body in draws.sample(bodies, min(_MOST_A_PROBLEM, len(bodies)))]
    with Judge(SandboxConfig(), Limits(cpu_seconds=0.5)) as judge:
        verdicts = list(judge.sandbox.map(lambda each: judge.judge(each[0], each[0].program(each[1])), faults))
    survivors = [fault for fault, verdict in zip(faults, verdicts, strict=True) if not verdict.failure]
    for problem, body in survivors if given.survivors else ():
        pairs = zip(problem.canonical_solution.splitlines(), body.splitlines(), strict=True)
        print(problem.task_id, *(f"{old.strip()}  ->  {new.strip()}" for old, new in pairs if old != new))
    print(json.dumps({"faults": len(faults), "caught": 1 - len(survivors) / len(faults)}))


if __name__ == "__main__":
    main()
