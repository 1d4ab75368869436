"""Jobs that run a module of `in_sandbox`: each reads a request, and prints its reply."""

import json
from pathlib import Path

from codexlab.io.jsonl import Row
from codexlab.sandbox.jobs import Job, script_job

IN_SANDBOX = Path(__file__).resolve().with_name("in_sandbox")
LOAD = f"""
import importlib, importlib.util, json, os, sys
spec = importlib.util.spec_from_file_location("in_sandbox", {str(IN_SANDBOX / "__init__.py")!r})
sys.modules.setdefault("in_sandbox", importlib.util.module_from_spec(spec))
"""
_RUN = """
request = json.load(sys.stdin)
with os.fdopen(os.dup(1), "w") as channel:
    os.dup2(2, 1)  # the project's own output is thrown away
    importlib.import_module("in_sandbox." + request["step"]).main(request, channel)
os._exit(0)  # without waiting for threads that a test has left
"""


def step_job(request: Row, needs_numpy: bool = False) -> Job:
    return script_job(LOAD + ("import numpy" if needs_numpy else "") + _RUN, json.dumps(request))
