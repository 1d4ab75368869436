"""Which functions of a corpus's held-out files a model may fairly be scored on, and making problems of them."""

import contextlib
import dataclasses
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from codexlab.data_pipeline.datasets.leaks import Leaks
from codexlab.data_pipeline.factory.config import MineConfig
from codexlab.data_pipeline.factory.stage import mine_problems, trace_problems
from codexlab.data_pipeline.sources.own_code import documented_functions, functions_of
from codexlab.data_pipeline.sources.planning import listed_sources
from codexlab.data_pipeline.sources.projects import find_projects
from codexlab.io.errors import CodexlabError, require
from codexlab.io.jsonl import Row
from codexlab.outputs.corpus_files import Corpus, shard_columns
from codexlab.outputs.fingerprints import unit_hash
from codexlab.problems.dataset import made_with
from codexlab.problems.problem import HELDOUT, TRAIN, Problem
from codexlab.problems.sets import PROBLEMS
from codexlab.pysource.functions import Function
from codexlab.recipes.config import FunctionsPlan, Recipe
from codexlab.recipes.sections import with_sandbox
from codexlab.settings.identity import shared_settings

_MOST_PROJECTS_TO_TRACE = 20  # running the tests of more would take far longer than the rest of the run


class _File(NamedTuple):
    module: str  # only the last part of its dotted name, since a corpus does not say where imports start
    path: str
    text: str


class UnseenFunctions(NamedTuple):
    names: tuple[str, ...]  # the ends of their dotted names, such as pricing.Cart.total
    given_away: int  # how many others are left out, because of a trained file


def unseen_functions(corpus: Path, limit: int) -> UnseenFunctions:
    """Return up to `limit` documented functions of the held-out files, of which no trained file holds a near copy.

    The choice depends on the corpus alone, so every model that is trained on it is scored on the same functions.
    """
    leaks = Leaks()
    names = set()
    for file in _files(corpus, HELDOUT):
        for function in documented_functions(file.path, file.text):
            name = f"{file.module}.{function.name}"
            names.add(name)
            leaks.hold_out(Problem(name, _signature(function), function.body, test="", entry_point=""))
    if not names:
        return UnseenFunctions((), 0)

    namesakes = set()  # the factory could not tell these from the held-out functions
    for file in _files(corpus, TRAIN):
        for function in functions_of(file.text):
            name = f"{file.module}.{function.name}"
            if name in names:
                namesakes.add(name)
            leaks.search(Problem(name, _signature(function) + function.body, "", test="", entry_point=""))

    unseen = names - namesakes - leaks.found.keys()
    chosen = sorted(unseen, key=unit_hash)[:limit]
    return UnseenFunctions(tuple(sorted(chosen)), len(names) - len(unseen))


def _files(corpus: Path, split: str) -> Iterator[_File]:
    for shard in Corpus(corpus).shards(split):
        for batch in shard_columns(shard, ["repo", "path", "content"]):
            for repository, path, text in zip(batch["repo"], batch["path"], batch["content"], strict=True):
                whole_path = PurePosixPath(repository, path)  # the repository may itself be a package
                module = whole_path.parent.name if whole_path.stem == "__init__" else whole_path.stem
                yield _File(module, path, text)


def _signature(function: Function) -> str:
    """Return a signature that parses with the function's body, even where that is indented."""
    return f"class Owner:\n{function.signature}" if function.signature[:1].isspace() else function.signature


def make_function_problems(
    recipe: Recipe, plan: FunctionsPlan, functions: UnseenFunctions, out: Path, run_stage: Callable[..., Path]
) -> Path:
    """Return the folder of the functions' problems, or raise the reason why there are none."""
    require(
        functions.names or not functions.given_away,
        "Every documented function of the held-out files has a copy or a namesake in a file that was trained on.",
    )
    require(
        functions.names,
        "The held-out files have no documented function. To score a model that was not trained on the repository, "
        "give `codexlab evaluate` the problems of `codexlab problems trace`.",
    )
    tracing = dataclasses.replace(with_sandbox(recipe, plan.tracing), functions=functions.names)

    projects = _traceable_projects(recipe.sources)
    folder = run_stage("traced", trace_problems, projects, config=tracing) if projects else None
    if folder is None or (_counts(folder)["projects_not_run"] and not _counts(folder)["kept"]):
        mining = MineConfig(**shared_settings(tracing, MineConfig))
        folder = run_stage("mined", mine_problems, projects or [out / "corpus"], config=mining)
    require(
        _counts(folder)["kept"],
        f"None of the {len(functions.names):,} documented functions of the held-out files became a problem. "
        f"`codexlab problems show {shlex.quote(str(folder))}` says why.",
    )
    return folder


def _counts(folder: Path) -> Row:
    return made_with(folder / PROBLEMS) or {}


def _traceable_projects(sources: Sequence[str]) -> list[str]:
    """Return the sources as projects whose tests can be run, or nothing if there are too many, or one is a dataset."""
    names = []
    for source in sources:
        names += listed_sources(source)
    if len(names) <= _MOST_PROJECTS_TO_TRACE:
        with contextlib.suppress(CodexlabError):
            if not any(project.is_corpus for project in find_projects(names)):
                return names
    return []
