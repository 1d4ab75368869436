import json
import shutil

import peft
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import codexlab
from codexlab.models.loading import load_model, save_model
from codexlab.tokenizer.codec import Codec
from codexlab.tokenizer.loading import load_tokenizer
from codexlab.train.start import load_start

pytestmark = pytest.mark.slow

IDS = torch.arange(20)[None]


@pytest.mark.parametrize(("objective", "precision"), [("codex-s", "fp32"), ("codex-d", "bf16")])
def test_peft_opens_the_adapter_and_the_merged_model_equals_it(train, chains, model_folder, objective, precision):
    settings = {"precision": precision, "gradient_checkpointing": True, "optim__learning_rate": 1e-2}
    settings["keep_checkpoints"] = 1
    result = train(objective=objective, data=chains, lora__rank=2, **settings)
    assert result.counts["heldout_loss"] < result.counts["heldout_loss_before"]
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(result.out / "adapter")
    merged, base = (AutoModelForCausalLM.from_pretrained(folder) for folder in (result.out / "model", model_folder))
    torch.testing.assert_close(merged(IDS).logits, adapted(IDS).logits, atol=1e-5, rtol=0)
    changed = {name for name, weight in merged.state_dict().items() if not torch.equal(weight, base.state_dict()[name])}
    assert len(changed) == 8 and all(name.endswith("weight") and ".c_" in name for name in changed)
    saved = load_file(next(result.out.glob("checkpoints/best-*/*.safetensors")))
    assert sum(map(torch.numel, saved.values())) == result.counts["trained_parameters"] == 2 * 2 * 32 * 16


@pytest.mark.parametrize(("architecture", "precision"), [("llama", "bf16"), ("gpt2", "fp32")])
def test_qlora_learns_with_its_layers_in_4_bits(train, tiny_model, codec, chains, tmp_path, architecture, precision):
    sizes = {"hidden_size": 64, "initializer_range": 0.05} | (
        {"intermediate_size": 128} if architecture == "llama" else {}
    )
    save_model(tiny_model(architecture, codec, **sizes), codec, tmp_path / "base")
    settings = {"objective": "codex-s", "model": tmp_path / "base", "data": chains, "precision": precision, "epochs": 3}
    settings |= {"optim.learning_rate": 1e-2, "gradient_checkpointing": precision == "bf16"}
    plain = train("plain", lora={"rank": 4}, **settings).counts
    result = train(lora={"rank": 4, "quantize": "nf4"}, **settings)

    counts = result.counts
    assert counts["parameters"] == plain["parameters"] and "preview" in counts
    assert 0 < abs(counts["heldout_loss_before"] - plain["heldout_loss_before"]) < 0.05
    assert counts["heldout_loss"] == pytest.approx(plain["heldout_loss"], abs=0.1)
    merged, base = (codexlab.measure_loss(model, chains)["loss"] for model in (result.out, tmp_path / "base"))
    assert merged < base - 0.3

    config = codexlab.TrainConfig(model=str(tmp_path / "base"), data="any", lora=codexlab.LoraConfig(quantize="nf4"))
    frozen = [
        weight for weight in load_start(config, [], True, None, None).model.parameters() if not weight.requires_grad
    ]
    packed_bytes = sum(weight.nbytes for weight in frozen if weight.dtype == torch.uint8)
    assert packed_bytes == pytest.approx(counts["non_embedding_parameters"] / 2, rel=0.03)


def test_qlora_refuses_what_it_cannot_shrink_or_shard(train, tiny_model, codec, chains, tmp_path, monkeypatch):
    save_model(tiny_model("gpt_oss", codec), codec, tmp_path / "experts")
    settings = {"objective": "codex-s", "data": chains, "lora.quantize": "nf4"}
    with pytest.raises(codexlab.CodexlabError, match="would save little"):
        train(model=tmp_path / "experts", **settings)
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    with pytest.raises(codexlab.CodexlabError, match="cannot be sharded"):
        train(**settings)


@pytest.mark.parametrize("quantize", [None, "nf4"])
def test_it_resumes_exactly(train, packed, tmp_path, assert_same_weights, quantize):
    settings = {"data": packed, "context_length": 16, "tokens": 256, "checkpoint_minutes": 0}
    settings["lora"] = {"dropout": 0.1, "quantize": quantize}
    whole = train(**settings, keep_checkpoints=2).out
    shutil.copytree(whole, tmp_path / "cut", ignore=shutil.ignore_patterns("model", "adapter", "step-00000004"))
    (tmp_path / "cut/manifest.json").rename(tmp_path / "cut/.started.json")
    assert_same_weights(train("cut", **settings).out, whole)


@pytest.mark.parametrize("tied", [True, False])
def test_new_tokens_are_trained_and_old_ones_are_not(train, tiny_model, text_tokenizer, corpus, tmp_path, tied):
    old = Codec(load_tokenizer(text_tokenizer))
    base = tiny_model("llama", old, tie_word_embeddings=tied)
    save_model(base, old, tmp_path / "base")
    extended = codexlab.extend_tokenizer(tmp_path / "base", tmp_path / "tokenizer").out
    tokens = codexlab.pack_corpus(corpus, tmp_path / "tokens", tokenizer=extended).out
    settings = {"data": tokens, "context_length": 128, "tokens": 1024, "lora__rank": 2, "optim__weight_decay": 0}
    result = train(model=tmp_path / "base", **settings)
    merged = AutoModelForCausalLM.from_pretrained(result.out / "model")
    (run_of_spaces,) = Codec(load_tokenizer(extended)).encode(" " * 7)
    for table in ("get_input_embeddings", "get_output_embeddings"):
        before, after = (getattr(model, table)().weight for model in (base, merged))
        assert torch.equal(after[: len(before)], before)
        assert (after[run_of_spaces] - before[old.encode(" ")[0]]).abs().max() > 1e-4
    again = train("again", model=result.out / "adapter", **settings).counts
    assert again["heldout_loss_before"] == pytest.approx(result.counts["heldout_loss"], abs=1e-5)


def test_another_tools_adapter_opens_and_a_lost_base_is_named(model_folder, chains, tmp_path, read_rows):
    config = peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True, init_lora_weights=False)
    adapted = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(model_folder), config).eval()
    adapted.save_pretrained(tmp_path / "adapter")
    torch.testing.assert_close(load_model(tmp_path / "adapter")(IDS).logits, adapted(IDS).logits, atol=1e-5, rtol=0)
    sampling = codexlab.SamplingConfig(n=1, max_new_tokens=2)
    assert codexlab.sample(tmp_path / "adapter", tmp_path / "a", sampling, problems=chains).counts["samples"] == 24
    file = tmp_path / "adapter/adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"base_model_name_or_path": "/gone"}))
    with pytest.raises(codexlab.CodexlabError, match="needs its base model, and '/gone'"):
        codexlab.sample(tmp_path / "adapter", tmp_path / "b", sampling)


def test_the_dry_run_counts_the_frozen_weights_once_and_a_wrong_module_is_named(train, chains):
    settings = {"objective": "codex-s", "data": chains, "dry_run": True}
    whole, adapted = train(**settings).counts, train(lora__rank=2, **settings).counts
    assert adapted["parameters"] == whole["parameters"] and adapted["flops"] < 0.9 * whole["flops"]
    with pytest.raises(codexlab.CodexlabError, match=r"Check lora\.modules"):
        train(lora__modules="nothing", **settings)


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (None, {"target_modules": ["q_proj", "lm_head"]}),
        (None, {"target_modules": ["q_proj", "embed_tokens"]}),
        (None, {"target_modules": ["embed_tokens", "lm_head"]}),
        (704, {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens", "lm_head"]}),
        (704, {"target_modules": ["q_proj", "lm_head"]}),
        (600, {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens"]}),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_an_adapter_on_tied_or_resized_embeddings_has_pefts_logits(tiny_model, codec, tmp_path, rows, settings):
    save_model(tiny_model("llama", codec, tie_word_embeddings=True, vocab_size=640), codec, tmp_path / "base")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    model.resize_token_embeddings(rows, mean_resizing=False)
    adapted = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=2, **settings)).eval()
    with torch.no_grad():
        for weight in (parameter for parameter in adapted.parameters() if parameter.requires_grad):
            weight.add_(0.1 * torch.randn_like(weight))
    adapted.save_pretrained(tmp_path / "adapter")
    save_model(load_model(tmp_path / "adapter"), codec, tmp_path / "merged")
    torch.testing.assert_close(load_model(tmp_path / "merged")(IDS).logits, adapted(IDS).logits, atol=1e-4, rtol=0)


def test_the_saved_model_has_the_loss_of_a_run_that_adapts_a_tied_head(train, tiny_model, codec, chains, tmp_path):
    save_model(tiny_model("llama", codec, tie_word_embeddings=True), codec, tmp_path / "base")
    settings = {"objective": "codex-s", "data": chains, "optim__learning_rate": 1e-2}
    first = train(model=tmp_path / "base", lora={"rank": 2, "modules": ["q_proj", "lm_head"]}, **settings)
    again = train("again", model=first.out, **settings).counts
    assert again["heldout_loss_before"] == pytest.approx(first.counts["heldout_loss"], abs=1e-4)


def test_an_adapter_takes_a_copy_of_its_base_and_refuses_other_weights(train, model_folder, codec, chains, tmp_path):
    base = shutil.copytree(model_folder, tmp_path / "base")
    adapter = train(objective="codex-s", model=base, data=chains, lora__rank=2).out / "adapter"
    (base / "generation_config.json").write_text("{}")
    other = load_model(adapter)
    save_model(other, codec, base)
    with pytest.raises(codexlab.CodexlabError, match=f"trained on other weights than {base} now holds"):
        load_model(adapter)


@pytest.mark.parametrize("is_listed_as_an_end", [False, True])
def test_a_base_model_learns_to_end_its_turn(train, tiny_model, chat_codec, write_rows, tmp_path, is_listed_as_an_end):
    """Its turn tokens are as alike as its reserved ones, so no adapter can make one of them the likeliest."""
    tokenizer = load_tokenizer(chat_codec.tokenizer.name_or_path)
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>", *(f"<|spare_{n}|>" for n in range(20))], special_tokens=True)
    tokenizer.chat_template = chat_codec.tokenizer.chat_template
    codec, end = Codec(tokenizer), tokenizer.convert_tokens_to_ids("<|im_end|>")
    model = tiny_model("llama", codec, eos_token_id=end if is_listed_as_an_end else codec.eos)
    model.lm_head.weight.data[end - 1 :] = model.lm_head.weight.data[end].clone()
    save_model(model, codec, tmp_path / "base")
    data = write_rows("say.jsonl", [{"instruction": f"Say {n}.", "output": "x"} for n in range(20)])
    settings = {"lora__rank": 8, "epochs": 10, "optim__learning_rate": 2e-2, "validation__keep": "last"}
    result = train(objective="codex-s", model=tmp_path / "base", data=data, **settings)
    assert result.counts["heldout_loss"] < 0.5  # it was at least half of log(22)
    assert "".join(codexlab.generate(result.out, "Say 3.", codexlab.GenerateConfig(chat=True, temperature=0))) == "x"


def test_an_instruction_tuned_models_adapter_holds_no_embeddings(train, tiny_model, chat_codec, write_rows, tmp_path):
    end = chat_codec.tokenizer.convert_tokens_to_ids("<|im_end|>")
    save_model(tiny_model("llama", chat_codec, eos_token_id=end), chat_codec, tmp_path / "base")
    data = write_rows("say.jsonl", [{"instruction": "Say.", "output": "x"}])
    out = train(objective="codex-s", model=tmp_path / "base", data=data, lora__rank=2).out
    assert all(".lora_" in name for name in load_file(out / "adapter/adapter_model.safetensors"))
