import json

import pytest

from codexlab import CodexlabError, TrainConfig, load_recipe
from codexlab.io import progress
from codexlab.io.files import atomic_text
from codexlab.outputs.folder import Output
from codexlab.settings.loading import load_config, packaged_configs


def stage(out, config=None, inputs=None, overwrite=False, name="demo", crash=False):
    with Output(out, name, ["result"], config or {}, inputs or {}, overwrite) as output:
        if output.reused:
            return output.reused
        resumed = (out / "result").exists()
        (out / "result").write_text(json.dumps([config, inputs]))
        if crash:
            raise RuntimeError
        return output.finish({"resumed": resumed})


def test_the_same_command_does_nothing_and_an_interrupted_one_resumes(tmp_path):
    with pytest.raises(RuntimeError):
        stage(tmp_path, crash=True)
    assert not (tmp_path / "manifest.json").exists()
    assert stage(tmp_path).counts == {"resumed": True}
    assert stage(tmp_path).reused
    (tmp_path / "result").unlink()
    assert not stage(tmp_path).reused


def test_a_change_is_never_answered_from_stale_output(tmp_path):
    stage(tmp_path, {"optim": {"rate": 1}}, {"data": "a"})
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(CodexlabError, match=r"optim\.rate was 1, now 2"):
        stage(tmp_path, {"optim": {"rate": 2}}, {"data": "a"})
    with pytest.raises(CodexlabError, match="the input 'data' changed"):
        stage(tmp_path, {"optim": {"rate": 1}}, {"data": "b"})
    assert stage(tmp_path, {}, {"data": "b"}, overwrite=True).counts == {"resumed": False}
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_what_is_not_the_stages_own_is_left_alone(tmp_path):
    (tmp_path / "result").write_text("mine")
    with pytest.raises(CodexlabError, match="already holds result"):
        stage(tmp_path)
    assert (tmp_path / "result").read_text() == "mine"
    with pytest.raises(CodexlabError, match="would replace the input"):
        Output(tmp_path, "demo", ["result"], {}, {}, True, [tmp_path / "result"])
    stage(tmp_path, overwrite=True)
    with pytest.raises(CodexlabError, match="holds the output of `demo`"):
        stage(tmp_path, name="other", overwrite=True)


def test_two_commands_cannot_share_a_folder(tmp_path):
    with Output(tmp_path, "demo", [], {}, {}, False), pytest.raises(CodexlabError, match="Another codexlab"):
        stage(tmp_path)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format_version": 99, "stage": "demo"}')
    with pytest.raises(CodexlabError, match="newer codexlab"):
        stage(tmp_path)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(RuntimeError), atomic_text(tmp_path / "file") as file:
        file.write("new")
        raise RuntimeError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_overrides_reach_one_key_and_keep_its_neighbours():
    recipe = load_recipe("quickstart", {"codex_s.optim.learning_rate": "3e-4", "problems.tracing.limits.disk_mb": "9"})
    assert (recipe.codex_s.optim.learning_rate, recipe.codex_s.optim.warmup_steps) == (3e-4, 1)
    assert recipe.codex_d.optim.learning_rate is None
    assert (recipe.problems.tracing.limits.disk_mb, recipe.problems.tracing.limits.cpu_seconds) == (9, 120)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("optim: {learning_rat: 1}", "Unknown key 'optim.learning_rat'. Did you mean 'learning_rate'"),
        ("batch_size: 1.5", "batch_size must be a whole number"),
        ("batch_size: true", "batch_size must be a whole number"),
        ("optim: {learning_rate: -1}", "optim.learning_rate must be above 0"),
        ("optim: 3", "optim is a section"),
        ("objective: codex_s", "Did you mean 'codex-s'"),
        ("seed: 1\nseed: 2", "line 2: not valid YAML .the key 'seed' is set twice"),
        ("a:\n\tb: 1", "line 2: not valid YAML"),
    ],
)
def test_a_bad_config_names_its_key_or_line(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(CodexlabError, match=message):
        load_config(TrainConfig, tmp_path / "config.yaml", "train", {"data": "d", "model": "m"})


def test_packaged_training_configs_have_the_papers_optimiser():
    assert len(packaged_configs("train")) == 3 + 8
    for name in packaged_configs("train"):
        is_sized = name[6:7].isdigit()
        config = load_config(TrainConfig, name, "train", {"data": "d"} | ({} if is_sized else {"model": "m"}))
        optim = config.optim
        assert config.objective == ("codex" if is_sized else name)
        assert (optim.beta1, optim.beta2, optim.epsilon, optim.weight_decay) == (0.9, 0.95, 1e-8, 0.1)
        assert optim.warmup_steps == 175


def test_progress_in_a_log_shows_the_time_left(monkeypatch, capsys):
    clock = iter([0, 40])
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with progress.Progress("sampling", 30, "samples", done=10) as bar:
        bar.advance(5)
    assert capsys.readouterr().err == "  sampling: 15 of 30 samples, 02:00 left\n"
