"""Each export goes through the TRL trainer that takes it."""

import json
import logging

import datasets
import pytest

import codexlab
from codexlab import CodexlabError, ExportConfig, Verifier
from codexlab.problems.problem import Case

TEMPLATE = (
    "{% for m in messages %}#{{ m.role }}:\n{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}#assistant:\n{% endif %}"
)


@pytest.fixture(scope="module")
def source(humaneval, tmp_path_factory):
    """As a filter leaves it."""
    folder = tmp_path_factory.mktemp("filtered")
    echo = codexlab.Problem("echo", '"""\nRepeat a line.\n"""\n', "print(input())\n", "", "", cases=(Case("a", "a"),))
    problems = [*(humaneval[number] for number in (23, 27, 28, 53)), echo]
    rows = [each.to_row() | {"split": "train" if number else "heldout"} for number, each in enumerate(problems)]
    verdicts = [
        {"task_id": each.task_id, "completion": text, "passed": failure is None, "failure": failure}
        for each in problems[:3]
        for text, failure in [
            ("    (", "SyntaxError"),
            ("    return 0", "AssertionError"),
            (each.canonical_solution, None),
        ]
    ]
    for name, lines in {"problems": rows, "verdicts": verdicts}.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder


@pytest.fixture
def exported(source, tmp_path):
    def export(**settings):
        config = ExportConfig(test_splits=True, **settings)
        out = codexlab.export_problems(source, tmp_path / "out", config, overwrite=True).out
        return datasets.load_dataset(str(out), cache_dir=tmp_path / "cache")

    return export


@pytest.fixture
def train(model_folder, tmp_path, caplog):
    import trl
    from transformers import AutoTokenizer

    def run(method, rows, settings=(), **more):
        tokenizer = AutoTokenizer.from_pretrained(model_folder)
        tokenizer.chat_template = TEMPLATE
        tokenizer.pad_token = tokenizer.eos_token
        shared = {"max_steps": 2, "per_device_train_batch_size": 2, "use_cpu": True, "bf16": False}
        shared |= {"report_to": [], "save_strategy": "no", "logging_steps": 1}
        config = getattr(trl, f"{method}Config")(output_dir=str(tmp_path / "run"), **shared, **dict(settings))
        with caplog.at_level(logging.WARNING):
            trainer = getattr(trl, f"{method}Trainer")(
                model=str(model_folder), args=config, train_dataset=rows, processing_class=tokenizer, **more
            )
            assert trainer.train().global_step == 2
        assert "prefix" not in caplog.text
        return trainer

    return run


@pytest.mark.slow
def test_sft_rows_are_the_problems_and_train_on_the_solution_alone(exported, source, train, model_folder):
    splits = exported(tokenizer=str(model_folder))
    problems = {each.task_id: each for each in codexlab.load_problems(source)}
    assert {name: len(rows) for name, rows in splits.items()} == {"train": 4, "heldout": 1}
    for row in splits["train"]:
        assert (
            row["prompt"] + row["completion"]
            == problems[row["task_id"]].prompt + problems[row["task_id"]].canonical_solution
        )
    trainer = train("SFT", splits["train"])
    labels = trainer.data_collator([trainer.train_dataset[0]])["labels"][0]
    assert (
        trainer.processing_class.decode(labels[labels >= 0], skip_special_tokens=True) == " return string.swapcase()\n"
    )

    naive = [{"prompt": each.prompt, "completion": each.canonical_solution} for each in problems.values()]
    with pytest.raises(AssertionError, match="prefix"):
        train("SFT", datasets.Dataset.from_list(naive))


def test_a_prompt_ends_between_tokens_of_any_kind(exported, any_tokenizer):
    from transformers import AutoTokenizer

    encode = AutoTokenizer.from_pretrained(any_tokenizer).encode
    for row in [*exported()["train"], *exported(tokenizer=str(any_tokenizer))["train"]]:
        ids = encode(row["prompt"])
        assert encode(row["prompt"] + row["completion"])[: len(ids)] == ids


@pytest.mark.slow
def test_chat_rows_train_and_their_replies_earn_the_reward(exported, source, train):
    rows = exported(to="chat")["train"]
    train("SFT", rows)
    with Verifier(source, workers=1) as verifier:
        assert verifier.reward(completions=rows["messages"], task_id=rows["task_id"]) == [1.0] * 4


@pytest.mark.slow
@pytest.mark.parametrize("chat", [False, True])
def test_preference_pairs_train(exported, train, chat):
    rows = exported(to="preference", chat=chat)["train"]
    assert len(rows) == 2 and "swapcase" in str(rows[0]["chosen"]) and "return 0" in str(rows[0]["rejected"])
    train("DPO", rows)


@pytest.mark.slow
@pytest.mark.parametrize("chat", [False, True])
def test_rl_prompts_train_with_the_verifier_as_the_reward(exported, source, train, chat):
    rows = exported(to="rl", chat=chat)["train"]
    with Verifier(source, workers=1) as verifier:
        settings = {"num_generations": 2, "max_completion_length": 6}
        trainer = train("GRPO", rows, settings, reward_funcs=verifier.reward)
        assert trainer.state.log_history[0]["rewards/reward/mean"] == 0
        answers = exported(chat=chat)["train"]["completion"]
        assert verifier.reward(rows["prompt"], answers, task_id=rows["task_id"]) == [1.0] * 4
        if not chat:  # it may end the docstring in other words
            longer = [text.replace('"""', 'More.\n    """', 1) for text in answers[:3]]
            assert verifier.reward(rows["prompt"][:3], longer, task_id=rows["task_id"][:3]) == [1.0] * 3
    truth = rows[0]["reward_model"]["ground_truth"]
    assert codexlab.compute_score(rows[0]["data_source"], "return string.swapcase()", truth) == 1


@pytest.mark.slow
def test_trl_ends_each_sample_at_its_own_problems_stops(humaneval, model_folder, write_rows, tmp_path):
    import trl

    stops = {"HumanEval/23": "e", "HumanEval/27": "s"}
    problems = [humaneval[number].to_row() | {"stops": [stops[f"HumanEval/{number}"]]} for number in (23, 27)]
    seen = []

    def reward(completions, task_id, **_):
        seen.extend(zip(task_id, completions, strict=True))
        return [0.0] * len(completions)

    settings = {"max_steps": 1, "per_device_train_batch_size": 8, "num_generations": 4, "max_completion_length": 200}
    config = trl.GRPOConfig(str(tmp_path / "run"), use_cpu=True, bf16=False, save_strategy="no", **settings)
    rows = datasets.Dataset.from_list(problems).select_columns(["prompt", "task_id"])
    with Verifier(write_rows("problems.jsonl", problems), workers=1) as verifier:
        trainer = trl.GRPOTrainer(str(model_folder), reward, config, rows)
        verifier.add_stops(trainer)
        trainer.train()

    tokens = [trainer.processing_class.decode([token]) for token in range(len(trainer.processing_class))]
    for task_id, completion in seen:  # the stop is in the last token, and in none before
        last_token = max((token for token in tokens if completion.endswith(token)), key=len)
        assert stops[task_id] in last_token and stops[task_id] not in completion.removesuffix(last_token)
    assert len(seen) == 8


def test_datasets_does_not_take_one_folder_for_another_of_the_same_name(tmp_path):
    for count in (3, 4):
        made = codexlab.make_chains(tmp_path / str(count) / "chains", codexlab.ChainsConfig(count=count)).out
        out = codexlab.export_problems(made, tmp_path / "out", overwrite=True).out
        assert len(datasets.load_dataset(str(out), cache_dir=tmp_path / "cache")["train"]) == count


def test_what_cannot_be_exported_is_explained(humaneval, write_rows, tmp_path):
    unsolved = write_rows("problems.jsonl", [humaneval[0].to_row() | {"canonical_solution": ""}])
    for kind, message in {"sft": "No problem has a solution", "preference": "problems filter"}.items():
        with pytest.raises(CodexlabError, match=message):
            codexlab.export_problems(unsolved, tmp_path / kind, ExportConfig(to=kind, test_splits=True))
