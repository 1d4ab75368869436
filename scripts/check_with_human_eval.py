"""Run each problem's reference under openai/human-eval, inside the sandbox and with only what it requires.

python scripts/check_with_human_eval.py runs/traced
"""

import importlib.util
import json
import sys
from pathlib import Path

from codexlab.problems.sets import load_problem_set
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.sandbox.jobs import script_job
from codexlab.sandbox.pool import Sandbox

DRIVER = """
import json, sys
request = json.load(sys.stdin)
if request["problem"].get("requires"):
    import numpy  # as human-eval's own evaluation.py does, before it disables what the import needs
else:
    sys.path[:] = [path for path in sys.path if "-packages" not in path]
human_eval = {"__name__": "human_eval"}
exec(request["execution"], human_eval)
problem = request["problem"]
print(human_eval["check_correctness"](problem, problem["canonical_solution"], 3.0)["result"])
"""


def main(source: str) -> None:
    spec = importlib.util.find_spec("human_eval")
    assert spec and spec.origin
    execution = Path(spec.origin).with_name("execution.py").read_text()
    problems = [problem for problem in load_problem_set(source).problems if problem.cases is None]
    problems = [problem for problem in problems if not problem.environment]  # only codexlab can run those
    requests = ({"execution": execution, "problem": problem.to_row()} for problem in problems)
    jobs = (script_job(DRIVER, json.dumps(request)) for request in requests)
    failed = 0
    config = SandboxConfig(isolation="bubblewrap")  # human-eval needs Unix sockets
    with Sandbox(config, Limits(cpu_seconds=10)) as sandbox:
        for problem, run in zip(problems, sandbox.map(sandbox.run, jobs), strict=True):
            if run.stdout.strip() != "passed":
                failed += 1
                print(f"{problem.task_id!r}: {run.stdout.strip() or run.message!r}")
    print(f"{len(problems) - failed:,} of {len(problems):,} pass")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
