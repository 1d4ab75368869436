"""What a worker can be asked to run (`Job`), and how the run ended (`Execution`)."""

import dataclasses
import re
from typing import Literal

from codexlab.io.jsonl import Row

Outcome = Literal["passed", "failed", "timeout"]
_IMPORT = re.compile(r"(?:import|from) [\w., ]+")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """A call of one of codexlab's own functions in a confined process, perhaps beside a second process, its guest.

    For example, the verifier runs a problem's tests in the job's process, and the sample in the guest.

    Attributes:
        function: The function's dotted name below `codexlab`. The worker must have loaded its module. The function is
            called with an `Assignment`.
        request: The function's input. Neither the worker nor the guest ever reads the request or the attachment.
        attachment: Bytes that go with the request.
        stdin: If this is set, even to "", the process has standard streams, and what it prints is kept.
        guest: The function that the guest runs. The guest's descriptor JOB_FD is a socket to the job's process. The two
            share a folder, but the guest cannot read, trace or signal the job's process.
        key: If the function returns True, the next job with a guest and this key may run in the same process. The
            guest's process is always new.
        libraries: Modules that the worker imports beforehand.
        covered: Files that the guest cannot read; in a job with no guest, files that the job's process cannot read.
        cover: The file that appears in place of each covered file, where the isolation can mount one.
        mounted: A folder that the job's process and its guest may read, by its absolute path. All else in the folder
            above it is hidden from them. Jobs whose folders lie side by side share workers.
        time_factor: Multiplies the time limits for the whole job.
        step_factor: Multiplies the time limits for each step, if the function reports its steps.
        factor_after_ending: Multiplies the time limits for all that the function does after it has reported its ending.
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
    mounted: str = ""
    time_factor: float = 1
    step_factor: float | None = None
    factor_after_ending: float | None = None


@dataclasses.dataclass(frozen=True)
class Execution:
    """How a job ended.

    Attributes:
        kind: The exception's class, or the limit that was exceeded.
        seconds: The CPU time of all the job's processes.
        exit_code: The guest's, or that of the job's process if there is no guest. A signal's number is negative.
        ending: The result that the function reported. It may have reported one and then run out of time.
        counters: The function's counters, as they stood at the end.
        attachment: Bytes that the function attached to its report.
    """

    outcome: Outcome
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
        return None if self.outcome == "passed" else describe_failure(self.kind, self.message)


def describe_failure(kind: str, message: str) -> str:
    return f"{kind}: {message}".removesuffix(": ")


def script_job(code: str, stdin: str = "", seed: int = 0) -> Job:
    """Return a job that runs `code` as a program, and keeps what it prints."""
    request = {"code": code, "seed": seed}
    return Job(function="sandbox.inside.scripts.run_script", request=request, stdin=stdin, libraries=slow_imports(code))


def slow_imports(*sources: str) -> tuple[str, ...]:
    """Return the libraries that the sources use and whose import would take much of the time limit."""
    imported: set[str] = set()
    for source in sources:
        for statement in _IMPORT.findall(source):
            imported.update(re.split("[., ]", statement))

    libraries = []
    if imported & {"numpy", "pandas", "scipy", "torch"}:
        libraries.append("numpy.random")
    libraries += sorted(imported & {"pandas", "torch"})
    return tuple(libraries)
