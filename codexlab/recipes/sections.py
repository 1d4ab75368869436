"""Build each stage's settings from the recipe, where one section of the recipe decides something for another."""

import dataclasses
from pathlib import Path
from typing import TypeVar

from codexlab.data_pipeline.corpus.config import CorpusConfig
from codexlab.data_pipeline.datasets.importing import ImportConfig
from codexlab.eval.pass_rate_filter import FilterConfig
from codexlab.io.jsonl import Row
from codexlab.outputs.manifest import earlier_record
from codexlab.problems.chains import ChainsConfig
from codexlab.problems.problem import HELDOUT
from codexlab.recipes.config import Recipe, RLPlan
from codexlab.sandbox.config import SandboxConfig
from codexlab.screening.benchmarks import DecontaminationConfig
from codexlab.settings.identity import shared_settings
from codexlab.train.config import TrainingSettings
from codexlab.train.rl.config import RLConfig

CHAINS = "chains"  # the name of the synthetic chains in evaluation.also
_HELDOUT_FUNCTIONS = 100
Sandboxed = TypeVar("Sandboxed", bound=SandboxConfig)
Screened = TypeVar("Screened", bound=DecontaminationConfig)


def with_sandbox(recipe: Recipe, section: Sandboxed) -> Sandboxed:
    """Return the section with the recipe's own isolation and workers, where the recipe sets them."""
    isolation = recipe.isolation or section.isolation
    workers = recipe.workers or section.workers
    return dataclasses.replace(section, isolation=isolation, workers=workers)


def scored_benchmarks(recipe: Recipe) -> list[str]:
    """Return the sets that the run is scored on, apart from the sets that it makes itself."""
    evaluation = recipe.evaluation
    others = [name for name in evaluation.also if name not in (CHAINS, HELDOUT)]
    if evaluation.chains:
        return others
    return [evaluation.problems, *others]


def with_screening(recipe: Recipe, section: Screened) -> Screened:
    """Return the section with the scored sets among its benchmarks, so that they stay out of the training data.

    A section with no benchmarks has turned screening off, and stays so.
    """
    scored = scored_benchmarks(recipe)
    if not section.benchmarks or not scored:
        return section
    distinct = dict.fromkeys([*section.benchmarks, *scored])
    return dataclasses.replace(section, benchmarks=tuple(distinct))


def corpus_settings(recipe: Recipe, folder: Path) -> CorpusConfig:
    """Where the held-out functions are scored, the held-out files are chosen so that they have some."""
    settings = with_screening(recipe, recipe.corpus)
    if not recipe.ends_with_codex or settings.heldout_functions is not None:
        return settings
    heldout_functions = _HELDOUT_FUNCTIONS if recipe.functions else None
    if stored := (earlier_record(folder) or {}).get("config"):  # another split would need another training run
        heldout_functions = stored.get("heldout_functions")
    return dataclasses.replace(settings, heldout_functions=heldout_functions)


def import_settings(recipe: Recipe) -> ImportConfig:
    """Imported problems are run as the filter runs them, and screened as the corpus is."""
    filter_section = with_sandbox(recipe, recipe.filter)
    screening = shared_settings(with_screening(recipe, recipe.corpus), DecontaminationConfig)
    sandbox = shared_settings(filter_section, SandboxConfig)
    return ImportConfig(**sandbox, **screening, limits=filter_section.limits, heldout_fraction=0)


def filter_settings(recipe: Recipe, round_number: int) -> FilterConfig:
    settings = shared_settings(with_sandbox(recipe, recipe.filter), FilterConfig)
    if round_number > 1:
        # Later rounds sample the recipe's own model, as it was trained, and with new random draws.
        settings |= {"server": None, "tokenizer": None, "samples_per_request": 1, "chat": recipe.codex_s.chat}
        settings["chat_template_kwargs"] = None  # the model was saved with its own
        settings["seed"] += round_number - 1
    return FilterConfig(**settings)


def later_round_training(recipe: Recipe, first_learning_rate: float) -> TrainingSettings:
    learning_rate = first_learning_rate * recipe.loop.rate_fraction
    optim = dataclasses.replace(recipe.codex_s.optim, learning_rate=learning_rate)
    return dataclasses.replace(recipe.codex_s, optim=optim)


def rl_settings(recipe: Recipe, plan: RLPlan) -> Row:
    """Return the keys of `train rl`. Unless chats are asked for, the model is prompted as it was trained."""
    sampling = RLConfig(**shared_settings(plan, RLConfig))
    sampling = dataclasses.replace(sampling, isolation=recipe.isolation or plan.isolation)
    return shared_settings(plan, TrainingSettings) | {"chat": plan.chat or None, "rl": sampling}


def unseen_chains(recipe: Recipe) -> ChainsConfig:
    """Return the chains to score on. By default they are like the training chains, but from the test split."""
    if recipe.evaluation.chains:
        return recipe.evaluation.chains
    training_chains = recipe.problems.chains or ChainsConfig()
    return dataclasses.replace(
        training_chains,
        split="test",
        count=recipe.evaluation.limit or ChainsConfig.count,
        # Single steps are always trained on, so an unseen chain has two or more.
        min_steps=max(2, training_chains.min_steps),
        max_steps=max(2, training_chains.max_steps),
    )
