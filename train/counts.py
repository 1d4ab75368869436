"""The figures that `train` returns as `Result.counts`, for a dry run and for a finished run."""

import collections
from collections.abc import Iterable

from codexlab.distributed.devices import usable_gpus
from codexlab.io.jsonl import Row
from codexlab.models.loading import resolve_precision
from codexlab.problems.prompts import Example
from codexlab.tokenizer.codec import Codec
from codexlab.train.checkpoints import TrainState
from codexlab.train.data.examples import ExampleSet
from codexlab.train.fitting import choose_fit, device_gib, memory_model
from codexlab.train.launch import Launch
from codexlab.train.memory import ENGINES
from codexlab.train.plan import Plan

_EXAMPLES_TO_ESTIMATE_BY = 1000  # of each source
_CHECKPOINT_BYTES_PER_PARAMETER = 12  # the weight and Adam's two moments, in fp32


def plan_counts(plan: Plan) -> Row:
    """Return what is known of a run before its first step."""
    config = plan.config
    shape = plan.start.shape
    mix = _mix(plan)

    counts: Row = {
        "objective": config.objective,
        "started_from": config.model or "random weights",
        "data": config.data,
        "parameters": shape.parameters,
        "non_embedding_parameters": shape.non_embedding_parameters,
    }
    if config.lora:
        counts["trained_parameters"] = shape.trained_parameters
    counts |= {
        "embeddings_added": plan.start.embeddings_added,
        "context_length": plan.context_length,
        "train_sequences": sum(data.train.size for data in plan.data),
        "heldout_sequences": sum(data.heldout.size for data in plan.data),
        "dropped": _add_up(data.dropped for data in plan.data),
        "left_out_of_chats": _add_up(data.left_out_of_chats for data in plan.data),
        "redacted": sum(data.redacted for data in plan.data),
    }
    if config.truncate:
        counts["truncated"] = sum(data.truncated for data in plan.data)
    if plan.test_sets:
        counts["trained_on_test_sets"] = list(plan.test_sets)
    if config.rl:
        counts |= {"samples_a_group": config.rl.n, "max_new_tokens": config.rl.max_new_tokens, "chat": config.chat}
    counts |= _columns(plan)
    if len(mix) > 1:
        counts["mix"] = dict(zip(config.data_names, mix, strict=True))
    return counts | {
        "batch_size": plan.order.batch_size,
        "learning_rate": plan.learning_rate,
        "warmup_steps": config.optim.warmup_steps,
        "steps_planned": plan.order.steps,
        "passes_planned": mix[0]["passes"],
    }


def dry_run_counts(plan: Plan, launch: Launch, devices: int) -> Row:
    """Return the plan's counts, an estimate of its cost, and its first row of examples or problems."""
    shape = plan.start.shape
    order = plan.order

    flops_by_source = []
    for data, sequences in zip(plan.data, order.drawn_by(order.steps), strict=True):
        examples = [data.train.example(number) for number in data.train.evenly_spaced(_EXAMPLES_TO_ESTIMATE_BY)]
        flops_by_source.append(shape.flops(examples) / len(examples) * sequences)

    if plan.config.rl:  # roughly: a group's samples share their prompt, but sampling has a cost of its own
        flops_by_source = [plan.config.rl.n * flops for flops in flops_by_source]

    memory = memory_model(plan, devices)
    fit = choose_fit(plan, memory, launch, is_gpu=bool(plan.config.device_gib or usable_gpus()))
    counts = {
        "dry_run": True,
        **plan_counts(plan),
        "tokens": round(order.sequences * sum(order.target_tokens)),
        "flops": sum(flops_by_source),
        "checkpoint_gib": round(_CHECKPOINT_BYTES_PER_PARAMETER * shape.trained_parameters / 2**30, 2),
        "devices": devices,
        "precision": "bf16" if plan.uses_bf16 else "fp32",
        **fit._asdict(),
        "device_gib": round(device_gib(plan), 1),
        "estimated_gib_a_device": {engine: round(memory.gib(fit, engine), 2) for engine in ENGINES},
    }

    # A corpus has no rows to show. A chat may have become several sequences, of which the last holds it all.
    examples_to_show = plan.data[0].first_row
    if plan.config.rl:  # only the prompt is known before the run
        examples_to_show = [Example(example.context, ()) for example in examples_to_show]
    first_row = [_spell_out(example, plan.start.codec) for example in examples_to_show]
    if first_row:
        counts["example"] = first_row[-1]
    if len(first_row) > 1:
        counts["earlier_sequences"] = first_row[:-1]
    return counts


def finished_counts(plan: Plan, state: TrainState, back_end: str, processes: int) -> Row:
    """Return the plan's counts, and each measure of the starting model and of the kept one."""
    counts = plan_counts(plan) | {
        "back_end": back_end,
        "processes": processes,
        "precision": resolve_precision(plan.config.precision),
        "steps": state.step,
        "step_kept": state.kept_step,
        "tokens": state.tokens,
    }

    before = state.validations[0] if state.validations else {}
    after = state.validation_at(state.kept_step) or {}
    measures = ["heldout_loss", "bits_per_byte"]  # these two are None if nothing is held out
    measures += [name for name in before if name not in ("step", *measures)]
    for name in measures:
        counts[f"{name}_before"] = before.get(name)
    for name in measures:
        counts[name] = after.get(name)
    return counts


def _mix(plan: Plan) -> list[Row]:
    """Return each source's part in the run."""
    order = plan.order
    mix = []
    for source, sequences in enumerate(order.drawn_by(order.steps)):
        part = {
            "share_of_sequences": float(order.shares[source]),
            "share_of_target_tokens": float(order.target_tokens[source] / sum(order.target_tokens)),
            "passes": sequences / plan.data[source].train.size,
        }
        mix.append(part)
    return mix


def _columns(plan: Plan) -> Row:
    """Return which columns of the users' examples are read, and which are not."""
    surveys = [source.survey for source in plan.sources if isinstance(source, ExampleSet)]
    if not surveys:
        return {}
    read: set[str] = set()
    left_out: set[str] = set()
    for survey in surveys:
        read |= survey.columns_read
        left_out |= survey.columns_left_out
    return {"columns_read": sorted(read), "columns_left_out": sorted(left_out)}


def _add_up(counts_by_source: Iterable[dict[str, int]]) -> dict[str, int]:
    total: collections.Counter[str] = collections.Counter()
    for counts in counts_by_source:
        total += collections.Counter(counts)
    return dict(total)


def _spell_out(example: Example, codec: Codec) -> list[Row]:
    """Return the example's parts as text. They are masked and learnt in turn, beginning with the masked prompt."""
    return [{"text": codec.spell(ids), "masked": number % 2 == 0} for number, ids in enumerate(example.parts())]
