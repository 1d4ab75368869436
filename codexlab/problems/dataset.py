"""A stage's problems as a dataset too: a Parquet file for each split, and a card that `datasets` reads."""

import collections
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from codexlab.io.files import atomic, atomic_text
from codexlab.io.jsonl import Row, read_jsonl, to_line
from codexlab.io.markdown import code, table
from codexlab.outputs.fingerprints import digest, file_digest
from codexlab.outputs.manifest import read_manifest
from codexlab.problems.candidate import Dropped
from codexlab.problems.problem import HELDOUT, TRAIN, Problem, problem_from_row
from codexlab.problems.quality import QUALITY, Quality, quality_rows
from codexlab.problems.sets import DROPPED, PROBLEMS

SPLITS = "splits"
CARD = "README.md"
SPLIT_FILES = (f"{SPLITS}/{TRAIN}.parquet", f"{SPLITS}/{HELDOUT}.parquet")
DATASET_FILES = (PROBLEMS, DROPPED, *SPLIT_FILES, CARD)
_ROWS_AT_ONCE = 128
_MOST_SOURCES = 200
LIMITS = """\
Each problem is under its source's licence, as that project or dataset states it; check them before you share this.
Tests show what the reference does on a few inputs, not that it is right, or that the docstring says enough.
The solutions are other people's code: run them, and models' answers, only in a sandbox."""


def write_dataset(
    folder: Path,
    candidates: Iterable[Problem | Dropped],
    stage: str,
    screened_against: Sequence[str] = (),
    earlier: Sequence[Row] = (),
    own_sources: Collection[str] = (),
    test_sets: Collection[str] = (),
) -> Row:
    """`earlier` holds the counts of the stages that made the candidates. Beside `own_sources` there are libraries.

    `test_sets` names the test splits that the candidates were knowingly taken from.
    """
    splits: collections.Counter[str] = collections.Counter()
    sources: collections.Counter[tuple[str, str]] = collections.Counter()
    own: collections.Counter[str] = collections.Counter()
    quality = Quality()
    projects: dict[str, set[str]] = {TRAIN: set(), HELDOUT: set()}

    def counted() -> Iterator[Problem | Dropped]:
        for each in candidates:
            if each.source in own_sources:
                own[each.reason if isinstance(each, Dropped) else ""] += 1
            if isinstance(each, Problem):
                quality.add(each)
                splits[each.split or TRAIN] += 1
                projects[each.split or TRAIN].add(each.project)
                sources[origin_of(each)] += 1
            yield each

    counts = write_problems(folder, counted())
    if own_sources:
        counts["own"] = {"candidates": own.total(), "kept": own.pop("", 0), "dropped": dict(own.most_common())}
    steps = [step for each in earlier for step in each.get("funnel", [])]
    screened = [name for each in earlier for name in each.get("screened_against", [])]
    counts |= {
        "splits": {name: splits[name] for name in (TRAIN, HELDOUT) if splits[name]},
        "sources": len(sources),
        "screened_against": list(dict.fromkeys([*screened_against, *screened])),
        "funnel": [*steps, {"stage": stage, **counts}],
        **quality.counts(),
    }
    if divided := projects[TRAIN] & projects[HELDOUT]:
        counts["projects_in_both_splits"] = len(divided)
    if held := list(dict.fromkeys([*test_sets, *(name for each in earlier for name in each.get("test_sets", []))])):
        counts["test_sets"] = held
    with atomic(folder / SPLITS) as partial:
        partial.mkdir()
        for split in counts["splits"] or [TRAIN]:
            problems = (problem_from_row(row, place) for place, row in read_jsonl(folder / PROBLEMS))
            _write_parquet(
                partial / f"{split}.parquet",
                (each for each in problems if (each.split or TRAIN) == split),
                "quality" in counts,
            )
    with atomic_text(folder / CARD) as card:
        card.write(_card(folder, counts, sources))
    return counts


def origin_of(problem: Problem) -> tuple[str, str]:
    """Its project or site, and its licence."""
    is_url = problem.source.startswith(("http://", "https://"))
    return problem.source.split("/")[2] if is_url else problem.source, problem.license


def made_with(problems: Path) -> Row | None:
    """The counts of the stage that wrote this file, if one did."""
    manifest = read_manifest(problems.parent) if problems.name == PROBLEMS else None
    return manifest["counts"] if manifest else None


def _write_parquet(path: Path, problems: Iterator[Problem], is_measured: bool) -> None:
    import pyarrow
    import pyarrow.parquet as parquet

    text = pyarrow.string()
    cases = pyarrow.list_(pyarrow.struct({"input": text, "output": text}))
    others = dict.fromkeys(["stops", "requires"], pyarrow.list_(text)) | dict.fromkeys(["cases", "examples"], cases)
    others |= dict.fromkeys(["time_factor", "coverage", "mutation_score"], pyarrow.float64())
    others |= dict.fromkeys(["mutants", "added_examples"], pyarrow.int64())
    names = [field.name for field in dataclasses.fields(Problem)]
    names = names if is_measured else names[: names.index("origin")]
    schema = pyarrow.schema({name: others.get(name, text) for name in names})
    with parquet.ParquetWriter(path, schema, compression="zstd") as writer:
        while batch := list(itertools.islice(problems, _ROWS_AT_ONCE)):
            writer.write_table(pyarrow.Table.from_pylist([storable(dataclasses.asdict(p)) for p in batch], schema))


def storable(value: object) -> object:
    """Parquet holds only valid Unicode."""
    if isinstance(value, dict):
        return {key: storable(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return list(map(storable, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def card_header(folder: Path, splits: Collection[str]) -> str:
    """`datasets` caches by a folder's last name and this header. Without the digest it would give another's rows."""
    paths = {name: f"{SPLITS}/{name}.parquet" for name in splits}
    content = digest([file_digest(folder / path) for path in paths.values()])[:16]
    files = "".join(f"  - {{split: {name}, path: {path}}}\n" for name, path in paths.items())
    config = f"- config_name: default\n  description: content {content}\n  data_files:\n{files}"
    return f"---\nlicense: other\ntags: [code]\nconfigs:\n{config}---"


def test_sets_warning(names: Sequence[str]) -> list[str]:
    held = ", ".join(map(code, names))
    return [f"**It holds test problems of {held}. Do not score a model on what it was trained on.**"] if names else []


def sources_sections(sources: collections.Counter[tuple[str, str]]) -> list[str]:
    licences: collections.Counter[str] = collections.Counter()
    for (_, licence), count in sources.items():
        licences[licence or "unknown"] += count
    largest = [
        [code(s), code(licence or "unknown"), f"{n:,}"] for (s, licence), n in sources.most_common(_MOST_SOURCES)
    ]
    return [
        "## Licences",
        table(["licence", "problems"], [[code(name), f"{count:,}"] for name, count in licences.most_common()]),
        f"## Sources{f', the {_MOST_SOURCES} largest' if len(sources) > _MOST_SOURCES else ''}",
        table(["source", "licence", "problems"], largest),
    ]


def _card(folder: Path, counts: Row, sources: collections.Counter[tuple[str, str]]) -> str:
    funnel = []
    for step in counts["funnel"]:
        funnel.append([f"{code(step['stage'])}: candidates", f"{step['candidates']:,}"])
        funnel += [[f"dropped: {code(reason)}", f"{count:,}"] for reason, count in step["dropped"].items()]
        funnel.append(["**kept**", f"**{step['kept']:,}**"])
        if own := step.get("own"):
            funnel.append(["of the projects' own code, kept", f"{own['kept']:,} of {own['candidates']:,}"])
    quality = (
        ["## Quality", table(["", "measured"], quality_rows(counts["quality"])), QUALITY] if "quality" in counts else []
    )
    screened = ", ".join(map(code, counts["screened_against"])) or "no benchmark"
    split_by = "No project is in both splits; a contest problem counts as a project of its own."
    if divided := counts.get("projects_in_both_splits"):
        split_by = f"{divided:,} of its projects are in both splits, since their corpus was split by file."
    sections = [
        card_header(folder, counts["splits"] or [TRAIN]),
        "# Python problems with tests",
        f"{counts['kept']:,} problems in HumanEval's form, made by codexlab and screened against {screened}.",
        split_by,
        *test_sets_warning(counts.get("test_sets", [])),
        table(["split", "problems"], [[name, f"{count:,}"] for name, count in counts["splits"].items()]),
        *quality,
        "## Funnel",
        table(["", "problems"], funnel),
        *sources_sections(sources),
        "## Limits",
        LIMITS,
    ]
    return "\n\n".join(sections) + "\n"


def write_problems(folder: Path, candidates: Iterable[Problem | Dropped]) -> Row:
    """Write problems.jsonl and dropped.jsonl, and return their funnel."""
    kept = 0
    reasons: collections.Counter[str] = collections.Counter()
    with atomic_text(folder / PROBLEMS) as problems, atomic_text(folder / DROPPED) as dropped:
        for candidate in candidates:
            if isinstance(candidate, Problem):
                kept += 1
                problems.write(to_line(candidate.to_row()))
            else:
                reasons[candidate.reason] += 1
                dropped.write(to_line(candidate.to_row()))
    return {"candidates": kept + reasons.total(), "kept": kept, "dropped": dict(reasons.most_common())}
