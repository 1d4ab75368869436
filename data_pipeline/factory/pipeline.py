"""How a function in a project becomes a problem in a dataset.

    Project --record--> Recording --extract--> Draft --fuzz--> Cases --select--> Problem --assemble--> dataset

Each step is the folder of that name, and `records.py` defines what passes between them. A step drops a function by
raising `Unsuitable`. The work is cut into tasks that each fill one folder, so a run resumes where it stopped.
"""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator

from codexlab.data_pipeline.datasets.assembly import WORK, assemble
from codexlab.data_pipeline.datasets.checking import Conditions
from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.describing import Describer
from codexlab.data_pipeline.factory.extract.screening import require_callable
from codexlab.data_pipeline.factory.extract.step import Extraction, extract
from codexlab.data_pipeline.factory.fuzz.step import fuzz
from codexlab.data_pipeline.factory.record.step import RecordedProject, blocking_failures, record
from codexlab.data_pipeline.factory.records import Draft, Function
from codexlab.data_pipeline.factory.select.project_tests import select_project_tests
from codexlab.data_pipeline.factory.select.step import select
from codexlab.data_pipeline.factory.shards import Sandboxes, map_in_shards
from codexlab.data_pipeline.sources.projects import Project
from codexlab.distributed.executors.running import Runner
from codexlab.io.jsonl import Row
from codexlab.outputs.folder import Output
from codexlab.problems.candidate import Candidate, Dropped, Unsuitable
from codexlab.problems.dataset import Provenance
from codexlab.sandbox.config import Limits
from codexlab.screening.benchmarks import Benchmarks

# A reference must pass well within any grader's time limit. The fuzzer found its answers under hash seed 0, so another
# seed exposes an answer that depends on hash order.
_VERIFYING = Conditions(Limits(cpu_seconds=1), seed=1)
_NO_BETTER_IN_PROJECT = ("unstated_details", "tests_in_docstring", "secret", "weak_tests", "untested_exception")


@dataclasses.dataclass(frozen=True)
class FactoryResult:
    recorded: list[RecordedProject]
    extraction: Extraction
    counts: Row


def build_dataset(
    stage: str,
    projects: list[Project],
    config: MineConfig,
    benchmarks: Benchmarks,
    describer: Describer | None,
    output: Output,
) -> FactoryResult:
    out = output.path.resolve()
    with Runner(config, out / WORK) as runner:
        recorded = record(projects, config, runner, out)
        output.record_failed_downloads(blocking_failures(recorded))

        extraction = extract(recorded, config, runner, out / WORK)

        make_candidates = functools.partial(map_in_shards, fuzz_and_select, config, runner, out / WORK)
        candidates = make_candidates(extraction.functions(), "finding tests")
        if describer:
            candidates = describer.add_docstrings(candidates, extraction, make_candidates, out / WORK)

        provenance = Provenance(stage, own_sources=set().union(*extraction.own_sources))
        everything = itertools.chain(candidates, extraction.dropped())
        counts = assemble(everything, benchmarks, config, _VERIFYING, runner, out, provenance, not config.trivial)
    return FactoryResult(recorded, extraction, counts)


def fuzz_and_select(function: Function, config: MineConfig, sandboxes: Sandboxes) -> Candidate | Dropped:
    """Make the most portable problem that the function gives: alone, in its project, or with the project's tests."""
    failure = None
    for draft in function.drafts:
        # Once a draft has run well and its tests still fall short, the same calls would do no better in the project.
        if draft.home and failure and failure.reason in _NO_BETTER_IN_PROJECT:
            continue
        try:
            with _unexpected_as_unsuitable():
                return _from_calls(function, draft, config, sandboxes)
        except Unsuitable as unsuitable:
            # A later standalone draft is a makeshift, whose failure says less than the first's.
            failure = unsuitable if draft.home else failure or unsuitable
    assert failure

    draft = function.drafts[-1]
    if draft.home and draft.home.tests:
        try:
            with _unexpected_as_unsuitable():
                return select_project_tests(function, draft, config, sandboxes.in_project.sandbox)
        except Unsuitable as unsuitable:
            failure = unsuitable
    return Dropped(function.task_id, failure.reason, failure.detail, function.source)


def _from_calls(function: Function, draft: Draft, config: MineConfig, sandboxes: Sandboxes) -> Candidate | Dropped:
    if not draft.home:
        return select(function, draft, fuzz(draft, config, sandboxes.alone), config)

    require_callable(draft.program.function())
    candidate = select(function, draft, fuzz(draft, config, sandboxes.in_project.sandbox), config)
    if isinstance(candidate, Dropped) or not draft.home.tests:
        return candidate
    # An answer may rest on what earlier calls left in the project's globals. Found now, its own tests can stand in.
    if failure := sandboxes.in_project.baseline(candidate.problem).judgement.failure:
        raise Unsuitable("needs_module_state", f"its answers depend on earlier calls: {failure}"[:200])
    return candidate


@contextlib.contextmanager
def _unexpected_as_unsuitable() -> Iterator[None]:
    try:
        yield
    except (SyntaxError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise Unsuitable.unexpected(error) from None  # no reply from the sandbox is trusted
