import dataclasses
import functools
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from codexlab.cli.commands import COMMANDS
from codexlab.problems.registry import BENCHMARKS
from codexlab.settings.flags import parse_arguments
from codexlab.settings.loading import packaged_configs


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_fits_one_screen_and_its_example_is_valid(cli, capsys, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "100")
    pages = []
    for flag in ("--help", "--help_all"):
        with pytest.raises(SystemExit) as exit_request:
            cli(*name.split(), flag)
        assert exit_request.value.code == 0
        pages.append(capsys.readouterr().out)
    command = COMMANDS[name]
    assert command.summary.split()[0] in pages[0] and pages[0].count("\n") <= 32
    assert all(re.search(rf"^  --?{flag} ", page, re.M) for flag in command.usage.flags.split() for page in pages)
    example = shlex.split(pages[0].partition("Example:")[2].partition("\n\n")[0].replace("\\\n", ""))
    parse_arguments(command.function, command.packaged, name, example[1 + len(name.split()) :], command.usage)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("learning_rate: 1", "'optim.learning_rate'"),
        ("optim: {batch_size: 1}", "'batch_size'"),
        ("per_device_train_batch_size: 1", "'micro_batch_size'"),
        ("num_train_epochs: 1", "'epochs'"),
        ("optim: {lr: 1}", "'optim.learning_rate'"),
        ("lora: {r: 1}", "'lora.rank'"),
        ("warmup_step: 1", "'optim.warmup_steps'"),
        ("output_dir: a", "--out"),
        ("optim.epsilon: 1", "optim: {epsilon: ...}"),
    ],
)
def test_a_misplaced_or_foreign_key_gets_a_suggestion(cli, tmp_path, text, advice):
    (tmp_path / "config.yaml").write_text(text)
    assert advice in cli("train", tmp_path / "config.yaml")[2]


def test_a_packaged_config_is_found_by_name(cli):
    assert "zero_stage: 2" in Path(cli("configs", "zero2")[1].strip()).read_text()
    assert "accelerate/zero2" in cli("configs")[1].split()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("grde", "Did you mean 'grade'"),
        ("corpus buld", "Did you mean 'corpus build'"),
        ("run smok --out o", "Did you mean 'smoke'"),
        ("run smoke", "required: --out"),
        ("run smoke --out o --filter.temprature 1", "Did you mean '--filter.temperature'"),
        ("run smoke --out o --filter.n 0", "filter.n must be at least 1"),
        ("run smoke --out o --filter.limits.cpu_seconds 1e30", "cpu_seconds must be at most 1,000,000"),
        ("sample m -n 1e9 --out o", "n must be at most 1,000,000"),
        ("grade s --workers 1e9 --out o", "workers must be at most 10,000"),
        ("run gpt2 --out o", "needs a corpus. Pass --sources"),
        ("run quickstart --out o --problems.projects module:nothing", "No module named 'nothing'"),
        ("run smoke --out o --codex_s.lr 1", "Did you mean '--codex_s.optim.learning_rate'"),
        ("train codex --gradient_accumulation_steps 2", "Did you mean '--batch_size'"),
        ("train codex-s --model m --data nowhere.jsonl", "There is no data at"),
        ("configs codex-s", "Give one of: reproduce/codex-s, train/codex-s"),
        ("train codex --model m", "data is not set"),
        ("train codex --model m --data .", "does not hold packed tokens"),
        ("corpus build nowhere --out o", "nowhere does not exist"),
        ("corpus pack . --tokenizer t --out o", "not a finished corpus"),
        ("sample ./nowhere --out o", "not a folder"),
        ("sample no/such --out o", "Cannot load a causal language model from 'no/such'"),
        ("sample m --problems humanevl --out o", "no problems at 'humanevl'"),
        ("sample m --limit x --out o", "--limit must be a whole number"),
        ("grade nowhere.jsonl --out o", "nowhere.jsonl does not exist"),
        ("probe chain m --out o", "Did you mean 'probe chains'"),
        ("probe binding m --temperature 0.2,0.8 --out o", "temperature must be a number"),
        ("rank s --rankers best --out o", "rankers cannot be 'best'"),
        ("report . --out o", "holds no finished output"),
    ],
)
def test_a_mistake_exits_2_with_one_line(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, output, error = cli(*arguments.split())
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert message in error


@pytest.mark.slow
def test_light_commands_do_not_import_torch(tmp_path, write_rows):
    samples = write_rows("samples.jsonl", [{"task_id": "HumanEval/0", "completion": ""}])
    commands = [["--help"], ["corpus", "build", "builtin:chains", "--out", "a"], ["grade", str(samples), "--out", "b"]]
    code = f"import sys; from codexlab.cli import main; assert not any(map(main, {commands})); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True, text=True)
    assert not {"torch", "transformers"} & set(modules.stdout.split())


def test_json_output_is_all_that_stdout_holds(cli, tmp_path):
    _, output, _ = cli("problems", "chains", "--count", "3", "--out", tmp_path, "--json")
    assert json.loads(output) == {"out": str(tmp_path), "candidates": 3, "kept": 3, "dropped": {}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "opening"),
    [
        ("corpus build builtin:chains", r"Kept [\d,]+ of [\d,]+ files: [\d,]+ for training and \d+ held out\."),
        ("corpus pack {corpus} --tokenizer {model}", r"Packed [\d,]+ tokens for training and [\d,]+ held out\."),
        ("tokenizer train {corpus} --vocab_size 300", r"Trained a byte-level BPE tokenizer with 300 tokens\."),
        ("problems chains --count 3", r"Wrote 3 synthetic problems\."),
        ("problems import {problems}", r"Kept 1 of 1 problem\."),
        ("sample {model} -n 2 --limit 1 --max_new_tokens 1", r"Drew 2 samples for 1 problem, at temperature 0\.8\."),
        ("describe {model} -n 2 --limit 1 --max_new_tokens 1", r"Wrote 2 docstrings for 1 function\. .*"),
    ],
)
def test_the_output_opens_with_the_result_and_ends_with_the_folder(
    cli, corpus, model_folder, write_rows, tmp_path, arguments, opening
):
    problem = {
        "task_id": "one",
        "prompt": 'def one():\n    """Return 1."""\n',
        "canonical_solution": "    return 1\n",
        "test": "def check(candidate):\n    assert candidate() == 1\n",
        "entry_point": "one",
    }
    paths = {"corpus": corpus, "model": model_folder, "problems": write_rows("problems.jsonl", [problem])}
    status, output, error = cli(*(word.format(**paths) for word in arguments.split()), "--out", tmp_path / "out")
    assert status == 0, error
    lines = output.splitlines()
    assert re.fullmatch(opening, lines[0]) and lines[-1] == f"Output: {tmp_path / 'out'}"


def test_doctor_reports_each_isolation(cli):
    checks = json.loads(cli("doctor", "--json")[1])
    assert checks["sandbox"]["ok"] and checks["humaneval"]["ok"]
    assert all(checks[name]["detail"] for name in ("bubblewrap", "landlock", "gvisor", "gpu"))


@pytest.mark.parametrize("name", packaged_configs("reproduce"))
def test_packaged_reproductions_are_valid_commands(cli, name, monkeypatch):
    listed = cli("reproduce", name, "--samples", "file", "--out", "a folder", "--dry_run")[1].splitlines()
    calls = []
    for key, command in COMMANDS.items():
        noted = functools.wraps(command.function)(lambda **given: calls.append(given) or {})
        monkeypatch.setitem(COMMANDS, key, dataclasses.replace(command, function=noted, describe=str))
    assert {cli(*shlex.split(line)[1:])[0] for line in listed} == {0}
    assert len(calls) == len(listed) and all("a folder" in each["out"] for each in calls)


def test_a_reproduction_asks_for_mbpp_before_its_first_step(cli, tmp_path):
    steps = ["problems chains --count 1 --out {out}/chains", "problems import {mbpp} --out {out}/mbpp"]
    config = tmp_path / "steps.yaml"
    config.write_text(json.dumps({"steps": steps}))
    status, _, error = cli("reproduce", config, "--out", tmp_path / "out")
    assert status != 0 and "pass --mbpp" in error and not (tmp_path / "out").exists()


def test_a_path_in_a_reproductions_list_stays_one_item(cli, tmp_path):
    config, path = tmp_path / "steps.yaml", 'a "b", [c]/mbpp.jsonl'
    config.write_text(json.dumps({"steps": ["""run smoke --problems.files '["{mbpp}:train"]' --out {out}"""]}))
    listed = cli("reproduce", config, "--mbpp", path, "--out", "out", "--dry_run")[1]
    assert json.loads(shlex.split(listed)[4]) == [f"{path}:train"]


def test_the_help_names_every_benchmark(cli, capsys):
    with pytest.raises(SystemExit):
        cli("evaluate", "--help")
    listed = re.sub(r"-\s+", "-", capsys.readouterr().out).replace(",", " ").replace(".", " ").split()
    assert BENCHMARKS.keys() <= set(listed)


def test_the_files_that_the_architecture_page_names_exist():
    root = Path(__file__).parents[2]
    named = re.findall(r"`([\w/]+/\w+\.py)`", (root / "docs/architecture.md").read_text())
    assert len(named) > 25
    assert [name for name in named if not ((root / name).exists() or (root / "codexlab" / name).exists())] == []


def test_a_flag_that_is_given_twice_drops_no_data(cli, write_rows, model_folder):
    files = [write_rows(f"{name}.jsonl", [{"prompt": name, "completion": "x"}]) for name in "ab"]
    flags = [word for file in files for word in ("--data", file)]
    status, output, _ = cli("train", "codex-s", "--model", model_folder, *flags, "--dry_run", "--json")
    assert status == 0 and json.loads(output)["data"] == list(map(str, files))
    status, _, error = cli("grade", files[0], "--problems", "humaneval", "--problems", "mbpp", "--out", "o")
    assert status == 2 and "takes one value" in error


@pytest.mark.parametrize("prompt", ["missing.py", "./missing", "promtp.text"])
def test_a_mistyped_file_is_not_completed_as_text(cli, model_folder, tmp_path, monkeypatch, prompt):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prompt.text").write_text("x")
    status, _, error = cli("generate", model_folder, prompt)
    assert status == 2 and "There is no file" in error
    assert cli("generate", model_folder, "os.path", "--max_new_tokens", 1)[0] == 0
