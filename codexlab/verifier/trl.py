"""Makes TRL's trainers end each sample at its problem's stops, which their own settings cannot do.

`generate` takes stop strings only together with a tokenizer, which TRL does not pass, and only one list for a batch.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from codexlab.io.errors import require
from codexlab.problems.index import ProblemIndex
from codexlab.problems.problem import Problem
from codexlab.verifier.replies.rollouts import has_reached_stop


class _Row(NamedTuple):
    problem: Problem
    prompt: str  # as the dataset has it


def add_stops(trainer: Any, index: ProblemIndex) -> None:
    """Wrap the `generate` of the trainer's model. It finds each row's problem by the prompt's tokens."""
    from transformers import LogitsProcessorList

    require(not trainer.args.use_vllm, "vLLM draws these samples. Give it stops with generation_kwargs={'stop': ...}.")
    tokenizer = trainer.processing_class
    rows_by_prompt = {}
    for row in _bare_rows(trainer):
        problem = index.find(row.get("task_id"), "The trainer's dataset")
        rows_by_prompt[hash(tuple(tokenizer(text=row["prompt"])["input_ids"]))] = _Row(problem, row["prompt"])
    generate = trainer.model.generate

    @functools.wraps(generate)
    def generate_with_stops(*arguments: Any, **options: Any) -> Any:
        if "input_ids" in options and "attention_mask" in options:  # as TRL calls it
            rows = []
            for ids, mask in zip(options["input_ids"], options["attention_mask"], strict=True):
                rows.append(rows_by_prompt.get(hash(tuple(ids[mask.bool()].tolist()))))
            end_at_stops = functools.partial(_end_at_stops, tokenizer, rows, options["input_ids"].shape[1])
            options["logits_processor"] = LogitsProcessorList([*options.get("logits_processor", ()), end_at_stops])
        return generate(*arguments, **options)

    trainer.model.generate = generate_with_stops


def _bare_rows(trainer: Any) -> Iterator[Any]:
    """Yield the rows whose prompt is a text. A chat's reply has no stops."""
    evaluation = trainer.eval_dataset
    datasets = evaluation.values() if isinstance(evaluation, Mapping) else [evaluation or ()]
    for dataset in (trainer.train_dataset, *datasets):
        yield from (row for row in dataset if isinstance(row["prompt"], str))


def _end_at_stops(tokenizer: Any, rows: Sequence[_Row | None], prompt_width: int, input_ids: Any, scores: Any) -> Any:
    """Allow only the end-of-text token after a stop. TRL takes a sample to end at that token, and at no other."""
    completions = tokenizer.batch_decode(input_ids[:, prompt_width:], skip_special_tokens=True)
    for number, (row, completion) in enumerate(zip(rows, completions, strict=True)):
        if row and has_reached_stop(row.problem, row.prompt, completion):
            scores[number] = float("-inf")
            scores[number, tokenizer.eos_token_id] = 0
    return scores
