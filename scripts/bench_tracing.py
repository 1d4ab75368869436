"""How much longer a project's tests take under the recorder, both times in the sandbox.

python scripts/bench_tracing.py pypi:more-itertools pypi:boltons
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import codexlab
from codexlab.data_pipeline.factory.record.suites import find_suite
from codexlab.data_pipeline.factory.record.tracing import project_environment, run_tests
from codexlab.data_pipeline.sources.projects import find_projects
from codexlab.environments.declarations import Declarations


def main(names: list[str]) -> None:
    for project in find_projects(names):
        with tempfile.TemporaryDirectory() as scratch:
            environment = project_environment(Path(scratch), codexlab.TraceConfig())
            source = project.fetch(Path(scratch))
            environment.set_up(source)
            _, commands = find_suite(Declarations(source))
            seconds = {}
            for name, records in (("untraced", False), ("traced", True)):
                began = time.perf_counter()
                outcomes = {run_tests(environment, command, source, records=records).outcome for command in commands}
                seconds[name] = round(time.perf_counter() - began, 2)
                if outcomes != {"passed"}:
                    sys.exit(f"{project.name}: its tests did not run to their end, {name}")
            ratio = round(seconds["traced"] / seconds["untraced"], 2)
            print(json.dumps({"project": project.name, **seconds, "ratio": ratio}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
