"""A recipe's sections as its stages take them: with what one section decides for the others."""

import dataclasses
from typing import TypeVar

from codexlab.data_pipeline.datasets.importing import ImportConfig
from codexlab.eval.pass_rate_filter import FilterConfig
from codexlab.problems.chains import ChainsConfig
from codexlab.problems.problem import HELDOUT
from codexlab.recipes.config import Recipe
from codexlab.sandbox.config import SandboxConfig
from codexlab.screening.benchmarks import DecontaminationConfig
from codexlab.settings.identity import shared_settings
from codexlab.train.config import TrainingSettings

CHAINS = "chains"  # in evaluation.also
Sandboxed = TypeVar("Sandboxed", bound=SandboxConfig)
Screened = TypeVar("Screened", bound=DecontaminationConfig)


def sandboxed(recipe: Recipe, section: Sandboxed) -> Sandboxed:
    isolation = recipe.isolation or section.isolation
    workers = recipe.workers or section.workers
    return dataclasses.replace(section, isolation=isolation, workers=workers)


def scored_benchmarks(recipe: Recipe) -> list[str]:
    """What the run is scored on, and does not make itself."""
    plan = recipe.evaluation
    return [*([] if plan.chains else [plan.problems]), *(name for name in plan.also if name not in (CHAINS, HELDOUT))]


def screened(recipe: Recipe, section: Screened) -> Screened:
    """What the run is scored on stays out of its training data, unless screening has been turned off."""
    if not (section.benchmarks and scored_benchmarks(recipe)):
        return section
    benchmarks = dict.fromkeys([*section.benchmarks, *scored_benchmarks(recipe)])
    return dataclasses.replace(section, benchmarks=tuple(benchmarks))


def import_settings(recipe: Recipe) -> ImportConfig:
    running = sandboxed(recipe, recipe.filter)
    screening = shared_settings(screened(recipe, recipe.corpus), DecontaminationConfig)
    sandbox = shared_settings(running, SandboxConfig)
    return ImportConfig(**sandbox, **screening, limits=running.limits, heldout_fraction=0)


def filter_settings(recipe: Recipe, round_number: int) -> FilterConfig:
    """Later rounds sample the recipe's own model, as it was trained, and with new random draws."""
    settings = shared_settings(sandboxed(recipe, recipe.filter), FilterConfig)
    if round_number > 1:
        settings |= {"server": None, "tokenizer": None, "samples_per_request": 1, "chat": recipe.codex_s.chat}
        settings["chat_template_kwargs"] = None  # the model was saved with its own
        settings["seed"] += round_number - 1
    return FilterConfig(**settings)


def later_training(recipe: Recipe, first_rate: float) -> TrainingSettings:
    optim = dataclasses.replace(recipe.codex_s.optim, learning_rate=first_rate * recipe.loop.rate_fraction)
    return dataclasses.replace(recipe.codex_s, optim=optim)


def unseen_chains(recipe: Recipe) -> ChainsConfig:
    """Single steps are always taught, so these have two or more."""
    taught = recipe.problems.chains or ChainsConfig()
    steps = {"min_steps": max(2, taught.min_steps), "max_steps": max(2, taught.max_steps)}
    count = recipe.evaluation.limit or ChainsConfig.count
    return recipe.evaluation.chains or dataclasses.replace(taught, split="test", count=count, **steps)
