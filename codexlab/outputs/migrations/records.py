"""Rewriting the record of an earlier release's folder (its manifest, or its .started.json) for today's code.

A record's `config` holds the settings as they were given, and `resolved` the values that were worked out for the unset
ones. Where a default has changed, the old default moves from `config` to `resolved`. The command that left the setting
unset then still matches its folder, and the work resumes with the old value.
"""

import contextlib
import copy
import dataclasses
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from codexlab.io.errors import CodexlabError
from codexlab.io.jsonl import Row, read_jsonl

NOT_COMPARED = "not compared"  # stands for an input's fingerprint that can no longer be worked out
_FIRST_REVISION_THAT_SKIPS_SEEN_DATA = 4
_ONCE_DOWNLOADED = re.compile(r"(mbpp[\w+-]*|humaneval(\+|plus))(:test)?", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Migration:
    """One change to the records of older folders.

    Attributes:
        revision: The first revision whose records do not need it.
        apply: Takes the folder and its record, and edits the record in place. A resumed folder keeps its old revision
            but stores today's settings, so this must also accept a record that is already up to date.
        stages: The stages whose records need it. By default, all.
    """

    revision: int
    apply: Callable[[Path, Row], None]
    stages: tuple[str, ...] = ()


def migrate_record(folder: Path, record: Row) -> Row:
    """Return a copy of the record that is up to date, but for its `revision`."""
    record = copy.deepcopy(record)
    record.setdefault("revision", 0)
    if "config" not in record:
        return record
    for migration in MIGRATIONS:
        is_for_stage = not migration.stages or record["stage"] in migration.stages
        if is_for_stage and record["revision"] < migration.revision:
            migration.apply(folder, record)
    return record


def _move_default(settings: Row, name: str, old_default: int, resolved: Row, prefix: str = "") -> None:
    """If the setting has its old default, unset it and store that value as resolved."""
    if settings[name] == old_default:
        resolved[prefix + name] = old_default
        settings[name] = None


def _walk_sections(settings: Row, prefix: str = "") -> Iterator[tuple[str, Row]]:
    """Yield the settings and every section nested in them, each with the prefix of its dotted keys."""
    yield prefix, settings
    for name, value in settings.items():
        if isinstance(value, dict) and name != "chat_template_kwargs":
            yield from _walk_sections(value, f"{prefix}{name}.")


def _keep_learning_rate(folder: Path, record: Row) -> None:
    """The peak learning rate was stored under another key, and by b139464 only when the run ended."""
    resolved = record.setdefault("resolved", {})
    if "optim.learning_rate" in resolved:
        return
    learning_rate = resolved.pop("learning_rate", None)
    if not learning_rate:
        learning_rate = _peak_from_metrics(folder, record["config"]["optim"]["warmup_steps"])
    if learning_rate:
        resolved["optim.learning_rate"] = learning_rate


def _peak_from_metrics(folder: Path, warmup_steps: int | None) -> float | None:
    """The learning rate of the first logged step is the peak divided by the number of warm-up steps."""
    with contextlib.suppress(CodexlabError):
        for _, row in read_jsonl(folder / "metrics.jsonl"):
            if "learning_rate" in row:
                return float(row["learning_rate"] * (warmup_steps or 1))
    return None


def _keep_training_defaults(folder: Path, record: Row) -> None:
    """The defaults of training were fixed numbers. They now follow the amount of data."""
    config = record["config"]
    resolved = record.setdefault("resolved", {})
    # The first default of each branch was in the packaged configs.
    if config["objective"] == "codex":
        _move_default(config, "batch_size", 256, resolved)
        kept_checkpoint = "last"
    else:
        _move_default(config, "epochs", 10, resolved)
        kept_checkpoint = "heldout_loss"
    _keep_schedule_defaults(config, resolved, "")
    resolved.setdefault("validation.keep", kept_checkpoint)
    resolved.setdefault("validation.every_steps", None)
    resolved.setdefault("chat_tokens", [])
    resolved.setdefault("skips_seen_data", record["revision"] >= _FIRST_REVISION_THAT_SKIPS_SEEN_DATA)


def _keep_recipe_defaults(folder: Path, record: Row) -> None:
    """A recipe holds the settings of three trainings."""
    resolved = record.setdefault("resolved", {})
    for section in ("codex", "codex_s", "codex_d"):
        _keep_schedule_defaults(record["config"][section], resolved, f"{section}.")


def _keep_schedule_defaults(settings: Row, resolved: Row, prefix: str) -> None:
    _move_default(settings, "batch_size", 32, resolved, prefix)
    _move_default(settings["optim"], "warmup_steps", 175, resolved, f"{prefix}optim.")
    if settings["tokens"] is None and settings["epochs"] is None:
        resolved.setdefault(f"{prefix}epochs", 1)


def _keep_sampling_defaults(folder: Path, record: Row) -> None:
    """Samples had 300 new tokens and no chat template. Both defaults now follow the model."""
    if record["stage"] == "describe":  # its defaults have not changed
        return
    for prefix, settings in _walk_sections(record["config"]):
        if "max_new_tokens" not in settings:
            continue
        resolved = record.setdefault("resolved", {})
        _move_default(settings, "max_new_tokens", 300, resolved, prefix)
        if "top_p" in settings:
            settings.setdefault("chat", False)
            _move_default(settings, "chat", False, resolved, prefix)


def _keep_data_unscreened(folder: Path, record: Row) -> None:
    """Training data is now screened. In a resumed run, that would give other examples in another order."""
    record.setdefault("resolved", {}).setdefault("screens_data", False)


def _ignore_downloaded_benchmarks(folder: Path, record: Row) -> None:
    """MBPP and HumanEval+ were downloaded for decontamination, and had other fingerprints."""
    names = record["config"].get("benchmarks", ())
    if any(_ONCE_DOWNLOADED.fullmatch(name) for name in names):
        record["inputs"]["benchmarks"] = NOT_COMPARED


def _forget_deleted_settings(folder: Path, record: Row) -> None:
    """These are now constants. Another value stays in the record, so the folder counts as made with other settings."""
    for name, constant in {"max_solutions": 10, "max_cases": 50, "min_layers": 2}.items():
        if record["config"].get(name) == constant:
            del record["config"][name]


def _keep_number_of_tests(folder: Path, record: Row) -> None:
    """A traced or mined problem had 10 tests at most. A recipe holds that setting in a section."""
    for prefix, settings in _walk_sections(record["config"]):
        if "max_tests" in settings:
            _move_default(settings, "max_tests", 10, record.setdefault("resolved", {}), prefix)


def _keep_bare_prompts(folder: Path, record: Row) -> None:
    """A run from before there were chats has no `chat`, whose default is now unset."""
    record["config"].setdefault("chat", False)


# They are applied in this order.
MIGRATIONS = [
    Migration(6, _keep_learning_rate, stages=("train",)),
    Migration(6, _keep_training_defaults, stages=("train",)),
    Migration(6, _keep_recipe_defaults, stages=("run",)),
    Migration(7, _keep_sampling_defaults),
    Migration(7, _keep_data_unscreened, stages=("train",)),
    Migration(7, _ignore_downloaded_benchmarks),
    Migration(9, _forget_deleted_settings, stages=("problems import", "scaling run")),
    Migration(10, _keep_number_of_tests, stages=("problems trace", "problems mine", "run")),
    Migration(11, _keep_bare_prompts, stages=("train",)),
]
