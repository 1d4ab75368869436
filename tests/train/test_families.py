"""Tiny random models of the families that people fine-tune: each trains, takes LoRA and samples."""

import json
import random
import types

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

import codexlab
from codexlab.models.loading import load_model, weightless_model
from codexlab.problems.prompts import Example, Prompt
from codexlab.sampling.sampler import Sampler
from codexlab.sampling.trials import find_fast_path
from codexlab.train.activations import ActivationCounter
from codexlab.train.data.batches import collate
from codexlab.train.losses import TargetLoss
from codexlab.train.rl.layout import Episode, as_rows, as_trees
from codexlab.train.rl.loss import PolicyLoss, why_trees_cannot_be_read
from codexlab.train.start import load_start

pytestmark = pytest.mark.slow

TEXT = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 512,
    "initializer_range": 0.1,
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
MIXED_LAYERS = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 8}
FAMILIES = {
    "qwen2": {},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "gpt_oss": MIXED_LAYERS | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "granitemoehybrid": {  # Granite 4's dense models have a router's weight in their config, and no router
        "layer_types": ["attention"] * 2,
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "shared_intermediate_size": 48,
        "router_aux_loss_coef": 0.01,
        "position_embedding_type": "rope",
        "mamba_n_heads": 4,
    },
    "starcoder2": {},
    "phi3": {},
    "gemma3": {
        "text_config": MIXED_LAYERS,
        "vision_config": VISION | {"image_size": 8, "patch_size": 4},
        "mm_tokens_per_image": 4,
    },
    "gemma4": {
        "text_config": {
            "num_hidden_layers": 4,
            "layer_types": MIXED_LAYERS["layer_types"] * 2,
            "sliding_window": 8,
            "num_kv_shared_layers": 2,
            "global_head_dim": 8,
            "hidden_size_per_layer_input": 8,
            "vocab_size_per_layer_input": 640,
        },
        "vision_config": VISION | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 8},
    },
    "qwen3_5": {
        "text_config": {
            "layer_types": ["linear_attention", "full_attention"],
            "linear_key_head_dim": 8,
            "linear_value_head_dim": 8,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 2,
            "head_dim": 32,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]},
        },
        "vision_config": {
            "depth": 1,
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_heads": 2,
            "out_hidden_size": 32,
        },
    },
    "mistral3": {"text_config": {"model_type": "mistral"}, "vision_config": VISION | {"model_type": "pixtral"}},
}


def save_family(family, codec, folder):
    ids = {"vocab_size": 640, "bos_token_id": codec.eos, "eos_token_id": codec.eos, "pad_token_id": codec.eos}
    settings = FAMILIES[family]
    torch.manual_seed(0)
    if "text_config" in settings:
        config = AutoConfig.for_model(family, **settings | {"text_config": TEXT | ids | settings["text_config"]})
        model = AutoModelForImageTextToText.from_config(config)
    else:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **TEXT | ids | settings))
    model.save_pretrained(folder)
    codec.tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def examples(write_rows):
    rows = [{"prompt": "def f" + "_x" * (n % 3) + f"({n}):\n", "completion": "    return x\n"} for n in range(12)]
    return write_rows("examples.jsonl", rows)


def changed_tensors(base, trained):
    before, after = (load_file(folder / "model.safetensors") for folder in (base, trained))
    assert after.keys() == before.keys()
    return {name for name in before if not torch.equal(before[name], after[name])}


def is_tower(name):
    return any(word in name for word in ("vision", "visual", "projector"))


@pytest.mark.parametrize("lora", [None, {"rank": 2}], ids=["whole", "lora"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_trains_is_saved_whole_and_samples(train, codec, examples, tmp_path, family, lora):
    base = save_family(family, codec, tmp_path / "base")
    result = train(objective="codex-s", model=base, data=examples, lora=lora, epochs=1, optim__learning_rate=5e-3)
    counts, trained = result.counts, result.out / "model"
    assert counts["heldout_loss"] < counts["heldout_loss_before"] and "preview" in counts
    changed = changed_tensors(base, trained)
    assert changed and not any(map(is_tower, changed))
    before, after = (json.loads((folder / "config.json").read_text()) for folder in (base, trained))
    assert (after["architectures"], after["model_type"]) == (before["architectures"], before["model_type"])

    model, ids = load_model(trained).eval(), codec.encode("def g(x):\n    return x")
    request = types.SimpleNamespace(
        stops=(), numbers=range(1), prompt=lambda _: Prompt(tuple(ids), b""), generator=lambda *_: random.Random()
    )
    sampler = Sampler.load(trained, codexlab.SamplingConfig(n=1, temperature=0, max_new_tokens=12))
    ((sampled,),) = sampler.complete([request])
    with torch.inference_mode():
        assert bool(find_fast_path(model, 100)) == (family != "qwen3_5")  # it has linear attention
    written = []
    while len(written) < 12 and codec.eos not in written:
        logits = model(input_ids=torch.tensor([ids + written]), use_cache=False).logits
        written.append(int(logits[0, -1, : len(codec.token_bytes)].argmax()))
    assert sampled.completion == codec.decode_bytes(written).decode(errors="replace")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_familys_activations_can_be_counted(codec, tmp_path, family):
    counter = ActivationCounter(weightless_model(save_family(family, codec, tmp_path)), 64, True, uses_bf16=True)
    assert counter.head.is_fused
    whole, checkpointed = (counter.peak_bytes(4, checkpoints, autocasts=True) for checkpoints in (False, True))
    assert 4 * 64 * 32 * 2 < checkpointed < whole


@pytest.mark.parametrize("lora", [None, codexlab.LoraConfig(rank=2)], ids=["whole", "lora"])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_trained_parameter_gets_a_gradient_as_ddp_requires(codec, tmp_path, family, lora):
    config = codexlab.TrainConfig(model=str(save_family(family, codec, tmp_path)), data="", lora=lora)
    model = load_start(config, [], with_weights=True, spill_folder=None, chat_tokens=None).model
    TargetLoss(model).train()(*collate([Example((1, 2), (3, 4))])).sum().backward()
    assert not [name for name, weight in model.named_parameters() if weight.requires_grad and weight.grad is None]


def test_what_lies_beside_a_multimodal_model_is_saved_with_it(train, codec, examples, tmp_path):
    base = save_family("qwen3_5", codec, tmp_path / "base")
    (base / "preprocessor_config.json").write_text('{"patch_size": 16}')
    draft_head = {"mtp.fc.weight": torch.ones(2, 2)}
    save_file(load_file(base / "model.safetensors") | draft_head, base / "model.safetensors", {"format": "pt"})
    trained = train(objective="codex-s", model=base, data=examples, epochs=1).out / "model"
    assert "mtp.fc.weight" not in changed_tensors(base, trained)
    assert (trained / "preprocessor_config.json").read_text() == '{"patch_size": 16}'


def test_an_adapter_of_the_text_model_alone_opens(codec, tmp_path):
    base = save_family("qwen3_5", codec, tmp_path / "base")
    config = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), config).eval()
    adapted.save_pretrained(tmp_path / "adapter")
    ids = torch.arange(20)[None]
    torch.testing.assert_close(load_model(tmp_path / "adapter")(ids).logits, adapted(ids).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "back_end", "flags"), [("gemma3", "two-cpus", ["--lora.rank", 2]), ("gemma4", "zero3", [])]
)
@pytest.mark.end_to_end
def test_two_processes_train_the_text_model_and_keep_the_towers(
    launch, codec, examples, tmp_path, family, back_end, flags
):
    base = save_family(family, codec, tmp_path / "base")
    arguments = ["--model", base, "--data", examples, "--validation.keep", "last", "--out", tmp_path / "run", *flags]
    done = launch("-m", "codexlab.train", "codex-s", "--epochs", 1, *arguments, config=back_end)
    assert done.returncode == 0, done.stderr
    assert "after training" in done.stdout
    changed = changed_tensors(base, tmp_path / "run/model")
    assert changed and not any(map(is_tower, changed))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_rl_its_own_logprobs_as_trees_or_as_rows(codec, tmp_path, family):
    model = load_model(save_family(family, codec, tmp_path)).eval()
    episodes = []
    for sample in [(5, 6, 7), (5, 8, 9, 10), (11, 12)]:
        ids = (*range(20, 32), *sample)
        logprobs = model(input_ids=torch.tensor([ids[:-1]])).logits[0, -len(sample) :].log_softmax(-1)
        episodes.append(Episode(ids, tuple(logprobs[range(len(sample)), sample].tolist()), 1.0))

    has_trees = why_trees_cannot_be_read(model, 100) is None
    assert has_trees == (family != "qwen3_5")  # it has linear attention
    lay_out = as_trees if has_trees else as_rows
    _, gap = PolicyLoss(model, temperature=1).train()(*lay_out(episodes, model.device))
    assert gap < 1e-4
