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
from codexlab.io.errors import CodexlabError, DiskFullError, require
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
from codexlab.recipes.config import EvaluationPlan, FunctionsPlan, Recipe, load_recipe
from codexlab.recipes.finding import ScoredSet, make_finding
from codexlab.recipes.heldout_functions import make_function_problems, unseen_functions
from codexlab.recipes.rounds import LoopConfig, choose_problems, gather_solutions
from codexlab.recipes.sections import (
    CHAINS,
    corpus_settings,
    filter_settings,
    import_settings,
    later_round_training,
    rl_settings,
    unseen_chains,
    with_sandbox,
    with_screening,
)
from codexlab.recipes.summary import summarise
from codexlab.report.outputs import find_finished
from codexlab.report.page import REPORT_FILES, write_page
from codexlab.sampling.config import temperatures
from codexlab.sampling.defaults import choose_problem_form
from codexlab.settings.identity import as_stored, shared_settings, with_settings
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer
from codexlab.tokenizer.training import train_tokenizer
from codexlab.tokenizer.whitespace import extend_tokenizer
from codexlab.train.config import TrainConfig
from codexlab.train.stage import train_model

SUMMARY = "summary.json"
_Plan = EvaluationPlan | FunctionsPlan
_WEAK_FILTER_ADVICE = "Try --unfiltered --rounds 2, or a stronger --filter.model; either needs --overwrite."


def run_recipe(config: Recipe | StrPath, out: StrPath, *, overwrite: bool = False) -> Result:
    """Run the whole recipe: corpus, tokenizer, Codex, problems, filter, Codex-S and Codex-D, evaluation.

    Finished stages are skipped, and an interrupted stage resumes from what it saved.

    Args:
        config: A recipe, its YAML file, or the name of a packaged one.
        out: The folder for each stage's folder, report.html with its figures/, and summary.json.
        overwrite: Redo the stages whose settings or inputs have changed.
    """
    recipe = config if isinstance(config, Recipe) else load_recipe(config)
    with Output(out, "run", [*REPORT_FILES, SUMMARY], recipe, {}, overwrite) as output:
        # A folder keeps the training defaults of the release that began it. Folders of samples remember their own.
        training_defaults = {key: value for key, value in output.resolved.items() if key.startswith("codex")}
        recipe = with_settings(recipe, training_defaults)
        check_inputs(recipe, output.path)

        say(recipe.description.strip() or "Running the recipe")
        runner = _RecipeRunner(recipe, output, overwrite)
        scored_sets = runner.run_all_stages()
        plan = recipe.functions if recipe.ends_with_codex and recipe.functions else recipe.evaluation

        # The summary and the report are quick to make, so every run makes them again.
        output.redo()
        finding = None
        if scored_sets:
            ks = sorted({k for k in plan.k if k <= plan.n})
            finding = make_finding(scored_sets, ks or [1])
        summary = summarise(recipe, runner.counts, runner.models)
        summary = as_stored(summary | {"rounds": runner.rounds, "finding": finding})
        if runner.notes:
            summary["notes"] = as_stored(runner.notes)
        write_json(output.path / SUMMARY, summary)
        stages = find_finished([output.path / folder for folder in runner.counts])
        write_page(stages, output.path, summary)
        return dataclasses.replace(output.finish(summary), reused=runner.nothing_ran)


class _RecipeRunner:
    """Runs a recipe's stages, each in its own folder, and records what they give."""

    def __init__(self, recipe: Recipe, output: Output, overwrite: bool) -> None:
        self._recipe = recipe
        self._output = output
        self._out = output.path
        self._overwrite = overwrite
        self._start_time = time.monotonic()

        self.counts: dict[str, Row] = {}  # each stage's counts, by its folder
        self.models = {"base": recipe.model or str(self._out / "base" / "model")}  # paths by name, the earliest first
        self.rounds: list[Row] = []
        self.notes: list[str] = []  # what a reader of the finding must know, or why there is none
        self.nothing_ran = True

    def run_all_stages(self) -> list[ScoredSet]:
        recipe = self._recipe
        problems = None
        start_model = "base"
        if "codex" not in recipe.skip:
            if recipe.problems.may_hold_out:
                say("The problems come first, so that their held-out projects stay out of the corpus")
                problems = self._make_problems()
            self._train_codex()
            start_model = "codex"
        else:
            say("Stages 1 to 3 are skipped with codex, so no corpus is built and sources is not read")
        if recipe.ends_with_codex:
            self._measure_heldout_files()
            return self._score_heldout_functions(recipe.functions) if recipe.functions else []

        self._announce(4, "Problems")
        if problems is None:
            problems = self._make_problems()
        # The report lists the stages in the recipe's order, even if the problems were made first.
        for folder in ("traced", "chains", "problems"):
            if folder in self.counts:
                self.counts[folder] = self.counts.pop(folder)

        training_data = self._choose_first_round_data(problems, start_model)

        self._announce(6, "Codex-S" if "codex-d" in recipe.skip else "Codex-S and Codex-D")
        self._train("codex-s", "codex-s", vars(recipe.codex_s), start_model, training_data)
        if "codex-d" not in recipe.skip:
            self._train("codex-d", "codex-d", vars(recipe.codex_d), start_model, training_data)
        if recipe.rounds > 1:
            self._run_later_rounds(problems)
        if recipe.rl:
            self._announce(6, "Reinforcement learning")
            self._train("rl", "rl", rl_settings(recipe, recipe.rl), self.rounds[-1]["model"], problems)

        self._announce(7, "Evaluation")
        return self._evaluate_all(problems)

    def _train_codex(self) -> None:
        """Run stages 1 to 3: the corpus, the tokenizer and Codex."""
        recipe = self._recipe
        self._announce(1, "Corpus")
        datasets = tuple(str(self._out / folder) for folder in ("traced", "problems") if folder in self.counts)
        settings = corpus_settings(recipe, self._out / "corpus")
        corpus = self._run_stage("corpus", build_corpus, recipe.sources, config=settings, without_heldout=datasets)
        if recipe.ends_with_codex:
            require(
                self.counts["corpus"]["heldout_files"],
                f"Only one Python file is left after filtering ({corpus / 'dropped.jsonl'} lists the others), so none "
                "can be held out to measure the model on. Add sources.",
            )

        self._announce(2, "Tokenizer")
        tokenizer = recipe.model or self._run_stage("vocabulary", train_tokenizer, corpus, config=recipe.vocabulary)
        if "tokenizer" not in recipe.skip:
            tokenizer = self._run_stage(
                "tokenizer", extend_tokenizer, tokenizer, config=recipe.tokenizer, corpus=corpus
            )
        packing = PackConfig(**shared_settings(recipe.corpus, ExecutorConfig))
        tokens = self._run_stage("tokens", pack_corpus, corpus, config=packing, tokenizer=tokenizer)

        self._announce(3, "Codex")
        if recipe.fresh:
            self._run_stage("base", _save_fresh_model, tokenizer, config=recipe.fresh)
        self._train("codex", "codex", vars(recipe.codex), "base", tokens)

    def _measure_heldout_files(self) -> None:
        self._announce(4, "Held-out files")
        self._run_stage(
            repository.FOLDER,
            repository.measure_heldout_files,
            before=self.models["base"],
            after=self.models["codex"],
            corpus=self._out / "corpus",
            context_length=self.counts["codex"]["context_length"],
        )

    def _score_heldout_functions(self, plan: FunctionsPlan) -> list[ScoredSet]:
        """The model is trained by now, so whatever keeps its functions from being scored does not fail the run."""
        self._announce(5, "Held-out functions")
        try:
            functions = unseen_functions(self._out / "corpus", plan.limit)
            problems = make_function_problems(self._recipe, plan, functions, self._out, self._run_stage)
            scored = self._evaluate("eval-functions", problems, list(self.models), "held-out functions", plan)
        except DiskFullError:
            raise
        except CodexlabError as error:
            self.notes.append(f"pass@1 was not measured. {error}")
            return []
        self.notes += repository.function_notes(scored, functions, was_traced=problems.name == "traced")
        return [scored]

    def _make_problems(self) -> Path:
        """Make the problems of every source, and return the one folder that holds them all."""
        recipe = self._recipe
        sources = recipe.problems
        datasets = []
        if sources.projects:
            tracing = with_sandbox(recipe, with_screening(recipe, sources.tracing))
            datasets.append(self._run_stage("traced", trace_problems, sources.projects, config=tracing))
        if sources.chains:
            datasets.append(self._run_stage("chains", make_chains, config=sources.chains))
        if len(datasets) == 1 and not sources.files:
            return datasets[0]
        return self._run_stage("problems", import_problems, [*datasets, *sources.files], config=import_settings(recipe))

    def _choose_first_round_data(self, problems: Path, start_model: str) -> Path:
        """Run stage 5, the filter, and return the folder of the problems that Codex-S first trains on."""
        recipe = self._recipe
        limit = recipe.problems.limit
        if recipe.unfiltered:
            self._announce(5, "Filter: the first round has none")
            pool = load_problem_set(problems, limit)
            data = self._run_stage("unfiltered", choose_problems, pool, filters=[], config=LoopConfig())
            counts = self.counts["unfiltered"]
            require(counts["kept"], "Codex-S has nothing to train on: all the problems are held out.")
            sampled = solved = None
        else:
            self._announce(5, "Filter")
            model = recipe.filter.model or self.models[start_model]
            data = self._filter("filter", 1, problems, model, limit)
            counts = self.counts["filter"]
            require(counts["kept"], f"Codex-S has nothing to train on. {_WEAK_FILTER_ADVICE}")
            if kept_too_few(counts):
                warn(f"Codex-S will learn little from so few problems. {_WEAK_FILTER_ADVICE}")
            sampled, solved = counts["candidates"], counts["kept"]

        data_counts = {"references": counts["kept"], "own_solutions": 0}
        self._record_round("codex-s", start_model, sampled, solved, data_counts)
        return data

    def _run_later_rounds(self, problems: Path) -> None:
        """In each round, sample the latest Codex-S, and train it further on the problems solved so far."""
        recipe = self._recipe
        pool = load_problem_set(problems, recipe.problems.limit)

        # Solutions come from every filter, but only the recipe's own models say which problems are mastered: what a
        # stronger model has mastered, this model may yet have to learn.
        all_filters = [] if recipe.unfiltered else [self._out / "filter"]
        own_filters = [] if recipe.filter.model else list(all_filters)

        for number in range(2, recipe.rounds + 1):
            self._announce(6, f"Round {number} of {recipe.rounds}")
            name = f"round-{number}"
            latest_model = self.rounds[-1]["model"]

            chosen = self._run_stage(f"{name}/problems", choose_problems, pool, own_filters, config=recipe.loop)
            sampled = self.counts[f"{name}/problems"]["kept"]
            if not sampled:
                warn(f"the rounds end after {number - 1}: no problem is left to learn from. Give harder problems.")
                return

            filtered = self._filter(f"{name}/filter", number, chosen, self.models[latest_model])
            all_filters.append(filtered)
            own_filters.append(filtered)

            options = {"config": recipe.loop, "filter_config": filter_settings(recipe, number)}
            data = self._run_stage(f"{name}/data", gather_solutions, pool, all_filters, **options)
            data_counts = self.counts[f"{name}/data"]
            if not data_counts["references"]:
                warn(f"the rounds end after {number - 1}: no problem is solved. Raise --filter.n or --codex_s.epochs.")
                return

            settings = later_round_training(recipe, self.counts["codex-s"]["learning_rate"])
            self._train(name, "codex-s", vars(settings), latest_model, data)
            self._record_round(name, latest_model, sampled, data_counts["references"], data_counts)

    def _record_round(
        self, model: str, start_model: str, sampled: int | None, solved: int | None, data_counts: Row
    ) -> None:
        self.rounds.append(
            {
                "round": len(self.rounds) + 1,
                "model": model,
                "started_from": start_model,
                "sampled": sampled,
                "solved": solved,
                **data_counts,
            }
        )

    def _filter(self, folder: str, round_number: int, problems: Path, model: str, limit: int | None = None) -> Path:
        run_filter = on_devices(filter_problems, self._recipe.processes, on_every_rank=False)
        settings = filter_settings(self._recipe, round_number)
        kept = self._run_stage(folder, run_filter, problems, config=settings, model=model, limit=limit)
        counts = self.counts[folder]
        say(f"  kept {counts['kept']:,} of {counts['candidates']:,} problems")
        return kept

    def _train(self, name: str, objective: Any, settings: Row, start_model: str, data: Path) -> None:
        """Train a model from `start_model`, and add it to `models` under `name`."""
        config = TrainConfig(objective=objective, model=self.models[start_model], data=str(data), **settings)
        train = on_devices(train_model, self._recipe.processes, on_every_rank=True)
        folder = name if name == objective else f"{name}/{objective}"  # codex-s, or round-2/codex-s
        self.models[name] = str(self._run_stage(folder, train, config) / "model")

    def _evaluate_all(self, training_problems: Path) -> list[ScoredSet]:
        plan = self._recipe.evaluation
        wanted_models: set[str] = set(plan.models)
        if "codex-s" in plan.models:
            wanted_models.update(round_counts["model"] for round_counts in self.rounds)
            wanted_models.add("rl")
        models = [name for name in self.models if name in wanted_models]
        if not models:
            return []

        # The main set. Only in `also` do the names chains and heldout stand for sets of the run's own: here they
        # would be files that happen to have those names.
        if plan.chains:
            main_source = CHAINS
            scored_sets = [self._evaluate_unseen_chains("eval", models)]
        else:
            main_source = plan.problems
            scored_sets = [self._evaluate("eval", plan.problems, models)]

        for name, source in folder_names(plan.also).items():
            folder = f"eval-{name}"
            if source == main_source:
                continue
            if source == CHAINS:
                scored_sets.append(self._evaluate_unseen_chains(folder, models))
            elif source != HELDOUT:
                scored_sets.append(self._evaluate(folder, source, models))
            elif self.counts[training_problems.name].get("splits", {}).get(HELDOUT):
                heldout = f"{training_problems}:{HELDOUT}"
                scored_sets.append(self._evaluate(folder, heldout, models, title="held-out projects"))
            else:
                warn("no training problem is held out, so evaluation.also's heldout is not scored. Add projects.")
        return scored_sets

    def _evaluate_unseen_chains(self, folder: str, models: list[str]) -> ScoredSet:
        chains = self._run_stage("heldout-chains", make_chains, config=unseen_chains(self._recipe))
        return self._evaluate(folder, chains, models, title="unseen chains")

    def _evaluate(
        self, folder: str, problems: StrPath, models: list[str], title: str = "", plan: _Plan | None = None
    ) -> ScoredSet:
        """Evaluate each model at each temperature on one set of problems, by default as `evaluation` says."""
        plan = with_sandbox(self._recipe, plan or self._recipe.evaluation)
        settings = EvaluateConfig(**shared_settings(plan, EvaluateConfig))
        problems = choose_problem_form(problems, [self.models[name] for name in models], settings)
        run_evaluation = on_devices(evaluate, self._recipe.processes, on_every_rank=False)
        folders: dict[float, dict[str, Path]] = collections.defaultdict(dict)
        for name in models:
            for temperature in temperatures(plan):
                say(f"  {name} on {title or problems}, at temperature {temperature:g}")
                folders[temperature][name] = self._run_stage(
                    f"{folder}/{name}-t{temperature:g}",
                    run_evaluation,
                    self.models[name],
                    config=dataclasses.replace(settings, temperature=temperature),
                    problems=problems,
                    limit=plan.limit,
                )
        return ScoredSet(title, folders)

    def _run_stage(self, folder: str, stage: Callable[..., Result], *inputs: Any, **options: Any) -> Path:
        """Call a stage with this folder as its output, record its counts, and return the folder's path."""
        result = stage(*inputs, out=self._out / folder, overwrite=self._overwrite, **options)
        self.counts[folder] = result.counts
        if not result.reused:
            self.nothing_ran = False
            self._output.commit()  # the earlier report no longer tells what the folder holds
        return result.out

    def _announce(self, stage_number: int, title: str) -> None:
        stage_count = 7
        if self._recipe.ends_with_codex:
            stage_count = 5 if self._recipe.functions else 4
        elapsed = tqdm.format_interval(time.monotonic() - self._start_time)
        say(f"[{stage_number}/{stage_count}] {title} ({elapsed} elapsed)")


def _save_fresh_model(tokenizer: Path, out: Path, config: FreshModelConfig, *, overwrite: bool) -> Result:
    """Save a model with random weights, so that the untrained model can be scored like any other."""
    inputs = {"tokenizer": pretrained_digest(str(tokenizer))}
    with Output(out, "fresh model", MODEL_FILES, config, inputs, overwrite) as output:
        if output.reused:
            return output.reused
        codec = Codec(load_tokenizer(tokenizer))
        model = fresh_model(config, codec)
        with atomic(out / "model") as partial:
            save_model(model, codec, partial)
        return output.finish({"parameters": model.num_parameters()})
