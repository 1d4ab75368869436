"""A stage's problems as a dataset too: a Parquet file for each split, and a card that `datasets` reads."""

import collections
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from codexlab.io.files import atomic, atomic_text
from codexlab.io.jsonl import Row, read_jsonl, to_line
from codexlab.io.markdown import code, table
from codexlab.outputs.fingerprints import digest, file_digest
from codexlab.outputs.manifest import read_manifest
from codexlab.problems.archives import ARCHIVES, ENVIRONMENTS, SPLITS, note_archive, write_archives
from codexlab.problems.candidate import Dropped
from codexlab.problems.history import HISTORY_FILES, write_history
from codexlab.problems.problem import HELDOUT, SYNTHESIZED, TRAIN, Problem, problem_from_row
from codexlab.problems.quality import QUALITY, Quality, quality_rows
from codexlab.problems.sets import DROPPED, PROBLEMS

CARD = "README.md"
SPLIT_FILES = (f"{SPLITS}/{TRAIN}.parquet", f"{SPLITS}/{HELDOUT}.parquet")
PROBLEM_FILES = (PROBLEMS, DROPPED, ARCHIVES)
DATASET_FILES = (*PROBLEM_FILES, *SPLIT_FILES, CARD, *HISTORY_FILES)
_ROWS_AT_ONCE = 128
_MOST_SOURCES = 200
LIMITS = """\
Each problem is under its source's licence, as that project or dataset states it; check them before you share this.
Tests show what the reference does on a few inputs, not that it is right, or that the docstring says enough.
The solutions are other people's code: run them, and models' answers, only in a sandbox."""


@dataclasses.dataclass(frozen=True)
class Provenance:
    """Where a dataset's candidates came from, for its counts and its card.

    Attributes:
        stage: The command that writes the dataset.
        screened_against: The benchmarks whose problems it has left out.
        inputs: The files that the candidates were read from. Those of a stage bring its funnel and its drops along.
        own_sources: The sources that are the user's projects. Any others are libraries that those call.
        test_sets: The test splits that the candidates were knowingly taken from.
        tested_against: For exercises that a model wrote, the benchmarks on whose tests their solutions were run.
    """

    stage: str
    screened_against: Sequence[str] = ()
    inputs: Sequence[Path] = ()
    own_sources: Collection[str] = ()
    test_sets: Collection[str] = ()
    tested_against: Sequence[str] = ()

    def inherited(self, key: str) -> list[Any]:
        """Return the earlier stages' lists under this key, one after the other."""
        values = []
        for counts in filter(None, map(made_with, self.inputs)):
            values += counts.get(key, [])
        return values


class _Tally:
    """Counts the candidates as they pass, since they may not fit in memory."""

    def __init__(self, own_sources: Collection[str]) -> None:
        self._own_sources = own_sources
        self.own_kept = 0
        self.own_dropped: collections.Counter[str] = collections.Counter()
        self.splits: collections.Counter[str] = collections.Counter()
        self.origins: collections.Counter[tuple[str, str]] = collections.Counter()
        self.projects: dict[str, set[str]] = {TRAIN: set(), HELDOUT: set()}
        self.quality = Quality()
        self.from_factory = 0
        self.written_by: collections.Counter[str] = collections.Counter()  # the exercises of each model
        self.in_project = 0
        self.with_project_tests = 0

    def count(self, candidate: Problem | Dropped) -> Problem | Dropped:
        is_own = candidate.source in self._own_sources
        if isinstance(candidate, Dropped):
            if is_own:
                self.own_dropped[candidate.reason] += 1
            return candidate
        if is_own:
            self.own_kept += 1
        split = candidate.split or TRAIN
        self.splits[split] += 1
        self.projects[split].add(candidate.project)
        self.origins[origin_of(candidate)] += 1
        self.quality.add(candidate)
        self.from_factory += bool(candidate.origin)
        if candidate.origin == SYNTHESIZED:
            self.written_by[candidate.source] += 1
        self.in_project += bool(candidate.environment)
        self.with_project_tests += bool(candidate.project_tests)
        return candidate


def write_dataset(folder: Path, candidates: Iterable[Problem | Dropped], provenance: Provenance) -> Row:
    """Write problems.jsonl, dropped.jsonl, the Parquet files and the card, and return the counts."""
    tally = _Tally(provenance.own_sources)
    counts = write_problems(folder, map(tally.count, candidates))
    if provenance.own_sources:
        counts["own"] = {
            "candidates": tally.own_kept + tally.own_dropped.total(),
            "kept": tally.own_kept,
            "dropped": dict(tally.own_dropped.most_common()),
        }
    counts |= {
        "splits": {name: tally.splits[name] for name in (TRAIN, HELDOUT) if tally.splits[name]},
        "sources": len(tally.origins),
        "screened_against": _unique([*provenance.screened_against, *provenance.inherited("screened_against")]),
        "funnel": [*write_history(folder, provenance.stage, provenance.inputs), {"stage": provenance.stage, **counts}],
        **tally.quality.counts(),
    }
    if tally.in_project:
        counts["in_project"] = {"problems": tally.in_project, "with_project_tests": tally.with_project_tests}
    if tally.written_by:
        counts["written_by"] = dict(tally.written_by.most_common())
        counts["tested_against"] = list(provenance.tested_against) or _tested_against_by_all(provenance.inputs)
    if divided := tally.projects[TRAIN] & tally.projects[HELDOUT]:
        counts["projects_in_both_splits"] = len(divided)
    if test_sets := _unique([*provenance.test_sets, *provenance.inherited("test_sets")]):
        counts["test_sets"] = test_sets

    with atomic(folder / SPLITS) as partial:
        partial.mkdir()
        for split in counts["splits"] or [TRAIN]:
            _write_parquet(partial / f"{split}.parquet", _read_split(folder, split), tally.from_factory > 0)
    with atomic_text(folder / CARD) as card:
        card.write(_card(folder, counts, tally.origins))
    return counts


def _tested_against_by_all(inputs: Sequence[Path]) -> list[str]:
    """Return the benchmarks that every input's exercises were run on. A bare file does not say."""
    lists = []
    for counts in map(made_with, inputs):
        if counts is None or "written_by" in counts:
            lists.append(counts["tested_against"] if counts else [])
    return [name for name in _unique(list(itertools.chain(*lists))) if all(name in names for names in lists)]


def _unique(names: list[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _read_split(folder: Path, split: str) -> Iterator[Problem]:
    for place, row in read_jsonl(folder / PROBLEMS):
        problem = problem_from_row(row, place)
        if (problem.split or TRAIN) == split:
            yield problem


def origin_of(problem: Problem) -> tuple[str, str]:
    """Return the problem's project or web site, and its licence."""
    source = problem.source
    if source.startswith(("http://", "https://")):
        source = source.split("/")[2]
    return source, problem.license


def made_with(problems: Path) -> Row | None:
    """Return the counts of the stage that wrote this file, if one did."""
    manifest = read_manifest(problems.parent) if problems.name == PROBLEMS else None
    return manifest["counts"] if manifest else None


def _write_parquet(path: Path, problems: Iterator[Problem], is_from_factory: bool) -> None:
    import pyarrow
    import pyarrow.parquet as parquet

    text = pyarrow.string()
    texts = pyarrow.list_(text)
    cases = pyarrow.list_(pyarrow.struct({"input": text, "output": text}))
    other_types = {"stops": texts, "requires": texts, "project_tests": texts, "cases": cases, "examples": cases}
    other_types |= dict.fromkeys(["time_factor", "coverage", "mutation_score"], pyarrow.float64())
    other_types |= dict.fromkeys(["mutants", "added_examples"], pyarrow.int64())

    columns = [field.name for field in dataclasses.fields(Problem) if field.name != "archive"]
    if not is_from_factory:  # only traced and mined problems have the columns from `origin` on
        columns = columns[: columns.index("origin")]
    schema = pyarrow.schema({name: other_types.get(name, text) for name in columns})
    with parquet.ParquetWriter(path, schema, compression="zstd") as writer:
        while batch := list(itertools.islice(problems, _ROWS_AT_ONCE)):
            rows = [storable(dataclasses.asdict(problem)) for problem in batch]
            writer.write_table(pyarrow.Table.from_pylist(rows, schema))


def storable(value: object) -> object:
    """Return the value with lone surrogates escaped, since Parquet holds only valid Unicode."""
    if isinstance(value, dict):
        return {key: storable(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return list(map(storable, value))
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return value


def card_header(folder: Path, splits: Collection[str]) -> str:
    """`datasets` caches by a folder's last name and this header. Without the digest it would give another's rows."""
    paths = {name: f"{SPLITS}/{name}.parquet" for name in splits}
    content = digest([file_digest(folder / path) for path in paths.values()])[:16]
    files = "".join(f"  - {{split: {name}, path: {path}}}\n" for name, path in paths.items())
    config = f"- config_name: default\n  description: content {content}\n  data_files:\n{files}"
    return f"---\nlicense: other\ntags: [code]\nconfigs:\n{config}---"


def test_sets_warning(names: Sequence[str]) -> list[str]:
    if not names:
        return []
    listed = ", ".join(map(code, names))
    return [f"**It holds test problems of {listed}. Do not score a model on what it was trained on.**"]


def sources_sections(sources: collections.Counter[tuple[str, str]]) -> list[str]:
    licences: collections.Counter[str] = collections.Counter()
    for (_, licence), count in sources.items():
        licences[licence or "unknown"] += count
    largest = []
    for (source, licence), count in sources.most_common(_MOST_SOURCES):
        largest.append([code(source), code(licence or "unknown"), f"{count:,}"])
    return [
        "## Licences",
        table(["licence", "problems"], [[code(name), f"{count:,}"] for name, count in licences.most_common()]),
        f"## Sources, the {_MOST_SOURCES} largest" if len(sources) > _MOST_SOURCES else "## Sources",
        table(["source", "licence", "problems"], largest),
    ]


def _in_project_section(folder: Path, counts: Row) -> list[str]:
    if "in_project" not in counts:
        return []
    in_project = counts["in_project"]
    lines = [
        f"{in_project['problems']:,} of the problems run inside their project: those with an `environment`. Their "
        "prompts do not run alone, so only codexlab can grade them, and HumanEval's own grader cannot."
    ]
    if in_project["with_project_tests"]:
        lines.append(
            f"{in_project['with_project_tests']:,} of those are graded by the project's own tests, which share a "
            "process with the sample. A sample could rig them."
        )
    if any(folder.glob(ARCHIVES)):
        lines.append(f"**`{ENVIRONMENTS}/` holds the projects' source. Whoever gets this folder gets that source.**")
    else:
        lines.append(f"This folder lacks `{ENVIRONMENTS}/`, the projects' source, which grading them needs.")
    return ["## Problems that run inside their project", " ".join(lines)]


def _exercises_section(counts: Row) -> list[str]:
    if "written_by" not in counts:
        return []
    authors = ", ".join(f"{count:,} by {code(model)}" for model, count in counts["written_by"].items())
    text = (
        f"**A model wrote these exercises and their solutions**: {authors}. Most of the solutions that were sampled "
        "for an exercise gave the same answers, which its tests hold. They may all be wrong in the same way."
    )
    if tested := ", ".join(map(code, counts["tested_against"])):
        text += f" An exercise was dropped if its solution passed the tests of a problem of {tested}."
    return ["## Exercises that a model wrote", text]


def _card(folder: Path, counts: Row, sources: collections.Counter[tuple[str, str]]) -> str:
    funnel = []
    for step in counts["funnel"]:
        funnel.append([f"{code(step['stage'])}: candidates", f"{step['candidates']:,}"])
        funnel += [[f"dropped: {code(reason)}", f"{count:,}"] for reason, count in step["dropped"].items()]
        funnel.append(["**kept**", f"**{step['kept']:,}**"])
        if own := step.get("own"):
            funnel.append(["of the projects' own code, kept", f"{own['kept']:,} of {own['candidates']:,}"])
    quality = []
    if "quality" in counts:
        quality = ["## Quality", table(["", "measured"], quality_rows(counts["quality"])), QUALITY]
    screened = ", ".join(map(code, counts["screened_against"])) or "no benchmark"
    split_by = "No project is in both splits; a contest problem or an exercise counts as a project of its own."
    if divided := counts.get("projects_in_both_splits"):
        split_by = f"{divided:,} of its projects are in both splits, since their corpus was split by file."
    sections = [
        card_header(folder, counts["splits"] or [TRAIN]),
        "# Python problems with tests",
        f"{counts['kept']:,} problems in HumanEval's form, made by codexlab and screened against {screened}.",
        split_by,
        *test_sets_warning(counts.get("test_sets", [])),
        table(["split", "problems"], [[name, f"{count:,}"] for name, count in counts["splits"].items()]),
        *_in_project_section(folder, counts),
        *_exercises_section(counts),
        *quality,
        "## Funnel",
        table(["", "problems"], funnel),
        *sources_sections(sources),
        "## Limits",
        LIMITS,
    ]
    return "\n\n".join(sections) + "\n"


def write_problems(folder: Path, candidates: Iterable[Problem | Dropped]) -> Row:
    """Write problems.jsonl, dropped.jsonl and the archives that the kept problems need, and return the funnel."""
    archives: dict[str, str] = {}
    kept = 0
    reasons: collections.Counter[str] = collections.Counter()
    with atomic_text(folder / PROBLEMS) as problems, atomic_text(folder / DROPPED) as dropped:
        for candidate in candidates:
            if isinstance(candidate, Problem):
                kept += 1
                note_archive(archives, candidate)
                problems.write(to_line(candidate.to_row()))
            else:
                reasons[candidate.reason] += 1
                dropped.write(to_line(candidate.to_row()))
        write_archives(folder, archives)
    return {"candidates": kept + reasons.total(), "kept": kept, "dropped": dict(reasons.most_common())}
