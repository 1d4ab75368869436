import json
import math
from pathlib import Path

import pytest

from codexlab.models.loading import save_model
from codexlab.outputs.manifest import read_manifest
from codexlab.scaling.before_and_after import Measured, fit_before_and_after
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer


@pytest.fixture(scope="module")
def family(tiny_model, codec, text_tokenizer, tmp_path_factory):
    """The smallest model's tokenizer is another, which has no whitespace runs."""
    folder = tmp_path_factory.mktemp("family")
    codecs = {8: Codec(load_tokenizer(text_tokenizer)), 16: codec, 64: codec}
    for width, its_codec in codecs.items():
        model = tiny_model("gpt2", its_codec, hidden_size=width, initializer_range=0.02, max_position_embeddings=32)
        save_model(model, its_codec, folder / f"w{width}")
    return [str(folder / f"w{width}") for width in (64, 8, 16)]


@pytest.mark.slow
def test_a_family_is_fine_tuned_and_fitted_in_bits_per_byte(cli, family, tmp_path):
    sources = Path(json.__file__).parent
    out = tmp_path / "out"
    command = ["scaling", "run", "--models", json.dumps(family), "--sources", sources, "--out", out, "--json"]
    command += ["--token_budgets", 3000, "--learning_rate", "3e-3", "--random_start", "--heldout_pieces", 16]
    command += ["--training.validation.max_sequences", 2, "--training.validation.every_steps", 1000]
    planned = json.loads(cli(*command, "--dry_run")[1])["rungs"]
    status, printed, error = cli(*command)
    assert status == 0, error
    fit = json.loads(printed)

    assert sorted(run["name"] for run in planned) == sorted(path.name for path in (out / "runs").iterdir())
    assert sorted(path.name for path in (out / "tokens").iterdir()) == ["w16", "w8"]
    assert read_manifest(out / "runs" / "w8-tokens3000-rate0.003")["counts"]["embeddings_added"] > 0
    assert fit["measure"] == "bits_per_byte" and fit["alpha"] > 0 and len(fit["pretrained"]["from_random"]) == 1
    before, after = fit["pretrained"]["before"], fit["pretrained"]["after"]
    for start, end in zip(before, after, strict=True):
        assert start["model"] == end["model"] and end["bits_per_byte"] < start["bits_per_byte"]
    # Untrained, a model gives every token of its own vocabulary the same chance.
    assert before[0]["loss"] == pytest.approx(math.log(len(load_tokenizer(family[1]))), rel=0.01)
    assert len((out / "losses.csv").read_text().splitlines()) == 1 + 3 + 4
    assert {"bits_per_byte.pdf", "random_start.svg"} <= {path.name for path in (out / "fit").iterdir()}

    trained = {path: path.stat().st_mtime_ns for path in out.glob("runs/*/model/model.safetensors")}
    assert "tokenizers differ" in cli(*[part for part in command if part != "--json"])[1]
    assert all(path.stat().st_mtime_ns == written for path, written in trained.items())


def test_each_law_is_fitted_on_its_own_models_and_the_best_rate(tmp_path):
    results = []
    for size in (10**6, 10**7, 10**8):
        results.append(Measured(f"m{size}", size, 9 * size**-0.1, 5 * size**-0.2))
        for rate, penalty in ((1e-5, 1.5), (1e-4, 1), (1e-3, size**0.05)):
            losses = (8 * penalty * size**-0.13, 4 * size**-0.3)
            results.append(Measured(f"m{size}", size, *losses, False, f"{size}-{rate}", 1000, rate))
    fit = fit_before_and_after(results, shares_a_tokenizer=True, embeddings=False, out=tmp_path).counts
    alphas = {(law["measure"], law["when"]): law["alpha"] for law in fit["pretrained"]["laws"]}
    expected = {("loss", "before"): 0.1, ("loss", "after"): 0.13}
    expected |= {("bits_per_byte", "before"): 0.2, ("bits_per_byte", "after"): 0.3}
    assert alphas == pytest.approx(expected) and fit["alpha"] == pytest.approx(0.13)


@pytest.mark.slow
def test_mistakes_are_found_before_any_work(cli, family, tmp_path):
    def error_of(*arguments):
        return cli("scaling", "run", *arguments, "--out", tmp_path / "out")[2]

    assert "both set" in error_of("cpu", "--models", json.dumps(family))
    assert "three different sizes" in error_of("--models", json.dumps(family[:2]), "--sources", "builtin:stdlib")
    assert not (tmp_path / "out" / "corpus").exists()
