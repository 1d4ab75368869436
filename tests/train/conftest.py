import pytest

import codexlab


@pytest.fixture
def train(model_folder, tmp_path):
    """A short run, with dotted overrides."""
    from codexlab.settings.loading import load_config

    def run(out="run", overwrite=False, dry_run=False, **overrides):
        usual = {"model": model_folder, "batch_size": 4, "precision": "fp32", "validation.max_sequences": 4}
        usual |= {"optim.learning_rate": 1e-3, "optim.warmup_steps": 1}
        usual |= {} if "tokens" in overrides else {"epochs": 1}
        overrides = {key.replace("__", "."): value for key, value in overrides.items()}
        config = load_config(codexlab.TrainConfig, None, "train", usual | overrides)
        return codexlab.train_model(config, tmp_path / out, overwrite=overwrite, dry_run=dry_run)

    return run


@pytest.fixture(scope="session")
def assert_same_weights():
    import torch
    from safetensors.torch import load_file

    def check(first, second, atol=0):
        weights = [load_file(out / "model" / "model.safetensors") for out in (first, second)]
        torch.testing.assert_close(*weights, atol=atol, rtol=0)

    return check
