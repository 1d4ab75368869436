"""Asking the sandbox for a draft's cases, and dropping the draft if they are of no use."""

import dataclasses
import json
import math
import re
from collections.abc import Mapping, Sequence

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.records import (
    BuiltProject,
    Cases,
    Draft,
    FailureKind,
    Home,
    Json,
    ProjectFuzzRequest,
)
from codexlab.environments.cache import prepare
from codexlab.environments.preloading import modules_to_preload
from codexlab.environments.pytest_options import essential_options
from codexlab.problems.candidate import Unsuitable
from codexlab.sandbox.calls import InsideModule
from codexlab.sandbox.config import Limits
from codexlab.sandbox.jobs import Execution
from codexlab.sandbox.pool import Sandbox
from codexlab.screening.screen import redacted_text

_FACTORY = "data_pipeline.factory"
FUZZER = InsideModule(f"{_FACTORY}.fuzz.inside.main", also_reads=(_FACTORY,), setup_call="warm_up()")
PROJECT_FUZZER = InsideModule(f"{_FACTORY}.fuzz.inside.project_main", also_reads=(_FACTORY, "environments.inside"))
LIMITS = Limits(cpu_seconds=6, wall_seconds=20, memory_mb=512)  # for all that is done with one draft in one job
PROJECT_LIMITS = Limits(cpu_seconds=10, wall_seconds=20)  # a job also imports the project, as a sample will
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
    execution = sandbox.run(FUZZER.job(dataclasses.asdict(draft), wants_numpy and config.numpy))
    if execution.kind == "SystemExit":
        raise Unsuitable("needs_module_state", f"loading it calls {execution.message}, which cannot be lifted")
    require_finished(execution)
    return _usable_cases(json.loads(execution.stdout))


class ProjectFuzzer:
    """Fuzzes several drafts of one module in one job, since importing a project may take longer than all the rest."""

    def __init__(self, drafts: Sequence[Draft], config: MineConfig, sandbox: Sandbox) -> None:
        home = drafts[0].home
        assert home
        seconds_each = math.ceil(LIMITS.cpu_seconds)
        request = ProjectFuzzRequest(
            project=None, drafts=list(map(dataclasses.asdict, drafts)), seconds_each=seconds_each
        )
        time_factor = 1 + len(drafts) * seconds_each / PROJECT_LIMITS.cpu_seconds
        self._execution = run_in_project(PROJECT_FUZZER, request, home, config, sandbox, time_factor)
        # A job that was ended early has left the replies until then.
        lines = self._execution.stdout.split("\n")[:-1]
        self._replies = dict(zip((draft.name for draft in drafts), lines, strict=False))

    def has_skipped(self, draft: Draft) -> bool:
        """Return whether the job ended before this draft's turn, through the fault of another."""
        return draft.name not in self._replies and self._execution.kind != "CannotImport"

    def cases_of(self, draft: Draft) -> Cases:
        if draft.name not in self._replies:
            require_finished(self._execution)
        reply = json.loads(self._replies[draft.name])
        if "kind" in reply:
            require_finished(Execution("failed", str(reply["kind"]), str(reply["message"])))
        return _usable_cases(reply)


def _usable_cases(reply: Json) -> Cases:
    fuzzed = Cases.from_json(reply)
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


def run_in_project(
    module: InsideModule,
    request: Mapping[str, object],
    home: Home,
    config: MineConfig,
    sandbox: Sandbox,
    time_factor: float = 1,
) -> Execution:
    """Run the module on the request, which gets the key `project`: where the home's environment is."""
    environment = prepare(home.environment, home.archive, config)
    project = BuiltProject(
        source=str(environment.source),
        own_path=environment.own_path,
        installed=environment.installed,
        pytest_options=essential_options(environment.source),
    )
    libraries = modules_to_preload(tuple(environment.installed))
    job = module.job({**request, "project": project})
    job = dataclasses.replace(job, mounted=str(environment.root), libraries=libraries, time_factor=time_factor)
    return sandbox.run(job)


def require_finished(execution: Execution) -> None:
    """The job ran a draft's code, so however it fails is a reason to drop the draft."""
    if execution.outcome == "timeout" or execution.kind == "TooSlow":
        raise Unsuitable("too_slow", "it ran out of time while its tests were sought")
    if execution.kind == "SideEffectError":
        raise Unsuitable("depends_on_environment", execution.message)
    if execution.kind == "CannotImport":
        if missing := re.match(r"ModuleNotFoundError: No module named '(\w+)", execution.message):
            raise Unsuitable("needs_other_modules", f"{missing[1]}, which is not installed")
        raise Unsuitable("cannot_import", execution.message[:200])
    if execution.failure:
        raise Unsuitable("reference_fails", execution.failure[:200])
