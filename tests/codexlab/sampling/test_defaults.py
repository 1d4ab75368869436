"""With no flag, each model is asked as it was trained, and stored scores follow later fixes."""

import dataclasses
import json
import shutil

import pytest

import codexlab
from codexlab.problems.problem import Case
from codexlab.problems.sample import Completion
from codexlab.sampling.defaults import default_new_tokens
from codexlab.sampling.model_profile import read_profile

MBPP_ROW = {
    "task_id": 11,
    "text": "Add one.",
    "code": "def up(n):\n    return n + 1",
    "test_list": ["assert up(1) == 2"],
}


def edit(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


@pytest.fixture
def with_template(chat_model, chat_codec, tmp_path):
    def copy(name, stops_at_turns):
        folder = shutil.copytree(chat_model, tmp_path / name)
        end_of_turn = chat_codec.tokenizer.convert_tokens_to_ids("<|im_end|>")
        edit(folder / "generation_config.json", eos_token_id=[chat_codec.eos, *[end_of_turn] * stops_at_turns])
        return folder

    return copy


def test_only_a_tuned_model_is_asked_through_its_template(with_template, tmp_path, cli):
    for name, is_tuned in (("tuned", True), ("ships-a-template", False)):
        arguments = ("-n", 1, "--limit", 1, "--max_new_tokens", 2, "--out", tmp_path / f"{name}-scores")
        status, output, _ = cli("evaluate", with_template(name, is_tuned), *arguments)
        assert status == 0 and (" chat " if is_tuned else " bare ") in output


@pytest.mark.parametrize(
    ("opening", "reasons", "starts_in_reasoning"),
    [("", True, False), ("<think>\\n", True, True), ("<think></think>", False, False)],
)
def test_a_template_tells_whether_the_model_reasons(with_template, opening, reasons, starts_in_reasoning):
    template = with_template("tuned", True) / "chat_template.jinja"
    text = template.read_text().replace("<|im_start|>assistant\\n", f"<|im_start|>assistant\\n{opening}")
    template.write_text("{# </think> #}" + text)
    profile = read_profile(str(template.parent), codexlab.SamplingConfig())
    assert (profile.is_reasoning_model, profile.starts_in_reasoning) == (reasons, starts_in_reasoning)


def test_the_default_length_follows_the_problems_and_the_mode(humaneval):
    contest = dataclasses.replace(humaneval[0], cases=(Case("", ""),))
    assert [default_new_tokens(problems, False) for problems in (humaneval, [contest])] == [300, 2048]
    assert [default_new_tokens(humaneval, True, reasons) for reasons in (False, True)] == [1068, 16384]


def test_a_codex_s_gets_mbpp_as_functions_and_its_scores_name_its_test_sets(model_folder, write_rows, tmp_path):
    model = shutil.copytree(model_folder, tmp_path / "model")
    edit(model / "codexlab.json", objective="codex-s", chat=False, test_sets=["MBPP"])
    mbpp = write_rows("mbpp.jsonl", [MBPP_ROW])
    config = codexlab.EvaluateConfig(n=1, max_new_tokens=2)
    scores = codexlab.evaluate(model, tmp_path / "a", config, problems=f"{mbpp}:test").counts
    assert "as functions" in scores["benchmark"] and "test problems of MBPP" in scores["notes"][-1]
    again = codexlab.grade(tmp_path / "a", tmp_path / "b", problems=f"{mbpp}:test").counts
    assert (again["benchmark"], again["notes"][-1]) == (scores["benchmark"], scores["notes"][-1])
    insisted = codexlab.evaluate(model, tmp_path / "c", config, problems=f"{mbpp}:test-program").counts
    assert insisted["benchmark"] == "mbpp.jsonl (test)"


REPLY = "Here:\n```python\ndef strlen(string):\n    return len(string)\n```"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sample", "passes"),
    [
        ({"completion": REPLY}, True),
        ({"solution": f"<think>No.</think>{REPLY}"}, True),
        ({"completion": f"<think>{REPLY}"}, False),
        ({"completion": REPLY, "chat": True, "starts_in_reasoning": True, "finish_reason": "length"}, False),
        ({"completion": f"    return -1\n{REPLY}"}, False),
        ({"completion": REPLY, "finish_reason": "stop"}, True),
        (vars(Completion(REPLY, 20, -2.0, -0.1, "stop")), False),  # drawn here, from a bare prompt
        (vars(Completion(REPLY, 20, -2.0, -0.1, "stop")) | {"chat": True}, True),
    ],
)
def test_replies_are_told_from_completions(write_rows, tmp_path, sample, passes):
    samples = write_rows("samples.jsonl", [{"task_id": "HumanEval/23", **sample}])
    assert codexlab.grade(samples, tmp_path / "out").counts["pass@1"] == passes


def test_other_forms_of_a_problems_file(humaneval, write_rows, tmp_path):
    row = {key: getattr(humaneval[23], key) for key in ("prompt", "entry_point")}
    (keyed := tmp_path / "keyed.json").write_text(json.dumps({"a": row | {"test": humaneval[23].test}}, indent=1))
    multipl_e = write_rows("m.jsonl", [row | {"name": "a", "tests": humaneval[23].test, "stop_tokens": ["\ndef"]}])
    samples = write_rows("samples.jsonl", [{"name": "a", "completions": ["    return len(string)\n", "    pass"]}])
    for problems in (keyed, multipl_e):
        assert codexlab.grade(samples, tmp_path / problems.stem, problems=problems).counts["pass@1"] == 0.5
    assert codexlab.load_problems(multipl_e)[0].stops == ("\ndef",)


def test_a_score_that_a_fix_changes_is_graded_again(write_rows, tmp_path, monkeypatch):
    samples = write_rows("samples.jsonl", [{"task_id": "HumanEval/23", "completion": REPLY}])
    with monkeypatch.context() as earlier:
        earlier.setattr("codexlab.outputs.folder.REVISION", 6)
        earlier.setattr("codexlab.verifier.replies.samples.is_reply", lambda text, program: False)
        assert codexlab.grade(samples, tmp_path / "out").counts["pass@1"] == 0
    assert codexlab.grade(samples, tmp_path / "out").counts["pass@1"] == 1
    (old,) = (tmp_path / "out/earlier").glob("*/scores.json")
    assert json.loads(old.read_text())["pass@1"] == 0 and codexlab.grade(samples, tmp_path / "out").reused


def test_a_tuned_models_stored_bare_score_is_drawn_again(with_template, tmp_path, monkeypatch):
    model = with_template("tuned", True)
    with monkeypatch.context() as earlier:
        earlier.setattr("codexlab.outputs.folder.REVISION", 6)
        codexlab.evaluate(model, tmp_path / "out", codexlab.EvaluateConfig(n=1, max_new_tokens=2, chat=False), limit=1)
    config = codexlab.EvaluateConfig(n=1, max_new_tokens=2)
    assert codexlab.evaluate(model, tmp_path / "out", config, limit=1).counts["protocol"]["chat"] is True
    assert list((tmp_path / "out/earlier").glob("*/samples.jsonl"))
    assert codexlab.evaluate(model, tmp_path / "out", config, limit=1).reused
