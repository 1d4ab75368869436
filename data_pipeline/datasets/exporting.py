"""`problems export`: a problem set as a dataset for TRL or verl."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from codexlab.data_pipeline.datasets.exported_rows import Encode, Rows
from codexlab.eval.preparing import prepare_environments
from codexlab.io.batching import batches_by_size
from codexlab.io.errors import require
from codexlab.io.files import StrPath, atomic, atomic_text, write_jsonl
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.io.markdown import code, table
from codexlab.io.progress import Progress, warn
from codexlab.io.secrets import without_url_secrets
from codexlab.outputs.fingerprints import file_digest
from codexlab.outputs.folder import Output, Result
from codexlab.outputs.hub import Upload
from codexlab.outputs.manifest import earlier_record
from codexlab.outputs.migrations.fixes import is_unscreened_export
from codexlab.problems.archives import ARCHIVES, ENVIRONMENTS, SPLITS, archives_of, require_archives, write_archives
from codexlab.problems.dataset import (
    CARD,
    LIMITS,
    SPLIT_FILES,
    card_header,
    made_with,
    origin_of,
    sources_sections,
    storable,
    test_sets_warning,
)
from codexlab.problems.problem import HELDOUT, TRAIN, Problem
from codexlab.problems.sample import IS_REPLY, VERDICTS
from codexlab.problems.sets import PROBLEMS, ProblemSet, load_problem_set, stage_file
from codexlab.sandbox.config import Limits, SandboxConfig
from codexlab.screening.benchmarks import Benchmarks
from codexlab.screening.licenses import check_identifiers
from codexlab.screening.screen import Screen, redacted_text
from codexlab.settings.checks import require_at_least
from codexlab.tokenizer.loading import load_tokenizer
from codexlab.verifier.judge import Judge

Kind = Literal["sft", "chat", "rl", "preference"]
_ROW_CONTENTS = {
    "sft": "a `prompt` and its `completion`, the reference solution, for TRL's `SFTTrainer`",
    "chat": "`messages`, whose reply is the reference solution, for TRL's `SFTTrainer`",
    "rl": "a `prompt` for TRL's `GRPOTrainer` or for verl. codexlab's `Verifier.reward` or `compute_score` grades it",
    "preference": "a `prompt` with a sample that passed its tests and one that failed, for TRL's `DPOTrainer`",
}
_CHARACTERS_AT_ONCE = 2**23
_SOURCE_FILES = (PROBLEMS, ARCHIVES)
_WITHOUT_SOURCE = (
    "of the problems run inside their project, whose source is not in this export. To grade them, the reward needs the "
    "folder that they were exported from."
)
_WAYS_TO_KEEP = {
    "test_set": "--test_splits exports test problems too.",
    "one_process": "--allow_one_process exports those whose tests must share a process with the sample.",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportConfig:
    """What the rows hold.

    Attributes:
        to: sft gives prompt and completion; chat, messages; rl, prompts with task ids; preference, pairs of a passing
            and a failing sample from a filter's folder.
        chat: Write prompts and completions as lists of messages, for a model with a chat template. verl needs this.
        tokenizer: End each prompt between two of this model's tokens. By default a prompt ends after its last word,
            where all common tokenizers have a break.
        max_pairs: The most preference pairs for one problem. No sample is in two pairs.
        test_splits: Also export benchmarks' test problems. The card then says so.
        licenses: Export only problems under these SPDX identifiers, such as [MIT, BSD-3-Clause]. By default, all.
        allow_one_process: For rl, also export problems whose tests must share a process with the sample, which could
            rig them. The reward then needs allow_one_process too.
        with_source: For rl, also export, and upload, the whole source of the projects that problems run inside. The
            reward then needs only the exported folder.
    """

    to: Kind = "sft"
    chat: bool = False
    tokenizer: str | None = None
    max_pairs: int = 1
    test_splits: bool = False
    licenses: tuple[str, ...] = ()
    allow_one_process: bool = False
    with_source: bool = False

    def __post_init__(self) -> None:
        require(self.to in _ROW_CONTENTS, f"to must be one of {', '.join(_ROW_CONTENTS)}, not {self.to!r}.")
        require(self.to == "rl" or not self.with_source, "with_source is for --to rl, since no other rows are graded.")
        require_at_least(self, 1, "max_pairs")
        check_identifiers(self.licenses)


def export_problems(
    problems: StrPath,
    out: StrPath,
    config: ExportConfig | None = None,
    *,
    push_to_hub: str | None = None,
    public: bool = False,
    overwrite: bool = False,
) -> Result:
    """Write problems as a dataset that TRL or verl trains on as it is.

    Args:
        problems: A stage's folder, or whatever --problems takes. For preference pairs, a filter's folder.
        out: The folder that `datasets.load_dataset` then opens.
        config: What the rows hold.
        push_to_hub: Also upload the dataset and its card to this repository on the Hub, such as me/problems.
        public: Let that repository be public. By default it is private.
        overwrite: Replace output that was made from other settings or inputs.
    """
    config = config or ExportConfig()
    upload = Upload(push_to_hub, "dataset", public)
    chosen = load_problem_set(problems)
    inputs = {"problems": chosen.fingerprint()}
    reads = [chosen.path]
    if config.to == "preference":
        folder = chosen.path.parent
        require(
            (folder / VERDICTS).exists(), f"{problems} has no verdicts to pair. Give a folder of `problems filter`."
        )
        reads.append(stage_file(folder, VERDICTS))
        inputs["verdicts"] = file_digest(reads[-1])
    rows = Rows(config.chat, _encoder(config.tokenizer) if config.tokenizer else None)
    with Output(out, "problems export", _own_files(Path(out), config), config, inputs, overwrite, reads) as output:
        is_unscreened = is_unscreened_export(output.revision, config.to)
        screened = _screen(chosen, config, runs_references=is_unscreened or not output.reused)
        if output.reused and is_unscreened:  # before it could be uploaded again
            _require_nothing_to_screen(screened, output, overwrite)
        result = output.reused
        if not result:
            pairs = _preference_pairs(reads[-1], config.max_pairs) if config.to == "preference" else {}
            result = output.finish(_Export(config, rows, pairs).write(screened, output.path))
        if left_behind := result.counts.get("problems_without_source"):
            warn(f"{left_behind:,} {_WITHOUT_SOURCE} --with_source exports the source too.")
        data_files = [*SPLIT_FILES, *_SOURCE_FILES] if config.with_source else SPLIT_FILES
        upload.push(output.path, [*data_files, CARD], replaces=data_files)
        return result


def _own_files(out: Path, config: ExportConfig) -> list[str]:
    """Unless an export is asked for the source, or has written it there before, a problems.jsonl is the user's."""
    has_source = config.with_source or PROBLEMS in (earlier_record(out) or {}).get("files", ())
    return [*SPLIT_FILES, CARD, *_SOURCE_FILES] if has_source else [*SPLIT_FILES, CARD]


@dataclasses.dataclass(frozen=True)
class _Screened:
    problems: list[Problem]
    dropped: collections.Counter[str]
    test_sets: list[str]  # the benchmarks whose test problems are kept on purpose


def _screen(chosen: ProblemSet, config: ExportConfig, runs_references: bool) -> _Screened:
    """Nothing is verified here, so a problem with a secret is dropped: redacting it might break its tests."""
    benchmarks = Benchmarks()
    screen = Screen(Benchmarks(always=()), config.licenses)
    earlier_counts = made_with(chosen.path) or {}
    screened = _Screened([], collections.Counter(), list(earlier_counts.get("test_sets", [])))
    for problem in chosen.problems:
        test_set = _test_set_of(problem, chosen, benchmarks)
        if test_set and not config.test_splits:
            screened.dropped["test_set"] += 1
        elif rejection := screen.rejection(problem):
            screened.dropped[rejection.reason] += 1
        else:
            source = without_url_secrets(problem.source) if problem.origin else problem.source
            screened.problems.append(dataclasses.replace(problem, source=source))
            if test_set and test_set not in screened.test_sets:
                screened.test_sets.append(test_set)
    if runs_references and config.to == "rl" and not config.allow_one_process:
        _drop_unguarded(screened)
    return screened


def _test_set_of(problem: Problem, chosen: ProblemSet, benchmarks: Benchmarks) -> str:
    """Return the name of the benchmark whose test problem this is, or "" if there is none."""
    if match := benchmarks.match_in_problem(problem):
        return match.benchmark
    return chosen.name if problem.task_id in chosen.test_split else ""


def _drop_unguarded(screened: _Screened) -> None:
    """Only running a reference shows whether its tests can have a process of their own."""
    unguarded = {problem.task_id for problem in screened.problems if problem.project_tests}
    functions = [problem for problem in screened.problems if problem.cases is None and not problem.project_tests]
    if functions:
        prepare_environments(functions, SandboxConfig())
        with Judge(SandboxConfig(), Limits()) as judge, Progress("verifying", len(functions), "problems") as progress:
            answers = judge.sandbox.map(judge.needs_one_process, functions)
            for problem, needs_one_process in zip(functions, answers, strict=True):
                if needs_one_process:
                    unguarded.add(problem.task_id)
                progress.advance()
    if unguarded:
        screened.dropped["one_process"] = len(unguarded)
    screened.problems[:] = [problem for problem in screened.problems if problem.task_id not in unguarded]


def _require_nothing_to_screen(screened: _Screened, output: Output, overwrite: bool) -> None:
    if screened.dropped:
        require(
            overwrite,
            f"{output.path} is from an earlier codexlab, and holds problems that are now left out "
            f"({dict(screened.dropped)}). Pass --overwrite to make it again.",
        )
        output.redo()


def _encoder(name: str) -> Encode:
    tokenizer = load_tokenizer(name)
    return lambda text: list(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


def _preference_pairs(verdicts: Path, most: int) -> dict[str, list[tuple[str, str]]]:
    """Return, by task id, up to `most` pairs of a passing and a failing sample."""
    samples: dict[str, dict[str, list[str]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for _, verdict in read_jsonl(verdicts):
        require(
            not verdict.get(IS_REPLY), f"{verdicts} holds chat replies. Pairs come from a filter run without --chat."
        )
        texts = samples[verdict["task_id"]][_outcome(verdict)]
        text = verdict["completion"].rstrip() + "\n"
        if text.strip() and redacted_text(text) == text and len(texts) < most and text not in texts:
            texts.append(text)

    pairs = {}
    for task_id, by_outcome in samples.items():
        # A wrong answer teaches more than a syntax error or a sample that was cut off, so those come last.
        failing = dict.fromkeys(by_outcome["wrong"] + by_outcome["broken"])
        pairs[task_id] = list(zip(by_outcome["passing"], failing, strict=False))
    return pairs


def _outcome(verdict: Row) -> Literal["passing", "wrong", "broken"]:
    if verdict["passed"]:
        return "passing"
    if verdict.get("failure") in ("AssertionError", "wrong_answer") and verdict.get("finish_reason") != "length":
        return "wrong"
    return "broken"


@dataclasses.dataclass(frozen=True)
class _Export:
    config: ExportConfig
    rows: Rows
    pairs: dict[str, list[tuple[str, str]]]

    def write(self, screened: _Screened, folder: Path) -> Row:
        problems = screened.problems
        if dropped := dict(screened.dropped):
            advice = "".join(f" {way}" for reason, way in _WAYS_TO_KEEP.items() if reason in dropped)
            require(problems, f"Every problem is left out: {dropped}.{advice}")
            warn(f"{screened.dropped.total():,} problems are left out: {dropped}.{advice}")
        usable = list(filter(self._is_usable, problems))
        lacking = "a passing and a failing sample" if self.config.to == "preference" else "a solution"
        require(usable, f"No problem has {lacking}, so there is nothing to export as {self.config.to}.")
        if left_out := len(problems) - len(usable):
            warn(f"{left_out:,} of {len(problems):,} problems lack {lacking}, and are left out.")
        source_counts = self._write_source(usable, folder)
        splits = {}
        with atomic(folder / SPLITS) as partial:
            partial.mkdir()
            for split in (TRAIN, HELDOUT):
                if members := [problem for problem in usable if (problem.split or TRAIN) == split]:
                    rows = itertools.chain.from_iterable(map(self._rows_of, members))
                    splits[split] = _write_parquet(partial / f"{split}.parquet", rows)
        with atomic_text(folder / CARD) as card:
            card.write(self._card(folder, splits, usable, screened.test_sets))
        counts: Row = {"to": self.config.to, "rows": sum(splits.values()), "splits": splits}
        counts |= {"problems_left_out": left_out, "screened_out": dropped, **source_counts}
        if screened.test_sets and self.config.with_source:  # training on its problems.jsonl must know of them
            counts["test_sets"] = screened.test_sets
        return counts

    def _write_source(self, problems: Sequence[Problem], folder: Path) -> Row:
        """Write all that the reward needs, if that is asked for. Return the counts of what is, or is not, written."""
        if self.config.with_source:
            archives = archives_of(problems)
            require_archives(archives)
            write_archives(folder, archives)
            write_jsonl(folder / PROBLEMS, (problem.to_row() for problem in problems))
            return {"environments": len(archives)}
        in_project = sum(1 for problem in problems if problem.environment)
        return {"problems_without_source": in_project} if in_project and self.config.to == "rl" else {}

    def _is_usable(self, problem: Problem) -> bool:
        if self.config.to == "preference":
            return bool(self.pairs.get(problem.task_id))
        return self.config.to == "rl" or bool(problem.canonical_solution.strip())

    def _rows_of(self, problem: Problem) -> list[Row]:
        if self.config.to == "preference":
            rows = [self.rows.preference(problem, *pair) for pair in self.pairs[problem.task_id]]
        else:
            rows = [getattr(self.rows, self.config.to)(problem)]
        labels = {"task_id": problem.task_id, "source": problem.source, "license": problem.license}
        return [row | labels for row in rows]

    def _source_notice(self, problems: Sequence[Problem]) -> list[str]:
        in_project = sum(1 for problem in problems if problem.environment)
        if not in_project or self.config.to != "rl":
            return []
        if not self.config.with_source:
            return [f"{in_project:,} {_WITHOUT_SOURCE}"]
        return [
            f"{in_project:,} of the problems run inside their project. **`{ENVIRONMENTS}/` holds the projects' "
            "source.** Give this folder to the reward as its problems."
        ]

    def _card(self, folder: Path, splits: dict[str, int], problems: Sequence[Problem], test_sets: list[str]) -> str:
        sections = [
            card_header(folder, splits),
            f"# Python problems, exported as {code(self.config.to)}",
            f"Made by codexlab from {len(problems):,} problems. Each row has {_ROW_CONTENTS[self.config.to]}.",
            *test_sets_warning(test_sets),
            *self._source_notice(problems),
            table(["split", "rows"], [[name, f"{count:,}"] for name, count in splits.items()]),
            *sources_sections(collections.Counter(map(origin_of, problems))),
            "## Limits",
            LIMITS,
        ]
        return "\n\n".join(sections) + "\n"


def _write_parquet(path: Path, rows: Iterator[Row]) -> int:
    import pyarrow
    import pyarrow.parquet as parquet

    batches = batches_by_size(rows, lambda row: len(str(row)), _CHARACTERS_AT_ONCE)
    tables = (pyarrow.Table.from_pylist(storable(batch)) for batch in batches)
    first = next(tables)
    count = 0
    with parquet.ParquetWriter(path, first.schema, compression="zstd") as writer:
        for batch_table in itertools.chain([first], tables):
            writer.write_table(batch_table)
            count += len(batch_table)
    return count
