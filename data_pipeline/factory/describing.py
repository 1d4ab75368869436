"""Docstrings from a model, for the functions that have none and that are otherwise problems."""

import inspect
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.select.fairness import describes
from codexlab.distributed.executors.task import task_folder
from codexlab.eval.docstrings.copying import copies_body
from codexlab.eval.docstrings.describing import DescribeConfig, docstring_request
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.problems.problem import Problem
from codexlab.problems.sample import SAMPLES
from codexlab.sampling.sources import open_model
from codexlab.sampling.stage import write_samples


class Describer:
    def __init__(self, model: str, config: MineConfig) -> None:
        served: Row = {"server": config.server, "tokenizer": config.tokenizer}
        self._config = DescribeConfig(n=4, temperature=0.6, max_new_tokens=128, **served)
        self.source = open_model(model, self._config)
        self.name = Path(model).resolve().name if Path(model).exists() else model  # a path would tell of the host

    def docstrings(self, problems: Sequence[Problem], work: Path) -> Iterator[tuple[str, str]]:
        """By task id, the likeliest that describes the function and does not copy it."""
        prompts = list(map(docstring_request, problems))
        bodies = {each.task_id: each.canonical_solution for each in problems}
        folder = task_folder(
            work, "describe", self.source.fingerprint, [[each.task_id, each.prompt] for each in prompts]
        )
        folder.mkdir(exist_ok=True)
        write_samples(self.source, prompts, self._config, folder)
        for task_id, rows in itertools.groupby(
            (row for _, row in read_jsonl(folder / SAMPLES)), lambda row: row["task_id"]
        ):
            ranked = sorted(rows, key=lambda row: (row["finish_reason"] == "length", -(row["mean_logprob"] or 0)))
            texts = (text for text in map(_text, ranked) if not copies_body(text, bodies[task_id]))
            if found := next((text for text in texts if describes(text, task_id.rpartition(".")[2])), None):
                yield task_id, found


def _text(row: Row) -> str:
    """Without examples, whose answers would be guesses, and without a sentence that was cut off."""
    text = "".join(each for each in row["completion"].partition(">>>")[0] if each.isprintable() or each == "\n")
    whole = re.match(r"(?s).*\.(?=\s)", text) if row["finish_reason"] == "length" else None
    return inspect.cleandoc(whole[0] if whole else text).strip()
