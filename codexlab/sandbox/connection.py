"""The host's end of one worker: starts the worker's process, sends it jobs and reads its replies."""

import contextlib
import itertools
import json
import os
import select
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from codexlab.io.errors import SandboxError
from codexlab.io.scratch import scratch_folder
from codexlab.sandbox import launch
from codexlab.sandbox.config import Limits
from codexlab.sandbox.inside.pipes import LENGTH, JobHeader, ReplyHeader, WorkerLimits, WorkerSettings
from codexlab.sandbox.inside.processes import count_user_tasks
from codexlab.sandbox.inside.report import read_report
from codexlab.sandbox.jobs import Execution, Job, Outcome

_GRACE_SECONDS = 120  # how long past a job's wall-clock limit the host waits before it gives the worker up
_MAX_POLL_MILLISECONDS = 2**31 - 1
_MAX_HEADER_BYTES = 2**16
NEWEST_LANDLOCK = 6  # the newest version whose features are used
_worker_numbers = itertools.count(os.getpid() * 7)


class Connection:
    """One running worker, which takes one job at a time. Any failure of the worker itself raises SandboxError.

    With `mounts_from`, every job must name one of that folder's subfolders as `mounted`.
    """

    def __init__(
        self,
        isolation: str,
        limits: Limits,
        readable: Sequence[Path] = (),
        hash_seed: int = 0,
        libraries: Sequence[str] = (),
        setup: str = "",
        mounts_from: str = "",
    ) -> None:
        self._isolation = isolation
        self._limits = limits
        self._cleanup = contextlib.ExitStack()
        self._folder = self._cleanup.enter_context(scratch_folder())
        paths = launch.readable_paths(readable)
        paths_of_worker = launch.readable_paths([*readable, Path(mounts_from)]) if mounts_from else paths
        variables = launch.environment(hash_seed)
        try:
            self._process = self._start_worker(paths_of_worker, variables)
        except BaseException:
            self._cleanup.close()
            raise
        assert self._process.stdin and self._process.stdout
        self._requests = self._process.stdin
        self._replies = self._process.stdout

        settings = WorkerSettings(
            isolation=isolation,
            folder=str(self._folder),
            readable=paths,
            hidden=launch.hidden_paths(paths),
            module_path=launch.module_path(),
            libraries=list(libraries),
            setup=setup,
            number=next(_worker_numbers),
            user_tasks=count_user_tasks(),
            newest_landlock=NEWEST_LANDLOCK,
            limits=_worker_limits(limits),
        )
        try:
            self._exchange(settings)  # the worker replies when it is ready
        except BaseException:
            self.close()
            raise

    def _start_worker(self, readable: list[str], variables: dict[str, str]) -> subprocess.Popen[bytes]:
        command = launch.worker_command(self._isolation, readable, variables, self._folder)
        with (self._folder / "log").open("wb") as log:
            return subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=variables,
                cwd="/",
                start_new_session=True,
            )

    def run(self, job: Job) -> Execution:
        # The request, the attachment and stdin follow the header as raw bytes, which the worker never reads.
        request = json.dumps(job.request).encode()
        stdin = (job.stdin or "").encode(errors="surrogatepass")
        header = JobHeader(
            function=job.function,
            guest=job.guest,
            key=job.key,
            covered=job.covered,
            cover=job.cover,
            mounted=job.mounted,
            mounted_inode=_inode(job.mounted) if job.mounted else 0,
            time_factor=job.time_factor,
            step_factor=job.step_factor,
            factor_after_ending=job.factor_after_ending,
            request_bytes=len(request),
            attachment_bytes=len(job.attachment),
            stdin_bytes=None if job.stdin is None else len(stdin),
        )
        reply: ReplyHeader = self._exchange(header, request + job.attachment + stdin, job.time_factor)
        report = read_report(self._receive(reply["report_bytes"]))
        stdout = self._receive(reply["stdout_bytes"]).decode(errors="replace")
        if reply["confinement_error"]:
            raise SandboxError(f"{self._isolation} could not confine a program: {reply['confinement_error']}")

        outcome, kind, message = _classify(job, reply, report.ending, self._limits)
        return Execution(
            outcome,
            kind,
            message,
            stdout=stdout,
            seconds=reply["seconds"],
            exit_code=reply["exit_codes"][-1],
            ending=report.ending,
            counters=report.counters,
            attachment=report.attachment,
        )

    def _exchange(self, header: WorkerSettings | JobHeader, data: bytes = b"", time_factor: float = 1) -> Any:
        """Send one message, and return the header of the worker's reply."""
        text = json.dumps(header).encode()
        with contextlib.suppress(BrokenPipeError, ValueError):  # a dead worker is noticed below
            self._requests.write(LENGTH.pack(len(text)) + text + data)
            self._requests.flush()

        poller = select.poll()
        poller.register(self._replies)
        seconds = self._limits.wall_limit * time_factor + _GRACE_SECONDS
        if not poller.poll(min(1000 * seconds, _MAX_POLL_MILLISECONDS)):
            raise self._stopped_error()
        (length,) = LENGTH.unpack(self._receive(LENGTH.size))
        if length > _MAX_HEADER_BYTES:  # a library has printed something as it loaded
            raise self._stopped_error()
        return dict(json.loads(self._receive(length)))

    def _receive(self, length: int) -> bytes:
        data = self._replies.read(length)
        if len(data) < length:
            raise self._stopped_error()
        return data

    def _stopped_error(self) -> SandboxError:
        log_lines = (self._folder / "log").read_text(errors="replace").strip().splitlines()
        reason = log_lines[-1] if log_lines else "it gave no reason"
        return SandboxError(f"the {self._isolation} worker stopped: {reason}")

    def hang_up(self) -> None:
        """Make the worker end its program, clean up and exit."""
        with contextlib.suppress(OSError):
            self._requests.close()

    def close(self) -> None:
        self.hang_up()
        try:
            self._process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._replies.close()
        self._cleanup.close()


def _inode(folder: str) -> int:
    try:
        return os.stat(folder).st_ino
    except FileNotFoundError:
        raise SandboxError(f"The folder {folder}, which a program needs, is gone. Run the command again.") from None


def _worker_limits(limits: Limits) -> WorkerLimits:
    return WorkerLimits(
        cpu_seconds=limits.cpu_seconds,
        wall_seconds=limits.wall_limit,
        processes=limits.processes,
        memory_bytes=limits.memory_mb * 2**20,
        disk_bytes=limits.disk_mb * 2**20,
        output_bytes=limits.output_mb * 2**20,
    )


def _classify(job: Job, reply: ReplyHeader, ending: dict[str, Any], limits: Limits) -> tuple[Outcome, str, str]:
    """Return a job's outcome, the kind of its failure and the failure's message."""
    limit = reply["exceeded_limit"]
    exit_codes = reply["exit_codes"]
    if limit not in (None, "time"):
        return "failed", f"{limit}_limit", f"over the {limit} limit"
    used_too_much_cpu = reply["seconds"] > limits.cpu_seconds * job.time_factor
    if limit == "time" or used_too_much_cpu or -signal.SIGXCPU in exit_codes:
        return "timeout", "timeout", ""
    if ending.get("outcome") == "failed":
        return "failed", str(ending.get("kind")), str(ending.get("message"))
    # A program with standard streams is judged by what it has printed, so it may end by exiting.
    if ending or (exit_codes == [0] and job.stdin is not None):
        return "passed", "", ""
    return "failed", "early_exit", early_exit_message(exit_codes[0])


def early_exit_message(exit_code: int) -> str:
    if exit_code < 0:
        return f"killed by signal {-exit_code}"
    return f"exited with status {exit_code} before the end"
