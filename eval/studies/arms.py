"""`study arms`: several models on several sets of problems, with paired differences."""

import collections
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from codexlab.eval.grading import EvaluateConfig, evaluate
from codexlab.eval.pass_at_k import estimate, paired_difference, pass_at_k, usable_ks
from codexlab.eval.scores import read_scores
from codexlab.io.errors import require, suggest
from codexlab.io.files import StrPath, as_names, write_json
from codexlab.io.jsonl import Row
from codexlab.io.progress import say
from codexlab.outputs.folder import Output, Result
from codexlab.problems.sets import folder_names, load_problem_set
from codexlab.sampling.asking import in_trained_form
from codexlab.sampling.config import require_one_temperature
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
    """Evaluate the arms of an experiment on the same problems, and give each one's paired gain.

    Args:
        models: Each as for `evaluate`, or as NAME=MODEL. Those with one NAME are repeats, such as seeds, and are
            averaged.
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
    arms = _arms(as_names(models))
    for name in against:
        require(name in arms, f"against names '{name}', which is no arm. {suggest(name, arms)}")
    sets = folder_names(as_names(problems))
    require(arms and sets, "Give at least one model and one set of problems.")
    every_model = [model for repeats in arms.values() for model in repeats]
    sets = {folder: str(in_trained_form(source, every_model, config)) for folder, source in sets.items()}
    for source in sets.values():  # a mistake shows now, and not after hours of sampling
        load_problem_set(source, limit)
    for model in every_model:
        open_model(model, config)
    # Each evaluation guards its own folder; the rest is quick to redo.
    with Output(out, "study arms", [ARMS], config, {}, overwrite=True) as output:
        output.redo()
        compared = []
        for folder, source in sets.items():
            scores = collections.defaultdict(list)
            for name, repeats in arms.items():
                for number, model in enumerate(repeats, start=1):
                    say(f"Evaluating {model} on {source}")
                    place = output.path / "scores" / folder / (name if number == 1 else f"{name}#{number}")
                    evaluate(model, place, config, problems=source, limit=limit, overwrite=overwrite)
                    scores[name].append(read_scores(place))
            compared.append(compare_arms(scores, ks, against or list(arms)[:1]))
        write_json(output.path / ARMS, {"sets": compared})
        return output.finish({"sets": compared})


def _arms(given: Sequence[str]) -> dict[str, list[str]]:
    arms: dict[str, list[str]] = {}
    for each in given:
        if named := re.fullmatch(r"(\w[\w.+-]*)=(.+)", each) if not Path(each).exists() else None:
            arms.setdefault(named[1], []).append(named[2])
        else:
            folder = Path(each).absolute()
            name = folder.parent.name if folder.name == "model" else folder.name
            require(name not in arms, f"Two models are called {name}. Tell them apart as NAME=MODEL.")
            arms[name] = [each]
    return arms


def compare_arms(scores: Mapping[str, Sequence[Row]], ks: Sequence[int], against: Sequence[str]) -> Row:
    """From the scores of each arm's repeats on one set of problems. A problem's value is its mean over the repeats."""
    first = next(iter(scores.values()))[0]
    task_ids = list(first["per_problem"])

    def rates(run: Row, k: int) -> list[float]:
        return [pass_at_k(each["samples"], each["passed"], k) for each in map(run["per_problem"].get, task_ids)]

    def mean_rates(name: str, k: int) -> list[float]:
        return list(map(statistics.fmean, zip(*(rates(run, k) for run in scores[name]), strict=True)))

    def figures(name: str, k: int) -> Row:
        own = mean_rates(name, k)
        return estimate(own) | {
            "repeats": [statistics.fmean(rates(run, k)) for run in scores[name]],
            "over": {other: paired_difference(mean_rates(other, k), own) for other in against if other != name},
        }

    def share(name: str, key: str) -> float:
        return statistics.fmean(run.get(key, 0) / run["samples"] for run in scores[name])

    return {
        **{key: first[key] for key in ("benchmark", "problems", "problems_in_benchmark")},
        **{key: first["protocol"][key] for key in ("n", "temperature")},
        "k": list(ks),
        "against": list(against),
        "arms": {
            name: {
                **{f"pass@{k}": figures(name, k) for k in ks},
                "solved": sum(rate > 0 for rate in mean_rates(name, 1)),
                "empty": share(name, "empty_samples"),
                "cut_off": share(name, "cut_off_samples"),
            }
            for name in scores
        },
    }
