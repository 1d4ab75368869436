"""Configs from YAML and overrides."""

import pytest

from codexlab import CodexlabError, TrainConfig, load_recipe
from codexlab.settings.loading import load_config, packaged_configs


def test_overrides_reach_one_key_and_keep_its_neighbours():
    recipe = load_recipe("quickstart", {"codex.optim.learning_rate": "3e-4", "problems.tracing.limits.disk_mb": "9"})
    assert (recipe.codex.optim.learning_rate, recipe.codex.optim.warmup_steps) == (3e-4, 2)
    assert load_recipe("smoke", {"codex_s.optim.learning_rate": 1}).codex_d.optim.learning_rate is None  # an alias
    assert (recipe.problems.tracing.limits.disk_mb, recipe.problems.tracing.limits.cpu_seconds) == (9, 120)


def multiplying(template):
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {template.format(f'*a{n - 1}')}\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("optim: {learning_rat: 1}", "Unknown key 'optim.learning_rat'. Did you mean 'optim.learning_rate'"),
        ("batch_size: 1.5", "batch_size must be a whole number"),
        ("batch_size: true", "batch_size must be a whole number"),
        ("optim: {learning_rate: -1}", "optim.learning_rate must be above 0"),
        ("optim: 3", "optim is a section"),
        ("objective: codex_s", "Did you mean 'codex-s'"),
        ("seed: 1\nseed: 2", "line 2: not valid YAML .the key 'seed' is set twice"),
        ("a:\n\tb: 1", "line 2: not valid YAML"),
        ("seed: 2024-13-45", "line 1: .*'2024-13-45' is not a valid timestamp"),
        ("seed: !!bool perhaps", "'perhaps' is not a valid bool"),
        ("seed: &a [*a]", "more than the limit of 100,000 values"),
        pytest.param("seed: " + "9" * 5000, "limit of 100 digits", id="long integer"),
        pytest.param("seed: 0x" + "f" * 5000, "limit of 100 digits", id="long hexadecimal"),
        pytest.param("seed: " + "[" * 5000 + "]" * 5000, "deeper than the limit of 50", id="deep"),
        pytest.param(multiplying("[{0}, {0}, {0}]"), "more than the limit of 100,000 values", id="aliases"),
        pytest.param(multiplying("{{<<: [{0}, {0}, {0}]}}"), "more than the limit of 100,000 values", id="merges"),
        pytest.param("#" * 5_000_000, "limit of 4,000,000 characters", id="long file"),
    ],
)
def test_a_bad_config_names_its_key_or_line(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(CodexlabError, match=message):
        load_config(TrainConfig, tmp_path / "config.yaml", "train", {"data": "d", "model": "m"})


def test_packaged_training_configs_have_the_papers_optimiser():
    assert len(packaged_configs("train")) == 4 + 8
    for name in packaged_configs("train"):
        is_sized = name[6:7].isdigit()
        config = load_config(TrainConfig, name, "train", {"data": "d"} | ({} if is_sized else {"model": "m"}))
        optim = config.optim
        assert config.objective == ("codex" if is_sized else name)
        assert (optim.beta1, optim.beta2, optim.epsilon, optim.weight_decay) == (0.9, 0.95, 1e-8, 0.1)
        assert optim.warmup_steps == (175 if is_sized else None)
