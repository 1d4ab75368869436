"""`sample`: draws the samples that a folder lacks, so that a run can be interrupted, or extended to a larger n."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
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
from codexlab.problems.sample import IS_REPLY, SAMPLES, STARTS_IN_REASONING, Completion
from codexlab.problems.sets import load_problem_set
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.defaults import (
    choose_problem_form,
    disable_chat_for_infilling,
    redraw_if_outdated,
    resolve_defaults,
)
from codexlab.sampling.request import Request
from codexlab.sampling.sources import Source, open_model, same_model
from codexlab.sampling.store import PARTS, SampleBatch, Store, add_part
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
    problem_set = load_problem_set(choose_problem_form(problems, [model], config), limit)
    source = open_model(model, disable_chat_for_infilling(config, problem_set.problems))
    inputs = {"model": source.fingerprint, "problems": problem_set.fingerprint()}
    reads = [problem_set.path]

    def sample_at_one_temperature(out: StrPath, config: SamplingConfig) -> Result:
        same = same_model(source, out, overwrite)
        with Output(out, "sample", DRAWN.files, config, inputs, overwrite, reads, [DRAWN], also_valid=same) as output:
            redraw_if_outdated(config, source.profile, problem_set.problems, output)
            if output.reused:
                return output.reused
            config = resolve_defaults(config, source.profile, problem_set.problems, output)
            counts = write_samples(source, problem_set.problems, config, output.path)
            return output.finish(counts, problems_from=problem_set.origin(output.path))

    return at_each_temperature(sample_at_one_temperature, out, config, "sample", inputs)


def write_samples(
    source: Source, problems: Sequence[Problem], config: SamplingConfig, folder: Path, wanted: Sequence[int] = ()
) -> Row:
    """Write or complete the folder's samples.jsonl, and return its counts with the protocol.

    `wanted` is the least number of samples for each problem, if that is not `config.n` for all.
    """
    task_ids = [problem.task_id for problem in problems]
    store = Store(folder, task_ids, is_even=not wanted)
    requests = {}  # by the problem's index
    targets = wanted or [config.n] * len(problems)
    for index, (problem, target) in enumerate(zip(problems, targets, strict=True)):
        stored = store.count(index)
        if stored < target:
            requests[index] = request_for(problem, config, range(stored, target))

    extra_columns = _extra_columns(source, problems, config)
    jobs = []
    for shard in _shard_requests(requests, config):
        shard_source = source if shard else None  # a rank with no work is sent no model
        jobs.append(functools.partial(_sample_shard, shard_source, shard, config, extra_columns, folder))
    scatter(jobs)
    Store(folder, task_ids, is_even=not wanted).merge()

    counts = _summarise_samples(folder / SAMPLES, len(problems))
    return {**counts, "sampling": _protocol(source, problems, config)}


def request_for(problem: Problem, config: SamplingConfig, numbers: range) -> Request:
    require(problem.suffix is None or not config.chat, f"{problem.task_id} is a gap, which is filled without --chat.")
    if config.one_shot:
        problem = dataclasses.replace(problem, prompt=one_shot_prompt(problem))
    text = chat_request(problem) if config.chat else problem.prompt
    return Request(problem.task_id, text, _stops(problem, config), numbers, problem.suffix, bool(config.chat))


def _stops(problem: Problem, config: SamplingConfig) -> tuple[str, ...]:
    if config.stops is not None:
        return config.stops
    return () if config.chat else problem.stops


def _extra_columns(source: Source, problems: Sequence[Problem], config: SamplingConfig) -> Row:
    """Return the columns that tell a grader how to read each sample's text."""
    if config.chat:
        columns = {IS_REPLY: True}
        if source.profile.starts_in_reasoning:
            columns[STARTS_IN_REASONING] = True
        return columns
    if all(mbpp_number(problem.task_id) and problem.signature for problem in problems):
        return AS_FUNCTION
    return {}


def _shard_requests(requests: dict[int, Request], config: SamplingConfig) -> list[dict[int, Request]]:
    """Split the requests over the ranks, round robin. Only rank 0 talks to a server."""
    shards: list[dict[int, Request]] = [{} for _ in range(world_size())]
    working_ranks = 1 if config.server else len(shards)
    for number, (index, request) in enumerate(requests.items()):
        shards[number % working_ranks][index] = request
    return shards


def _sample_shard(
    source: Source | None, requests: dict[int, Request], config: SamplingConfig, extra_columns: Row, folder: Path
) -> None:
    if source is None:
        return
    sampler = source.sampler(config)
    label = "sampling"
    if not config.server and world_size() > 1:
        label += f" (each of {world_size()} processes)"
    total = sum(len(request.numbers) for request in requests.values())
    with Progress(label, total, "samples") as progress:
        results = sampler.complete(list(requests.values()), progress.advance)
        add_part(folder, _as_batches(results, requests, extra_columns))


def _as_batches(
    results: Iterable[list[Completion]], requests: dict[int, Request], extra_columns: Row
) -> Iterator[SampleBatch]:
    for completions, (index, request) in zip(results, requests.items(), strict=True):
        rows = [{"task_id": request.name, **vars(completion), **extra_columns} for completion in completions]
        yield SampleBatch(index, request.numbers.start, rows)


def _summarise_samples(path: Path, problems: int) -> Row:
    """Count the samples and their tokens, and warn of prompts that were too long and of missing log-probabilities."""
    reasons: collections.Counter[str] = collections.Counter()
    tokens = 0
    unscored = 0
    too_long = set()
    for _, row in read_jsonl(path):
        reasons[row["finish_reason"]] += 1
        tokens += row["num_tokens"]
        if row["finish_reason"] == "prompt_too_long":
            too_long.add(row["task_id"])
        elif row["sum_logprob"] is None:
            unscored += 1
    if too_long:
        warn(f"{len(too_long)} of {problems} prompts are too long for this model; their samples count as failures")
    if unscored:
        warn(f"the server gave no log-probabilities for {unscored:,} samples; theirs are null")
    return {
        "problems": problems,
        "samples": reasons.total(),
        "tokens": tokens,
        "finish_reasons": dict(reasons.most_common()),
    }


def _protocol(source: Source, problems: Sequence[Problem], config: SamplingConfig) -> Row:
    """Return the record of how the samples were drawn."""
    settings = {name: getattr(config, name) for name in DRAWN.settings}
    stops: list[str] = []
    for problem in problems:
        stops += _stops(problem, config)
    return settings | source.protocol(config) | {"stops": list(dict.fromkeys(stops))}
