"""`problems show`, and how one problem or one drop is described."""

import itertools
from collections.abc import Iterable

from codexlab.io.errors import CodexlabError, suggest
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.outputs.manifest import read_manifest
from codexlab.problems.history import steps_of, unnumbered
from codexlab.problems.registry import problems_from
from codexlab.problems.sets import PROBLEMS, stage_file
from codexlab.report.dataset_tables import step_name
from codexlab.report.outcomes import read_drops, unlisted_drops, with_totals
from codexlab.report.reasons import REASONS, Reason
from codexlab.report.tables import as_words

DATASET_STAGES = ("problems trace", "problems mine", "problems import", "problems chains", "problems filter")
_LABELS = ("source", "license", "split", "origin", "kind", "docstring_origin", "environment", "path")
_MAX_MATCHES = 20
_MAX_SUGGESTIONS = 2000


def show_problems(folder: StrPath, task_id: str | None = None) -> Row:
    """Print what a dataset kept and dropped, by reason and by project; or one problem, or why it was dropped.

    Args:
        folder: The output of a `problems` command.
        task_id: A task id, or the name of a function, a method or a class.
    """
    path = stage_file(folder, PROBLEMS)
    manifest = read_manifest(path.parent) if path.name == PROBLEMS else None
    if not manifest or "kept" not in manifest["counts"]:
        raise CodexlabError(f"{folder} is not the output of a `problems` command.")
    stage = manifest["stage"]
    if task_id is None:
        counts = with_totals(path.parent, stage, manifest["counts"])
        return counts | {"remedies": _remedies(counts["overall"]["dropped"])}

    steps = steps_of(stage, manifest["counts"])
    problems = (problem.to_row() for problem in problems_from(read_jsonl(path)))
    matches, other_names = _find_matches(itertools.chain(problems, read_drops(path.parent, stage)), task_id)
    if not matches:
        advice = suggest(task_id, other_names)
        if unlisted := unlisted_drops(steps).total():
            advice = f"It lacks the names of {unlisted:,} that were dropped from its inputs. {advice}"
        raise CodexlabError(f"{folder} has no problem or dropped function named '{task_id}'. {advice}")

    shown = matches[:_MAX_MATCHES]
    step_names = {step.get("id"): step_name(step) for step in steps}  # the dataset's own step has no id
    return {
        "problems": [row for row in shown if "reason" not in row],
        "dropped": [row | {"dropped_by": step_names[row.get("step")]} for row in shown if "reason" in row],
        "more": len(matches) - len(shown),
    }


def _find_matches(rows: Iterable[Row], wanted: str) -> tuple[list[Row], set[str]]:
    """Return the rows with this task id or else those of functions and classes with this name; and some other names."""
    by_id = []
    by_name = []
    other_names: set[str] = set()
    for row in rows:
        dotted_name = unnumbered(row["task_id"])
        owner, _, short_name = dotted_name.rpartition(".")
        if row["task_id"] == wanted:
            by_id.append(row)
        elif _ends_with_name(dotted_name, wanted) or ("." in dotted_name and _ends_with_name(owner, wanted)):
            by_name.append(row)
        elif len(other_names) < _MAX_SUGGESTIONS:
            other_names.add(dotted_name if "." in wanted else short_name)
    return by_id or by_name, other_names


def _ends_with_name(dotted_name: str, name: str) -> bool:
    return dotted_name == name or dotted_name.endswith(f".{name}")


def _remedies(dropped: dict[str, int]) -> list[Row]:
    """Return the hints for the reasons that have one. A function that a hint spares may still fail a later step."""
    remedies = []
    for reason, functions in dropped.items():
        if reason in REASONS and REASONS[reason].hint:
            remedies.append({"reason": reason, "dropped": functions, "remedy": REASONS[reason].hint})
    return remedies


def describe_matches(matches: Row) -> str:
    """Return the code of each problem that `problems show` found by name, and the reason for each dropped function."""
    blocks = []
    for row in matches["problems"]:
        blocks.append(f"# {row['task_id']}\n# {problem_labels(row)}\n{problem_code(row)}")
    for row in matches["dropped"]:
        blocks.append(_describe_drop(row))
    if matches["more"]:
        blocks.append(f"{matches['more']:,} more have that name. Give a whole task id.")
    return "".join(map(_escape_control_character, "\n\n".join(blocks)))


def _escape_control_character(character: str) -> str:
    """A control character in someone's code must not reach the terminal."""
    if character.isprintable() or character in "\n\t":
        return character
    return ascii(character)[1:-1]


def _describe_drop(row: Row) -> str:
    cause = f"{row['reason']}: {row['detail']}" if row["detail"] else row["reason"]
    project = f" of {row['source']}" if row.get("source") else ""
    meaning, hint = REASONS.get(row["reason"], Reason(""))
    if row["dropped_by"].startswith("problems synthesize"):  # the hints are about changing a function's source
        hint = ""
    lines = [f"{row['task_id']}{project} was dropped as {cause}", f"By {row['dropped_by']}. {meaning}".rstrip(), hint]
    return "\n  ".join(filter(None, lines))


def problem_labels(row: Row) -> str:
    """Return where a problem is from, and how strong its tests are."""
    labels = [f"{as_words(key)}: {row[key]}" for key in _LABELS if row.get(key)]
    if row.get("project_tests"):
        labels.append("tests: the project's own, which share a process with the sample")
    if row.get("coverage") is not None:
        labels.append(f"coverage: {row['coverage']:.0%}")
    mutants = row.get("mutants")
    if row.get("mutation_score") is not None:
        out_of = "" if mutants is None else f" of {mutants:,} mutant{'' if mutants == 1 else 's'}"
        labels.append(f"mutation score: {row['mutation_score']:.0%}{out_of}")
    elif mutants is not None:
        labels.append(f"mutation score: none, from too few mutants ({mutants:,})")
    return "; ".join(labels)


def problem_code(row: Row) -> str:
    """Return a problem's prompt, its reference and its tests."""
    if row.get("test"):
        tests = row["test"]
    elif row.get("project_tests"):
        tests = "\n#   ".join(["# The project's own tests:", *row["project_tests"]])
    else:
        tests = f"# {len(row.get('cases') or ())} cases of input and output"
    code = f"{row['prompt']}{row['canonical_solution']}\n\n{tests}".strip("\n")
    if row.get("environment"):
        return f"# It runs inside its project: the function is put back in {row['path']}.\n{code}"
    return code
