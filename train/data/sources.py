"""Opens what a user gives as `--data`, and tells whether it is packed tokens, problems or examples."""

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
from codexlab.problems.registry import is_published_problem
from codexlab.problems.sets import PROBLEMS, ProblemSet, is_known_by_name, load_problem_set, locate_problems
from codexlab.sampling.config import SamplingConfig
from codexlab.sampling.defaults import choose_problem_form
from codexlab.train.config import TrainConfig
from codexlab.train.data.examples import ExampleSet, Rows, has_chat, is_example, reason_to_skip
from codexlab.train.objectives import OBJECTIVES

Source = PackedTokens | ProblemSet | ExampleSet
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w./-]+)?")
_FILE_NAME = re.compile(r".*\.(jsonl?|parquet|gz|[ct]sv)(:[\w./-]+)?")


def open_sources(config: TrainConfig) -> list[Source]:
    """Open each entry of `config.data`, and check that the objective can train on it."""
    objective = OBJECTIVES[config.objective]
    if objective.prompt_and_target is None:  # it reads only corpora
        return [PackedTokens(name) for name in config.data_names]

    if config.rl:
        return [_open_problems_to_sample(name, config) for name in config.data_names]

    sources = [open_source(name, prefers_chats=objective.reads_examples) for name in config.data_names]
    require(
        not isinstance(sources[0], PackedTokens),
        f"{config.data_names[0]} holds packed tokens, which `train codex` takes. To mix them in, list them second.",
    )
    if any(isinstance(source, ExampleSet) for source in sources):
        require(
            objective.reads_examples,
            f"{config.objective} needs problems with a signature and a docstring. Examples train codex-s.",
        )
    if config.fim_rate:
        has_corpus = any(isinstance(source, PackedTokens) for source in sources)
        require(has_corpus, "fim_rate applies to packed tokens, and data lists none.")
    return sources


def open_source(name: str, prefers_chats: bool = True) -> Source:
    """With `prefers_chats`, a row that holds both a problem and a chat about it is read as the chat."""
    if is_known_by_name(name):
        return load_problem_set(name)
    if _is_hub_dataset(name):
        dataset_and_subset = name.removeprefix("hf:").split(":", 1)
        return ExampleSet(name, functools.partial(_dataset_rows, *dataset_and_subset))

    path = Path(name)
    if path.is_dir():
        manifest = read_manifest(path) or {}
        if manifest.get("stage") == STAGE:
            return PackedTokens(path)
        if not (_holds_problems(path) or is_unfinished(path)):
            require_intact(path)
            return ExampleSet(name, functools.partial(_dataset_rows, str(path.resolve())))
    return _open_by_first_row(name, prefers_chats)


def _open_problems_to_sample(name: str, config: TrainConfig) -> Source:
    source = open_source(name, prefers_chats=False)
    require(
        isinstance(source, ProblemSet),
        f"{name} holds no tests to learn from. Give rl problems, as `problems trace` and `import` write them.",
    )
    form = choose_problem_form(name, [config.model or ""], SamplingConfig(chat=config.chat))
    return source if form == name else load_problem_set(form)


def has_conversations(source: Source) -> bool:
    return isinstance(source, ExampleSet) and source.survey.has_conversations


def _is_hub_dataset(name: str) -> bool:
    """OWNER/NAME is taken for a dataset even without hf:, unless it is a path, or looks like a mistyped one."""
    if name.startswith("hf:"):
        return True
    is_path = _FILE_NAME.fullmatch(name) or Path(name).parent.is_dir() or Path(name.partition(":")[0]).exists()
    return bool(_HUB_NAME.fullmatch(name)) and not is_path


def _holds_problems(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in (PROBLEMS, "question.txt", "*/question.txt"))


def _open_by_first_row(name: str, prefers_chats: bool) -> ProblemSet | ExampleSet:
    without_subset = name.rpartition(":")[0] or name
    require(
        Path(without_subset).exists() or Path(name).exists(),
        f"There is no data at '{name}'. Give a file, a folder or hf:NAME; for several, a list such as '[a, b]'.",
    )
    _, _, rows, subset = locate_problems(name)
    place, first_row = next(rows, ("", {}))
    require(place, f"{name} holds no problems or examples.")

    if _is_problem(first_row) and not (prefers_chats and has_chat(first_row)):
        return load_problem_set(name, skip=_reason_to_skip_problem)
    require(not subset, f"{name} holds examples, which have no subsets. Leave out :{subset}.")
    return ExampleSet(name, functools.partial(_file_rows, name))


def _is_problem(row: Row) -> bool:
    if is_published_problem(row):
        return True
    has_tests = "task_id" in row and (row.get("test") is not None or row.get("cases") is not None)
    return has_tests and ("canonical_solution" in row or not is_example(row))


def _reason_to_skip_problem(row: Row) -> str | None:
    if row.get("split") == HELDOUT:  # such a problem is loaded with its mark, and dropped later
        return None
    return reason_to_skip(row)


def _file_rows(name: str) -> Rows:
    _, path, rows, _ = locate_problems(name)
    if path.suffix.lower() != ".parquet":
        return rows
    # Parquet gives every row every column, with null where the row had none.
    return ((place, without_nulls(row)) for place, row in rows)


def _dataset_rows(name: str, subset: str | None = None) -> Rows:
    """Yield the train split of a dataset on the Hub, or of a folder that `datasets` opens."""
    import datasets

    try:
        splits = datasets.load_dataset(name, subset, streaming=Path(name).is_dir())
        train_splits = [split for split in splits if "train" in split]  # such as train_sft
        require(train_splits, f"it has no train split, only {', '.join(splits)}.")
        split = "train" if "train" in train_splits else train_splits[0]
        for number, row in enumerate(splits[split], start=1):
            yield f"{name}, row {number}", without_nulls(row)
    except Exception as error:  # datasets and the Hub client each raise their own
        raise CodexlabError(f"Cannot open the dataset '{name}': {first_line(error)}") from None
