"""`loss`, and the recipe that fine-tunes on a repository."""

import json
import math
import shutil
import sysconfig
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

import codexlab
from codexlab.eval.next_line import matched_lines

pytestmark = pytest.mark.slow

SOURCE = "def f(x):\n    # twice\n\n    return 2 * x\n"


def test_the_loss_of_a_folder_is_that_of_its_files_read_whole(cli, model_folder, codec, tmp_path):
    (tmp_path / "a.py").write_bytes(b"\xef\xbb\xbf" + SOURCE.replace("\n", "\r\n").encode())
    (tmp_path / "notes.txt").write_text("not code")
    figures = json.loads(cli("loss", model_folder, tmp_path, "--json")[1])
    ids = torch.tensor([[codec.eos, *codec.encode(SOURCE)]])
    loss = AutoModelForCausalLM.from_pretrained(model_folder)(ids, labels=ids).loss.item()
    assert (figures["files"], figures["lines"], figures["tokens"]) == (1, 2, ids.numel() - 1)
    assert figures["loss"] == pytest.approx(loss, rel=1e-5)
    assert figures["bits_per_byte"] == pytest.approx(loss * figures["tokens"] / math.log(2) / len(SOURCE), rel=1e-5)
    assert codexlab.measure_loss(model_folder, tmp_path / "a.py", context_length=4)["tokens"] == figures["tokens"]


def test_the_loss_of_packed_tokens_and_of_chats_is_trainings(train, packed, chat_model, model_folder, write_rows):
    counts = train(data=packed, context_length=64, tokens=64).counts
    figures = codexlab.measure_loss(model_folder, packed, context_length=64, limit=4)
    assert figures["loss"] == pytest.approx(counts["heldout_loss_before"], rel=1e-5)
    assert figures["bits_per_byte"] == pytest.approx(counts["bits_per_byte_before"], rel=1e-5)

    turns = [{"role": "user", "content": "Add."}, {"role": "assistant", "content": "a + b"}] * 2
    out = train("chat", objective="codex-s", model=chat_model, data=write_rows("a.jsonl", [{"messages": turns}])).out
    first_step = json.loads((out / "metrics.jsonl").read_text().splitlines()[0])
    figures = codexlab.measure_loss(chat_model, write_rows("b.jsonl", [{"messages": turns, "split": "test"}]))
    assert (figures["loss"], figures["tokens"]) == (pytest.approx(first_step["loss"], rel=1e-5), first_step["tokens"])


@pytest.mark.parametrize(
    ("wrong", "matched"),
    [
        ({}, 2),
        ({2: b":\n"}, 2),  # only the next line's indentation differs
        ({2: b": pass"}, 1),  # the line would go on
        ({3: b" x"}, 2),  # in a comment
        ({0: b"class"}, 1),
        ({5: b" yield", 1: b" g()"}, 0),
    ],
)
def test_a_line_matches_if_each_of_its_tokens_is_the_first_choice(wrong, matched):
    true_tokens = [b"def", b" f()", b":\n   ", b" # one", b"\n\n   ", b" return", b" 1", b"\n"]
    assert matched_lines(true_tokens, [wrong.get(place, token) for place, token in enumerate(true_tokens)]) == (
        matched,
        2,
    )


CLAMP = '''\
def clamp(value: int, low: int, high: int) -> int:
    """Return low if the value is under low, high if it is over high, and otherwise the value.

    >>> clamp(7, 0, 5)
    5
    """
    if value < low:
        return low
    if value > high:
        return high
    return value
'''


def test_the_repo_recipe_measures_files_that_it_did_not_train_on(cli, model_folder, tmp_path):
    repository = shutil.copytree(Path(sysconfig.get_path("stdlib"), "email/mime"), tmp_path / "repository")
    (repository / "clamping.py").write_text(CLAMP)
    command = ["run", "repo", "--sources", repository, "--model", model_folder, "--functions.max_new_tokens", 4]
    command += ["--out", tmp_path / "run"]
    status, output, error = cli(*command)
    assert status == 0, error
    stages = json.loads((tmp_path / "run/summary.json").read_text())["stages"]
    before, after = stages["heldout-files"].values()
    assert after["files"] == stages["corpus"]["heldout_files"] > 0 and stages["codex"]["steps"] >= 20
    assert after["bits_per_byte"] < before["bits_per_byte"] and f"{after['bits_per_byte']:.3f}" in output
    measured = codexlab.measure_loss(tmp_path / "run/codex", tmp_path / "run/corpus")
    assert measured["bits_per_byte"] == pytest.approx(after["bits_per_byte"])
    page = (tmp_path / "run/report.html").read_text()
    assert "exact match of the next line" in page
    assert "On held-out functions, Codex (0.0% pass@1) is within noise of the base model (0.0%)." in page
    assert "held-out functions (1)" in output and "0.0% [0.0, 97.5]" in output
    assert cli(*command)[1] == output

    status, _, error = cli(*command[:3], repository / "text.py", *command[4:-1], tmp_path / "one")
    assert status == 2 and "Only one Python file" in error
