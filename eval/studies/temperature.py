"""`study temperature`: pass@k against k at each temperature, and the best temperature for each k."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from codexlab.eval.pass_at_k import estimate, paired_difference, usable_ks
from codexlab.eval.scores import describe_scores, fewest_samples, pass_at_k_per_problem, read_scores
from codexlab.io.errors import require
from codexlab.io.files import StrPath, as_names, write_json
from codexlab.io.jsonl import Row
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output, Result
from codexlab.sampling.temperatures import temperature_folders
from codexlab.settings.identity import arguments_as_config

TEMPERATURE = "temperature.json"
_MUST_AGREE = ("model", "top_p", "max_new_tokens", "stops", "one_shot", "rule")


def study_temperature(
    runs: Sequence[StrPath] | StrPath,
    out: StrPath,
    *,
    temperatures: tuple[float, ...] = (),
    k: tuple[int, ...] = (),
    overwrite: bool = False,
) -> Result:
    """Give pass@k against k at each temperature, and the best temperature for each k.

    Args:
        runs: One `evaluate` folder with several temperatures, or a graded folder for each.
        out: The folder for temperature.json.
        temperatures: The runs' temperatures, in order, for samples that were drawn by another tool.
        k: The k of each pass@k. By default 1, 2, 5, 10 and so on, up to the number of samples.
        overwrite: Replace output that was made from other runs.
    """
    folders: list[Path] = []
    for name in as_names(runs):
        folders += temperature_folders(Path(name)) or [Path(name)]
    require(
        len(folders) > 1, "This needs two temperatures or more. Run `codexlab evaluate` with --temperature 0.2,0.8."
    )
    require(len(temperatures) in (0, len(folders)), f"temperatures must list {len(folders)}, one for each run.")
    by_temperature: dict[float, Row] = {}
    for index, folder in enumerate(folders):
        scores = read_scores(folder)
        temperature = temperatures[index] if temperatures else scores["protocol"].get("temperature")
        require(temperature is not None, f"{folder} does not say its temperature. Pass --temperatures, one a run.")
        require(temperature not in by_temperature, f"{folder} is the second run at temperature {temperature}.")
        by_temperature[temperature] = scores
    study = temperature_curves(by_temperature, k)
    inputs = {"runs": digest(list(by_temperature.items()))}
    settings = arguments_as_config(study_temperature, k=k)
    with Output(out, "study temperature", [TEMPERATURE], settings, inputs, overwrite, folders) as output:
        if output.reused:
            return output.reused
        write_json(output.path / TEMPERATURE, study)
        return output.finish(study)


def temperature_curves(by_temperature: Mapping[float, Row], wanted_ks: Sequence[int] = ()) -> Row:
    """Return the contents of temperature.json, given the scores.json of each temperature."""
    first, *others = by_temperature.values()
    for other in others:
        require(
            other["per_problem"].keys() == first["per_problem"].keys(),
            f"The runs were graded on different problems: {first['problems']} of {first['benchmark']} and "
            f"{other['problems']} of {other['benchmark']}.",
        )
    task_ids = list(first["per_problem"])
    ks = usable_ks(wanted_ks, min(fewest_samples(scores, task_ids) for scores in by_temperature.values()))

    curves = []
    values_by_k: dict[int, dict[float, list[float]]] = {k: {} for k in ks}  # then by temperature, and by problem
    for temperature in sorted(by_temperature):
        points = []
        for k in ks:
            values = pass_at_k_per_problem(by_temperature[temperature], k, task_ids)
            values_by_k[k][temperature] = values
            points.append({"k": k, **estimate(values)})
        curves.append({"temperature": temperature, "points": points})

    description = describe_scores(first)
    description.pop("temperature", None)
    description["samples"] = sum(scores["samples"] for scores in by_temperature.values())
    notes = []
    for key in _MUST_AGREE:
        if any(other["protocol"].get(key) != first["protocol"].get(key) for other in others):
            notes.append(f"The runs also differ in {key}, so the temperature is not the only cause.")
    best = [{"k": k, **_best_temperature(values_by_k[k])} for k in ks]
    return {"run": description, "curves": curves, "best": best, "notes": notes}


def _best_temperature(values: dict[float, list[float]]) -> Row:
    """Return the temperature with the highest mean of per-problem values, and its paired lead over the second best."""
    best, second, *_ = sorted(values, key=lambda temperature: -statistics.fmean(values[temperature]))
    lead = paired_difference(values[second], values[best])
    return {"temperature": best, "value": statistics.fmean(values[best]), "lead": lead}
