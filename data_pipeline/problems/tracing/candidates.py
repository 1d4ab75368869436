"""From recordings to problems: each project's functions are lifted, and then all projects' calls of each are pooled."""

import dataclasses
import gzip
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from codexlab.data_pipeline.corpus.licenses import license_rejection
from codexlab.data_pipeline.problems.tracing.choosing import describes, docstring_of, varied, without_own_import
from codexlab.data_pipeline.problems.tracing.config import TraceConfig
from codexlab.data_pipeline.problems.tracing.names import Names
from codexlab.data_pipeline.problems.tracing.origins import UNKNOWN
from codexlab.data_pipeline.problems.tracing.purity import Unsuitable
from codexlab.data_pipeline.problems.tracing.recordings import CALLS, SUMMARY, Recording, read_recordings
from codexlab.data_pipeline.problems.tracing.standalone import Lifted, lift
from codexlab.io.files import read_json, write_jsonl
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.outputs.fingerprints import unit_hash
from codexlab.problems.candidate import Candidate, Dropped, bodies_that_do_nothing
from codexlab.problems.problem import Problem, claim_task_id, parse_quietly, split_prompt
from codexlab.problems.recorded_calls import Call, render_test

_FUNCTIONS = "functions.jsonl"
_EXAMPLES = 3


def lift_functions(recorded: Path, config: TraceConfig, folder: Path) -> None:
    """One project's task."""
    summary = read_json(recorded / SUMMARY)
    with gzip.open(recorded / CALLS, "rt") as lines:
        recordings = read_recordings(lines)
    names = Names(recordings.files)
    rows = []
    own = {name.partition(".")[0] for name, file in recordings.files.items() if file.in_project}
    most = config.max_prompt_characters + config.max_solution_characters
    for (module, name, line), recording in recordings.functions.items():
        top = module.partition(".")[0]
        origin = summary.get("origin") if top in own else summary.get("libraries", {}).get(top)
        row: Row = {"function": [*(origin or (top, UNKNOWN)), module, name, line], "faults": sorted(recording.faults)}
        row["calls"] = [dataclasses.astuple(call) for call in recording.calls]
        try:
            row |= {"lifted": vars(lift(names, module, name, line, most))} if recording.calls else {}
        except Unsuitable as unsuitable:
            row["unsuitable"] = [unsuitable.reason, unsuitable.detail]
        except Exception as error:  # however odd one function's text is, it must not end the run
            row["unsuitable"] = ["unusual_layout", type(error).__name__]
        rows.append(row)
    write_jsonl(folder / _FUNCTIONS, rows)


def pooled_candidates(folders: Iterable[Path], config: TraceConfig) -> Iterator[Candidate | Dropped]:
    """In an order that mixes the projects, so that the first N problems are a fair sample."""
    recordings: dict[str, Recording] = {}
    lifts: dict[str, Lifted | Unsuitable] = {}
    for folder in folders:
        for _, row in read_jsonl(folder / _FUNCTIONS):
            key = json.dumps(row["function"])
            recording = recordings.setdefault(key, Recording())
            recording.faults.update(row["faults"])
            recording.calls |= {Call(tuple(a), tuple(map(tuple, k)), result): None for a, k, result in row["calls"]}
            if row["calls"] and not isinstance(lifts.get(key), Lifted):
                lifts[key] = Lifted(**row["lifted"]) if "lifted" in row else Unsuitable(*row["unsuitable"])
    taken: set[str] = set()
    for key in sorted(recordings, key=lambda key: (unit_hash(*json.loads(key)[2:4]), key)):
        source, licence, module, name, _ = json.loads(key)
        task_id = claim_task_id(f"{module}.{name}", taken)
        try:
            if config.licenses and license_rejection("", licence, config.licenses):
                raise Unsuitable("license", licence)
            prompt, body, calls = _prompt_body_and_tests(name, lifts.get(key), recordings[key], config)
        except Unsuitable as unsuitable:
            yield Dropped(task_id, unsuitable.reason, unsuitable.detail)
        else:
            texts = (prompt, body, render_test(calls), name, source, licence, *split_prompt(prompt, name))
            problem = Problem(task_id, *texts)
            yield Candidate(problem, decoys=bodies_that_do_nothing(problem, calls), project=source.partition(" ")[0])


def _prompt_body_and_tests(
    name: str, lifted: Lifted | Unsuitable | None, recording: Recording, config: TraceConfig
) -> tuple[str, str, list[Call]]:
    if "mutates_arguments" in recording.faults:
        raise Unsuitable("mutates_arguments")
    if not isinstance(lifted, Lifted):
        raise lifted or Unsuitable("unwritable_values")
    if len({call.arguments for call in recording.calls}) < len(recording.calls):
        raise Unsuitable("not_deterministic")
    hidden, shown = varied(recording.calls, lifted.docstring)
    calls = hidden + shown
    docstring = without_own_import(lifted.docstring, name)
    if not describes(docstring, name):
        if not config.describe_by_examples:
            raise Unsuitable("no_docstring")
        examples = calls[1 : 2 * _EXAMPLES : 2]
        calls = calls[: 2 * _EXAMPLES : 2] + calls[2 * _EXAMPLES :]
        docstring = docstring_of(examples, name, lifted.body)
    if len(calls) < config.min_tests:
        raise Unsuitable("unwritable_values" if recording.faults else "too_few_calls")
    if not hidden:
        raise Unsuitable("tests_in_docstring")
    prompt = lifted.signature + docstring
    if len(prompt) > config.max_prompt_characters or len(lifted.body) > config.max_solution_characters:
        raise Unsuitable("too_long")
    # human-eval runs the tests in the solution's namespace.
    if any(getattr(each, "name", "") == "check" for each in parse_quietly(prompt + lifted.body).body):
        raise Unsuitable("name_clash", "check")
    return prompt, lifted.body, calls[: config.max_tests]
