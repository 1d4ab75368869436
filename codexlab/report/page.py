"""`report`: one HTML page that needs no other file, from whatever stages it is given."""

import base64
import collections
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
from codexlab.report.datasets import STAGES, browser_rows
from codexlab.report.figures import Figure
from codexlab.report.outputs import GRADED, Finished, find_finished
from codexlab.report.pass_rates import PASS_RATES_VIEW
from codexlab.report.probes import PROBES
from codexlab.report.scaling import FIT_VIEW
from codexlab.report.scores import scores_section, temperature_studies
from codexlab.report.stages import DATA, training_section
from codexlab.report.studies import STUDIES
from codexlab.report.tables import comparison_table, scale_table
from codexlab.report.views import Part, Section, View

REPORT = "report.html"
FIGURES = "figures"
REPORT_FILES = (REPORT, f"{FIGURES}/[0-9][0-9]*-*.svg", f"{FIGURES}/[0-9][0-9]*-*.csv")
_HERE = Path(__file__).parent
VIEWS = {
    "compare": View(
        "Comparisons", "Codex-S gains 6.5 points of pass@1 over Codex, and 15.1 of pass@100.", comparison_table
    ),
    "study arms": ARMS_VIEW,
    **STUDIES,
    **PROBES,
    "scaling fit": FIT_VIEW,
    "scaling evaluate": PASS_RATES_VIEW,
    **DATA,
}


def write_report(
    folders: Sequence[StrPath] | StrPath, out: StrPath, *, problems: StrPath | None = None, overwrite: bool = False
) -> Result:
    """Make one self-contained page of figures, tables and samples from finished stages.

    Args:
        folders: Output folders, and those inside them; or files of verdicts, such as human-eval's results.
        out: The folder for report.html, and for figures/ with each figure as SVG and CSV.
        problems: What the files of verdicts answer. By default humaneval.
        overwrite: Replace a report that was made from other inputs.
    """
    outputs = find_finished(as_names(folders), problems)
    stages = dict.fromkeys(each.stage for each in outputs)
    require(
        stages.keys() & {*GRADED, "train", *VIEWS},
        f"There is nothing to show of `{'`, `'.join(stages)}`. Samples and docstrings must be graded first.",
    )
    inputs = {"stages": digest([[each.name, each.manifest] for each in outputs])}
    with Output(out, "report", REPORT_FILES, None, inputs, overwrite, [each.path for each in outputs]) as output:
        if output.reused:
            return output.reused
        recipes = [each.counts for each in outputs if each.stage == "run"]
        figures = write_page(outputs, output.path, recipes[0] if len(recipes) == 1 else None, problems)
        return output.finish({"stages": len(outputs), "figures": figures, "page": str(output.path / REPORT)})


def write_page(outputs: Sequence[Finished], folder: Path, summary: Row | None, problems: StrPath | None = None) -> int:
    """`summary` is a recipe's. Return the number of figures."""
    import jinja2

    finding = (summary or {}).get("finding")  # an earlier release's summary has none, and no rounds
    rounds = (summary or {}).get("rounds", [])
    sections = [finding_section(finding)] if finding else []
    sections += [rounds_section(rounds, finding)] if len(rounds) > 1 else []
    sections += [section for section in _sections(outputs) if section.parts]
    sections += [Section("Sizes", "", [Part("", [scale_table(summary["sizes"])])])] if summary else []
    browsable = [each for each in outputs if each.stage in GRADED]
    datasets = [each for each in outputs if each.stage in STAGES]
    scripts = {"browser.js": browsable, "datasets.js": datasets}
    script = "".join((_HERE / name).read_text(encoding="utf-8") for name, shown in scripts.items() if shown)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE), autoescape=True, undefined=jinja2.StrictUndefined
    )
    names: list[str] = []
    with atomic(folder / FIGURES) as figures, atomic_text(folder / REPORT) as page:

        def draw(figure: Figure) -> tuple[str, str]:
            words = re.sub(r"[^a-z0-9]+", "-", figure.title.lower().replace("@", " at "))[:60].strip("-")
            names.append(f"{len(names) + 1:02}-{words}")
            svg = figure.save(figures, names[-1])
            return f"{FIGURES}/{names[-1]}", svg[svg.index("<svg") :]

        figures.mkdir()
        text = environment.get_template("page.html").generate(
            description=summary["description"] if summary else "",
            sentences=finding["sentences"] if finding else [],
            sections=sections,
            draw=draw,
            runs=[each.name for each in browsable],
            browsed=(browser_data(each, problems) for each in browsable),
            datasets=[each.name for each in datasets],
            dataset_rows=(list(browser_rows(each.path)) for each in datasets),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
        page.writelines(text)
    return len(names)


def _sections(outputs: Sequence[Finished]) -> Iterator[Section]:
    graded = [each for each in outputs if each.stage in GRADED]
    yield scores_section(graded)
    results = collections.defaultdict(list)
    for each in outputs:
        results[each.stage].append((each.name, each.counts))
    studied = [counts["curves"] for _, counts in results["study temperature"]]
    results["study temperature"] += [each for each in temperature_studies(graded) if each[1]["curves"] not in studied]
    for view in dict.fromkeys(VIEWS.values()):
        if view is VIEWS["scaling fit"]:
            yield training_section([each for each in outputs if each.stage == "train"])
        shown = [each for stage in VIEWS if VIEWS[stage] is view for each in results[stage]]
        parts = [Part("", view.tables(counts), view.figures(counts), name) for name, counts in shown]
        yield Section(view.title, view.paper, parts)
