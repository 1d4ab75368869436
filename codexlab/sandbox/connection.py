"""The host's end of one worker."""

import contextlib
import itertools
import json
import os
import select
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from codexlab.io.errors import SandboxError
from codexlab.io.jsonl import Row
from codexlab.io.scratch import scratch_folder
from codexlab.sandbox import launch
from codexlab.sandbox.config import Limits
from codexlab.sandbox.inside.pipes import LENGTH
from codexlab.sandbox.inside.processes import user_tasks
from codexlab.sandbox.inside.report import read_report
from codexlab.sandbox.jobs import Execution, Job

_GRACE_SECONDS = 120
_LONGEST_POLL = 2**31 - 1  # milliseconds
_LONGEST_HEADER = 2**16
_NOT_FOR_THE_WORKER = ("request", "attachment", "stdin")  # which go as raw bytes
NEWEST_LANDLOCK = 6  # the newest version whose features are used
_worker_numbers = itertools.count(os.getpid() * 7)


class Connection:
    def __init__(
        self,
        isolation: str,
        limits: Limits,
        readable: Sequence[Path] = (),
        hash_seed: int = 0,
        libraries: Sequence[str] = (),
        setup: str = "",
    ) -> None:
        self._isolation = isolation
        self._limits = limits
        self._cleanup = contextlib.ExitStack()
        self._folder = self._cleanup.enter_context(scratch_folder())
        paths = launch.readable_paths(readable)
        variables = launch.environment(hash_seed)
        try:
            command = launch.worker_command(isolation, paths, variables, self._folder)
            with (self._folder / "log").open("wb") as log:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env=variables,
                    cwd="/",
                    start_new_session=True,
                )
        except BaseException:
            self._cleanup.close()
            raise
        assert self._process.stdin and self._process.stdout
        self._requests = self._process.stdin
        self._replies = self._process.stdout
        settings = {
            "isolation": isolation,
            "folder": str(self._folder),
            "readable": paths,
            "hidden": launch.hidden_paths(paths),
            "module_path": launch.module_path(),
            "libraries": libraries,
            "setup": setup,
            "number": next(_worker_numbers),
            "user_tasks": user_tasks(),
            "newest_landlock": NEWEST_LANDLOCK,
            "limits": {
                "cpu_seconds": limits.cpu_seconds,
                "wall_seconds": limits.wall_limit,
                "processes": limits.processes,
                "memory_bytes": limits.memory_mb * 2**20,
                "disk_bytes": limits.disk_mb * 2**20,
                "output_bytes": limits.output_mb * 2**20,
            },
        }
        try:
            self._exchange(settings)
        except BaseException:
            self.close()
            raise

    def run(self, job: Job) -> Execution:
        request = json.dumps(job.request).encode()
        stdin = (job.stdin or "").encode(errors="surrogatepass")
        header = {name: value for name, value in vars(job).items() if name not in _NOT_FOR_THE_WORKER}
        header |= {"request_bytes": len(request), "attachment_bytes": len(job.attachment)}
        header["stdin_bytes"] = None if job.stdin is None else len(stdin)
        reply = self._exchange(header, request + job.attachment + stdin, job.time_factor)
        reported = read_report(self._receive(reply["report_bytes"]))
        stdout = self._receive(reply["stdout_bytes"]).decode(errors="replace")
        if reply["fault"]:
            raise SandboxError(f"{self._isolation} could not confine a program: {reply['fault']}")
        outcome = _outcome(job, reply, reported.ending, self._limits)
        return Execution(*outcome, stdout, reply["seconds"], reply["exit_codes"][-1], *reported)

    def _exchange(self, header: Row, data: bytes = b"", time_factor: float = 1) -> Row:
        text = json.dumps(header).encode()
        with contextlib.suppress(BrokenPipeError, ValueError):
            self._requests.write(LENGTH.pack(len(text)) + text + data)
            self._requests.flush()
        waiting = select.poll()
        waiting.register(self._replies)
        seconds = self._limits.wall_limit * time_factor + _GRACE_SECONDS
        if not waiting.poll(min(1000 * seconds, _LONGEST_POLL)):
            raise self._stopped()
        (length,) = LENGTH.unpack(self._receive(LENGTH.size))
        if length > _LONGEST_HEADER:  # a library has printed something as it loaded
            raise self._stopped()
        return dict(json.loads(self._receive(length)))

    def _receive(self, length: int) -> bytes:
        data = self._replies.read(length)
        if len(data) < length:
            raise self._stopped()
        return data

    def _stopped(self) -> SandboxError:
        last_words = (self._folder / "log").read_text(errors="replace").strip().splitlines()[-1:]
        return SandboxError(f"the {self._isolation} worker stopped: {''.join(last_words) or 'it gave no reason'}")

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


def _outcome(
    job: Job, reply: Row, ending: Row, limits: Limits
) -> tuple[Literal["passed", "failed", "timeout"], str, str]:
    """With the kind of failure, and its message."""
    breach = reply["breach"]
    if breach not in (None, "time"):
        return "failed", f"{breach}_limit", f"over the {breach} limit"
    if breach or reply["seconds"] > limits.cpu_seconds * job.time_factor or -signal.SIGXCPU in reply["exit_codes"]:
        return "timeout", "timeout", ""
    if ending.get("outcome") == "failed":
        return "failed", str(ending.get("kind")), str(ending.get("message"))
    # A program with standard streams is judged by what it has printed, so it may end by exiting.
    if ending or (reply["exit_codes"] == [0] and job.stdin is not None):
        return "passed", "", ""
    return "failed", "early_exit", early_exit_message(reply["exit_codes"][0])


def early_exit_message(exit_code: int) -> str:
    return f"killed by signal {-exit_code}" if exit_code < 0 else f"exited with status {exit_code} before the end"
