"""A second opinion on a dataset's mutation score: mutants that change one token, run through the grader.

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
from codexlab.verifier.reruns import first_failures

_MOST_A_PROBLEM = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--survivors", action="store_true", help="Print the line of each mutant that survives.")
    options = parser.parse_args()
    rng = random.Random(0)
    problems = load_problem_set(options.problems).problems
    mutants: list[tuple[Problem, str]] = []
    for problem in rng.sample(problems, min(options.count, len(problems))):
        bodies = list(one_token_mutants(problem.canonical_solution))
        mutants += [(problem, body) for body in rng.sample(bodies, min(_MOST_A_PROBLEM, len(bodies)))]

    with Judge(SandboxConfig(), Limits(cpu_seconds=0.5)) as judge:
        failures = first_failures([(problem, problem.program(body)) for problem, body in mutants], [judge])
    survivors = [mutant for mutant, failure in zip(mutants, failures, strict=True) if not failure]
    if options.survivors:
        for problem, body in survivors:
            pairs = zip(problem.canonical_solution.splitlines(), body.splitlines(), strict=True)
            print(problem.task_id, *(f"{old.strip()}  ->  {new.strip()}" for old, new in pairs if old != new))
    print(json.dumps({"mutants": len(mutants), "killed": 1 - len(survivors) / len(mutants)}))


if __name__ == "__main__":
    main()
