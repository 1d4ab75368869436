"""A file's signature: two of them agree in about the Jaccard share of the files' runs of five tokens."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from codexlab.tokenizer.code_tokens import Tokens, run_hashes

RUN_LENGTH = 5
PERMUTATIONS = 128
_OPENING_COMMENTS = re.compile(rb"(?:#[^\n]*\n|\n)*+")


def signatures(texts: Sequence[bytes], tokens: Tokens) -> NDArray[np.uint16]:
    """The comments that open a file are left out: a long licence would make short files alike."""
    from rensa import RMinHash

    runs = run_hashes(tokens.hashes, RUN_LENGTH)
    bounds = tokens.bounds().tolist()
    skipped = [match.end() if (match := _OPENING_COMMENTS.match(text)) else 0 for text in texts]
    code_starts = np.searchsorted(tokens.starts, tokens.text_starts[:-1] + skipped).tolist()
    sets = []
    for start, code_start, end in zip(bounds, code_starts, bounds[1:], strict=False):
        first = code_start if end - code_start >= RUN_LENGTH else start
        if end - first >= RUN_LENGTH:
            sets.append(runs[first : end - RUN_LENGTH + 1])
        else:
            sets.append(run_hashes(tokens.hashes[first:end], max(1, end - first)))
    offsets = np.cumsum([0, *map(len, sets)]).astype(np.uint64)
    minima = RMinHash.digest_matrix_from_flat_token_hashes(np.concatenate(sets), offsets, PERMUTATIONS, 0).to_rows()
    return np.array(minima, np.uint32).astype(np.uint16)  # the low bits: unequal minima then agree once in 65,536


def bands(jaccard: float) -> list[slice]:
    """The widest bands of which a pair at the threshold still shares a whole one nine times in ten."""
    width = max(n for n in range(1, 33) if n == 1 or 1 - (1 - jaccard**n) ** (PERMUTATIONS // n) >= 0.9)
    return [slice(start, start + width) for start in range(0, PERMUTATIONS - width + 1, width)]
