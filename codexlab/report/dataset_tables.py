"""A dataset's tables, for the terminal and the page: by reason, by step, by project, and of quality."""

import itertools

from codexlab.io.errors import printable
from codexlab.io.jsonl import Row
from codexlab.problems.quality import QUALITY, quality_rows
from codexlab.report.outcomes import CALL_TESTS, DROP, KEPT, PROJECT_TESTS, STANDALONE
from codexlab.report.reasons import explain
from codexlab.report.tables import Table

NO_PROJECT = "(no project)"
KIND_NAMES = {STANDALONE: "standalone", CALL_TESTS: "call tests", PROJECT_TESTS: "own tests"}
_TESTED_COLUMNS = {"tested": "tested", "tested_kept": "of those kept"}
_COMMONEST_REASONS = 3
_TEXT_WIDTH = 72


def dataset_tables(counts: Row, max_projects: int) -> list[Table]:
    """Return the tables. Those of all the steps together need the counts from `with_totals`."""
    tables = [_reasons_table(counts)]
    if len(counts.get("funnel", ())) > 1:
        tables.append(_steps_table(counts["funnel"]))
    if any(project["source"] for project in counts.get("projects", ())):
        tables.append(_projects_table(counts, max_projects))
    if "quality" in counts:
        tables.append(Table(["quality", "measured"], quality_rows(counts["quality"]), [QUALITY]))
    return tables


def _reasons_table(counts: Row) -> Table:
    funnel: Row = counts.get("overall", counts)
    header = ["", "functions" if "own" in counts or "quality" in counts else "problems"]
    own: Row = counts.get("own", funnel)
    has_libraries = own["candidates"] != funnel["candidates"]
    if has_libraries:
        header = ["", "the projects' own", "of libraries"]

    def row(label: str, total: int, own_count: int, explanation: str = "") -> list[str]:
        numbers = [own_count, total - own_count] if has_libraries else [total]
        return [label, *(f"{number:,}" for number in numbers), explanation]

    rows = [row("considered", funnel["candidates"], own["candidates"]), row("kept", funnel["kept"], own["kept"])]
    has_hints = not _has_only_exercises(counts)
    for reason, total in funnel["dropped"].items():
        explanation = explain(reason, has_hints)
        rows.append(row(f"dropped: {printable(reason)}", total, own["dropped"].get(reason, 0), explanation))
    why = "why, and what would keep it" if has_hints else "why"
    header.append(why if funnel["dropped"] else "")
    return Table(header, rows, overall_notes(funnel), max_width=_TEXT_WIDTH)


def _has_only_exercises(counts: Row) -> bool:
    """The hints are about changing a function's source, which an exercise does not have."""
    return [step["stage"] for step in counts.get("funnel", ())] == ["problems synthesize"]


def overall_notes(overall: Row) -> list[str]:
    notes = []
    if overall.get("repeated"):
        notes.append(
            f"Further drops, of functions that came in more than once and are counted once: {overall['repeated']:,}."
        )
    if overall.get("unlisted"):
        notes.append(
            f"Drops that are only counted, with no name or project: {overall['unlisted']:,}. "
            "To list them, merge or filter their folders again."
        )
    return notes


def step_name(step: Row) -> str:
    """Return the step's command, and the name of its folder unless that is the dataset's own."""
    return printable(f"{step['stage']} ({step['folder']})" if "folder" in step else step["stage"])


def _steps_table(steps: list[Row]) -> Table:
    rows = []
    for step in steps:
        numbers = [step["candidates"], step["kept"], step["candidates"] - step["kept"]]
        rows.append([step_name(step), *(f"{number:,}" for number in numbers), _commonest(step["dropped"])])
    return Table(["step", "considered", "kept", "dropped", "commonest reasons"], rows, is_sortable=True)


def _commonest(dropped: dict[str, int]) -> str:
    """The reasons are stored with the commonest first."""
    first = itertools.islice(dropped.items(), _COMMONEST_REASONS)
    return printable(", ".join(f"{reason} {count:,}" for reason, count in first))


def _projects_table(counts: Row, max_projects: int) -> Table:
    """A column that no project has a value for is left out."""
    projects = counts["projects"]
    has_kinds = any(project[KEPT].keys() - {STANDALONE} for project in projects)
    has_tested = any(project.get("tested") for project in projects)
    has_environments = any(project.get("environment") for project in projects)

    rows = []
    for project in projects[:max_projects]:
        cells = {
            "project": printable(project["source"]) or NO_PROJECT,
            "considered": f"{project['candidates']:,}",
            "kept": f"{sum(project[KEPT].values()):,}",
        }
        if has_kinds:
            cells |= {name: f"{project[KEPT].get(kind, 0):,}" for kind, name in KIND_NAMES.items()}
        if has_tested:
            for key, name in _TESTED_COLUMNS.items():
                cells[name] = "-" if project.get(key) is None else f"{project[key]:,}"
        cells["commonest reasons"] = _commonest(project[DROP]) if project["candidates"] else "no function was found"
        if has_environments:
            cells["environment"] = printable(str(project.get("environment") or ""))
        rows.append(cells)

    notes = []
    if has_kinds:
        notes.append("Problems with call tests, or with their project's own tests, run inside their project.")
    if has_tested:
        notes.append("Tested: the documented functions that the project's tests reach, and how many tracing kept.")
    if len(projects) > max_projects:
        notes.append(
            f"These are the {max_projects:,} projects with the most problems, of {len(projects):,}. "
            "`codexlab problems show DIR --json` has them all."
        )
    return Table(list(rows[0]), [list(cells.values()) for cells in rows], notes, is_sortable=True)
