"""Bugs of earlier releases that may have affected a stored result, and how to recognise such a result.

An affected score is graded again. Any other affected folder is reused with a warning, or made again with --overwrite.
"""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path

from codexlab.io.files import read_json
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.io.secrets import without_login_or_query

SCORING_STAGES = ("grade", "evaluate")  # these grade again by themselves, since that takes only minutes

_FETCHED_SOURCE = re.compile("://|^pypi:|^hf:|@.+:")
_HOST_PATH = re.compile(r"/(site-packages|lib/python3|pytest-of-|codexlab-\w)")
_CHANGES_METADATA = re.compile(r"\b(touch|chmod|utime|copy2|copytree|copystat|copymode)\(")
_MAY_RIG_TESTS = re.compile(r"\b(\w*Mock|pytest|SkipTest|_exit|__eq__|meta_path|_getframe)\b")
_REBOUND_NAME_ERROR = re.compile(r"(module|type object) '\w+' has no attribute|'module' object is not callable")


@dataclasses.dataclass(frozen=True)
class Fix:
    """One fixed bug.

    Attributes:
        revision: The first revision that has the fix.
        stages: The stages that had the bug.
        affects: Takes a finished folder of such a stage and its migrated manifest, and tells if the bug affected it.
        bug: Completes the sentence "FOLDER is from an earlier codexlab, which ...".
    """

    revision: int
    stages: tuple[str, ...]
    affects: Callable[[Path, Row], bool]
    bug: str


def bugs_affecting(folder: Path, manifest: Row) -> list[str]:
    """Describe the bugs that affected a finished folder and have been fixed since. `manifest` must be migrated."""
    bugs = []
    for fix in FIXES:
        had_bug = manifest["revision"] < fix.revision and manifest["stage"] in fix.stages
        if had_bug and fix.affects(folder, manifest):
            bugs.append(fix.bug)
    return bugs


# These three are not in FIXES, since only the stage itself can tell whether its result was affected.


def may_run_past_separators(revision: int) -> bool:
    """Return whether samples of this revision did not stop at a token such as <|file_sep|>."""
    return revision < 7


def is_unscreened_export(revision: int, kind: str) -> bool:
    """Return whether an export of this revision may hold problems that are now left out."""
    return revision < (8 if kind == "rl" else 7)


def may_hold_secrets_in_drops(revision: int) -> bool:
    """Return whether a dataset of this revision may have stored the details of its drops unredacted."""
    return revision < 8


# Corpora and traced problems


def _lacks_a_source(folder: Path, manifest: Row) -> bool:
    if not manifest["counts"]["dropped"].get("unreadable"):
        return False
    for _, row in read_jsonl(folder / "dropped.jsonl"):
        if row["reason"] == "unreadable" and _FETCHED_SOURCE.search(row["repo"]):
            return True
    return False


def _lacks_a_dependency(folder: Path, manifest: Row) -> bool:
    for _, project in read_jsonl(folder / "projects.jsonl"):
        if any("could not be installed" in note for note in project["notes"]):
            return True
    return False


def _holds_a_secret(folder: Path, manifest: Row) -> bool:
    """Only a corpus can: a recipe's and a ladder's own manifests are written anew each time."""
    return any(without_login_or_query(source) != source for source in manifest["counts"]["sources"])


def _holds_a_host_path(folder: Path, manifest: Row) -> bool:
    return any(_HOST_PATH.search(problem["test"]) for _, problem in read_jsonl(folder / "problems.jsonl"))


# Scores


def _extracted_code(folder: Path, manifest: Row) -> bool:
    return bool(manifest["config"].get("extract_code"))


def _graded_a_contest(folder: Path, manifest: Row) -> bool:
    return bool(manifest["counts"]["failures"].get("wrong_answer"))


def _graded_humaneval_plus(folder: Path, manifest: Row) -> bool:
    """HumanEval+ has HumanEval's task ids, and longer time limits."""
    if manifest["counts"]["protocol"].get("time_factor", 1) <= 1:
        return False
    return any(str(row["task_id"]).startswith("HumanEval/") for _, row in read_jsonl(folder / "verdicts.jsonl"))


def _any_verdict(is_affected: Callable[[Row, str], bool]) -> Callable[[Path, Row], bool]:
    """Turn a check of one verdict and its sample's text into a check of a folder."""

    def affects(folder: Path, manifest: Row) -> bool:
        for _, verdict in read_jsonl(folder / "verdicts.jsonl"):
            text = str(verdict.get("solution") or verdict.get("completion"))
            if is_affected(verdict, text):
                return True
        return False

    return affects


def _failed_in_the_sandbox(verdict: Row, text: str) -> bool:
    if verdict["passed"]:
        return False
    if verdict.get("failure") == "FileNotFoundError" or _CHANGES_METADATA.search(text):
        return True
    reason = f"{verdict.get('result')} {verdict.get('detail')}"
    return "signal 11" in reason or bool(_REBOUND_NAME_ERROR.search(reason))


def _failed_as_a_reply(verdict: Row, text: str) -> bool:
    is_unparsed = verdict.get("failure") in ("SyntaxError", "IndentationError")
    return is_unparsed and not verdict.get("chat") and bool(re.match(r"(?s)(\S.*\n|\s*)```", text))


def _failed_with_other_classes(verdict: Row, text: str) -> bool:
    return not verdict["passed"] and "```" in text and len(re.findall(r"(?m)^class ", text)) > 1


def _passed_in_reasoning(verdict: Row, text: str) -> bool:
    return bool(verdict["passed"]) and text.lstrip().startswith("<think") and "</think" not in text


def _met_a_guard(verdict: Row, text: str) -> bool:
    return verdict.get("failure") in ("RiggedResult", "reads_tests")


def _may_have_rigged_its_tests(verdict: Row, text: str) -> bool:
    return bool(verdict["passed"] and _MAY_RIG_TESTS.search(text))


# Trained models and fits


def _trained_experts(folder: Path, manifest: Row) -> bool:
    return bool(read_json(folder / "model/config.json").get("router_aux_loss_coef"))


def _never_left_warm_up(folder: Path, manifest: Row) -> bool:
    warmup_steps = manifest.get("resolved", {}).get("optim.warmup_steps", 0)
    return bool(manifest["counts"]["steps"] < warmup_steps)


def _merged_into_tied_weights(folder: Path, manifest: Row) -> bool:
    lora = manifest["config"].get("lora") or {}
    adapts_embeddings = any(re.search("lm_head|embed_(tokens|in|out)|wte", name) for name in lora.get("modules", ()))
    return adapts_embeddings and bool(read_json(folder / "model/config.json").get("tie_word_embeddings"))


def _trained_on_a_reasoning_template(folder: Path, manifest: Row) -> bool:
    card = folder / "model/README.md"
    template = folder / "model/chat_template.jinja"
    if not (card.is_file() and template.is_file()):
        return False
    was_trained_on_chats = b"through its chat template" in card.read_bytes()
    return was_trained_on_chats and bool(re.search(rb"</think>|<\|channel", template.read_bytes()))


def _dropped_or_pooled_runs(folder: Path, manifest: Row) -> bool:
    if manifest["counts"]["size_and_data"]:
        return False
    budgets = {point["tokens"] for point in manifest["counts"]["points"]}
    return len(budgets) > 1


def _had_a_describer(folder: Path, manifest: Row) -> bool:
    return bool(manifest["config"].get("describe_with"))


_CORPUS = ("corpus build",)
_TRACE = ("problems trace",)
_FACTORY = ("problems trace", "problems mine")
_TRAIN = ("train",)
_NO_RETRY = "did not try a failed download again, so it may lack what a server failed to send"

FIXES = [
    Fix(1, _CORPUS, _lacks_a_source, _NO_RETRY),
    Fix(1, _TRACE, _lacks_a_dependency, _NO_RETRY),
    Fix(1, _CORPUS, _holds_a_secret, "stored a URL's password or token in manifest.json, and perhaps in dropped.jsonl"),
    Fix(2, _TRACE, _holds_a_host_path, "recorded the test runner's own calls, so some tests hold this machine's paths"),
    Fix(
        3,
        SCORING_STAGES,
        _extracted_code,
        "missed the code in several common shapes of chat reply, so its scores may be too low",
    ),
    Fix(
        3, SCORING_STAGES, _graded_a_contest, "took an answer such as 2.0 for 2 as wrong, so its scores may be too low"
    ),
    Fix(4, _TRAIN, _trained_experts, "trained a mixture of experts without its auxiliary loss"),
    Fix(5, ("scaling fit",), _dropped_or_pooled_runs, "dropped or pooled runs that had different budgets"),
    Fix(6, _TRAIN, _never_left_warm_up, "spent every step in its default warm-up, so the model learnt little"),
    Fix(
        6, _TRAIN, _merged_into_tied_weights, "merged the adapter into tied embeddings, so model/ differs from adapter/"
    ),
    Fix(
        6,
        _TRAIN,
        _trained_on_a_reasoning_template,
        "left the start of a chat's replies, or their reasoning, out of the loss",
    ),
    Fix(
        7,
        SCORING_STAGES,
        _any_verdict(_failed_in_the_sandbox),
        "failed right code that touches files, recurses or shares imports",
    ),
    Fix(
        7,
        SCORING_STAGES,
        _any_verdict(_failed_as_a_reply),
        "ran chat replies as they stood, unless told to take their code",
    ),
    Fix(
        7,
        SCORING_STAGES,
        _any_verdict(_failed_with_other_classes),
        "failed a method whose reply repeated the prompt's classes",
    ),
    Fix(7, SCORING_STAGES, _any_verdict(_passed_in_reasoning), "took code from reasoning that never ended"),
    Fix(
        8,
        SCORING_STAGES,
        _any_verdict(_met_a_guard),
        "failed right code whose classes compare themselves, or that uses gc",
    ),
    Fix(
        8,
        SCORING_STAGES,
        _any_verdict(_may_have_rigged_its_tests),
        "ran samples in their tests' process, where they could rig them",
    ),
    Fix(8, SCORING_STAGES, _graded_humaneval_plus, "could take an empty list for any number in HumanEval+"),
    Fix(12, _FACTORY, _had_a_describer, "kept a model's docstrings without checking that a solution follows from them"),
]
