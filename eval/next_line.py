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
    """How many of the file's lines of code match, and how many there are."""
    ends = list(itertools.accumulate(map(len, true_tokens)))
    matched = 0
    lines = 0
    for line in _CODE_LINE.finditer(b"".join(true_tokens)):
        first = bisect.bisect_right(ends, line.start(1))
        last = bisect.bisect_right(ends, line.end(1))  # it holds the newline, and perhaps the next line's indentation
        newline_at = line.end(1) - (ends[last] - len(true_tokens[last]))
        ends_alike = first_choices[last].startswith(true_tokens[last][: newline_at + 1])
        matched += ends_alike and true_tokens[first:last] == first_choices[first:last]
        lines += 1
    return matched, lines
