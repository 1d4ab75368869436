"""A model's embeddings: growing them to fit an extended tokenizer, and finding untrained rows."""

from typing import Any

import torch

from codexlab.io.errors import require
from codexlab.tokenizer.codec import Codec

_ROWS_AT_ONCE = 4096
_TWIN_DISTANCE = 0.05  # as a share of the distance to a typical row


def grow_embeddings(model: Any, old: Codec, new: Codec, in_fp32: bool = False) -> list[int]:
    """Start each new token as the mean of the old tokens that spelt it, and return their ids.

    Old rows stay bit for bit. A matrix with spare rows is not shrunk; new tokens that land in them are set too.
    With `in_fp32`, matrices that gain rows are widened to fp32 first, so that no mean is rounded.
    """
    old_vocabulary = old.tokenizer.get_vocab()
    new_vocabulary = new.tokenizer.get_vocab()
    require(
        old_vocabulary.items() <= new_vocabulary.items(),
        f"The tokens were packed with a tokenizer that is not that of '{old.tokenizer.name_or_path}' or an extension "
        "of it. Pack the corpus with the model's tokenizer, or with the output of `codexlab tokenizer extend` on it.",
    )
    added = {token: piece for piece, token in new_vocabulary.items() if piece not in old_vocabulary}
    if added and max(added) >= model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(max(added) + 1, mean_resizing=False)
    output = model.get_output_embeddings()
    tables = [model.get_input_embeddings().weight, *output.parameters()]
    for table in tables if added and in_fp32 else ():
        table.data = table.data.float()
    with torch.no_grad():
        for token, piece in added.items():
            parts = [part.id for part in old.tokenizer.backend_tokenizer.model.tokenize(piece)] or [old.eos]
            for table in tables:
                table[token] = table[parts].mean(dim=0)
    return sorted(added)


def has_twin_row(model: Any, token: int) -> bool:
    """Whether the head can hardly tell this token from another, as happens to tokens that training never met."""
    head = model.get_output_embeddings().weight.detach()
    if head.is_meta:
        return False
    row = head[token].float()
    distances = torch.cat([(block.float() - row).norm(dim=1) for block in head.split(_ROWS_AT_ONCE)])
    distances[token] = torch.inf
    return bool(distances.min() <= _TWIN_DISTANCE * distances.median())
