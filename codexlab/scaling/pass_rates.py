"""`scaling evaluate`: pass@k against size, as in the paper's Figures 1 and 6, with a sigmoid in log size."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from codexlab.eval.grading import EvaluateConfig, evaluate
from codexlab.eval.pass_at_k import estimate, pass_at_k, usable_ks
from codexlab.eval.scores import read_scores
from codexlab.io.errors import require
from codexlab.io.files import StrPath, as_names, write_json
from codexlab.io.jsonl import Row
from codexlab.io.progress import say
from codexlab.models.loading import weightless_model
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output, Result
from codexlab.outputs.manifest import finished_outputs
from codexlab.report.pass_rates import pass_rates_figure
from codexlab.sampling.temperatures import temperature_folders
from codexlab.scaling.power_law import choose_ladder
from codexlab.scaling.reading import read_trials
from codexlab.scaling.regression import Floats, bounded_exp, r_squared

_NAME = "pass_at_k"
_FILES = [f"{_NAME}.json", f"{_NAME}.svg", f"{_NAME}.pdf", f"{_NAME}.csv"]
_SIZES_FOR_A_CEILING = 5


def evaluate_scaling(
    models: Sequence[StrPath] | StrPath,
    out: StrPath,
    config: EvaluateConfig | None = None,
    *,
    problems: StrPath = "humaneval",
    limit: int | None = None,
    embeddings: bool = False,
    overwrite: bool = False,
) -> Result:
    """Evaluate models of several sizes, and fit pass@k to a sigmoid in log size.

    Models of one size are averaged, as repeats. Each temperature gets curves of its own.

    Args:
        models: Models' folders or names on the Hub, or a sweep's folder, which stands for the runs that its power law
            is fitted on.
        out: The folder for pass_at_k.json, its plot, and each model's evaluation under models/.
        config: How to sample, run and score.
        problems: A benchmark, a file or a folder, as for `evaluate`.
        limit: Take only this many problems, from the start.
        embeddings: Count the embeddings among the parameters.
        overwrite: Replace evaluations that were made from other settings or inputs.
    """
    config = config or EvaluateConfig()
    ks = usable_ks(config.k, config.n)
    sizes: dict[str, int] = {}
    for name in as_names(models):
        sizes |= _model_sizes(name, embeddings)
    size_count = len(set(sizes.values()))
    require(size_count >= 2, f"pass@k against size needs models of at least two sizes, and these have {size_count}.")

    # Each evaluation guards its own folder, and the rest is quick to redo, so this folder is never refused.
    with Output(out, "scaling evaluate", _FILES, config, {}, overwrite=True) as output:
        output.redo()
        by_temperature: dict[float, dict[int, list[Row]]] = {}  # and then by size, the scores of each model
        for model in sorted(sizes, key=lambda model: sizes[model]):
            say(f"Evaluating {model}")
            folder = output.path / "models" / _folder_name(model, sizes)
            evaluate(model, folder, config, problems=problems, limit=limit, overwrite=overwrite)
            for evaluation in temperature_folders(folder) or [folder]:
                scores = read_scores(evaluation)
                by_size = by_temperature.setdefault(scores["protocol"]["temperature"], {})
                by_size.setdefault(sizes[model], []).append(scores)

        curves = []
        for temperature, by_size in by_temperature.items():
            for k in ks:
                curves.append({"k": k, "temperature": temperature, **_pass_at_k_by_size(by_size, k)})
        counts = {
            "benchmark": scores["benchmark"],  # every model has the same
            "problems": scores["problems"],
            "n": config.n,
            "embeddings": embeddings,
            "curves": curves,
        }
        write_json(output.path / f"{_NAME}.json", counts)
        pass_rates_figure(counts).save_for_print(output.path, _NAME)
        return output.finish(counts)


def _model_sizes(name: str, embeddings: bool) -> dict[str, int]:
    """Return the size of the named model or, for a ladder's folder, of each run that its power law is fitted on."""
    from codexlab.train.cost import Shape

    folder = Path(name)
    outputs = finished_outputs(folder) if folder.is_dir() else {}
    training_runs = [path for path, manifest in outputs.items() if manifest["stage"] == "train"]
    is_one_model = not training_runs or folder in training_runs
    if is_one_model:
        return {name: Shape.of(weightless_model(name)).size(embeddings)}

    trials = read_trials([folder], embeddings).used
    ladder = choose_ladder(sorted(trial.point for trial in trials))
    return {trial.place: int(trial.point.parameters) for trial in trials if trial.point in ladder.points}


def _folder_name(model: str, all_models: Iterable[str]) -> str:
    """Name an evaluation after its model's folder, with a digest if another model's folder has that name too."""
    name = Path(model).name
    namesakes = [other for other in all_models if Path(other).name == name]
    if len(namesakes) > 1:
        return f"{name}-{digest(model)[:8]}"
    return name


def _pass_at_k_by_size(scores_by_size: Mapping[int, Sequence[Row]], k: int) -> Row:
    points = []
    for size, models in scores_by_size.items():
        # Each problem's pass@k is averaged over the models of this size.
        tallies_by_model = [scores["per_problem"].values() for scores in models]
        per_problem = []
        for tallies in zip(*tallies_by_model, strict=True):
            per_problem.append(statistics.fmean(pass_at_k(tally["samples"], tally["passed"], k) for tally in tallies))
        points.append({"parameters": size, "models": len(models), **estimate(per_problem)})
    pass_rates = [point["value"] for point in points]
    return {"points": points, "sigmoid": fit_sigmoid(list(scores_by_size), pass_rates)}


def fit_sigmoid(sizes: Sequence[float], pass_rates: Sequence[float]) -> Row | None:
    """Fit ceiling / (1 + (midpoint / N) ** slope). The ceiling is 1 unless there are enough sizes to fit it."""
    from scipy.optimize import least_squares
    from scipy.special import expit

    passing_sizes = [pass_rate for pass_rate in pass_rates if pass_rate > 0]
    if len(sizes) < 3 or len(passing_sizes) < 2 or len(set(pass_rates)) < 2:
        return None
    log_sizes = np.log(sizes)
    fits_ceiling = len(sizes) >= _SIZES_FOR_A_CEILING

    # The values are the slope, the log of the midpoint and, if it is fitted, the ceiling.
    def predict(values: Floats) -> Floats:
        ceiling = values[2] if fits_ceiling else 1
        return np.asarray(ceiling * expit(values[0] * (log_sizes - values[1])))

    value_count = 3 if fits_ceiling else 2
    bounds = ([-20, -200, 0][:value_count], [20, 200, 1][:value_count])
    fits = []
    for slope in (0.3, 2):
        for log_midpoint in (log_sizes.mean(), log_sizes.max() + 2):
            start = [slope, log_midpoint, 0.99][:value_count]
            fits.append(least_squares(lambda values: predict(values) - pass_rates, start, bounds=bounds))
    best = min(fits, key=lambda fit: fit.cost).x
    return {
        "slope": float(best[0]),
        "midpoint": bounded_exp(float(best[1])),
        "ceiling": float(best[2]) if fits_ceiling else 1.0,
        "r2": r_squared(np.array(pass_rates), predict(best)),
    }
