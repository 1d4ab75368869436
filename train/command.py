"""`codexlab train` and `accelerate launch -m codexlab.train` are one command."""

import dataclasses

from codexlab.io.errors import printable
from codexlab.outputs.command import Command, describe_counts
from codexlab.outputs.folder import Result
from codexlab.settings.help import Usage
from codexlab.train.stage import train_model

_USAGE = Usage(
    "codex-s --model HuggingFaceTB/SmolLM2-135M --data examples.jsonl --lora.rank 16 --out runs/mine",
    "epochs tokens batch_size micro_batch_size context_length optim.learning_rate gradient_checkpointing dry_run",
)


def _describe(result: Result) -> str:
    counts = dict(result.counts)
    example = counts.pop("example", None)
    figures = describe_counts(dataclasses.replace(result, counts=counts))
    if example is None:
        return figures
    marked = "".join(f"[masked: {part['text']}]" if part["masked"] else part["text"] for part in example)
    lines = "\n".join("  | " + printable(line.expandtabs(4)) for line in marked.split("\n"))
    return f"An example. The loss is on all but [masked: ...].\n{lines}\n\n{figures}"


TRAIN = Command(train_model, _describe, packaged="train", usage=_USAGE)
