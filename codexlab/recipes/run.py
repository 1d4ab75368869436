"""`run`: the seven stages, each a call that a user could make by hand."""

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from codexlab.data_pipeline.corpus.build import build_corpus
from codexlab.data_pipeline.corpus.pack import PackConfig, pack_corpus
from codexlab.data_pipeline.corpus.sources.planning import local_sources
from codexlab.data_pipeline.decontamination import DecontaminationConfig
from codexlab.data_pipeline.problems.factory import trace_problems
from codexlab.data_pipeline.problems.importing import ImportConfig, check_files, import_problems
from codexlab.data_pipeline.problems.projects import find_projects
from codexlab.distributed.devices import usable_gpus
from codexlab.distributed.executors.config import ExecutorConfig
from codexlab.distributed.launcher import on_devices
from codexlab.eval.grading import EvaluateConfig, evaluate
from codexlab.eval.pass_rate_filter import filter_problems
from codexlab.io.errors import require
from codexlab.io.files import StrPath, write_json
from codexlab.io.jsonl import Row
from codexlab.io.progress import say
from codexlab.models.loading import weightless_model
from codexlab.outputs.folder import Output, Result, require_outside
from codexlab.outputs.manifest import written_in
from codexlab.problems.chains import make_chains
from codexlab.problems.sets import load_problem_set, locate_problems
from codexlab.recipes.base_model import save_fresh_model
from codexlab.recipes.config import Recipe, load_recipe
from codexlab.recipes.summary import summarise
from codexlab.report.outputs import find_finished
from codexlab.report.page import REPORT_FILES, write_page
from codexlab.sampling.config import temperatures
from codexlab.sandbox.config import SandboxConfig
from codexlab.sandbox.selftest import choose_isolation
from codexlab.settings.identity import as_stored, shared_settings
from codexlab.tokenizer.loading import load_tokenizer, locate_pretrained
from codexlab.tokenizer.training import train_tokenizer
from codexlab.tokenizer.whitespace import extend_tokenizer
from codexlab.train.config import TrainConfig, TrainingSettings
from codexlab.train.stage import train_model

SUMMARY = "summary.json"
_ALWAYS_WRITTEN = ("corpus", "tokenizer", "tokens", "codex", "filter", "codex-s", "codex-d")
Sandboxed = TypeVar("Sandboxed", bound=SandboxConfig)
Screened = TypeVar("Screened", bound=DecontaminationConfig)


def run_recipe(config: Recipe | StrPath, out: StrPath, *, overwrite: bool = False) -> Result:
    """Run the whole recipe: corpus, tokenizer, Codex, problems, filter, Codex-S and Codex-D, evaluation.

    Finished stages are skipped, and an interrupted one goes on from what it saved.

    Args:
        config: A recipe, its YAML file, or the name of a packaged one.
        out: The folder for each stage's folder, report.html with its figures/, and summary.json.
        overwrite: Redo the stages whose settings or inputs have changed.
    """
    recipe = config if isinstance(config, Recipe) else load_recipe(config)
    with Output(out, "run", [*REPORT_FILES, SUMMARY], recipe, {}, overwrite) as output:
        run = _Run(recipe, output, overwrite)
        run.check_inputs()
        say(recipe.description.strip() or "Running the recipe")
        run.all_stages()
        output.redo()
        summary = as_stored(summarise(recipe, output.path, run.counts, run.base))
        write_json(output.path / SUMMARY, summary)
        write_page(find_finished([output.path / name for name in run.counts]), output.path, summary)
        return dataclasses.replace(output.finish(summary), reused=run.nothing_ran)


class _Run:
    def __init__(self, recipe: Recipe, output: Output, overwrite: bool) -> None:
        self._output = output
        self._out = output.path
        self.counts: dict[str, Row] = {}  # by the stage's folder
        self.nothing_ran = True
        self.base = recipe.model or str(self._out / "base" / "model")
        self._recipe = recipe
        self._overwrite = overwrite
        self._began = time.monotonic()

    def check_inputs(self) -> None:
        """What would otherwise fail only after earlier stages have been run, or replaced."""
        recipe = self._recipe
        usable_gpus()
        for section in (recipe.problems.tracing, recipe.filter, recipe.evaluation):
            choose_isolation(self._sandboxed(section).isolation)
        projects = find_projects(recipe.problems.projects)
        check_files(recipe.problems.files)
        problem_sets = [*recipe.problems.files, *recipe.corpus.benchmarks, *recipe.problems.tracing.benchmarks]
        if not recipe.evaluation.chains:
            load_problem_set(recipe.evaluation.problems)
            problem_sets.append(recipe.evaluation.problems)
        reads: list[StrPath] = [*local_sources(recipe.sources), *(each.location for each in projects)]
        reads += [locate_problems(name)[1] for name in problem_sets]
        if recipe.model:
            weightless_model(recipe.model)
            load_tokenizer(recipe.model)
            reads.append(locate_pretrained(recipe.model))
        require_outside(reads, written_in(self._stage_folders()), self._out)

    def _stage_folders(self) -> list[Path]:
        recipe = self._recipe
        sources = recipe.problems
        optional = {
            "vocabulary": recipe.fresh,
            "base": recipe.fresh,
            "traced": sources.projects,
            "chains": sources.chains,
            "problems": sources.files or (sources.projects and sources.chains),
            "heldout-chains": recipe.evaluation.chains,
        }
        names = [*_ALWAYS_WRITTEN, *(name for name, is_written in optional.items() if is_written)]
        return [*(self._out / name for name in names), *self._out.glob("eval/*/")]

    def all_stages(self) -> None:
        recipe = self._recipe
        self._announce(1, "Corpus")
        corpus = self._stage("corpus", build_corpus, recipe.sources, config=self._screened(recipe.corpus))
        self._announce(2, "Tokenizer")
        base = recipe.model or self._stage("vocabulary", train_tokenizer, corpus, config=recipe.vocabulary)
        tokenizer = self._stage("tokenizer", extend_tokenizer, base, config=recipe.tokenizer, corpus=corpus)
        packing = PackConfig(**shared_settings(recipe.corpus, ExecutorConfig))
        tokens = self._stage("tokens", pack_corpus, corpus, config=packing, tokenizer=tokenizer)
        self._announce(3, "Codex")
        if recipe.fresh:
            self._stage("base", save_fresh_model, tokenizer, config=recipe.fresh)
        codex = self._train("codex", recipe.codex, self.base, tokens)
        self._announce(4, "Problems")
        problems = self._problems()
        self._announce(5, "Filter")
        settings = self._sandboxed(recipe.filter)
        solve = on_devices(filter_problems, recipe.processes, on_every_rank=False)
        kept = self._stage("filter", solve, problems, config=settings, model=codex, limit=recipe.problems.limit)
        say(f"  kept {self.counts['filter']['kept']:,} of {self.counts['filter']['candidates']:,} problems")
        require(
            self.counts["filter"]["kept"],
            "Codex-S has nothing to train on. Raise --filter.n, train Codex for longer or give easier problems, "
            "and pass --overwrite.",
        )
        self._announce(6, "Codex-S and Codex-D")
        codex_s = self._train("codex-s", recipe.codex_s, codex, kept)
        self._train("codex-d", recipe.codex_d, codex, kept)
        self._announce(7, "Evaluation")
        self._evaluate({"base": self.base, "codex": codex, "codex-s": codex_s})

    def _problems(self) -> Path:
        sources = self._recipe.problems
        made = []
        if sources.projects:
            tracing = self._sandboxed(self._screened(sources.tracing))
            made.append(self._stage("traced", trace_problems, sources.projects, config=tracing))
        if sources.chains:
            made.append(self._stage("chains", make_chains, config=sources.chains))
        if len(made) == 1 and not sources.files:
            return made[0]
        running = self._sandboxed(self._recipe.filter)
        screening = shared_settings(self._screened(self._recipe.corpus), DecontaminationConfig)
        settings = ImportConfig(
            **shared_settings(running, SandboxConfig), **screening, limits=running.limits, heldout_fraction=0
        )
        return self._stage("problems", import_problems, [*made, *sources.files], config=settings)

    def _train(self, objective: Any, settings: TrainingSettings, model: StrPath, data: Path) -> Path:
        config = TrainConfig(objective=objective, model=str(model), data=str(data), **vars(settings))
        train = on_devices(train_model, self._recipe.processes, on_every_rank=True)
        return self._stage(objective, train, config) / "model"

    def _evaluate(self, models: dict[str, StrPath]) -> None:
        plan = self._sandboxed(self._recipe.evaluation)
        problems = self._stage("heldout-chains", make_chains, config=plan.chains) if plan.chains else plan.problems
        score = on_devices(evaluate, self._recipe.processes, on_every_rank=False)
        for name in dict.fromkeys(plan.models):
            for temperature in temperatures(plan):
                say(f"  {name} at temperature {temperature:g}")
                config = dataclasses.replace(
                    EvaluateConfig(**shared_settings(plan, EvaluateConfig)), temperature=temperature
                )
                folder = f"eval/{name}-t{temperature:g}"
                self._stage(folder, score, models[name], config=config, problems=problems, limit=plan.limit)

    def _stage(self, name: str, function: Callable[..., Result], *inputs: Any, **options: Any) -> Path:
        result = function(*inputs, out=self._out / name, overwrite=self._overwrite, **options)
        self.counts[name] = result.counts
        if not result.reused:
            self.nothing_ran = False
            self._output.commit()  # the earlier report no longer tells what the folder holds
        return result.out

    def _sandboxed(self, section: Sandboxed) -> Sandboxed:
        isolation = self._recipe.isolation or section.isolation
        workers = self._recipe.workers or section.workers
        return dataclasses.replace(section, isolation=isolation, workers=workers)

    def _screened(self, section: Screened) -> Screened:
        """What the run is scored on stays out of its training data, unless screening has been turned off."""
        plan = self._recipe.evaluation
        if plan.chains or not section.benchmarks:
            return section
        return dataclasses.replace(section, benchmarks=tuple(dict.fromkeys([*section.benchmarks, plan.problems])))

    def _announce(self, number: int, title: str) -> None:
        say(f"[{number}/7] {title} ({tqdm.format_interval(time.monotonic() - self._began)} elapsed)")
