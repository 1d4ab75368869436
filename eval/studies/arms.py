"""`study arms`: several models on several sets of problems, with paired differences.

An arm is one condition of an experiment. It has one model, or several repeats such as seeds.
"""

import collections
import itertools
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from codexlab.eval.grading import EvaluateConfig, evaluate
from codexlab.eval.pass_at_k import estimate, paired_difference, usable_ks
from codexlab.eval.scores import pass_at_k_per_problem, read_scores
from codexlab.io.errors import require, suggest
from codexlab.io.files import StrPath, as_names, write_json
from codexlab.io.jsonl import Row
from codexlab.io.progress import say
from codexlab.outputs.folder import Output, Result
from codexlab.problems.sets import folder_names, load_problem_set
from codexlab.sampling.config import require_one_temperature
from codexlab.sampling.defaults import choose_problem_form
from codexlab.sampling.sources import open_model

ARMS = "arms.json"


def study_arms(
    models: Sequence[StrPath] | StrPath,
    out: StrPath,
    config: EvaluateConfig | None = None,
    *,
    problems: tuple[str, ...] = ("humaneval",),
    against: tuple[str, ...] = (),
    limit: int | None = None,
    overwrite: bool = False,
) -> Result:
    """Evaluate the arms of an experiment on the same problems, and give each arm's paired gain.

    Args:
        models: Each as for `evaluate`, or as NAME=MODEL. Models with the same NAME are repeats of one arm, such as
            seeds, and are averaged.
        out: The folder for arms.json, and each evaluation as scores/PROBLEMS/NAME.
        config: How to sample, run and score.
        problems: Benchmarks, files or folders, as for `evaluate`; such as [humaneval, mbpp-function].
        against: The names of the arms that the others are compared with. By default the first.
        limit: Take only this many problems of each set, from the start.
        overwrite: Replace evaluations that were made from other settings or inputs.
    """
    config = config or EvaluateConfig()
    require_one_temperature(config)
    ks = usable_ks(config.k, config.n)
    arms = _parse_arms(as_names(models))
    for name in against:
        require(name in arms, f"against names '{name}', which is no arm. {suggest(name, arms)}")
    sources = folder_names(as_names(problems))
    require(arms and sources, "Give at least one model and one set of problems.")
    baselines = against or list(arms)[:1]
    all_models = list(itertools.chain.from_iterable(arms.values()))
    sources = {name: str(choose_problem_form(source, all_models, config)) for name, source in sources.items()}

    # Open everything first, so that a mistake shows now and not after hours of sampling.
    for source in sources.values():
        load_problem_set(source, limit)
    for model in all_models:
        open_model(model, config)

    # Each evaluation guards its own folder; the rest is quick to redo.
    with Output(out, "study arms", [ARMS], config, {}, overwrite=True) as output:
        output.redo()
        comparisons = []
        for set_name, source in sources.items():
            scores = _evaluate_arms(arms, source, output.path / "scores" / set_name, config, limit, overwrite)
            comparisons.append(compare_arms(scores, ks, baselines))
        write_json(output.path / ARMS, {"sets": comparisons})
        return output.finish({"sets": comparisons})


def _parse_arms(arguments: Sequence[str]) -> dict[str, list[str]]:
    """Return each arm's models, by the arm's name. A model that is not given a name is named after its folder."""
    arms: dict[str, list[str]] = {}
    for argument in arguments:
        path = Path(argument).absolute()
        name_and_model = re.fullmatch(r"(\w[\w.+-]*)=(.+)", argument)
        if name_and_model and not path.exists():
            name, model = name_and_model.groups()
            arms.setdefault(name, []).append(model)
        else:
            name = path.parent.name if path.name == "model" else path.name
            require(name not in arms, f"Two models are called {name}. Tell them apart as NAME=MODEL.")
            arms[name] = [argument]
    return arms


def _evaluate_arms(
    arms: dict[str, list[str]], problems: str, folder: Path, config: EvaluateConfig, limit: int | None, overwrite: bool
) -> dict[str, list[Row]]:
    """Evaluate every model on one set of problems. Return the scores of each arm's repeats."""
    scores = collections.defaultdict(list)
    for name, models in arms.items():
        for number, model in enumerate(models, start=1):
            say(f"Evaluating {model} on {problems}")
            out = folder / (name if number == 1 else f"{name}#{number}")
            evaluate(model, out, config, problems=problems, limit=limit, overwrite=overwrite)
            scores[name].append(read_scores(out))
    return scores


def compare_arms(scores: Mapping[str, Sequence[Row]], ks: Sequence[int], against: Sequence[str]) -> Row:
    """Compare the arms on one set of problems, given the scores.json of each arm's repeats."""
    first_arm, *_ = scores.values()
    first_run = first_arm[0]
    task_ids = list(first_run["per_problem"])
    arms = {}
    for name, repeats in scores.items():
        baselines = {other: scores[other] for other in against if other != name}
        arm: Row = {f"pass@{k}": _pass_at_k_summary(repeats, baselines, k, task_ids) for k in ks}
        arm["solved"] = sum(1 for pass_rate in _mean_over_repeats(repeats, 1, task_ids) if pass_rate > 0)
        arm["empty"] = _share_of_samples(repeats, "empty_samples")
        arm["cut_off"] = _share_of_samples(repeats, "cut_off_samples")
        arms[name] = arm
    return {
        "benchmark": first_run["benchmark"],
        "problems": first_run["problems"],
        "problems_in_benchmark": first_run["problems_in_benchmark"],
        "n": first_run["protocol"]["n"],
        "temperature": first_run["protocol"]["temperature"],
        "k": list(ks),
        "against": list(against),
        "arms": arms,
    }


def _pass_at_k_summary(
    repeats: Sequence[Row], baselines: Mapping[str, Sequence[Row]], k: int, task_ids: list[str]
) -> Row:
    """Return an arm's pass@k, that of each of its repeats, and its paired gain over each baseline."""
    values = _mean_over_repeats(repeats, k, task_ids)
    of_each_repeat = [statistics.fmean(pass_at_k_per_problem(run, k, task_ids)) for run in repeats]
    gains = {}
    for name, baseline in baselines.items():
        gains[name] = paired_difference(_mean_over_repeats(baseline, k, task_ids), values)
    return {**estimate(values), "repeats": of_each_repeat, "over": gains}


def _mean_over_repeats(repeats: Sequence[Row], k: int, task_ids: list[str]) -> list[float]:
    """Return each problem's pass@k, averaged over the repeats."""
    by_repeat = [pass_at_k_per_problem(run, k, task_ids) for run in repeats]
    return [statistics.fmean(values) for values in zip(*by_repeat, strict=True)]


def _share_of_samples(repeats: Sequence[Row], key: str) -> float:
    return statistics.fmean(run.get(key, 0) / run["samples"] for run in repeats)
