"""Records of earlier releases, rewritten in memory to say what today's code needs to know.

A record's `config` holds the settings as they were given, and `resolved` what the unset ones came to. Where a default
has changed, the old one moves from `config` to `resolved`: the command that left it unset then matches its folder as
before, and the work goes on with the old value.
"""

import contextlib
import copy
import re
from collections.abc import Iterator
from pathlib import Path

from codexlab.io.errors import CodexlabError
from codexlab.io.jsonl import Row, read_jsonl

NOT_COMPARED = "not compared"  # in place of a fingerprint that can no longer be worked out
_ORDER_SKIPS_SEEN_DATA = 4  # the revisions since which each is so
_TRAINING_DEFAULTS_FOLLOW_THE_DATA = 6
_SCREENS_AND_ASKS_BY_DEFAULT = 7
_ONCE_DOWNLOADED = re.compile(r"(mbpp[\w+-]*|humaneval(\+|plus))(:test)?", re.IGNORECASE)


def migrated(folder: Path, record: Row) -> Row:
    if "config" not in record:
        return record
    revision = record.get("revision", 0)
    record = copy.deepcopy(record)
    if revision < _TRAINING_DEFAULTS_FOLLOW_THE_DATA and record["stage"] == "train":
        _keep_training_defaults(folder, record)
    if revision < _TRAINING_DEFAULTS_FOLLOW_THE_DATA and record["stage"] == "run":
        for section in ("codex", "codex_s", "codex_d"):
            _keep_section_defaults(record["config"][section], record.setdefault("resolved", {}), f"{section}.")
    if revision < _SCREENS_AND_ASKS_BY_DEFAULT:
        _keep_sampling_defaults(record)
        _keep_screening(record)
    return record


def _keep_sampling_defaults(record: Row) -> None:
    if record["stage"] == "describe":  # whose own have not changed
        return
    for prefix, settings in _sections(record["config"], ""):
        if "max_new_tokens" in settings:
            _move_default(settings, "max_new_tokens", 300, record.setdefault("resolved", {}), prefix)
        if "max_new_tokens" in settings and "top_p" in settings:
            settings.setdefault("chat", False)
            _move_default(settings, "chat", False, record["resolved"], prefix)


def _sections(settings: Row, prefix: str) -> Iterator[tuple[str, Row]]:
    yield prefix, settings
    for name, value in settings.items():
        if isinstance(value, dict) and name != "chat_template_kwargs":
            yield from _sections(value, f"{prefix}{name}.")


def _keep_screening(record: Row) -> None:
    if record["stage"] == "train":  # other examples would come in another order
        record.setdefault("resolved", {}).setdefault("screens_data", False)
    if any(map(_ONCE_DOWNLOADED.fullmatch, record["config"].get("benchmarks", ()))):
        record["inputs"]["benchmarks"] = NOT_COMPARED


def _keep_training_defaults(folder: Path, record: Row) -> None:
    config = record["config"]
    resolved = record.setdefault("resolved", {})
    if "optim.learning_rate" not in resolved:
        learning_rate = resolved.pop("learning_rate", None) or _logged_peak(folder, config["optim"]["warmup_steps"])
        if learning_rate:
            resolved["optim.learning_rate"] = learning_rate
    # These two were in the packaged configs.
    if config["objective"] == "codex":
        _move_default(config, "batch_size", 256, resolved)
    else:
        _move_default(config, "epochs", 10, resolved)
    _keep_section_defaults(config, resolved, "")
    resolved.setdefault("validation.keep", "last" if config["objective"] == "codex" else "heldout_loss")
    resolved.setdefault("validation.every_steps", None)
    resolved.setdefault("chat_tokens", [])
    resolved.setdefault("skips_seen_data", record.get("revision", 0) >= _ORDER_SKIPS_SEEN_DATA)


def _keep_section_defaults(settings: Row, resolved: Row, prefix: str) -> None:
    _move_default(settings, "batch_size", 32, resolved, prefix)
    _move_default(settings["optim"], "warmup_steps", 175, resolved, f"{prefix}optim.")
    if settings["tokens"] is None and settings["epochs"] is None:
        resolved.setdefault(f"{prefix}epochs", 1)


def _move_default(settings: Row, name: str, old_default: int, resolved: Row, prefix: str = "") -> None:
    if settings[name] == old_default:
        resolved[prefix + name] = old_default
        settings[name] = None


def _logged_peak(folder: Path, warmup_steps: int | None) -> float | None:
    """b139464 stored no peak learning rate until a run ended, but its first step took a known share of the peak."""
    with contextlib.suppress(CodexlabError):
        for _, row in read_jsonl(folder / "metrics.jsonl"):
            if "learning_rate" in row:
                return float(row["learning_rate"] * (warmup_steps or 1))
    return None
