"""`study temperature`: pass@k against k at each temperature, and the best temperature for each k."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from codexlab.eval.pass_at_k import estimate, paired_difference, pass_at_k, usable_ks
from codexlab.eval.scores import describe_scores, read_scores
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
        temperatures: Those of the runs, in order, for samples that were drawn by another tool.
        k: By default 1, 2, 5, 10 and so on, up to the number of samples.
        overwrite: Replace output that was made from other runs.
    """
    folders = [each for name in as_names(runs) for each in temperature_folders(Path(name)) or [Path(name)]]
    require(
        len(folders) > 1, "This needs two temperatures or more. Run `codexlab evaluate` with --temperature 0.2 0.8."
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
    """From the scores.json of each temperature."""
    first, *others = by_temperature.values()
    for other in others:
        require(
            other["per_problem"].keys() == first["per_problem"].keys(),
            f"The runs were graded on different problems: {first['problems']} of {first['benchmark']} and "
            f"{other['problems']} of {other['benchmark']}.",
        )
    counts = {t: [each["per_problem"][task] for task in first["per_problem"]] for t, each in by_temperature.items()}
    ks = usable_ks(wanted_ks, min(each["samples"] for run in counts.values() for each in run))
    values = {
        t: {k: [pass_at_k(each["samples"], each["passed"], k) for each in counts[t]] for k in ks}
        for t in sorted(counts)
    }
    best = []
    for k in ks:
        winner, second, *_ = sorted(values, key=lambda t: -statistics.fmean(values[t][k]))
        lead = paired_difference(values[second][k], values[winner][k])
        best.append({"k": k, "temperature": winner, "value": statistics.fmean(values[winner][k]), "lead": lead})
    protocols = [each["protocol"] for each in by_temperature.values()]
    differing = [key for key in _MUST_AGREE if any(each.get(key) != protocols[0].get(key) for each in protocols)]
    run = {key: value for key, value in describe_scores(first).items() if key != "temperature"}
    return {
        "run": run | {"samples": sum(each["samples"] for each in by_temperature.values())},
        "curves": [{"temperature": t, "points": [{"k": k, **estimate(values[t][k])} for k in ks]} for t in values],
        "best": best,
        "notes": [f"The runs also differ in {key}, so the temperature is not the only cause." for key in differing],
    }
