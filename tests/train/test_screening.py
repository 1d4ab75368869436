"""No key and no test problem is trained on by default, and a finished model is never lost."""

import json

import pytest

import codexlab
from codexlab.outputs.contents import require_intact

KEY = "ghp_" + "a1B" * 12
PAIRS = [{"prompt": f"x{number} = ", "completion": str(number)} for number in range(8)]


@pytest.mark.slow
def test_keys_are_redacted_and_counted(train, write_rows, chat_model):
    call = {"type": "function", "function": {"name": "login", "arguments": {"token": KEY}}}
    chat = [{"role": "user", "content": f"Use {KEY}."}, {"role": "assistant", "content": "Yes."}]
    rows = [{"messages": chat, "tools": [call]}, {"prompt": "key = ", "completion": repr(KEY)}, *PAIRS]
    counts = train(objective="codex-s", model=chat_model, data=write_rows("a.jsonl", rows), dry_run=True).counts
    assert counts["redacted"] == 2 and KEY not in json.dumps(counts) and "Use <REDACTED>." in json.dumps(counts)


@pytest.mark.slow
def test_test_problems_take_a_flag_which_the_model_remembers(train, write_rows, humaneval):
    leak = {"instruction": f"Finish this:\n{humaneval[0].prompt}", "output": "No."}
    data = write_rows("a.jsonl", [{"prompt": humaneval[13].prompt, "completion": "    pass"}, *PAIRS])
    assert train(objective="codex-s", data=write_rows("b.jsonl", [leak, *PAIRS]), dry_run=True).counts["dropped"] == {
        "test_set": 1
    }
    first = train("first", objective="codex-s", data=data, test_splits=True)
    second = train("second", objective="codex-s", data=write_rows("c.jsonl", PAIRS), model=first.out)
    for run in (first, second):
        assert run.counts["trained_on_test_sets"] == ["HumanEval"]
        assert "test problems of `HumanEval`" in (run.out / "model/README.md").read_text()


@pytest.mark.slow
def test_mbpp_trains_without_its_test_split_or_mbpp_plus(train, write_rows):
    row = {"text": "Add one.", "code": "def up(n):\n    return n + 1", "test_list": ["assert up(1) == 2"]}
    mbpp = write_rows("mbpp.jsonl", [row | {"task_id": number} for number in (11, 602, 601, 900)])
    assert train(objective="codex-s", data=mbpp, dry_run=True).counts["dropped"] == {"test_set": 2}
    with pytest.raises(codexlab.CodexlabError, match="--test_splits"):
        train(objective="codex-s", data=f"{mbpp}:test", dry_run=True)


@pytest.mark.slow
def test_a_longer_run_keeps_the_finished_model(train, write_rows, monkeypatch, snapshot):
    settings = {"objective": "codex-s", "data": write_rows("a.jsonl", PAIRS), "optim__schedule": "wsd"}
    out = train(epochs=4, **settings).out
    finished = snapshot(out / "model")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as interrupted, pytest.raises(KeyboardInterrupt):
        interrupted.setattr("codexlab.train.run.save_result", interrupt)
        train(epochs=8, **settings)
    assert snapshot(out / "model") == finished
    train(epochs=8, **settings)
    (earlier,) = (out / "earlier").iterdir()
    assert snapshot(earlier / "model") == finished != snapshot(out / "model")
    require_intact(out)
