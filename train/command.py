"""`codexlab train` and `accelerate launch -m codexlab.train` are one command."""

import dataclasses
from collections.abc import Iterator, Sequence

from codexlab.io.errors import printable
from codexlab.io.jsonl import Row
from codexlab.outputs.command import Command, describe_counts
from codexlab.outputs.folder import Result
from codexlab.settings.help import Usage
from codexlab.train.stage import train_model

_USAGE = Usage(
    "codex-s --model HuggingFaceTB/SmolLM2-135M --data examples.jsonl --out runs/mine",
    "lora.rank epochs tokens batch_size micro_batch_size context_length optim.learning_rate gradient_checkpointing "
    "dry_run",
)
_PROMPT_LINES = 8
_COMPLETION_LINES = 10
_SHOWN_APART = ("example", "earlier_sequences", "preview")


def _describe(result: Result) -> str:
    counts = result.counts
    figures = {key: value for key, value in counts.items() if key not in _SHOWN_APART}
    blocks = [describe_counts(dataclasses.replace(result, counts=figures))]
    if "example" in counts:
        blocks.insert(0, _marked_example([*counts.get("earlier_sequences", []), counts["example"]]))
    if "preview" in counts:
        blocks.append(describe_preview(counts["preview"]))
    if counts.get("heldout_loss") is not None:
        blocks.append(
            f"The held-out loss went from {counts['heldout_loss_before']:.4g} to {counts['heldout_loss']:.4g}."
        )
    return "\n\n".join(blocks)


def _marked_example(sequences: Sequence[Sequence[Row]]) -> str:
    heading = "An example." if len(sequences) == 1 else f"An example, which becomes {len(sequences)} sequences."
    blocks = []
    for parts in sequences:
        marked = "".join(f"[masked: {part['text']}]" if part["masked"] else part["text"] for part in parts)
        blocks.append("\n".join(_quoted(marked.split("\n"))))
    return f"{heading} The loss is on all but [masked: ...].\n" + "\n\n".join(blocks)


def describe_preview(preview: Row) -> str:
    lines = ["A held-out example:", *_quoted(preview["prompt"].rstrip("\n").split("\n")[-_PROMPT_LINES:])]
    titles = {"reference": "It goes on:", "before": "The model wrote, before training:", "after": "And after training:"}
    for key, title in titles.items():
        lines += [title, *_quoted((preview[key].strip("\n") or "(nothing)").split("\n")[:_COMPLETION_LINES])]
    return "\n".join(lines)


def _quoted(lines: Sequence[str]) -> Iterator[str]:
    return ("  | " + printable(line.expandtabs(4)) for line in lines)


TRAIN = Command(train_model, _describe, packaged="train", usage=_USAGE)
