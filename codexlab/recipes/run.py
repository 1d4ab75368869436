"""`run`: the seven stages, and any further rounds."""

import collections
import dataclasses
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm import tqdm

from codexlab.data_pipeline.corpus.build import build_corpus
from codexlab.data_pipeline.corpus.pack import PackConfig, pack_corpus
from codexlab.data_pipeline.datasets.importing import import_problems
from codexlab.data_pipeline.factory.stage import trace_problems
from codexlab.distributed.executors.config import ExecutorConfig
from codexlab.distributed.launcher import on_devices
from codexlab.eval.grading import EvaluateConfig, evaluate
from codexlab.eval.pass_rate_filter import filter_problems, kept_too_few
from codexlab.io.errors import require
from codexlab.io.files import StrPath, atomic, write_json
from codexlab.io.jsonl import Row
from codexlab.io.progress import say, warn
from codexlab.models.loading import MODEL_FILES, fresh_model, save_model
from codexlab.models.settings import FreshModelConfig
from codexlab.outputs.fingerprints import pretrained_digest
from codexlab.outputs.folder import Output, Result
from codexlab.problems.chains import make_chains
from codexlab.problems.problem import HELDOUT
from codexlab.problems.sets import folder_names, load_problem_set
from codexlab.recipes import repository
from codexlab.recipes.checks import check_inputs
from codexlab.recipes.config import Recipe, load_recipe
from codexlab.recipes.finding import Scored, find
from codexlab.recipes.rounds import LoopConfig, choose_problems, gather_solutions
from codexlab.recipes.sections import (
    CHAINS,
    filter_settings,
    import_settings,
    later_training,
    sandboxed,
    screened,
    unseen_chains,
)
from codexlab.recipes.summary import summarise
from codexlab.report.outputs import find_finished
from codexlab.report.page import REPORT_FILES, write_page
from codexlab.sampling.asking import in_trained_form
from codexlab.sampling.config import temperatures
from codexlab.settings.identity import as_stored, shared_settings, with_settings
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer
from codexlab.tokenizer.training import train_tokenizer
from codexlab.tokenizer.whitespace import extend_tokenizer
from codexlab.train.config import TrainConfig, TrainingSettings
from codexlab.train.stage import train_model

SUMMARY = "summary.json"
_WEAK_FILTER = "Try --unfiltered --rounds 2, or a stronger --filter.model; either needs --overwrite."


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
        # The training defaults of the release that began this folder. Samples' own folders remember theirs.
        recipe = with_settings(
            recipe, {key: value for key, value in output.resolved.items() if key.startswith("codex")}
        )
        check_inputs(recipe, output.path)
        say(recipe.description.strip() or "Running the recipe")
        run = _Run(recipe, output, overwrite)
        scored = run.all_stages()
        output.redo()
        ks = sorted({k for k in recipe.evaluation.k if k <= recipe.evaluation.n}) or [1]
        finding = find(scored, ks) if scored else None
        summary = as_stored(summarise(recipe, run.counts, run.models) | {"rounds": run.rounds, "finding": finding})
        write_json(output.path / SUMMARY, summary)
        write_page(find_finished([output.path / name for name in run.counts]), output.path, summary)
        return dataclasses.replace(output.finish(summary), reused=run.nothing_ran)


class _Run:
    def __init__(self, recipe: Recipe, output: Output, overwrite: bool) -> None:
        self._output = output
        self._out = output.path
        self.counts: dict[str, Row] = {}  # by the stage's folder
        self.models = {"base": recipe.model or str(self._out / "base" / "model")}  # the earliest first
        self.rounds: list[Row] = []
        self.nothing_ran = True
        self._recipe = recipe
        self._overwrite = overwrite
        self._began = time.monotonic()

    def all_stages(self) -> list[Scored]:
        recipe = self._recipe
        problems = None
        if "codex" not in recipe.skip:
            if recipe.problems.may_hold_out:
                say("The problems come first, so that their held-out projects stay out of the corpus")
                problems = self._problems()
            self._codex()
        if recipe.ends_with_codex:
            self._heldout_files()
            return []
        codex = list(self.models)[-1]
        self._announce(4, "Problems")
        problems = problems or self._problems()
        for name in ("traced", "chains", "problems"):  # the report lists them in the recipe's order
            if name in self.counts:
                self.counts[name] = self.counts.pop(name)
        kept = self._first_filter(problems, codex)
        self._announce(6, "Codex-S" if "codex-d" in recipe.skip else "Codex-S and Codex-D")
        self._train("codex-s", "codex-s", recipe.codex_s, codex, kept)
        if "codex-d" not in recipe.skip:
            self._train("codex-d", "codex-d", recipe.codex_d, codex, kept)
        self._later_rounds(problems)
        self._announce(7, "Evaluation")
        return self._evaluate_all(problems)

    def _codex(self) -> None:
        recipe = self._recipe
        self._announce(1, "Corpus")
        heldout = tuple(str(self._out / name) for name in ("traced", "problems") if name in self.counts)
        settings = screened(recipe, recipe.corpus)
        corpus = self._stage("corpus", build_corpus, recipe.sources, config=settings, without_heldout=heldout)
        require(
            self.counts["corpus"]["heldout_files"] or not recipe.ends_with_codex,
            f"Only one Python file is left after filtering ({corpus / 'dropped.jsonl'} lists the others), so none can "
            "be held out to measure the model on. Add sources.",
        )
        self._announce(2, "Tokenizer")
        tokenizer = recipe.model or self._stage("vocabulary", train_tokenizer, corpus, config=recipe.vocabulary)
        if "tokenizer" not in recipe.skip:
            tokenizer = self._stage("tokenizer", extend_tokenizer, tokenizer, config=recipe.tokenizer, corpus=corpus)
        packing = PackConfig(**shared_settings(recipe.corpus, ExecutorConfig))
        tokens = self._stage("tokens", pack_corpus, corpus, config=packing, tokenizer=tokenizer)
        self._announce(3, "Codex")
        if recipe.fresh:
            self._stage("base", save_fresh_model, tokenizer, config=recipe.fresh)
        self._train("codex", "codex", recipe.codex, "base", tokens)

    def _heldout_files(self) -> None:
        self._announce(4, "Held-out files")
        inputs = (self.models["base"], self.models["codex"], self._out / "corpus")
        context_length = self.counts["codex"]["context_length"]
        self._stage(repository.FOLDER, repository.measure_heldout_files, *inputs, context_length=context_length)

    def _problems(self) -> Path:
        recipe = self._recipe
        sources = recipe.problems
        made = []
        if sources.projects:
            tracing = sandboxed(recipe, screened(recipe, sources.tracing))
            made.append(self._stage("traced", trace_problems, sources.projects, config=tracing))
        if sources.chains:
            made.append(self._stage("chains", make_chains, config=sources.chains))
        if len(made) == 1 and not sources.files:
            return made[0]
        return self._stage("problems", import_problems, [*made, *sources.files], config=import_settings(recipe))

    def _first_filter(self, problems: Path, codex: str) -> Path:
        recipe = self._recipe
        limit = recipe.problems.limit
        if recipe.unfiltered:
            self._announce(5, "Filter: the first round has none")
            pool = load_problem_set(problems, limit)
            kept = self._stage("unfiltered", choose_problems, pool, [], config=LoopConfig())
            counts = self.counts["unfiltered"]
            require(counts["kept"], "Codex-S has nothing to train on: all the problems are held out.")
            found = {"sampled": None, "solved": None}
        else:
            self._announce(5, "Filter")
            kept = self._filter("filter", 1, problems, recipe.filter_model or self.models[codex], limit)
            counts = self.counts["filter"]
            require(counts["kept"], f"Codex-S has nothing to train on. {_WEAK_FILTER}")
            if kept_too_few(counts):
                warn(f"Codex-S will learn little from so few. {_WEAK_FILTER}")
            found = {"sampled": counts["candidates"], "solved": counts["kept"]}
        trained = {"references": counts["kept"], "own_solutions": 0}
        self.rounds.append({"round": 1, "model": "codex-s", "started_from": codex, **found, **trained})
        return kept

    def _later_rounds(self, problems: Path) -> None:
        recipe = self._recipe
        filters = [] if recipe.unfiltered else [self._out / "filter"]
        of_others = bool(recipe.filter_model)  # what a stronger model has mastered, this one may yet have to learn
        pool = load_problem_set(problems, recipe.problems.limit) if recipe.rounds > 1 else None
        for number in range(2, recipe.rounds + 1):
            self._announce(6, f"Round {number} of {recipe.rounds}")
            name = f"round-{number}"
            latest = self.rounds[-1]["model"]
            chosen = self._stage(f"{name}/problems", choose_problems, pool, filters[of_others:], config=recipe.loop)
            if not (sampled := self.counts[f"{name}/problems"]["kept"]):
                warn(f"the rounds end after {number - 1}: no problem is left to learn from. Give harder ones.")
                return
            filters.append(self._filter(f"{name}/filter", number, chosen, self.models[latest]))
            running = filter_settings(recipe, number)
            data = self._stage(f"{name}/data", gather_solutions, pool, filters, config=recipe.loop, running=running)
            trained = self.counts[f"{name}/data"]
            if not trained["references"]:
                warn(f"the rounds end after {number - 1}: no problem is solved. Raise --filter.n or --codex_s.epochs.")
                return
            self._train(name, "codex-s", later_training(recipe, self.counts["codex-s"]["learning_rate"]), latest, data)
            found = {"sampled": sampled, "solved": trained["references"]}
            self.rounds.append({"round": number, "model": name, "started_from": latest, **found, **trained})

    def _filter(self, folder: str, number: int, problems: Path, model: str, limit: int | None = None) -> Path:
        solve = on_devices(filter_problems, self._recipe.processes, on_every_rank=False)
        settings = filter_settings(self._recipe, number)
        kept = self._stage(folder, solve, problems, config=settings, model=model, limit=limit)
        say(f"  kept {self.counts[folder]['kept']:,} of {self.counts[folder]['candidates']:,} problems")
        return kept

    def _train(self, name: str, objective: Any, settings: TrainingSettings, start: str, data: Path) -> None:
        config = TrainConfig(objective=objective, model=self.models[start], data=str(data), **vars(settings))
        train = on_devices(train_model, self._recipe.processes, on_every_rank=True)
        folder = name if name == objective else f"{name}/{objective}"
        self.models[name] = str(self._stage(folder, train, config) / "model")

    def _evaluate_all(self, taught: Path) -> list[Scored]:
        plan = self._recipe.evaluation
        wanted = {*plan.models, *(each["model"] for each in self.rounds if "codex-s" in plan.models)}
        models = [name for name in self.models if name in wanted]
        sets = {"eval": CHAINS if plan.chains else plan.problems}
        sets |= {f"eval-{name}": source for name, source in folder_names(plan.also).items() if source != sets["eval"]}
        scored = []
        for folder, source in sets.items() if models else ():
            is_own = folder != "eval" or plan.chains  # or it is a file that happens to have one of these names
            if source == CHAINS and is_own:
                chains = self._stage("heldout-chains", make_chains, config=unseen_chains(self._recipe))
                scored.append(self._evaluate(folder, chains, models, "unseen chains"))
            elif not (source == HELDOUT and is_own):
                scored.append(self._evaluate(folder, source, models))
            elif self.counts[taught.name].get("splits", {}).get(HELDOUT):
                scored.append(self._evaluate(folder, f"{taught}:{HELDOUT}", models, "held-out projects"))
            else:
                warn("no training problem is held out, so evaluation.also's heldout is not scored. Add projects.")
        return scored

    def _evaluate(self, folder: str, problems: StrPath, models: list[str], title: str = "") -> Scored:
        plan = sandboxed(self._recipe, self._recipe.evaluation)
        settings = EvaluateConfig(**shared_settings(plan, EvaluateConfig))
        problems = in_trained_form(problems, [self.models[name] for name in models], settings)
        score = on_devices(evaluate, self._recipe.processes, on_every_rank=False)
        folders: dict[float, dict[str, Path]] = collections.defaultdict(dict)
        for name in models:
            for temperature in temperatures(plan):
                say(f"  {name} on {title or problems}, at temperature {temperature:g}")
                config = dataclasses.replace(settings, temperature=temperature)
                options = {"config": config, "problems": problems, "limit": plan.limit}
                place = f"{folder}/{name}-t{temperature:g}"
                folders[temperature][name] = self._stage(place, score, self.models[name], **options)
        return Scored(title, folders)

    def _stage(self, name: str, function: Callable[..., Result], *inputs: Any, **options: Any) -> Path:
        result = function(*inputs, out=self._out / name, overwrite=self._overwrite, **options)
        self.counts[name] = result.counts
        if not result.reused:
            self.nothing_ran = False
            self._output.commit()  # the earlier report no longer tells what the folder holds
        return result.out

    def _announce(self, stage: int, title: str) -> None:
        stages = 4 if self._recipe.ends_with_codex else 7
        say(f"[{stage}/{stages}] {title} ({tqdm.format_interval(time.monotonic() - self._began)} elapsed)")


def save_fresh_model(tokenizer: Path, out: Path, config: FreshModelConfig, *, overwrite: bool) -> Result:
    """Saved, so that the untrained model can be scored like any other."""
    inputs = {"tokenizer": pretrained_digest(str(tokenizer))}
    with Output(out, "fresh model", MODEL_FILES, config, inputs, overwrite) as output:
        if output.reused:
            return output.reused
        codec = Codec(load_tokenizer(tokenizer))
        model = fresh_model(config, codec)
        with atomic(out / "model") as partial:
            save_model(model, codec, partial)
        return output.finish({"parameters": model.num_parameters()})
