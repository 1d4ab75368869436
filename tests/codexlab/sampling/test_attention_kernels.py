"""Each kernel for a decode step's attention against the model's own logits, and the trials that choose among them."""

import importlib
import importlib.util
import os
import subprocess
import sys

import pytest
import torch

from codexlab.io import progress
from codexlab.models.kernels import attention_form
from codexlab.models.kernels.attention_form import AttentionForm
from codexlab.models.loading import save_model
from codexlab.sampling import layout, trials
from codexlab.sampling.decoder import Branch
from codexlab.sampling.kv_cache import KVCache
from codexlab.sampling.sampler import load_for_inference
from codexlab.sampling.shared_prefix import SharedPrefixDecoder
from codexlab.sampling.trials import FastPath, find_fast_path

ARCHITECTURES = ["llama", "gpt_neo", "mistral", "gemma2", "gpt_oss"]
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")


@pytest.fixture(autouse=True)
def fresh_warnings():
    progress.warn_once.cache_clear()


@pytest.fixture
def interpreted(monkeypatch):
    """Triton's interpreter runs the kernel on a CPU. It is right in fp32 and fp16, but not in bf16."""
    if not os.environ.get("TRITON_INTERPRET"):
        pytest.skip("`make gpu-check` runs this kernel on a GPU")
    monkeypatch.setattr(trials, "has_triton", lambda device: True)
    return importlib.import_module("codexlab.models.kernels.triton_attention")


@torch.inference_mode()
def assert_decodes_like(model, decoder, steps, rows_by_prompt_length, tolerance=1e-3):
    branches = []
    for length, rows in rows_by_prompt_length.items():
        prefix = decoder.prefill(tuple(range(1, length + 1)))
        branches += [Branch(prefix, (token,)) for token in range(rows)]
    for token in range(steps):
        stepped, logits = decoder.step(branches)
        branches = [Branch(branch.prefix, (*branch.tokens, token), branch.state) for branch in stepped]
    expected = [model(torch.tensor([branch.prefix.ids + branch.tokens])).logits[0, -1] for branch in stepped]
    torch.testing.assert_close(logits, torch.stack(expected), atol=tolerance, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("steps", [3, 12])  # a window of 8 still reaches into the prompt, or no longer does
def test_a_cpu_gives_the_models_logits(tiny_model, codec, any_compiler, monkeypatch, architecture, steps):
    monkeypatch.setattr(attention_form, "_QUERIES_AT_ONCE", 40)
    model = tiny_model(architecture, codec, hidden_size=80, initializer_range=0.2)
    decoder = SharedPrefixDecoder(model, 64, KVCache(1000, 20))
    assert_decodes_like(model, decoder, steps, {1: 1, 8: 37, 150: 13})


@needs_triton
@pytest.mark.slow
@pytest.mark.parametrize(("architecture", "dtype"), [*((name, "float32") for name in ARCHITECTURES), ("llama", "half")])
def test_the_triton_kernel_gives_the_models_logits(tiny_model, codec, interpreted, architecture, dtype):
    model = tiny_model(architecture, codec, hidden_size=80, initializer_range=0.1).to(getattr(torch, dtype))
    decoder = SharedPrefixDecoder(model, 64, KVCache(1000, 20), uses_triton=True)
    decoder._tile_sizes, decoder._buckets = layout.TileSizes(64, 16, 2), layout.ShapeBuckets()  # padded, as on a GPU
    assert_decodes_like(model, decoder, 3, {2: 2, 70: 7}, tolerance=1e-3 if dtype == "float32" else 3e-2)


COMPILE_FOR_AN_H100 = """
import torch, triton
from triton.backends.compiler import GPUTarget
from codexlab.models.kernels.attention_form import AttentionForm
from codexlab.models.kernels.triton_attention import kernel_constants, paged_attention

types = ["*i64"] * 7 + ["*bf16"] * 3 + ["*fp32"] * 2 + ["i32"] * 4 + ["fp32"]
for lanes, features, form in [(1, 128, AttentionForm(1.0)), (64, 256, AttentionForm(1.0, 4096, 50.0))]:
    constants = kernel_constants(lanes, 6, features, features, torch.bfloat16, form)
    signature = dict(zip(paged_attention.arg_names, types + ["constexpr"] * len(constants), strict=True))
    source = triton.compiler.ASTSource(paged_attention, signature, constants)
    print(triton.compile(source, target=GPUTarget("cuda", 90, 32)).metadata.shared)
"""


@needs_triton
@pytest.mark.slow
def test_the_triton_kernel_compiles_for_an_h100_in_bf16(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", COMPILE_FOR_AN_H100], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert max(map(int, done.stdout.split())) < 99 * 2**10  # the shared memory of the smallest recent GPUs


@needs_triton
@pytest.mark.slow
def test_a_kernel_that_fails_its_trial_is_not_used(tiny_model, codec, interpreted, monkeypatch, capsys):
    model, bands_of = tiny_model("llama", codec), interpreted.bands_of
    with torch.inference_mode():
        assert find_fast_path(model, 100) == FastPath(uses_triton=True, packs_prompts=True)
        assert not capsys.readouterr().err

        def first_block_only(tiles):
            bands = bands_of(tiles)
            return bands._replace(key_counts=bands.key_counts.clamp(max=64))

        monkeypatch.setattr(interpreted, "bands_of", first_block_only)
        assert find_fast_path(model, 100) == FastPath(uses_triton=False, packs_prompts=True)
    assert "without codexlab's attention kernel" in capsys.readouterr().err


@pytest.mark.parametrize("architecture", ["gpt2", *ARCHITECTURES])
@torch.inference_mode()
def test_windows_caps_and_sinks_take_the_fast_path(tiny_model, codec, architecture, capsys):
    assert find_fast_path(tiny_model(architecture, codec), 100) == FastPath(uses_triton=False, packs_prompts=True)
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize("architecture", ["llama", "gpt_neo", "gpt_neox", "gpt2", "gemma2"])
@torch.inference_mode()
def test_bf16_stays_on_the_fast_path(tiny_model, codec, architecture, tmp_path):
    save_model(tiny_model(architecture, codec, initializer_range=0.1), codec, tmp_path)
    assert find_fast_path(load_for_inference(tmp_path, "bf16"), 100)


@pytest.mark.parametrize(
    ("architecture", "options", "cause"),
    [
        ("mamba", {}, "recurrent"),
        ("bloom", {}, "an attention of their own"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}, "RoPE"),
        ("llama", {"sliding_window": 8}, "sliding window"),  # Llama's layers know nothing of this key
    ],
)
@torch.inference_mode()
def test_the_slow_path_is_announced_once_with_its_cause(tiny_model, codec, architecture, options, cause, capsys):
    model = tiny_model(architecture, codec, **options)
    assert find_fast_path(model, 100) is None and find_fast_path(model, 100) is None
    warnings = [line for line in capsys.readouterr().err.splitlines() if "one prompt at a time" in line]
    assert len(warnings) == 1 and cause in warnings[0]


@torch.inference_mode()
def test_an_exception_in_a_trial_is_named(tiny_model, codec, monkeypatch, capsys):
    monkeypatch.setattr(AttentionForm, "is_plain_softmax", property(lambda self: {}["no such key"]))
    assert find_fast_path(tiny_model("llama", codec), 100) is None
    assert "KeyError: 'no such key'" in capsys.readouterr().err
