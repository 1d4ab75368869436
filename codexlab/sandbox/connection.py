"""The host's end of one worker."""

import contextlib
import dataclasses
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
from codexlab.sandbox.inside.processes import user_tasks

_GRACE_SECONDS = 120
_LONGEST_POLL = 2**31 - 1  # milliseconds
NEWEST_LANDLOCK = 6  # the newest version whose features are used
_worker_numbers = itertools.count(os.getpid() * 7)


@dataclasses.dataclass(frozen=True)
class Execution:
    """How a job ended. `kind` is the exception's class or the limit that was broken."""

    outcome: Literal["passed", "failed", "timeout"]
    kind: str = ""
    message: str = ""
    stdout: str = ""
    tests_passed: int = 0
    tests_begun: int = 0
    line: int = 0  # the last of the tests that was reached
    first_failure: Row | None = None

    @property
    def failure(self) -> str | None:
        return None if self.outcome == "passed" else f"{self.kind}: {self.message}".removesuffix(": ")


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
        self._wall_limit = limits.wall_limit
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

    def run(self, job: Row) -> Execution:
        reply = self._exchange(job)
        if reply["outcome"] == "broken":
            raise SandboxError(f"{self._isolation} could not confine a program: {reply['message']}")
        return Execution(**reply)

    def _exchange(self, request: Row) -> Row:
        line = b""
        with contextlib.suppress(BrokenPipeError, ValueError):
            self._requests.write(json.dumps(request).encode() + b"\n")
            self._requests.flush()
            waiting = select.poll()
            waiting.register(self._replies)
            seconds = self._wall_limit * request.get("time_factor", 1) + _GRACE_SECONDS
            if waiting.poll(min(1000 * seconds, _LONGEST_POLL)):
                line = self._replies.readline()
        if not line.endswith(b"\n"):
            last_words = (self._folder / "log").read_text(errors="replace").strip().splitlines()[-1:]
            raise SandboxError(f"the {self._isolation} worker stopped: {''.join(last_words) or 'it gave no reason'}")
        return dict(json.loads(line))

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
