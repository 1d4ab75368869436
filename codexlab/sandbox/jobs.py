"""What a worker can be asked to run, and how that ended."""

import dataclasses
import re
from typing import Literal

from codexlab.io.jsonl import Row

_IMPORT = re.compile(r"(?:import|from) [\w., ]+")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """A call of one of our own functions in a confined process, perhaps with a second process as its guest.

    Attributes:
        function: Its dotted name below `codexlab`. The worker must have loaded it. It is given an `Assignment`.
        request: What it is to do. Neither the worker nor the guest ever reads this, or the attachment.
        attachment: Bytes that go with the request.
        stdin: With this, even if it is empty, the process has standard streams, and what it prints is kept.
        guest: The function of a second process, whose descriptor KEPT is its end of a socket. The two share a folder,
            but the guest cannot read, trace or signal the first.
        key: If the function returns True, the next job with a guest and this key may run in the same process. The
            guest's process is always new.
        libraries: Modules that the worker loads beforehand.
        covered: Files that the guest, or else the only process, cannot read.
        cover: The file that it finds in their place, where the isolation can put one there.
        time_factor: Multiplies the time limits.
        step_factor: Multiplies them for each step, if the function reports its steps.
        factor_after_ending: Multiplies them for all that it does after it has reported its ending.
    """

    function: str
    request: Row
    attachment: bytes = b""
    stdin: str | None = None
    guest: str = ""
    key: int = 0
    libraries: tuple[str, ...] = ()
    covered: tuple[str, ...] = ()
    cover: str = ""
    time_factor: float = 1
    step_factor: float | None = None
    factor_after_ending: float | None = None


@dataclasses.dataclass(frozen=True)
class Execution:
    """How a job ended.

    Attributes:
        kind: The exception's class, or the limit that was broken.
        seconds: The CPU time of all its processes.
        exit_code: Of the guest, or else of the only process. A signal's number is negative.
        ending: What the function reported, which it may have done before it ran out of time.
        counters: What the function had counted by the end.
        attachment: Bytes that it left.
    """

    outcome: Literal["passed", "failed", "timeout"]
    kind: str = ""
    message: str = ""
    stdout: str = ""
    seconds: float = dataclasses.field(default=0, compare=False)
    exit_code: int = 0
    ending: Row = dataclasses.field(default_factory=dict)
    counters: tuple[int, ...] = ()
    attachment: bytes = b""

    @property
    def failure(self) -> str | None:
        return None if self.outcome == "passed" else f"{self.kind}: {self.message}".removesuffix(": ")


def script_job(code: str, stdin: str = "", seed: int = 0) -> Job:
    """Run `code` as a program, and keep what it prints."""
    request = {"code": code, "seed": seed}
    return Job(function="sandbox.inside.scripts.run_script", request=request, stdin=stdin, libraries=slow_imports(code))


def slow_imports(*sources: str) -> tuple[str, ...]:
    """The libraries that this code uses, and whose import would take much of its time limit."""
    imported = {name for source in sources for line in _IMPORT.findall(source) for name in re.split("[., ]", line)}
    libraries = ["numpy.random"] if imported & {"numpy", "pandas", "scipy", "torch"} else []
    return (*libraries, *sorted(imported & {"pandas", "torch"}))
