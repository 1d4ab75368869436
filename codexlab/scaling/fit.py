"""`scaling fit`: from training runs or a CSV to fit.json and its plot."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from codexlab.io.errors import require
from codexlab.io.files import StrPath, as_names, write_json
from codexlab.io.spreadsheets import positive_number, read_csv
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output, Result
from codexlab.outputs.manifest import finished_outputs
from codexlab.report.scaling import power_law_figure
from codexlab.scaling.power_law import Point, fit_power_law

FIT = "fit.json"
PLOT = "power_law"


def fit_scaling(sources: Sequence[StrPath] | StrPath, out: StrPath, *, overwrite: bool = False) -> Result:
    """Fit held-out loss to a power law of the non-embedding parameters, and plot it beside the paper's.

    With several token budgets, L(N, D) is fitted too. Of runs that share a size and a budget, the best counts.

    Args:
        sources: Folders that hold Codex training runs, or CSV files with the columns parameters, loss and,
            if you have it, tokens.
        out: The folder for fit.json, power_law.svg and power_law.csv.
        overwrite: Replace a fit that was made from other runs.
    """
    paths = [Path(name) for name in as_names(sources)]
    points = [point for path in paths if not path.is_dir() for point in _csv_points(path)]
    points += _run_points([path for path in paths if path.is_dir()])
    inputs = {"points": digest([dataclasses.astuple(point) for point in sorted(points)])}
    with Output(out, "scaling fit", [FIT, f"{PLOT}.svg", f"{PLOT}.csv"], None, inputs, overwrite, paths) as output:
        if output.reused:
            return output.reused
        fit = fit_power_law(points)
        write_json(output.path / FIT, fit)
        power_law_figure(fit).save(output.path, PLOT)
        return output.finish(fit)


def _csv_points(path: Path) -> Iterator[Point]:
    for place, row in read_csv(path, ["parameters", "loss"]):
        tokens = positive_number(row, "tokens", place, is_count=True) if "tokens" in row else 0
        size = positive_number(row, "parameters", place, is_count=True)
        yield Point(size, tokens, positive_number(row, "loss", place, is_count=False))


def _run_points(folders: Sequence[Path]) -> list[Point]:
    best: dict[tuple[int, int], float] = {}
    protocols: dict[str, Path] = {}
    for folder in folders:
        runs = {
            path: run for path, run in finished_outputs(folder).items() if run["counts"].get("objective") == "codex"
        }
        require(runs, f"{folder} holds no finished Codex training runs.")
        for path, run in runs.items():
            counts = run["counts"]
            require(counts["heldout_loss"], f"{path} has no held-out loss. Build its corpus with a held-out split.")
            measured_on = [
                run["inputs"]["data"],
                counts["context_length"],
                run["config"]["validation"]["max_sequences"],
            ]
            protocols.setdefault(digest(measured_on), path)
            key = counts["non_embedding_parameters"], run["config"]["tokens"] or counts["tokens"]
            best[key] = min(counts["heldout_loss"], best.get(key, counts["heldout_loss"]))
    require(
        len(protocols) <= 1,
        f"{' and '.join(map(str, list(protocols.values())[:2]))} differ in data, context_length or "
        "validation.max_sequences, so their losses cannot be compared.",
    )
    return [Point(*key, loss) for key, loss in best.items()]
