"""Problems that are nearly the same: by their solutions' code, or a contest's by its statement."""

import ast
import collections
import dataclasses
import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from codexlab.data_pipeline.corpus import minhash
from codexlab.data_pipeline.datasets.duplicates import UNPARSABLE, plain_body, short_digest
from codexlab.problems import chains
from codexlab.problems.problem import Problem
from codexlab.pysource.syntax import last_function, parse_quietly
from codexlab.tokenizer.code_tokens import tokenize

_JACCARD = 0.7  # as for a corpus's files
_BANDS = minhash.bands(0.5)  # narrow, so that hardly a pair is missed
# A body of fewer nodes recurs by chance, and so does one that is only like it.
_NODES_FOR_SAME_CODE = 15
_NODES_FOR_LIKE_CODE = 40


@dataclasses.dataclass(frozen=True)
class _Sketch:
    """What is kept of a problem to compare it with others."""

    task_id: str
    code: bytes = b""  # a digest of its body, whatever its names and layout
    name: str = ""  # this and the next only where the code is too short to tell
    words: frozenset[str] | None = None
    signature: NDArray[np.uint16] | None = None  # MinHash

    def buckets(self) -> Iterator[bytes]:
        """Yield keys of which near copies share at least one."""
        if self.code:
            yield self.code
        if self.signature is not None:
            yield from (bytes([band.start]) + self.signature[band].tobytes() for band in _BANDS)

    def is_near(self, other: "_Sketch") -> bool:
        if self.code and self.code == other.code:
            if self.words is None or other.words is None or self.name == other.name:
                return True
            return len(self.words & other.words) >= _JACCARD * len(self.words | other.words)
        if self.signature is None or other.signature is None:
            return False
        return bool(np.mean(self.signature == other.signature) >= _JACCARD)


class NearCopies:
    def __init__(self) -> None:
        self._by_key: dict[bytes, list[_Sketch]] = collections.defaultdict(list)

    def add(self, problem: Problem) -> None:
        sketch = _sketch(problem)
        for key in sketch.buckets():
            self._by_key[key].append(sketch)

    def of(self, problem: Problem) -> list[str]:
        """Return the task ids of the problem's near copies among those that have been added."""
        if not self._by_key:
            return []
        sketch = _sketch(problem)
        sharing: dict[str, _Sketch] = {}
        for key in sketch.buckets():
            sharing |= {other.task_id: other for other in self._by_key.get(key, ())}
        return [task_id for task_id, other in sharing.items() if sketch.is_near(other)]


def _sketch(problem: Problem) -> _Sketch:
    try:
        function = last_function(parse_quietly(problem.reference)) if problem.cases is None else None
        if function is None:  # a contest problem, which is known by its statement
            statement = " ".join(re.findall(r"\w+", problem.prompt.lower()))
            return _Sketch(problem.task_id, signature=_signature(statement))
        body = plain_body(function)
        text = ast.unparse(body)
    except UNPARSABLE:
        return _Sketch(problem.task_id)
    code = short_digest(text)
    nodes = sum(1 for _ in ast.walk(body))
    if nodes < _NODES_FOR_SAME_CODE:
        description = problem.docstring.partition(">>>")[0].lower()
        return _Sketch(problem.task_id, code, function.name, frozenset(re.findall(r"\w+", description)))
    if nodes < _NODES_FOR_LIKE_CODE or problem.source == chains.SOURCE:  # chains are alike by design
        return _Sketch(problem.task_id, code)
    # One more variable would renumber all that follow it.
    return _Sketch(problem.task_id, code, signature=_signature(re.sub(r"\bv\d+\b", "v", text)))


def _signature(text: str) -> NDArray[np.uint16]:
    encoded = [text.encode(errors="replace")]
    signature: NDArray[np.uint16] = minhash.signatures(encoded, tokenize(encoded))[0]
    return signature
