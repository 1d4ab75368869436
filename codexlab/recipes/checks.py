"""Find a recipe's mistakes at the start, before any of its stages has been run or replaced."""

from pathlib import Path

from codexlab.data_pipeline.datasets.importing import check_files
from codexlab.data_pipeline.sources.planning import local_sources
from codexlab.data_pipeline.sources.projects import find_projects
from codexlab.distributed.devices import usable_gpus
from codexlab.eval.preparing import prepare_environments
from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.models.loading import weightless_model
from codexlab.outputs.folder import require_outside
from codexlab.outputs.manifest import written_in
from codexlab.problems.sets import folder_names, load_problem_set, locate_problems
from codexlab.recipes.config import Recipe
from codexlab.recipes.sections import CHAINS, filter_settings, scored_benchmarks, with_sandbox
from codexlab.sampling.sources import open_model
from codexlab.sandbox.selftest import choose_isolation
from codexlab.tokenizer.loading import load_tokenizer, locate_pretrained


def check_inputs(recipe: Recipe, out: Path) -> None:
    # The machine: each of these calls raises if the GPUs or the sandbox do not work.
    usable_gpus()
    if not recipe.ends_with_codex:
        for section in (recipe.problems.tracing, recipe.filter, recipe.evaluation):
            choose_isolation(with_sandbox(recipe, section).isolation)
    if recipe.rl:
        choose_isolation(recipe.isolation or recipe.rl.isolation)

    # The problems to train on and to score on.
    projects = find_projects(recipe.problems.projects)
    check_files(recipe.problems.files)
    _check_evaluation(recipe)

    # No input may lie in a folder that a stage would replace.
    inputs: list[StrPath] = [*local_sources(recipe.sources)]
    inputs += [project.location for project in projects]
    inputs += _problem_files(recipe)
    inputs += _check_models(recipe)
    require_outside(inputs, written_in(_stage_folders(recipe, out)), out)


def _check_evaluation(recipe: Recipe) -> None:
    folder_names(recipe.evaluation.also)  # raises if the sets cannot each have a folder
    training_chains = recipe.problems.chains
    if training_chains and CHAINS in recipe.evaluation.also:
        require(
            training_chains.split == "train",
            "evaluation.also scores on the chains of the test split, so problems.chains.split must be train.",
        )
    for name in scored_benchmarks(recipe):
        problems = load_problem_set(name).problems[: recipe.evaluation.limit]
        prepare_environments(problems, with_sandbox(recipe, recipe.evaluation))


def _problem_files(recipe: Recipe) -> list[StrPath]:
    """Return the path of every set of problems that the run reads."""
    names = [
        *recipe.problems.files,
        *recipe.corpus.benchmarks,
        *recipe.problems.tracing.benchmarks,
        *scored_benchmarks(recipe),
    ]
    return [locate_problems(name)[1] for name in names]


def _check_models(recipe: Recipe) -> list[StrPath]:
    """Check that the recipe's models can be loaded or reached, and return the folders of the local ones."""
    local_models = []
    if recipe.model:
        local_models.append(recipe.model)
    if recipe.filter.model and not recipe.filter.server:
        local_models.append(recipe.filter.model)

    folders: list[StrPath] = []
    for model in local_models:
        weightless_model(model)
        load_tokenizer(model)
        folders.append(locate_pretrained(model))
    if recipe.filter.model and recipe.filter.server:
        open_model(recipe.filter.model, filter_settings(recipe, round_number=1))
    return folders


def _stage_folders(recipe: Recipe, out: Path) -> list[Path]:
    """Return the folders that this recipe's stages may write."""
    sources = recipe.problems
    names = []
    if "codex" not in recipe.skip:
        names += ["corpus", "tokenizer", "tokens", "codex"]
    if recipe.fresh:
        names += ["vocabulary", "base"]
    if sources.projects:
        names.append("traced")
    if recipe.ends_with_codex and recipe.functions:
        names += ["traced", "mined"]
    if sources.chains:
        names.append("chains")
    if sources.files or (sources.projects and sources.chains):
        names.append("problems")
    names.append("unfiltered" if recipe.unfiltered else "filter")
    names.append("codex-s")
    if "codex-d" not in recipe.skip:
        names.append("codex-d")
    if recipe.rl:
        names.append("rl")
    if recipe.evaluation.chains or CHAINS in recipe.evaluation.also:
        names.append("heldout-chains")

    folders = [out / name for name in names]
    for number in range(2, recipe.rounds + 1):
        folders += out.glob(f"round-{number}/*/")
    folders += out.glob("eval*/*/")
    return folders
