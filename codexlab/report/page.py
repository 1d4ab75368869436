"""`report`: one HTML page that needs no other file, from whatever stages it is given."""

import base64
import collections
import dataclasses
import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from codexlab.io.errors import require
from codexlab.io.files import StrPath, as_names, atomic, atomic_text
from codexlab.io.jsonl import Row
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.folder import Output, Result
from codexlab.report.arms import ARMS_VIEW, finding_section, rounds_section
from codexlab.report.browser import browser_data
from codexlab.report.dataset_browser import dataset_data
from codexlab.report.datasets import DATASET_STAGES
from codexlab.report.figures import Figure
from codexlab.report.outcomes import with_totals
from codexlab.report.outputs import GRADED_STAGES, FinishedOutput, find_finished
from codexlab.report.pass_rates import PASS_RATES_VIEW
from codexlab.report.probes import PROBE_VIEWS
from codexlab.report.rl import rl_section
from codexlab.report.scaling import FIT_VIEW
from codexlab.report.scores import scores_section, temperature_studies
from codexlab.report.stages import DATA_VIEWS, training_section
from codexlab.report.studies import STUDY_VIEWS
from codexlab.report.tables import comparison_table, sizes_table
from codexlab.report.views import Part, Section, View

REPORT = "report.html"
FIGURES = "figures"
REPORT_FILES = (REPORT, f"{FIGURES}/[0-9][0-9]*-*.svg", f"{FIGURES}/[0-9][0-9]*-*.csv")
_HERE = Path(__file__).parent
# The view of each stage, in the order of the page's sections. Scores and training have sections of their own.
VIEWS = {
    "compare": View(
        "Comparisons", "Codex-S gains 6.5 points of pass@1 over Codex, and 15.1 of pass@100.", comparison_table
    ),
    "study arms": ARMS_VIEW,
    **STUDY_VIEWS,
    **PROBE_VIEWS,
    "scaling fit": FIT_VIEW,
    "scaling evaluate": PASS_RATES_VIEW,
    **DATA_VIEWS,
}


def write_report(
    folders: Sequence[StrPath] | StrPath, out: StrPath, *, problems: StrPath | None = None, overwrite: bool = False
) -> Result:
    """Make one self-contained page of figures, tables and samples from finished stages.

    Args:
        folders: Output folders, with the outputs inside them; or files of verdicts, such as human-eval's results.
        out: The folder for report.html, and for figures/ with each figure as SVG and CSV.
        problems: The problems that the files of verdicts are for. By default humaneval.
        overwrite: Replace a report that was made from other inputs.
    """
    outputs = find_finished(as_names(folders), problems)
    stages = dict.fromkeys(finished.stage for finished in outputs)
    require(
        stages.keys() & {*GRADED_STAGES, "train", *VIEWS},
        f"There is nothing to show of `{'`, `'.join(stages)}`. Samples and docstrings must be graded first.",
    )
    inputs = {"stages": digest([[finished.name, finished.manifest] for finished in outputs])}
    input_paths = [finished.path for finished in outputs]
    with Output(out, "report", REPORT_FILES, None, inputs, overwrite, input_paths) as output:
        if output.reused:
            return output.reused
        # The page opens with a recipe's finding only if there is exactly one recipe.
        recipes = _of_stages(outputs, ["run"])
        summary = recipes[0].counts if len(recipes) == 1 else None
        figures = write_page(outputs, output.path, summary, problems)
        return output.finish({"stages": len(outputs), "figures": figures, "page": str(output.path / REPORT)})


def write_page(
    outputs: Sequence[FinishedOutput], folder: Path, summary: Row | None, problems: StrPath | None = None
) -> int:
    """Write report.html and figures/, with a recipe's summary if one is given. Return the number of figures."""
    import jinja2

    summary = summary or {}
    outputs = [_with_dataset_totals(finished) for finished in outputs]
    sections = _all_sections(outputs, summary)
    finding = summary.get("finding")

    # The two browsers, of samples and of problems. The page's policy lets only the script with this hash run.
    graded = _of_stages(outputs, GRADED_STAGES)
    datasets = _of_stages(outputs, DATASET_STAGES)
    script = ""
    if graded:
        script += (_HERE / "browser.js").read_text(encoding="utf-8")
    if datasets:
        script += (_HERE / "datasets.js").read_text(encoding="utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    with atomic(folder / FIGURES) as figures_folder, atomic_text(folder / REPORT) as page:
        figures_folder.mkdir()
        figure_writer = _FigureWriter(figures_folder)
        # The page is streamed, and the browsers' data are generators, so only one run is in memory at a time.
        pieces = environment.get_template("page.html").generate(
            description=summary.get("description", ""),
            sentences=[*(finding["sentences"] if finding else []), *summary.get("notes", [])],
            sections=sections,
            draw=figure_writer.save,
            runs=[run.name for run in graded],
            browsed=(browser_data(run, problems) for run in graded),
            datasets=[dataset.name for dataset in datasets],
            dataset_data=(dataset_data(dataset.path, dataset.counts, len(datasets)) for dataset in datasets),
            script=script,
            script_hash=script_hash,
        )
        page.writelines(pieces)
    return figure_writer.count


def _with_dataset_totals(finished: FinishedOutput) -> FinishedOutput:
    if finished.stage not in DATASET_STAGES:
        return finished
    counts = with_totals(finished.path, finished.stage, finished.counts)
    return dataclasses.replace(finished, manifest=finished.manifest | {"counts": counts})


class _FigureWriter:
    """Saves figures as the template reaches them, so that their files are numbered in the page's order."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.count = 0

    def save(self, figure: Figure) -> tuple[str, str]:
        """Return the figure's path without a suffix, and its `<svg>` element."""
        self.count += 1
        title = figure.title.lower().replace("@", " at ")
        slug = re.sub(r"[^a-z0-9]+", "-", title)[:60].strip("-")
        name = f"{self.count:02}-{slug}"
        svg = figure.save(self._folder, name)
        return f"{FIGURES}/{name}", svg[svg.index("<svg") :]


def _of_stages(outputs: Sequence[FinishedOutput], stages: Sequence[str]) -> list[FinishedOutput]:
    return [finished for finished in outputs if finished.stage in stages]


def _all_sections(outputs: Sequence[FinishedOutput], summary: Row) -> list[Section]:
    # An earlier release's summary has no finding and no rounds.
    finding = summary.get("finding")
    rounds = summary.get("rounds", [])
    sections = []
    if finding:
        sections.append(finding_section(finding))
    if len(rounds) > 1:
        sections.append(rounds_section(rounds, finding))
    sections += [section for section in _stage_sections(outputs) if section.parts]
    if summary:
        sections.append(Section("Sizes", [Part(tables=[sizes_table(summary["sizes"])])]))
    return sections


def _stage_sections(outputs: Sequence[FinishedOutput]) -> Iterator[Section]:
    """Yield a section for every kind of stage. It has no parts if no output is of that kind."""
    graded = _of_stages(outputs, GRADED_STAGES)
    yield scores_section(graded)

    results_by_stage = collections.defaultdict(list)
    for finished in outputs:
        results_by_stage[finished.stage].append((finished.name, finished.counts))

    # Runs that differ only in temperature get a study of it, unless the same study is among the outputs.
    studied_curves = [counts["curves"] for _, counts in results_by_stage["study temperature"]]
    for name, study in temperature_studies(graded):
        if study["curves"] not in studied_curves:
            results_by_stage["study temperature"].append((name, study))

    # Stages that share a view share its section.
    parts_by_view: dict[View, list[Part]] = {view: [] for view in VIEWS.values()}
    for stage, view in VIEWS.items():
        for name, counts in results_by_stage[stage]:
            parts_by_view[view].append(Part(tables=view.tables(counts), figures=view.figures(counts), source=name))
    for view, parts in parts_by_view.items():
        if view is FIT_VIEW:  # the training runs come just before the law that is fitted to them
            runs = _of_stages(outputs, ["train"])
            yield training_section([run for run in runs if run.counts["objective"] != "rl"])
            yield rl_section([run for run in runs if run.counts["objective"] == "rl"])
        yield Section(view.title, parts, view.paper)
