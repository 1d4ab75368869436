"""Packed examples give the loss and the gradient of padded ones. Also truncation, and the choice of attention."""

import json
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

import codexlab
from codexlab.models.kernels.attention_form import AttentionForm
from codexlab.models.kernels.packed_attention import PackedAttention
from codexlab.models.loading import save_model
from codexlab.problems.prompts import Example
from codexlab.train.data.batches import Padded, collate
from codexlab.train.data.layouts import choose_layout
from codexlab.train.data.packing import OnePackedRow, PackedRows, why_rows_cannot_be_packed
from codexlab.train.data.sources import open_sources
from codexlab.train.losses import TargetLoss
from codexlab.train.plan import make_plan

CPU = torch.device("cpu")


def random_examples(seed, count, longest=14):
    generator = random.Random(seed)
    examples = []
    for _ in range(count):
        turns = generator.choice([2, 2, 4])
        lengths = [generator.randint(1, 2 * longest // turns // 2) for _ in range(turns)]
        examples.append(Example.from_parts([tuple(generator.choices(range(300), k=length)) for length in lengths]))
    return examples


def loss_and_gradients(loss, batches):
    loss.zero_grad()
    total = 0
    for batch in batches:
        value = loss(*batch)[0]
        value.backward()
        total += value.detach()
    return total, [parameter.grad.clone() for parameter in loss.parameters()]


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gpt_neox", "mistral", "gemma2"])
@pytest.mark.parametrize("layout", [PackedRows(32, CPU), PackedRows(32, CPU, joins_rows=True), OnePackedRow(14)])
def test_packing_changes_neither_loss_nor_gradient(tiny_model, codec, architecture, layout):
    model, examples = tiny_model(architecture, codec, initializer_range=0.1), random_examples(0, 11)
    assert why_rows_cannot_be_packed(model) is None
    loss = TargetLoss(model)
    found = loss_and_gradients(loss, layout(examples, 4))
    torch.testing.assert_close(found, loss_and_gradients(loss, [collate(examples)]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("heads", "key_heads", "features", "spread"), [(6, 2, 32, 1), (2, 2, 96, 6)])
def test_the_kernel_has_torchs_attention_and_gradients(any_compiler, heads, key_heads, features, spread):
    torch.manual_seed(0)
    lengths = [1, 31, 32, 33, 130, 7]
    inputs = [
        torch.randn(1, count, sum(lengths), features, requires_grad=True) for count in (heads, key_heads, key_heads)
    ]
    query, key, value = inputs
    sequence = torch.repeat_interleave(torch.tensor(lengths))
    mask = (sequence[:, None] == sequence).tril()
    outputs = [
        PackedAttention(lengths)(0, query, key, value, AttentionForm(0.2 * spread)),
        scaled_dot_product_attention(*inputs, mask, scale=0.2 * spread, enable_gqa=True).transpose(1, 2),
    ]
    output_gradient = torch.randn_like(outputs[0])
    results = [(output, *torch.autograd.grad(output, inputs, output_gradient)) for output in outputs]
    torch.testing.assert_close(*results, atol=1e-5 * spread**2, rtol=1e-4)


@pytest.mark.parametrize("architecture", ["mamba", "bloom"])
def test_a_model_that_would_see_across_examples_is_not_packed(tiny_model, codec, architecture):
    assert "apart" in why_rows_cannot_be_packed(tiny_model(architecture, codec))


def test_a_leak_below_rounding_is_found(tiny_model, codec):
    model = tiny_model("llama", codec)
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output + 1e-7 * output.cumsum(dim=1))
    assert "apart" in why_rows_cannot_be_packed(model)


@given(seed=st.integers(0, 10**6), count=st.integers(0, 40), size=st.integers(1, 9))
def test_rows_hold_every_target_once_in_a_few_shapes(seed, count, size):
    examples = random_examples(seed, count)
    batches = PackedRows(20, CPU)(examples, size)
    assert {batch.input_ids.shape for batch in batches} <= {(rows, 20) for rows in (1, 2, 4, 8) if rows <= size}
    packed_targets, targets = [], []
    for batch in batches:
        packed_targets += batch.labels.flatten()[batch.target_indices].tolist()
    for example in examples:
        targets += sum(example.parts()[1::2], ())
    assert sorted(packed_targets) == sorted(targets)


@pytest.fixture
def write_examples(tmp_path):
    def write(lengths):
        rows = [{"prompt": f"{number}:", "completion": "é" * (length // 2)} for number, length in enumerate(lengths)]
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return str(tmp_path / "rows.jsonl")

    return write


@pytest.mark.parametrize(
    ("lengths", "settings", "device", "expected"),
    [
        ([20, 50, 110] * 30, {}, "cpu", OnePackedRow),
        ([20, 50, 110] * 30, {"packing": False}, "cpu", Padded),
        ([20, 50, 110] * 30, {"packing": True, "attention": "eager"}, "cpu", PackedRows),
        ([4, 8, 12, 50] * 30, {}, "cuda", PackedRows),
        ([4] * 89 + [480], {"batch_size": 2}, "cuda", Padded),  # a row would be mostly padding
    ],
)
def test_the_default_is_the_cheaper_layout(model_folder, write_examples, lengths, settings, device, expected):
    settings = {"batch_size": 32, "micro_batch_size": 8, "validation": codexlab.ValidationConfig(fraction=0)} | settings
    config = codexlab.TrainConfig(objective="codex-s", model=model_folder, data=write_examples(lengths), **settings)
    plan = make_plan(config, open_sources(config))
    assert type(choose_layout(plan, torch.device(device), 1, 1e15).layout) is expected


def test_flash_attention_gets_its_examples_in_one_row(model_folder, write_examples):
    settings = {"packing": True, "attention": "flash_attention_2", "micro_batch_size": 4}
    config = codexlab.TrainConfig(objective="codex-s", model=model_folder, data=write_examples([50] * 9), **settings)
    layout = choose_layout(make_plan(config, open_sources(config)), CPU, 1, 1e15).layout
    batch = layout(random_examples(0, 40), 4)[0]
    assert batch.input_ids.shape == batch.positions.shape == (1, 4 * layout.width)


@pytest.mark.slow
def test_runs_reach_the_same_weights_however_they_are_laid_out(train, chains, assert_same_weights):
    settings = {"objective": "codex-s", "data": str(chains), "optim.epsilon": 1e-5, "validation.keep": "last"}
    padded = train("padded", packing=False, **settings)
    for name, more in {
        "row": {"gradient_checkpointing": True},
        "rows": {"packing": True, "attention": "eager"},
    }.items():
        assert_same_weights(train(name, **more, **settings).out, padded.out, atol=1e-5)


@pytest.mark.slow
def test_what_a_model_cannot_do_is_refused_with_the_cause(train, tiny_model, codec, chains, tmp_path):
    save_model(tiny_model("bloom", codec), codec, tmp_path / "bloom")
    settings = {"objective": "codex-s", "data": str(chains)}
    with pytest.raises(codexlab.CodexlabError, match="cannot train with packing: it does not keep"):
        train(model=tmp_path / "bloom", packing=True, **settings)
    with pytest.raises(codexlab.CodexlabError, match="needs the module flash_attn_interface"):
        train("flash", attention="flash_attention_3", **settings)


@given(seed=st.integers(0, 10**6), tokens=st.integers(7, 14))
def test_a_truncated_example_is_the_beginning_that_fits(seed, tokens):
    (example,) = random_examples(seed, 1)
    cut = example.truncated(tokens)
    assert cut.tokens_read <= tokens and cut.target_tokens
    whole, kept = collate([example]), collate([cut])
    first_target = len(example.context) - 1
    fitting = whole.target_indices[whole.target_indices + first_target < tokens]
    assert kept.labels[0, kept.target_indices].tolist() == whole.labels[0, fitting].tolist()


def test_truncate_keeps_long_examples_and_counts_them(train, write_examples):
    settings = {"objective": "codex-s", "data": write_examples([10, 10, 100, 200]), "context_length": 40}
    settings |= {"validation.fraction": 0, "dry_run": True}
    assert train(**settings).counts["dropped"] == {"too_long": 2}
    counts = train(truncate=True, **settings).counts
    assert (counts["train_sequences"], counts["truncated"], counts["dropped"]) == (4, 2, {})
