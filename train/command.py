"""The `train` command and what it prints. `accelerate launch -m codexlab.train` runs the same command."""

import dataclasses
from collections.abc import Sequence

from codexlab.io.errors import printable
from codexlab.io.jsonl import Row
from codexlab.outputs.command import Command, describe_counts
from codexlab.outputs.folder import Result
from codexlab.settings.help import Usage
from codexlab.train.measures import pass_at_k_changes
from codexlab.train.stage import train_model

_USAGE = Usage(
    "codex-s --model HuggingFaceTB/SmolLM2-135M --data examples.jsonl --out runs/mine",
    "lora.rank epochs tokens batch_size micro_batch_size context_length optim.learning_rate gradient_checkpointing "
    "dry_run",
)
_PROMPT_LINES = 8
_COMPLETION_LINES = 10
_COMPLETION_TITLES = {
    "reference": "The reference:",
    "before": "The model wrote, before training:",
    "after": "And after training:",
}
_EXAMPLE_KEYS = ("example", "earlier_sequences", "preview")  # the counts that are shown as text, and not as figures


def _describe(result: Result) -> str:
    """Return the outcome in a few lines, then an example, then every figure."""
    counts = result.counts
    blocks = [_summarise_plan(counts) if counts.get("dry_run") else _summarise_run(result)]
    if "example" in counts and counts["objective"] == "rl":
        prompt = counts["example"][0]["text"]
        blocks.append("A prompt. The model is trained on what it writes after this.\n" + _quote(prompt.split("\n")))
    elif "example" in counts:
        blocks.append(_describe_masking([*counts.get("earlier_sequences", []), counts["example"]]))
    if "preview" in counts:
        blocks.append(describe_preview(counts["preview"]))

    figures = {key: value for key, value in counts.items() if key not in _EXAMPLE_KEYS}
    blocks.append(describe_counts(dataclasses.replace(result, counts=figures)))
    return "\n\n".join(blocks)


def _summarise_plan(counts: Row) -> str:
    return (
        f"Steps: {counts['steps_planned']:,}. Batch size: {counts['batch_size']:,}. "
        f"Epochs: {counts['passes_planned']:.3g}. Target tokens in the whole run: {counts['tokens']:,}. "
        f"Peak learning rate: {counts['learning_rate']:.2g}.\n"
        f"{_summarise_memory(counts)}"
    )


def _summarise_memory(counts: Row) -> str:
    estimates = counts["estimated_gib_a_device"]
    settings = f"With a micro-batch size of {counts['micro_batch_size']:,}"
    if counts["gradient_checkpointing"]:
        settings += " and gradient checkpointing"
    if counts["devices"] > 1:
        memory = ", ".join(f"{gib:g} GiB ({engine})" for engine, gib in estimates.items())
        return f"{settings}, each device of {counts['device_gib']:g} GiB would need up to about {memory}."

    gib = estimates["one device or DDP"]
    text = f"{settings}, one device of {counts['device_gib']:g} GiB would need up to about {gib:g} GiB."
    if gib > counts["device_gib"]:
        text += " That does not fit: see --lora.rank, --lora.quantize, --context_length and --devices."
    return text


def _summarise_run(result: Result) -> str:
    counts = result.counts
    lines = []
    if counts.get("heldout_loss") is not None:
        before, after = counts["heldout_loss_before"], counts["heldout_loss"]
        lines.append(f"The held-out loss went from {before:.4g} to {after:.4g}.")
    for name, before, after in pass_at_k_changes(counts):
        lines.append(f"{name} went from {before:.1%} to {after:.1%}.")
    lines.append(f"The model of step {counts['step_kept']:,} of {counts['steps']:,} is in {result.out / 'model'}.")
    return "\n".join(lines)


def _describe_masking(sequences: Sequence[Sequence[Row]]) -> str:
    heading = "An example."
    if len(sequences) > 1:
        heading = f"An example, which becomes {len(sequences)} sequences."

    blocks = []
    for parts in sequences:
        text = ""
        for part in parts:
            text += f"[masked]{part['text']}[/masked]" if part["masked"] else part["text"]
        blocks.append(_quote(text.split("\n")))
    return f"{heading} The loss is on the text outside [masked]...[/masked].\n" + "\n\n".join(blocks)


def describe_preview(preview: Row) -> str:
    """Return the end of a held-out prompt, and the beginning of each of its completions."""
    prompt_lines = preview["prompt"].rstrip("\n").split("\n")
    blocks = ["A held-out example:", _quote(prompt_lines[-_PROMPT_LINES:])]
    for key, title in _COMPLETION_TITLES.items():
        completion = preview[key].strip("\n") or "(nothing)"
        blocks += [title, _quote(completion.split("\n")[:_COMPLETION_LINES])]
    return "\n".join(blocks)


def _quote(lines: Sequence[str]) -> str:
    return "\n".join("  | " + printable(line.expandtabs(4)) for line in lines)


TRAIN = Command(train_model, _describe, packaged="train", usage=_USAGE)
