"""The source of RL's batches: groups that are sampled from the present weights, and graded by their tests."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from codexlab.distributed.accelerator import all_gather
from codexlab.eval.preparing import prepare_environments
from codexlab.io.errors import require
from codexlab.io.files import write_jsonl
from codexlab.io.jsonl import Row
from codexlab.io.progress import say, warn
from codexlab.problems.problem import Problem
from codexlab.sampling.config import SamplingConfig
from codexlab.sandbox.config import SandboxConfig
from codexlab.train.data.batches import Tensors
from codexlab.train.data.loader import BatchSource, Microbatch, StepBatch
from codexlab.train.engines.engine import Engine
from codexlab.train.files import PROBLEM_HISTORY
from codexlab.train.live_sampler import LiveSampler
from codexlab.train.plan import Plan
from codexlab.train.rl import layout
from codexlab.train.rl.curriculum import Curriculum
from codexlab.train.rl.groups import Assignment, Group, advantages, draw_groups
from codexlab.train.rl.layout import Episode
from codexlab.train.rl.loss import IDLE_EPISODES, why_trees_cannot_be_read
from codexlab.train.rl.stalls import Stall
from codexlab.train.sample_grader import SampleGrader

_MOST_GROUPS_PER_TRAINED = 8  # a step that has drawn so many times its batch trains on what it has
_DECAY = 0.8  # what the earlier steps still count for in the expected share of useful groups


@dataclasses.dataclass
class _Tally:
    """Sums over the run so far. The fields are stored in checkpoints."""

    samples: int = 0
    groups: int = 0
    trained_groups: int = 0
    recent_groups: float = 1  # in these two, older steps count for less. At first, every group is expected to be useful
    recent_useful_groups: float = 1


class RolloutBatches(BatchSource):
    """A step's groups depend on the step and on the earlier verdicts, but not on timing or the number of processes."""

    has_one_length = False
    is_for_compiled_model = False

    def __init__(self, accelerator: Any, plan: Plan, sampler: LiveSampler) -> None:
        settings = plan.rl
        self.micro_batch_size = plan.micro_batch_size
        self._accelerator = accelerator
        self._plan = plan
        self._sampler = sampler
        self._sampling = SamplingConfig(
            n=settings.n,
            temperature=settings.temperature,
            top_p=1,  # the gradient is that of the whole distribution, so the samples must come from all of it
            max_new_tokens=settings.max_new_tokens,
            chat=plan.start.is_chat,
            seed=plan.config.seed,
        )

        problems: list[Problem] = []
        base_weights: list[float] = []
        for data, share in zip(plan.data, plan.order.shares, strict=True):
            problems += data.train.problems
            base_weights += [float(share) / data.train.size] * data.train.size
        prepare_environments(problems, SandboxConfig(isolation=settings.isolation))
        self._curriculum = Curriculum(problems, base_weights, settings.n)
        self._grader = SampleGrader(plan.start, settings.isolation, settings.limits)
        self._tally = _Tally()
        self._stall = Stall()

        obstacle = why_trees_cannot_be_read(plan.start.model, plan.context_length)
        self._reads_trees = obstacle is None
        if obstacle:
            say(f"  this model trains on each sample separately, which is slower: {obstacle}")

    def load(self, step: int, engine: Engine) -> StepBatch:
        groups, timings = self._draw_until_enough_are_useful(step, engine)
        trained = [group for group in groups if group.is_useful][: self._plan.order.batch_size]
        self._record(step, groups, trained)
        metrics = _group_metrics(groups) | {"trained_groups": len(trained), "turned": self._curriculum.turned}
        return self._own_share(trained, metrics | timings)

    def prefetch(self, step: int) -> None:
        """The next step's samples need this step's weights."""

    def has_run_out(self) -> bool:
        return self._stall.is_long(len(self._curriculum.problems))

    def state(self) -> Row:
        return {"curriculum": self._curriculum.state(), "tally": vars(self._tally), "stall": vars(self._stall)}

    def restore(self, state: Row) -> None:
        self._curriculum.restore(state["curriculum"])
        self._tally = _Tally(**state["tally"])
        self._stall = Stall(**state["stall"])

    def finish(self, folder: Path | None) -> Row:
        tally = self._tally
        left_out = len(self._curriculum.excluded)
        if self.has_run_out() or not tally.trained_groups:
            warn(
                f"in the last {self._stall.steps:,} steps, each problem's samples all passed or all failed, so nothing "
                "was learnt from them. Give problems that the model solves only sometimes, or raise --rl.temperature."
            )
        if left_out:
            warn(f"{left_out:,} problems were left out when drawn, since a sample could rig their tests.")
        if folder:
            write_jsonl(folder / PROBLEM_HISTORY, self._curriculum.rows())
        return {
            "samples": tally.samples,
            "groups": tally.groups,
            "trained_groups": tally.trained_groups,
            "turned": self._curriculum.turned,
            "left_out_when_drawn": left_out,
        }

    def close(self) -> None:
        self._grader.close()

    def _draw_until_enough_are_useful(self, step: int, engine: Engine) -> tuple[list[Group], Row]:
        """Draw groups in waves, each as large as should fill the batch. Return them, and the time of each phase."""
        plan = self._plan
        batch_size = plan.order.batch_size
        # This number also counts the earlier RL runs on these problems, so a run that continues one repeats no draw.
        problems_before = sum(seen.sequences for seen in plan.order.seen_after(step - 1))
        candidates = self._curriculum.draw(_MOST_GROUPS_PER_TRAINED * batch_size, [plan.config.seed, problems_before])

        groups: list[Group] = []
        timings = {"sampling_seconds": 0.0, "verifying_seconds": 0.0}
        with self._sampler.with_present_weights(engine, self._sampling, plan.context_length) as sampler:
            while candidates and (wave_size := self._next_wave_size(groups)):
                assignments = [self._assign(number, problems_before) for number in candidates[:wave_size]]
                del candidates[:wave_size]
                wave = draw_groups(self._accelerator, assignments, sampler, self._grader)
                groups += self._without_riggable(wave.groups)
                timings["sampling_seconds"] += wave.sampling_seconds
                timings["verifying_seconds"] += wave.verifying_seconds
        return groups, timings

    def _next_wave_size(self, groups: Sequence[Group]) -> int:
        """Return how many groups to draw after these, which is 0 if the batch is full."""
        useful = sum(group.is_useful for group in groups)
        missing = max(0, self._plan.order.batch_size - useful)
        useful_share = (self._tally.recent_useful_groups + useful) / (self._tally.recent_groups + len(groups))
        return math.ceil(missing / max(useful_share, 1 / _MOST_GROUPS_PER_TRAINED))

    def _assign(self, number: int, problems_before: int) -> Assignment:
        problem = self._curriculum.problems[number]
        request = self._plan.start.request(problem, self._sampling)
        # A request's name seeds its samples, so each step's differ from every other step's, and from a filter's.
        return Assignment(number, problem, dataclasses.replace(request, name=f"{request.name} rl {problems_before}"))

    def _without_riggable(self, groups: Sequence[Group]) -> Sequence[Group]:
        """Only running a problem's reference shows whether its tests can have a process of their own."""
        if self._plan.rl.allow_one_process:
            return groups
        excluded = self._curriculum.excluded
        excluded.update(group.problem for group in groups if group.one_process)
        require(
            len(excluded) < len(self._curriculum.problems),
            "Every problem's tests must share a process with the sample, which could rig them. "
            "To train on them even so, pass --rl.allow_one_process.",
        )
        return [group for group in groups if not group.one_process]

    def _record(self, step: int, groups: Sequence[Group], trained: Sequence[Group]) -> None:
        """Update the pass rates and the sums, and fail if no sample has passed for too long."""
        for group in groups:
            self._curriculum.record(group, step)

        tally = self._tally
        tally.samples += len(groups) * self._sampling.n
        tally.groups += len(groups)
        tally.trained_groups += len(trained)
        if groups:
            tally.recent_groups = _DECAY * tally.recent_groups + len(groups)
            tally.recent_useful_groups = _DECAY * tally.recent_useful_groups + sum(group.is_useful for group in groups)

        if trained:
            self._stall = Stall()
            return
        self._stall.add_step(groups)
        has_filled_the_run = self._stall.steps == self._plan.order.steps
        if (self.has_run_out() or has_filled_the_run) and not self._stall.passes:
            raise self._stall.no_pass_error(step)

    def _own_share(self, groups: Sequence[Group], metrics: Row) -> StepBatch:
        """Return this process's micro-batches. Every process gets equally many."""
        plan = self._plan
        device = self._accelerator.device
        episodes_by_group = [episodes for group in groups if (episodes := self._episodes(group))]
        own_groups = _share_evenly(episodes_by_group, self._accelerator.num_processes)[self._accelerator.process_index]

        lay_out = layout.as_trees if self._reads_trees else layout.as_rows
        parts = self._group(own_groups)
        batches = [lay_out(episodes, device) for episodes in parts]

        flops = 0.0
        for episodes, batch in zip(parts, batches, strict=True):
            mean_length = sum(len(episode.ids) for episode in episodes) / len(episodes)
            flops += plan.start.shape.flops_of_tokens(batch.input_ids.numel(), mean_length, len(batch.labels))

        microbatches = [Microbatch(batch, is_idle=False) for batch in batches]
        (counts,) = all_gather(self._accelerator, len(batches))
        for _ in range(int(counts.max()) - len(batches)):
            microbatches.append(Microbatch(lay_out(IDLE_EPISODES, device), is_idle=True))

        target_tokens = 0
        for episodes in episodes_by_group:
            target_tokens += sum(len(episode.logprobs) for episode in episodes)

        def regroup() -> list[Tensors]:
            return [lay_out(episodes, device) for episodes in self._group(own_groups)]

        return StepBatch(microbatches, target_tokens, flops, regroup, metrics)

    def _group(self, groups: Sequence[list[Episode]]) -> list[list[Episode]]:
        """Return the episodes of each micro-batch."""
        if self._reads_trees:
            max_tokens = self.micro_batch_size * self._plan.context_length
            return layout.microbatches_of_trees(groups, max_tokens, self._accelerator.device)
        return layout.microbatches_of_rows(groups, self.micro_batch_size)

    def _episodes(self, group: Group) -> list[Episode]:
        """The sampler ends a sample with the token that completes its stop, so no token follows a stop."""
        episodes = []
        for sample, advantage in zip(group.samples, advantages(group.rewards, self._plan.rl.advantage), strict=True):
            if chosen_logprobs := sample.logprobs[sample.forced :]:
                episodes.append(Episode(sample.prompt_ids + sample.tokens, chosen_logprobs, advantage))
        return episodes


def _share_evenly(groups: Sequence[list[Episode]], processes: int) -> list[list[list[Episode]]]:
    """Hand out the groups, the largest first, each to the process that has the fewest tokens so far."""
    shares: list[list[list[Episode]]] = [[] for _ in range(processes)]
    tokens = [0] * processes
    for group in sorted(groups, key=layout.tree_tokens, reverse=True):
        process = tokens.index(min(tokens))
        shares[process].append(group)
        tokens[process] += layout.tree_tokens(group)
    return shares


def _group_metrics(groups: Sequence[Group]) -> Row:
    """Return the means over all that a step drew, whether or not it is trained on."""
    samples = passes = tokens = chosen_tokens = cut_off = 0
    nats = 0.0
    for group in groups:
        passes += group.passes
        for sample in group.samples:
            samples += 1
            tokens += len(sample.tokens)
            chosen_tokens += len(sample.tokens) - sample.forced
            nats -= sum(sample.logprobs[sample.forced :])
            cut_off += sample.completion.finish_reason == "length"
    return {
        "samples": samples,
        "reward": passes / max(samples, 1),
        "useful_groups": sum(group.is_useful for group in groups) / max(len(groups), 1),
        "entropy": nats / max(chosen_tokens, 1),  # the mean surprise of the drawn tokens is an unbiased estimate
        "sample_tokens": tokens / max(samples, 1),
        "cut_off": cut_off / max(samples, 1),
    }
