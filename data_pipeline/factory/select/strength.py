"""How strong a problem's tests are: their coverage, and their mutation score."""

import dataclasses

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.fuzz.step import run_on_draft
from codexlab.data_pipeline.factory.records import Measurement, MeasureRequest
from codexlab.problems.candidate import Dropped
from codexlab.problems.problem import Problem
from codexlab.sandbox.calls import InsideModule
from codexlab.sandbox.pool import Sandbox

METER = InsideModule(
    "data_pipeline.factory.select.inside.measure", also_reads=("data_pipeline.factory",), setup_call="warm_up()"
)


def with_measured_strength(problem: Problem, sandbox: Sandbox) -> Problem:
    request = MeasureRequest(
        program=problem.reference,
        first_body_line=problem.prompt.count("\n") + 1,
        test=problem.test,
        entry_point=problem.entry_point,
    )
    measured = Measurement(**run_on_draft(METER, request, bool(problem.requires), sandbox))
    mutants = int(measured.mutants)
    mutation_score = round(1 - int(measured.survived) / mutants, 4)
    return dataclasses.replace(
        problem, coverage=round(measured.coverage, 4), mutation_score=mutation_score, mutants=mutants
    )


def weakness(problem: Problem, config: MineConfig) -> Dropped | None:
    """Return why the problem's tests are weaker than the user asked for, if they are."""
    coverage = problem.coverage or 0
    if coverage < config.min_coverage:
        return Dropped.of(problem, "low_coverage", f"its tests run {coverage:.0%} of its statements")
    score = problem.mutation_score or 0
    if score < config.min_mutation_score:
        return Dropped.of(problem, "low_mutation_score", f"its tests kill {score:.0%} of {problem.mutants} mutants")
    return None
