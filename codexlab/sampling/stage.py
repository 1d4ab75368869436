"""`sample`: draws the samples that a folder lacks, so that a run can be interrupted, or extended to a larger n."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

from codexlab.distributed.ranks import scatter, world_size
from codexlab.io.errors import require
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.io.progress import Progress, warn
from codexlab.outputs.folder import Output, Result, Reusable
from codexlab.problems.forms.mbpp import AS_FUNCTION, mbpp_number
from codexlab.problems.problem import Problem
from codexlab.problems.prompts import chat_request, one_shot_prompt
from codexlab.problems.sample import IS_REPLY, SAMPLES, STARTS_IN_REASONING
from codexlab.problems.sets import load_problem_set
from codexlab.sampling.asking import for_problems, in_trained_form, redraw_if_outdated, settled
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.request import Request
from codexlab.sampling.sources import Source, open_model, same_model
from codexlab.sampling.store import PARTS, Store, add_part
from codexlab.sampling.temperatures import at_each_temperature
from codexlab.settings.identity import result_settings

DRAWN = Reusable(files=(SAMPLES, PARTS), settings=tuple(result_settings(SamplingConfig())), count="n")


def sample(
    model: StrPath,
    out: StrPath,
    config: SamplingConfig | None = None,
    *,
    problems: StrPath = "humaneval",
    limit: int | None = None,
    overwrite: bool = False,
) -> Result:
    """Draw samples from a model for each problem.

    Args:
        model: A model's folder, a training run's folder, a name on the Hub, or its name on the server.
        out: The folder for samples.jsonl.
        config: How to sample.
        problems: A benchmark, a file or a folder; :SUBSET may follow. The benchmarks are humaneval, humaneval+,
            humaneval-infill, mbpp, mbpp-function, mbpp-sanitized, mbpp+ and apps.
        limit: Take only this many problems, from the start.
        overwrite: Replace output that was made from other settings or inputs.
    """
    config = config or SamplingConfig()
    chosen = load_problem_set(in_trained_form(problems, [model], config), limit)
    source = open_model(model, for_problems(config, chosen.problems))
    inputs = {"model": source.fingerprint, "problems": chosen.fingerprint()}
    reads = [chosen.path]

    def at_one_temperature(out: StrPath, config: SamplingConfig) -> Result:
        same = same_model(source, out, overwrite)
        with Output(out, "sample", DRAWN.files, config, inputs, overwrite, reads, [DRAWN], also_valid=same) as output:
            redraw_if_outdated(config, source.habits, chosen.problems, output)
            if output.reused:
                return output.reused
            config = settled(config, source.habits, chosen.problems, output)
            drawn = write_samples(source, chosen.problems, config, output.path)
            return output.finish(drawn, problems_from=chosen.origin(output.path))

    return at_each_temperature(at_one_temperature, out, config, "sample", inputs)


def write_samples(
    source: Source, problems: Sequence[Problem], config: SamplingConfig, folder: Path, wanted: Sequence[int] = ()
) -> Row:
    """Write or complete the folder's samples.jsonl, and return its counts with the protocol.

    `wanted` is the least number of samples for each problem, if that is not `config.n` for all.
    """
    task_ids = [problem.task_id for problem in problems]
    store = Store(folder, task_ids, is_even=not wanted)
    missing = [
        (position, request_for(problem, config, range(store.count(position), least)))
        for position, (problem, least) in enumerate(zip(problems, wanted or [config.n] * len(problems), strict=True))
        if store.count(position) < least
    ]
    ways = 1 if config.server else world_size()
    shares = [dict(missing[rank::ways]) if rank < ways else {} for rank in range(world_size())]
    marks = _marks(source, problems, config)
    scatter([functools.partial(_draw, source if share else None, share, config, marks, folder) for share in shares])
    Store(folder, task_ids, is_even=not wanted).merge()

    reasons: collections.Counter[str] = collections.Counter()
    tokens = 0
    unscored = 0
    too_long = set()
    for _, row in read_jsonl(folder / SAMPLES):
        reasons[row["finish_reason"]] += 1
        tokens += row["num_tokens"]
        unscored += row["sum_logprob"] is None and row["finish_reason"] != "prompt_too_long"
        too_long |= {row["task_id"]} if row["finish_reason"] == "prompt_too_long" else set()
    if too_long:
        warn(f"{len(too_long)} of {len(problems)} prompts are too long for this model; their samples count as failures")
    if unscored:
        warn(f"the server gave no log-probabilities for {unscored:,} samples; theirs are null")
    protocol = {name: getattr(config, name) for name in DRAWN.settings} | source.protocol(config)
    protocol["stops"] = list(dict.fromkeys(stop for problem in problems for stop in _stops(problem, config)))
    counts = {"problems": len(problems), "samples": reasons.total(), "tokens": tokens}
    return {**counts, "finish_reasons": dict(reasons.most_common()), "sampling": protocol}


def request_for(problem: Problem, config: SamplingConfig, numbers: range) -> Request:
    require(problem.suffix is None or not config.chat, f"{problem.task_id} is a gap, which is filled without --chat.")
    if config.one_shot:
        problem = dataclasses.replace(problem, prompt=one_shot_prompt(problem))
    text = chat_request(problem) if config.chat else problem.prompt
    return Request(problem.task_id, text, _stops(problem, config), numbers, problem.suffix, bool(config.chat))


def _stops(problem: Problem, config: SamplingConfig) -> tuple[str, ...]:
    usual = () if config.chat else problem.stops
    return usual if config.stops is None else config.stops


def _marks(source: Source, problems: Sequence[Problem], config: SamplingConfig) -> Row:
    """What a grader must know of each sample, beside its text."""
    if config.chat:
        return {IS_REPLY: True} | ({STARTS_IN_REASONING: True} if source.habits.starts_in_reasoning else {})
    return AS_FUNCTION if all(mbpp_number(problem.task_id) and problem.signature for problem in problems) else {}


def _draw(source: Source | None, requests: dict[int, Request], config: SamplingConfig, mark: Row, folder: Path) -> None:
    if source is None:
        return
    sampler = source.sampler(config)
    label = "sampling" if config.server or world_size() == 1 else f"sampling (each of {world_size()} processes)"
    with Progress(label, sum(len(request.numbers) for request in requests.values()), "samples") as progress:
        drawn = zip(sampler.complete(list(requests.values()), progress.advance), requests.items(), strict=True)
        batches = (
            (position, request.numbers.start, [{"task_id": request.name, **vars(each), **mark} for each in completions])
            for completions, (position, request) in drawn
        )
        add_part(folder, batches)
