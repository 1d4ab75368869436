import time

import pytest
import torch

from codexlab.models.kernels import cpu_linears, matmul
from codexlab.models.kernels.choosing import fastest
from codexlab.models.kernels.int8_linears import Int8Linear
from codexlab.models.kernels.patches import fuse_for_sampling, unfuse
from codexlab.sampling.trials import find_fast_path


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "qwen3", "gemma2", "bloom"])
@pytest.mark.parametrize("way", ["torch", "transposed", "packed", "onednn"])
@torch.no_grad()
def test_every_way_gives_the_models_logits(tiny_model, codec, monkeypatch, architecture, way):
    monkeypatch.setattr(matmul, "FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(cpu_linears, "fastest", lambda *_: way)
    options = {"intermediate_size": 48, "num_key_value_heads": 2} if architecture == "qwen3" else {}
    model, ids = tiny_model(architecture, codec, **options), torch.arange(80).view(2, 40)
    for parameter in model.parameters():  # so that no bias is 0, and no norm's weight is 1
        parameter += 0.1 * torch.randn_like(parameter)
    expected = model(ids).logits

    layers = fuse_for_sampling(model)
    has_fused_norms = any("RMSNorm" in type(layer).__name__ for layer in layers)
    assert has_fused_norms == (architecture in ("llama", "qwen3"))
    torch.testing.assert_close(model(ids).logits, expected, atol=3e-4, rtol=0)
    unfuse(layers)
    assert torch.equal(model(ids).logits, expected)


@torch.no_grad()
def test_real_shapes_are_timed(tiny_model, codec, monkeypatch, tmp_path):
    monkeypatch.setenv("CODEXLAB_CACHE", str(tmp_path))
    fuse_for_sampling(tiny_model("llama", codec, hidden_size=256, intermediate_size=512, num_key_value_heads=4))
    assert len(list((tmp_path / "choices").iterdir())) == 4  # attention, the two sides of the MLP, and the head


def test_a_choice_is_the_fastest_and_then_stays(monkeypatch, tmp_path):
    def ways(slow):
        return lambda: {name: lambda name=name: time.sleep(0.02 * (name == slow)) for name in "ab"}

    monkeypatch.setenv("CODEXLAB_CACHE", str(tmp_path))
    assert [fastest("one", ways("a")), fastest("one", ways("b")), fastest("other", ways("b"))] == ["b", "b", "a"]

    (tmp_path / "file").touch()
    monkeypatch.setenv("CODEXLAB_CACHE", str(tmp_path / "file"))
    assert fastest("one", ways("b")) == "a"


@pytest.mark.parametrize("inputs", [96, 256, 250])
@torch.no_grad()
def test_int8_is_close_even_with_one_large_feature(inputs):
    torch.manual_seed(0)
    weight, bias, features = torch.randn(40, inputs), torch.randn(40), torch.randn(2, 50, inputs)
    features[0, :, 7] = 30
    features[1, 0] = 0
    expected = torch.nn.functional.linear(features, weight, bias)
    errors = (Int8Linear(weight, bias)(features) - expected).norm(dim=-1) / expected.norm(dim=-1)
    assert errors.max() < (0.06 if inputs == 250 else 0.025)  # an odd width allows only a small rotation


def test_int8_does_not_clip_its_largest_sums():
    """An input that points along a row of weights, as the likeliest token's does, overflows AVX2's 16-bit sums."""
    torch.manual_seed(0)
    weight = torch.randn(64, 256)
    assert torch.allclose(Int8Linear(weight, None)(weight).diagonal(), weight.square().sum(-1), rtol=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
@torch.no_grad()
def test_int8_keeps_the_fast_path(tiny_model, codec, monkeypatch, architecture):
    monkeypatch.setattr(matmul, "FEWEST_WEIGHTS", 1)
    model, ids = tiny_model(architecture, codec).eval(), torch.arange(40)[None]
    expected = model(ids).logits
    fuse_for_sampling(model, uses_int8=True)
    assert 0 < (model(ids).logits - expected).norm() < 0.1 * expected.norm()
    assert find_fast_path(model, 40)
