"""MinHash signatures of files, over their runs of five tokens (shingles).

The share of positions in which two signatures agree estimates the Jaccard similarity of the two files.
"""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from codexlab.tokenizer.code_tokens import Tokens, ngram_hashes

RUN_LENGTH = 5
PERMUTATIONS = 128
_MAX_BAND_WIDTH = 32
_OPENING_COMMENTS = re.compile(rb"(?:#[^\n]*\n|\n)*+")


def signatures(texts: Sequence[bytes], tokens: Tokens) -> NDArray[np.uint16]:
    """Return a row of PERMUTATIONS values for each text. `tokens` holds the tokens of all the texts."""
    from rensa import RMinHash

    shingles = _shingle_hashes(texts, tokens)
    offsets = np.cumsum([0, *map(len, shingles)]).astype(np.uint64)
    matrix = RMinHash.digest_matrix_from_flat_token_hashes(np.concatenate(shingles), offsets, PERMUTATIONS, 0)
    # Only the low 16 bits of each minimum are kept: unequal minima then agree once in 65,536.
    return np.array(matrix.to_rows(), np.uint32).astype(np.uint16)


def _shingle_hashes(texts: Sequence[bytes], tokens: Tokens) -> list[NDArray[np.uint64]]:
    """Hash each text's runs of tokens, without its opening comments: a long licence would make short files alike."""
    comment_lengths = []
    for text in texts:
        comments = _OPENING_COMMENTS.match(text)
        comment_lengths.append(comments.end() if comments else 0)
    code_starts = np.searchsorted(tokens.starts, tokens.text_starts[:-1] + comment_lengths).tolist()

    all_runs = ngram_hashes(tokens.hashes, RUN_LENGTH)
    bounds = tokens.bounds().tolist()
    shingles = []
    for start, code_start, end in zip(bounds, code_starts, bounds[1:], strict=False):
        if end - code_start >= RUN_LENGTH:  # otherwise the comments are nearly all that the file has
            start = code_start
        if end - start >= RUN_LENGTH:
            shingles.append(all_runs[start : end - RUN_LENGTH + 1])
        else:  # a very short file is one shorter run
            shingles.append(ngram_hashes(tokens.hashes[start:end], max(1, end - start)))
    return shingles


def bands(jaccard: float) -> list[slice]:
    """Cut a signature into bands for locality-sensitive hashing: files that share a whole band are compared.

    The bands are the widest for which a pair of files at this Jaccard similarity still shares one nine times in ten.
    """
    width = 1
    for candidate in range(2, _MAX_BAND_WIDTH + 1):
        chance_of_no_shared_band = (1 - jaccard**candidate) ** (PERMUTATIONS // candidate)
        if 1 - chance_of_no_shared_band >= 0.9:
            width = candidate
    return [slice(start, start + width) for start in range(0, PERMUTATIONS - width + 1, width)]
