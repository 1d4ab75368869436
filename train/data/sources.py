"""From what a user gives as `--data` to packed tokens, problems or examples."""

import functools
import re
from pathlib import Path

from codexlab.io.errors import CodexlabError, first_line, require
from codexlab.io.jsonl import Row
from codexlab.io.tables import without_nulls
from codexlab.outputs.contents import require_intact
from codexlab.outputs.manifest import is_unfinished, read_manifest
from codexlab.outputs.token_shards import STAGE, PackedTokens
from codexlab.problems.problem import HELDOUT
from codexlab.problems.registry import benchmark_named, is_published_problem
from codexlab.problems.sets import PROBLEMS, ProblemSet, load_problem_set, locate_problems
from codexlab.train.config import TrainConfig
from codexlab.train.data.examples import ExampleSet, Rows, has_chat, is_example, reason_to_skip
from codexlab.train.objectives import OBJECTIVES

Source = PackedTokens | ProblemSet | ExampleSet
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w./-]+)?")
_FILE_NAME = re.compile(r".*\.(jsonl?|parquet|gz|[ct]sv)(:[\w./-]+)?")


def open_sources(config: TrainConfig) -> list[Source]:
    if not OBJECTIVES[config.objective].is_supervised:
        return [PackedTokens(name) for name in config.data_names]
    sources = [open_source(name, takes_chats=config.objective == "codex-s") for name in config.data_names]
    has_examples = any(isinstance(source, ExampleSet) for source in sources)
    has_corpus = any(isinstance(source, PackedTokens) for source in sources)
    require(
        not isinstance(sources[0], PackedTokens),
        f"{config.data_names[0]} holds packed tokens, which `train codex` takes. To mix them in, list them second.",
    )
    require(
        config.objective == "codex-s" or not has_examples,
        f"{config.objective} needs problems with a signature and a docstring. Examples train codex-s.",
    )
    require(has_corpus or not config.fim_rate, "fim_rate applies to packed tokens, and data lists none.")
    return sources


def open_source(name: str, takes_chats: bool = True) -> Source:
    """With `takes_chats`, a row that holds both a problem and a chat about it is read as the chat."""
    path = Path(name)
    if benchmark_named(name.partition(":")[0]):
        return load_problem_set(name)
    is_mistyped_path = _FILE_NAME.fullmatch(name) or path.parent.is_dir() or Path(name.partition(":")[0]).exists()
    if name.startswith("hf:") or (_HUB_NAME.fullmatch(name) and not is_mistyped_path):
        return ExampleSet(name, functools.partial(_dataset_rows, *name.removeprefix("hf:").split(":", 1)))
    if path.is_dir() and (read_manifest(path) or {}).get("stage") == STAGE:
        return PackedTokens(path)
    has_problems = any(any(path.glob(pattern)) for pattern in (PROBLEMS, "question.txt", "*/question.txt"))
    if path.is_dir() and not (has_problems or is_unfinished(path)):
        require_intact(path)
        return ExampleSet(name, functools.partial(_dataset_rows, str(path.resolve())))
    require(
        Path(name.rpartition(":")[0] or name).exists() or path.exists(),
        f"There is no data at '{name}'. Give a file, a folder or hf:NAME; for several, a list such as '[a, b]'.",
    )
    _, _, rows, subset = locate_problems(name)
    place, first = next(rows, ("", {}))
    require(place, f"{name} holds no problems or examples.")
    if _is_problem(first) and not (takes_chats and has_chat(first)):
        return load_problem_set(name, skip=_reason_to_skip_problem)
    require(not subset, f"{name} holds examples, which have no subsets. Leave out :{subset}.")
    return ExampleSet(name, functools.partial(_file_rows, name))


def _is_problem(row: Row) -> bool:
    has_tests = "task_id" in row and (row.get("test") is not None or row.get("cases") is not None)
    return is_published_problem(row) or (has_tests and ("canonical_solution" in row or not is_example(row)))


def _reason_to_skip_problem(row: Row) -> str | None:
    """A problem knows by itself that it is held out."""
    return None if row.get("split") == HELDOUT else reason_to_skip(row)


def _file_rows(name: str) -> Rows:
    _, path, rows, _ = locate_problems(name)
    if path.suffix.lower() != ".parquet":
        return rows
    return ((place, without_nulls(row)) for place, row in rows)


def _dataset_rows(name: str, subset: str | None = None) -> Rows:
    """The train split of a dataset on the Hub, or of a folder that `datasets` opens."""
    import datasets

    try:
        splits = datasets.load_dataset(name, subset, streaming=Path(name).is_dir())
        training = [split for split in splits if split == "train"] or [each for each in splits if "train" in each]
        require(training, f"it has no train split, only {', '.join(splits)}.")
        for number, row in enumerate(splits[training[0]], start=1):
            yield f"{name}, row {number}", without_nulls(row)
    except Exception as error:  # datasets and the Hub client each raise their own
        raise CodexlabError(f"Cannot open the dataset '{name}': {first_line(error)}") from None
