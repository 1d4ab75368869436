"""Asking the sandbox for a draft's cases, and dropping the draft if they are of no use."""

import dataclasses
import json
import re
from collections.abc import Mapping

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.records import Cases, Draft, FailureKind, Json
from codexlab.problems.candidate import Unsuitable
from codexlab.sandbox.calls import InsideModule
from codexlab.sandbox.config import Limits
from codexlab.sandbox.pool import Sandbox
from codexlab.screening.screen import redacted_text

FUZZER = InsideModule(
    "data_pipeline.factory.fuzz.inside.main", also_reads=("data_pipeline.factory",), setup_call="warm_up()"
)
LIMITS = Limits(cpu_seconds=6, memory_mb=512)  # for all that is done with one draft in one job
_USES_NUMPY = re.compile(r"^\s*(import|from) numpy\b|\bnumpy\.array\(", re.MULTILINE)
_ARRAY_ATTRIBUTES = re.compile(r"\.(shape|ndim|reshape|T|astype|dtype)\b")
_DROP_REASONS = {
    FailureKind.NOT_SERIALIZABLE: "unwritable_values",
    FailureKind.SIDE_EFFECT: "depends_on_environment",
    FailureKind.ERROR: "no_valid_input",
}


def fuzz(draft: Draft, config: MineConfig, sandbox: Sandbox) -> Cases:
    """Return the cases that the fuzzer finds for the draft, less those that hold anything private."""
    imports_numpy = uses_numpy(draft.program.text)
    if imports_numpy and not config.numpy:
        raise Unsuitable("needs_other_modules", "numpy")
    # Without NumPy a call that was given an array fails, and a list is generated in its place.
    wants_numpy = imports_numpy or bool(_ARRAY_ATTRIBUTES.search(draft.program.body))
    fuzzed = Cases.from_json(run_on_draft(FUZZER, dataclasses.asdict(draft), wants_numpy and config.numpy, sandbox))

    if all(case.raises for case in fuzzed.cases):
        if failure := fuzzed.commonest_failure:
            raise Unsuitable(_DROP_REASONS[failure.kind], failure.detail)
        raise Unsuitable("no_valid_input", "every input that was tried raises an exception")

    public_cases = [case for case in fuzzed.cases if redacted_text(case.doctest) == case.doctest]
    if all(case.raises for case in public_cases):
        raise Unsuitable("secret", "each of its calls holds what could be a key or a personal value")
    if not fuzzed.is_repeatable:
        raise Unsuitable("not_deterministic", "the same call gave another answer when it was made again")
    return dataclasses.replace(fuzzed, cases=public_cases)


def uses_numpy(code: str) -> bool:
    return bool(_USES_NUMPY.search(code))


def run_on_draft(module: InsideModule, request: Mapping[str, object], needs_numpy: bool, sandbox: Sandbox) -> Json:
    """Return the module's reply. It runs a draft's code, so however it fails is a reason to drop the draft."""
    execution = sandbox.run(module.job(request, needs_numpy))
    if execution.outcome == "timeout" or execution.kind == "TooSlow":
        raise Unsuitable("too_slow", f"over {LIMITS.cpu_seconds:g} seconds of CPU time")
    if execution.kind == "SideEffectError":
        raise Unsuitable("depends_on_environment", execution.message)
    if execution.kind == "SystemExit":
        raise Unsuitable("needs_module_state", f"loading it calls {execution.message}, which cannot be lifted")
    if execution.failure:
        raise Unsuitable("reference_fails", execution.failure[:200])
    return dict(json.loads(execution.stdout))
