"""What has changed since a stored folder was made."""

import dataclasses
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from codexlab.io.files import read_json
from codexlab.io.jsonl import Row, read_jsonl
from codexlab.io.secrets import without_login_or_query

# Raised with every fix that would change a stored result, and every change to what an unset setting means, which
# `migrations` then undoes for older folders. A folder keeps the revision that it was started under, or else 0.
REVISION = 8
SCORING_STAGES = ("grade", "evaluate")  # these grade again by themselves, since that takes only minutes
_CHANGES_METADATA = re.compile(r"\b(touch|chmod|utime|copy2|copytree|copystat|copymode)\(")
_MAY_RIG_TESTS = re.compile(r"\b(\w*Mock|pytest|SkipTest|_exit|__eq__|meta_path|_getframe)\b")
_OF_A_REBOUND_NAME = re.compile(r"(module|type object) '\w+' has no attribute|'module' object is not callable")


@dataclasses.dataclass(frozen=True)
class Fix:
    revision: int  # the first that has it
    affects: Callable[[Path, Row], bool]  # a folder, with its manifest
    fault: str


def _lacks_a_download(folder: Path, manifest: Row) -> bool:
    counts = manifest["counts"]
    if manifest["stage"] == "corpus build" and counts["dropped"].get("unreadable"):
        unread = (row["repo"] for _, row in read_jsonl(folder / "dropped.jsonl") if row["reason"] == "unreadable")
        return any(re.search("://|^pypi:|^hf:|@.+:", source) for source in unread)
    if manifest["stage"] == "problems trace":
        return any(lacks_a_dependency(row["notes"]) for _, row in read_jsonl(folder / "projects.jsonl"))
    return False


def lacks_a_dependency(notes: Iterable[str]) -> bool:
    return any("could not be installed" in note for note in notes)


def _holds_a_secret(folder: Path, manifest: Row) -> bool:
    # A recipe's and a ladder's own manifests are written anew each time.
    return manifest["stage"] == "corpus build" and any(
        without_login_or_query(source) != source for source in manifest["counts"]["sources"]
    )


def _holds_a_host_path(folder: Path, manifest: Row) -> bool:
    tests = (
        (row["test"] for _, row in read_jsonl(folder / "problems.jsonl"))
        if manifest["stage"] == "problems trace"
        else ()
    )
    return any(re.search(r"/(site-packages|lib/python3|pytest-of-|codexlab-\w)", test) for test in tests)


def _extracted_code(folder: Path, manifest: Row) -> bool:
    return manifest["stage"] in ("grade", "evaluate") and bool(manifest["config"].get("extract_code"))


def _graded_a_contest(folder: Path, manifest: Row) -> bool:
    return manifest["stage"] in ("grade", "evaluate") and bool(manifest["counts"]["failures"].get("wrong_answer"))


def _verdicts_show(test: Callable[[Row, str], object]) -> Callable[[Path, Row], bool]:
    """`test` is given each verdict, and its sample's text."""

    def affects(folder: Path, manifest: Row) -> bool:
        rows = read_jsonl(folder / "verdicts.jsonl") if manifest["stage"] in SCORING_STAGES else ()
        return any(test(row, str(row.get("solution") or row.get("completion"))) for _, row in rows)

    return affects


def _failed_in_the_sandbox(verdict: Row, text: str) -> object:
    reason = f"{verdict.get('result')} {verdict.get('detail')}"
    may_lack_a_file = verdict.get("failure") == "FileNotFoundError" or _CHANGES_METADATA.search(text)
    return not verdict["passed"] and (may_lack_a_file or "signal 11" in reason or _OF_A_REBOUND_NAME.search(reason))


def _failed_as_a_reply(verdict: Row, text: str) -> object:
    is_unparsed = verdict.get("failure") in ("SyntaxError", "IndentationError")
    return is_unparsed and not verdict.get("chat") and re.match(r"(?s)(\S.*\n|\s*)```", text)


def _failed_with_other_classes(verdict: Row, text: str) -> object:
    return not verdict["passed"] and "```" in text and len(re.findall(r"(?m)^class ", text)) > 1


def _passed_in_reasoning(verdict: Row, text: str) -> object:
    return verdict["passed"] and text.lstrip().startswith("<think") and "</think" not in text


def _met_a_guard(verdict: Row, text: str) -> object:
    return verdict.get("failure") in ("RiggedResult", "reads_tests")


def _may_have_rigged_its_tests(verdict: Row, text: str) -> object:
    return verdict["passed"] and _MAY_RIG_TESTS.search(text)


def _graded_humaneval_plus(folder: Path, manifest: Row) -> bool:
    has_more_time = manifest["stage"] in SCORING_STAGES and manifest["counts"]["protocol"].get("time_factor", 1) > 1
    return has_more_time and _verdicts_show(lambda row, _: str(row["task_id"]).startswith("HumanEval/"))(
        folder, manifest
    )


def _trained_experts(folder: Path, manifest: Row) -> bool:
    return manifest["stage"] == "train" and bool(read_json(folder / "model/config.json").get("router_aux_loss_coef"))


def _dropped_or_pooled_rows(folder: Path, manifest: Row) -> bool:
    if manifest["stage"] != "scaling fit" or manifest["counts"]["size_and_data"]:
        return False
    points = manifest["counts"]["points"]
    return len({point["tokens"] for point in points}) > 1


def _never_left_warm_up(folder: Path, manifest: Row) -> bool:
    warmup_steps = manifest.get("resolved", {}).get("optim.warmup_steps", 0)
    return manifest["stage"] == "train" and bool(manifest["counts"]["steps"] < warmup_steps)


def _merged_into_tied_weights(folder: Path, manifest: Row) -> bool:
    modules = (manifest["config"].get("lora") or {}).get("modules", ()) if manifest["stage"] == "train" else ()
    adapts_a_table = any(re.search("lm_head|embed_(tokens|in|out)|wte", module) for module in modules)
    return adapts_a_table and bool(read_json(folder / "model/config.json").get("tie_word_embeddings"))


def _trained_on_a_reasoning_template(folder: Path, manifest: Row) -> bool:
    card = folder / "model/README.md"
    template = folder / "model/chat_template.jinja"
    if manifest["stage"] != "train" or not (card.is_file() and template.is_file()):
        return False
    was_trained_on_chats = b"through its chat template" in card.read_bytes()
    return was_trained_on_chats and re.search(rb"</think>|<\|channel", template.read_bytes()) is not None


FIXES = [
    Fix(1, _lacks_a_download, "did not try a failed download again, so it may lack what a server failed to send"),
    Fix(1, _holds_a_secret, "stored a URL's password or token in manifest.json, and perhaps in dropped.jsonl"),
    Fix(2, _holds_a_host_path, "recorded the test runner's own calls, so some tests hold this machine's paths"),
    Fix(3, _extracted_code, "missed the code in several common shapes of chat reply, so its scores may be too low"),
    Fix(3, _graded_a_contest, "took an answer such as 2.0 for 2 as wrong, so its scores may be too low"),
    Fix(4, _trained_experts, "trained a mixture of experts without its auxiliary loss"),
    Fix(5, _dropped_or_pooled_rows, "dropped or pooled runs that had different budgets"),
    Fix(6, _never_left_warm_up, "spent every step in its default warm-up, so the model learnt little"),
    Fix(6, _merged_into_tied_weights, "merged the adapter into tied embeddings, so model/ differs from adapter/"),
    Fix(6, _trained_on_a_reasoning_template, "left the start of a chat's replies, or their reasoning, out of the loss"),
    Fix(7, _verdicts_show(_failed_in_the_sandbox), "failed right code that touches files, recurses or shares imports"),
    Fix(7, _verdicts_show(_failed_as_a_reply), "ran chat replies as they stood, unless told to take their code"),
    Fix(7, _verdicts_show(_failed_with_other_classes), "failed a method whose reply repeated the prompt's classes"),
    Fix(7, _verdicts_show(_passed_in_reasoning), "took code from reasoning that never ended"),
    Fix(8, _verdicts_show(_met_a_guard), "failed right code whose classes compare themselves, or that uses gc"),
    Fix(
        8, _verdicts_show(_may_have_rigged_its_tests), "ran samples in their tests' process, where they could rig them"
    ),
    Fix(8, _graded_humaneval_plus, "could take an empty list for any number in HumanEval+"),
]


def faults_fixed_since(folder: Path, manifest: Row) -> list[str]:
    later = (fix for fix in FIXES if fix.revision > manifest.get("revision", 0))
    return [fix.fault for fix in later if fix.affects(folder, manifest)]
