"""Suggesting the key that a user meant, when the key given does not exist."""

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


class UnknownKey(CodexlabError):
    def __init__(self, key: str) -> None:
        super().__init__(f"Unknown key '{key}'.")
        self.key = key


def likeliest_key(unknown: str, keys: Collection[str]) -> str | None:
    """Return the dotted key that was most likely meant, or None if none is close."""
    section, _, name = unknown.replace("-", "_").rpartition(".")
    all_names = [key.rpartition(".")[2] for key in keys]

    # From the likeliest: in the wrong section; under another tool's name; misspelt; misspelt and in the wrong section.
    endings = [name]
    endings += [ours for ours, theirs in _THEIR_NAMES.items() if name in theirs.split()]
    endings += difflib.get_close_matches(name, names_in_section(section, keys), n=1)
    endings += difflib.get_close_matches(name, all_names, n=1, cutoff=0.8)

    def closeness(key: str) -> tuple[int, int]:
        """Prefer the key that starts most like the unknown one, and then the least nested."""
        return len(os.path.commonprefix([key, unknown])), -key.count(".")

    for ending in endings:
        matches = [key for key in keys if f".{key}".endswith(f".{ending}")]
        if matches:
            return max(matches, key=closeness)
    close = difflib.get_close_matches(unknown, keys, n=1)
    return close[0] if close else None


def names_in_section(section: str, keys: Collection[str]) -> list[str]:
    """Return the last parts of the dotted keys that lie directly in the section."""
    names = []
    for key in keys:
        parent, _, name = key.rpartition(".")
        if parent == section:
            names.append(name)
    return names
