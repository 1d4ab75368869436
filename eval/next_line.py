"""Exact match of the next line: given a file up to a line's indentation, would greedy decoding write that line?

It would if each of the line's tokens is the model's first choice after the true ones before it. So one pass over the
file tells for every line, with no sampling.
"""

import bisect
import itertools
import re
from collections.abc import Sequence

_CODE_LINE = re.compile(rb"^[ \t]*([^\s#].*)\n", re.MULTILINE)  # not blank, and no comment


def matched_lines(true_tokens: Sequence[bytes], first_choices: Sequence[bytes]) -> tuple[int, int]:
    """Return how many of the file's lines of code match, and how many lines of code it has."""
    token_ends = list(itertools.accumulate(map(len, true_tokens)))
    matched = 0
    lines = 0
    for line in _CODE_LINE.finditer(b"".join(true_tokens)):
        code_start, code_end = line.span(1)
        first = bisect.bisect_right(token_ends, code_start)
        last = bisect.bisect_right(token_ends, code_end)
        # The last token holds the newline, and perhaps the next line's indentation, which need not match.
        last_token_start = token_ends[last] - len(true_tokens[last])
        line_ending = true_tokens[last][: code_end - last_token_start + 1]
        if first_choices[last].startswith(line_ending) and true_tokens[first:last] == first_choices[first:last]:
            matched += 1
        lines += 1
    return matched, lines
