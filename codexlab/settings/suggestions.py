"""Which key was meant by one that does not exist."""

import difflib
import os
from collections.abc import Collection

from codexlab.io.errors import CodexlabError

# What transformers, TRL, peft and axolotl call our keys.
_THEIR_NAMES = {
    "batch_size": "gradient_accumulation_steps train_batch_size global_batch_size",
    "micro_batch_size": "per_device_train_batch_size per_device_eval_batch_size train_micro_batch_size_per_gpu",
    "context_length": "max_length max_seq_length sequence_len block_size",
    "epochs": "num_train_epochs num_epochs",
    "tokens": "max_steps",
    "precision": "bf16 fp16 mixed_precision dtype torch_dtype",
    "compile": "torch_compile",
    "checkpoint_minutes": "save_steps save_strategy",
    "keep_checkpoints": "save_total_limit",
    "wandb_project": "report_to",
    "model": "model_name_or_path model_name base_model",
    "data": "dataset datasets dataset_name train_dataset train_file",
    "out": "output_dir",
    "push_to_hub": "hub_model_id",
    "learning_rate": "lr",
    "optim.beta1": "adam_beta1",
    "optim.beta2": "adam_beta2",
    "optim.epsilon": "adam_epsilon eps",
    "optim.warmup_steps": "warmup_ratio num_warmup_steps warmup",
    "optim.schedule": "lr_scheduler_type lr_scheduler scheduler",
    "optim.final_rate_fraction": "min_lr_rate min_lr_ratio",
    "optim.max_grad_norm": "gradient_clipping",
    "validation.every_steps": "eval_steps eval_strategy evaluation_strategy",
    "validation.fraction": "val_set_size validation_split_percentage",
    "validation.patience": "early_stopping_patience",
    "validation.keep": "load_best_model_at_end metric_for_best_model",
    "lora.rank": "r lora_r lora_rank use_peft adapter",
    "lora.alpha": "lora_alpha",
    "lora.dropout": "lora_dropout",
    "lora.modules": "target_modules lora_target_modules",
    "n": "num_return_sequences n_samples num_samples",
    "max_new_tokens": "max_tokens",
    "stops": "stop stop_strings",
}
_OUR_NAME = {theirs: ours for ours, names in _THEIR_NAMES.items() for theirs in names.split()}


class UnknownKey(CodexlabError):
    def __init__(self, key: str) -> None:
        super().__init__(f"Unknown key '{key}'.")
        self.key = key


def likeliest_key(given: str, keys: Collection[str]) -> str | None:
    """Among dotted keys: one in another section, one under another tool's name, or one that is spelt much the same."""
    section, _, name = given.replace("-", "_").rpartition(".")
    siblings = [key.rpartition(".")[2] for key in keys if key.rpartition(".")[0] == section]
    misspelt = difflib.get_close_matches(name, siblings, n=1)
    misspelt_and_misplaced = difflib.get_close_matches(name, [key.rpartition(".")[2] for key in keys], n=1, cutoff=0.8)
    for ending in (name, _OUR_NAME.get(name), *misspelt, *misspelt_and_misplaced):
        if found := [key for key in keys if f".{key}".endswith(f".{ending}")]:
            return max(found, key=lambda key: (len(os.path.commonprefix([key, given])), -key.count(".")))
    return next(iter(difflib.get_close_matches(given, keys, n=1)), None)
