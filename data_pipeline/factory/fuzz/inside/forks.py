"""Doing some work in a fork of a process that has imported a project, which is slow, and which the work may spoil."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import Any


def results_of_fork(work: Callable[[], Iterator[object]]) -> list[Any]:
    """Return what `work` yields in a fork, after a trip through JSON, for as long as the fork lives."""
    with tempfile.TemporaryFile("w+", buffering=1) as results:
        child = os.fork()
        if not child:
            try:
                for result in work():
                    print(json.dumps(result, default=sorted), file=results)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        results.seek(0)
        return [json.loads(line) for line in results if line.endswith("\n")]
