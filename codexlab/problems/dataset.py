"""A stage's problems as a dataset too: a Parquet file for each split, and a card that `datasets` reads."""

import collections
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from codexlab.io.files import atomic, atomic_text
from codexlab.io.jsonl import Row, read_jsonl, to_line
from codexlab.io.markdown import code, table
from codexlab.outputs.manifest import read_manifest
from codexlab.problems.candidate import Dropped
from codexlab.problems.problem import HELDOUT, TRAIN, Problem, problem_from_row
from codexlab.problems.quality import QUALITY, Quality, quality_rows
from codexlab.problems.sets import DROPPED, PROBLEMS

_DATA = "splits"
_CARD = "README.md"
DATASET_FILES = (PROBLEMS, DROPPED, f"{_DATA}/{TRAIN}.parquet", f"{_DATA}/{HELDOUT}.parquet", _CARD)
_ROWS_AT_ONCE = 128
_MOST_SOURCES = 200
_LIMITS = """\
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
) -> Row:
    """`earlier` holds the counts of the stages that made the candidates. Beside `own_sources` there are libraries."""
    splits: collections.Counter[str] = collections.Counter()
    sources: collections.Counter[tuple[str, str]] = collections.Counter()
    own: collections.Counter[str] = collections.Counter()
    quality = Quality()

    def counted() -> Iterator[Problem | Dropped]:
        for each in candidates:
            if each.source in own_sources:
                own[each.reason if isinstance(each, Dropped) else ""] += 1
            if isinstance(each, Problem):
                quality.add(each)
                splits[each.split or TRAIN] += 1
                source = each.source.split("/")[2] if each.source.startswith(("http://", "https://")) else each.source
                sources[source, each.license] += 1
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
    with atomic(folder / _DATA) as partial:
        partial.mkdir()
        for split in counts["splits"] or [TRAIN]:
            problems = (problem_from_row(row, place) for place, row in read_jsonl(folder / PROBLEMS))
            _write_parquet(
                partial / f"{split}.parquet",
                (each for each in problems if (each.split or TRAIN) == split),
                "quality" in counts,
            )
    with atomic_text(folder / _CARD) as card:
        card.write(_card(counts, sources))
    return counts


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
            writer.write_table(pyarrow.Table.from_pylist([_storable(dataclasses.asdict(p)) for p in batch], schema))


def _storable(value: object) -> object:
    """Parquet holds only valid Unicode."""
    if isinstance(value, dict):
        return {key: _storable(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return list(map(_storable, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def _card(counts: Row, sources: collections.Counter[tuple[str, str]]) -> str:
    files = "".join(f"  - {{split: {name}, path: {_DATA}/{name}.parquet}}\n" for name in counts["splits"] or [TRAIN])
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
    licences: collections.Counter[str] = collections.Counter()
    for (_, licence), count in sources.items():
        licences[licence or "unknown"] += count
    largest = [
        [code(s), code(licence or "unknown"), f"{n:,}"] for (s, licence), n in sources.most_common(_MOST_SOURCES)
    ]
    screened = ", ".join(map(code, counts["screened_against"])) or "no benchmark"
    sections = [
        f"---\nlicense: other\ntags: [code]\nconfigs:\n- config_name: default\n  data_files:\n{files}---",
        "# Python problems with tests",
        f"{counts['kept']:,} problems in HumanEval's form, made by codexlab and screened against {screened}. "
        "No project is in both splits; a contest problem counts as a project of its own.",
        table(["split", "problems"], [[name, f"{count:,}"] for name, count in counts["splits"].items()]),
        *quality,
        "## Funnel",
        table(["", "problems"], funnel),
        "## Licences",
        table(["licence", "problems"], [[code(name), f"{count:,}"] for name, count in licences.most_common()]),
        f"## Sources{f', the {_MOST_SOURCES} largest' if len(sources) > _MOST_SOURCES else ''}",
        table(["source", "licence", "problems"], largest),
        "## Limits",
        _LIMITS,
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
