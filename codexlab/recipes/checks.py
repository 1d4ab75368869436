"""What would otherwise fail only after a recipe's earlier stages have been run, or replaced."""

from pathlib import Path

from codexlab.data_pipeline.datasets.importing import check_files
from codexlab.data_pipeline.sources.planning import local_sources
from codexlab.data_pipeline.sources.projects import find_projects
from codexlab.distributed.devices import usable_gpus
from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.models.loading import weightless_model
from codexlab.outputs.folder import require_outside
from codexlab.outputs.manifest import written_in
from codexlab.problems.sets import folder_names, load_problem_set, locate_problems
from codexlab.recipes.config import Recipe
from codexlab.recipes.sections import CHAINS, filter_settings, sandboxed, scored_benchmarks
from codexlab.sampling.sources import open_model
from codexlab.sandbox.selftest import choose_isolation
from codexlab.tokenizer.loading import load_tokenizer, locate_pretrained


def check_inputs(recipe: Recipe, out: Path) -> None:
    usable_gpus()
    running_code = () if recipe.ends_with_codex else (recipe.problems.tracing, recipe.filter, recipe.evaluation)
    for section in running_code:
        choose_isolation(sandboxed(recipe, section).isolation)
    projects = find_projects(recipe.problems.projects)
    check_files(recipe.problems.files)
    folder_names(recipe.evaluation.also)
    taught = recipe.problems.chains
    require(
        CHAINS not in recipe.evaluation.also or not taught or taught.split == "train",
        "evaluation.also scores on the chains of the test split, so problems.chains.split must be train.",
    )
    for name in scored_benchmarks(recipe):
        load_problem_set(name)
    problem_sets = [*recipe.problems.files, *recipe.corpus.benchmarks, *recipe.problems.tracing.benchmarks]
    reads: list[StrPath] = [*local_sources(recipe.sources), *(each.location for each in projects)]
    reads += [locate_problems(name)[1] for name in [*problem_sets, *scored_benchmarks(recipe)]]
    for model in filter(None, [recipe.model, None if recipe.filter.server else recipe.filter_model]):
        weightless_model(model)
        load_tokenizer(model)
        reads.append(locate_pretrained(model))
    if recipe.filter_model and recipe.filter.server:
        open_model(recipe.filter_model, filter_settings(recipe, 1))
    require_outside(reads, written_in(_stage_folders(recipe, out)), out)


def _stage_folders(recipe: Recipe, out: Path) -> list[Path]:
    sources = recipe.problems
    is_written = {
        **dict.fromkeys(["corpus", "tokenizer", "tokens", "codex"], "codex" not in recipe.skip),
        **dict.fromkeys(["vocabulary", "base"], recipe.fresh),
        "traced": sources.projects,
        "chains": sources.chains,
        "problems": sources.files or (sources.projects and sources.chains),
        "unfiltered" if recipe.unfiltered else "filter": True,
        "codex-s": True,
        "codex-d": "codex-d" not in recipe.skip,
        "heldout-chains": recipe.evaluation.chains or CHAINS in recipe.evaluation.also,
    }
    rounds = (each for number in range(2, recipe.rounds + 1) for each in out.glob(f"round-{number}/*/"))
    return [*(out / name for name in is_written if is_written[name]), *rounds, *out.glob("eval*/*/")]
