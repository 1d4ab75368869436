"""A model's embeddings: growing them to fit an extended tokenizer, and finding untrained rows."""

from typing import Any

import torch

from codexlab.io.errors import require
from codexlab.tokenizer.codec import Codec

_ROWS_AT_ONCE = 4096
_TWIN_DISTANCE = 0.05  # as a share of the distance to a typical row


def grow_embeddings(model: Any, old: Codec, new: Codec, in_fp32: bool = False) -> list[int]:
    """Initialise each new token's row as the mean of the old tokens that spell it, and return the new ids.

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
    matrices = [model.get_input_embeddings().weight, *model.get_output_embeddings().parameters()]
    if added and in_fp32:
        for matrix in matrices:
            matrix.data = matrix.data.float()
    old_bpe = old.tokenizer.backend_tokenizer.model
    with torch.no_grad():
        for token, piece in added.items():
            old_tokens = [part.id for part in old_bpe.tokenize(piece)] or [old.eos]
            for matrix in matrices:
                matrix[token] = matrix[old_tokens].mean(dim=0)
    return sorted(added)


def has_twin_row(model: Any, token: int) -> bool:
    """Return whether the token's row in the head nearly equals another's, as those of untrained tokens do."""
    head = model.get_output_embeddings().weight.detach()
    if head.is_meta:
        return False
    row = head[token].float()
    distances = torch.cat([(block.float() - row).norm(dim=1) for block in head.split(_ROWS_AT_ONCE)])
    distances[token] = torch.inf
    return bool(distances.min() <= _TWIN_DISTANCE * distances.median())
