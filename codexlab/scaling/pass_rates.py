"""`scaling evaluate`: pass@k against size, as in the paper's Figures 1 and 6, with a sigmoid in log size."""

import collections
import statistics
from collections.abc import Iterator, Mapping, Sequence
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
_FILES = [f"{_NAME}.{kind}" for kind in ("json", "svg", "csv")]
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
        models: Models' folders or names on the Hub, or a ladder's folder, which stands for the runs that its power law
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
    sizes = {model: size for name in as_names(models) for model, size in _sized(name, embeddings)}
    count = len(set(sizes.values()))
    require(count >= 2, f"pass@k against size needs models of at least two sizes, and these have {count}.")
    names = collections.Counter(Path(model).name for model in sizes)
    scores: dict[float, dict[int, list[Row]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    # Each evaluation guards its own folder; the rest is quick to redo.
    with Output(out, "scaling evaluate", _FILES, config, {}, overwrite=True) as output:
        output.redo()
        for model in sorted(sizes, key=sizes.__getitem__):
            name = Path(model).name
            name += f"-{digest(model)[:8]}" if names[name] > 1 else ""
            say(f"Evaluating {model}")
            folder = output.path / "models" / name
            evaluate(model, folder, config, problems=problems, limit=limit, overwrite=overwrite)
            for each in map(read_scores, temperature_folders(folder) or [folder]):
                scores[each["protocol"]["temperature"]][sizes[model]].append(each)
        counts = {
            "benchmark": each["benchmark"],
            "problems": each["problems"],
            "n": config.n,
            "embeddings": embeddings,
            "curves": [
                {"k": k, "temperature": temperature, **_curve(by_size, k)}
                for temperature, by_size in scores.items()
                for k in ks
            ],
        }
        write_json(output.path / _FILES[0], counts)
        pass_rates_figure(counts).save(output.path, _NAME)
        return output.finish(counts)


def _sized(name: str, embeddings: bool) -> Iterator[tuple[str, int]]:
    from codexlab.train.cost import Shape

    folder = Path(name)
    inner = finished_outputs(folder) if folder.is_dir() else {}
    runs = [path for path, manifest in inner.items() if manifest["stage"] == "train"]
    if folder in runs or not runs:
        yield name, Shape.of(weightless_model(name)).size(embeddings)
        return
    trials = read_trials([folder], embeddings).used
    fitted, _ = choose_ladder(sorted(trial.point for trial in trials))
    yield from ((trial.place, int(trial.point.parameters)) for trial in trials if trial.point in fitted)


def _curve(by_size: Mapping[int, Sequence[Row]], k: int) -> Row:
    points = []
    for size, repeats in by_size.items():
        tallies = zip(*(scores["per_problem"].values() for scores in repeats), strict=True)
        rates = [statistics.fmean(pass_at_k(each["samples"], each["passed"], k) for each in task) for task in tallies]
        points.append({"parameters": size, "models": len(repeats), **estimate(rates)})
    return {"points": points, "sigmoid": fit_sigmoid(list(by_size), [point["value"] for point in points])}


def fit_sigmoid(sizes: Sequence[float], rates: Sequence[float]) -> Row | None:
    """ceiling / (1 + (midpoint / N) ** slope). The ceiling is 1 unless there are enough sizes to fit it."""
    from scipy.optimize import least_squares
    from scipy.special import expit

    if len(sizes) < 3 or sum(rate > 0 for rate in rates) < 2 or len(set(rates)) < 2:
        return None
    logs = np.log(sizes)

    def predict(values: Floats) -> Floats:
        slope, middle, ceiling = [*values, 1][:3]
        return np.asarray(ceiling * expit(slope * (logs - middle)))

    free = 3 if len(sizes) >= _SIZES_FOR_A_CEILING else 2
    bounds = ([-20, -200, 0][:free], [20, 200, 1][:free])
    starts = ([slope, middle, 0.99][:free] for slope in (0.3, 2) for middle in (logs.mean(), logs.max() + 2))
    fits = (least_squares(lambda values: predict(values) - rates, start, bounds=bounds) for start in starts)
    best = min(fits, key=lambda fit: fit.cost).x
    slope, middle, ceiling = [*best.tolist(), 1.0][:3]
    r2 = r_squared(np.array(rates), predict(best))
    return {"slope": slope, "midpoint": bounded_exp(middle), "ceiling": ceiling, "r2": r2}
