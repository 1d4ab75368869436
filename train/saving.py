"""A finished run's model/ and, under LoRA, its adapter/."""

import os
from pathlib import Path

from codexlab.io.files import atomic
from codexlab.io.jsonl import Row
from codexlab.models.adapters import save_adapter
from codexlab.models.loading import end_tokens, load_model, save_model
from codexlab.tokenizer.chat import ChatTemplate
from codexlab.tokenizer.loading import locate_pretrained
from codexlab.train.card import model_card
from codexlab.train.files import ADAPTER, CARD
from codexlab.train.plan import Plan


def save_result(plan: Plan, counts: Row, folder: Path) -> None:
    start = plan.start
    model = start.model
    if start.adapter:
        base = locate_pretrained(plan.config.model or "")
        base = os.path.abspath(base) if os.path.isdir(base) else base
        with atomic(folder / ADAPTER) as partial:
            save_adapter(start.adapter, base, start.base_digest, partial)
            start.codec.tokenizer.save_pretrained(partial)
            _describe(plan, counts, partial)
        model = load_model(folder / ADAPTER)  # merged in fp32: in bf16, much of a small change would be rounded away
    if start.is_chat:  # so that other tools stop where the template's turns do
        ends = [*end_tokens(model), ChatTemplate(start.codec).end_of_turn]
        model.generation_config.eos_token_id = list(dict.fromkeys(ends))
    with atomic(folder / "model") as partial:
        save_model(model, start.codec, partial, start.companions)
        _describe(plan, counts, partial)


def _describe(plan: Plan, counts: Row, folder: Path) -> None:
    plan.lineage_after(counts["step_kept"]).write(folder, plan.config.objective, plan.start.is_chat)
    (folder / CARD).write_text(model_card(plan, counts), encoding="utf-8", errors="backslashreplace")
