import json

import pytest

import codexlab

# A token of letters makes the attribute's name longer, so even a random model passes now and then.
NAMING_PROMPT = """class Names:
    def __getattr__(self, name):
        return name


def name_{number}():
    return Names().x"""


@pytest.fixture(scope="session")
def naming_problems(tmp_path_factory):
    """Writes problems that a tiny model can learn by RL, with samples of two tokens."""

    def write(count=8, test="assert len(candidate()) > 2", **columns):
        path = tmp_path_factory.mktemp("naming") / "problems.jsonl"
        with path.open("w") as file:
            for number in range(count):
                row = {
                    "task_id": f"naming/{number}",
                    "prompt": NAMING_PROMPT.format(number=number),
                    "canonical_solution": "yz",
                    "entry_point": f"name_{number}",
                    "test": f"def check(candidate):\n    {test}\n",
                }
                print(json.dumps(row | columns), file=file)
        return str(path)

    return write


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
