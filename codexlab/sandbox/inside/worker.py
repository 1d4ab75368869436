"""A warm fork server: reads a job a line, runs it in a confined child under limits, and answers in a line."""

import contextlib
import gc
import json
import math
import mmap
import os
import resource
import select
import signal
import site
import sys
import time
from typing import Any, NoReturn

from . import landlock, processes, programs, seccomp
from .libc import prctl
from .privileges import Identity
from .scratch import FolderScratch, MountedScratch, Scratch

_PRELOADED = ("bisect", "collections", "copy", "functools", "heapq", "itertools", "operator", "string", "typing")
_PR_SET_PDEATHSIG = 1
_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_BETWEEN_LOOKS = 0.05
_REPORT_BYTES = 8192
_MESSAGE_CHARACTERS = 500
_OPEN_FILES = 256


class Worker:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.limits = settings["limits"]
        self.readable = settings["readable"]
        isolation = settings["isolation"]
        self.time_limits = {name: self.limits[name] for name in ("cpu_seconds", "wall_seconds")}
        has_namespaces = isolation in ("bubblewrap", "gvisor")
        self.scratch: Scratch = (
            MountedScratch(self.limits["disk_bytes"]) if has_namespaces else FolderScratch(settings["folder"])
        )
        self.is_confined = isolation != "none"
        self.landlock = min(landlock.version(), settings["newest_landlock"]) if isolation == "landlock" else 0
        self.ruleset = -1
        if self.is_confined:
            self.identity = Identity(settings["number"])
            self.filter = seccomp.build(unix_sockets=has_namespaces)
        if self.landlock:
            landlock.use_unnamed_semaphores()
        # The kernel's limit only stops a fork bomb between two looks; the count taken at each look decides.
        self.task_backstop = 4 * self.limits["processes"]
        if not self.is_confined or self.identity.spare_id is None:
            self.task_backstop += 2 * settings["user_tasks"]
        self.task_group = processes.limited_group(self.limits["processes"] + 8) if isolation == "gvisor" else None
        os.environ["HOME"] = os.environ["TMPDIR"] = self.scratch.folders[0]
        prctl(_PR_SET_CHILD_SUBREAPER, 1)
        prctl(_PR_SET_DUMPABLE, 0)
        # A namespace's first process receives only the signals that it handles.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        self._renew_scratch()  # torch needs a temporary folder to load
        for name in [*_PRELOADED, *settings["libraries"]]:
            __import__(name)
        exec(settings["setup"], {})
        programs.compiled_test("")  # the compiler sets itself up on first use
        self.own_address_space = processes.own_address_space()

    def _renew_scratch(self) -> None:
        if self.scratch.prepare() and self.landlock:
            if self.ruleset >= 0:
                os.close(self.ruleset)
            self.ruleset = landlock.ruleset(self.readable, self.scratch.folders[0], self.landlock)

    def run(self, job: dict[str, Any]) -> dict[str, Any]:
        self._renew_scratch()
        self.limits |= {name: seconds * job.get("time_factor", 1) for name, seconds in self.time_limits.items()}
        has_streams = "stdin" in job
        stdin, stdout = (os.memfd_create(name) if has_streams else os.open(os.devnull, os.O_RDWR) for name in "io")
        # The report goes through shared memory: a program cannot close it, nor reach it by writing to descriptors.
        with mmap.mmap(-1, _REPORT_BYTES) as report, open(stdin, "wb") as given, open(stdout, "rb") as printed:
            if has_streams:
                given.write(job["stdin"].encode(errors="surrogatepass"))
                given.seek(0)
            child = os.fork()
            if child == 0:
                self._child(job, stdin, stdout, report)
            try:
                breach = self._watch(child, stdout)
            finally:
                exit_code, seconds = processes.end_all(child)
            reply = self._reply(breach, exit_code, seconds, report.readline().rstrip(b"\0"), job["kind"] == "script")
            if has_streams:
                printed.seek(0)
                reply["stdout"] = printed.read(self.limits["output_bytes"]).decode(errors="replace")
            elif reply["outcome"] == "passed" or reply["kind"] == "AssertionError":
                # These tests have compiled within the limits, so it is safe to do here, once for all their samples.
                with contextlib.suppress(SyntaxError, ValueError):
                    programs.compiled_test(job["test"])
            return reply

    def _watch(self, child: int, stdout: int) -> str | None:
        """Wait for the child to exit, or return the first limit that it breaks."""
        limits = self.limits
        deadline = time.monotonic() + limits["wall_seconds"]
        while True:
            next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
            while not (exited := processes.has_exited(child)) and (wait := next_look - time.monotonic()) > 0:
                signal.sigtimedwait([signal.SIGCHLD], wait)
            if os.fstat(stdout).st_size > limits["output_bytes"]:
                return "output"
            if self.scratch.is_touched() and self.scratch.used_bytes(limits["disk_bytes"]) >= limits["disk_bytes"]:
                return "disk"
            if exited:
                return None
            seconds, resident, tasks = processes.usage(child)
            if tasks > limits["processes"]:
                return "process"
            if resident > limits["memory_bytes"]:
                return "memory"
            if seconds > limits["cpu_seconds"] or time.monotonic() > deadline:
                return "time"
            if select.select([0], [], [], 0)[0]:
                sys.exit()  # the host has hung up

    def _reply(self, breach: str | None, code: int, seconds: float, report: bytes, is_script: bool) -> dict[str, Any]:
        if breach not in (None, "time"):
            return {"outcome": "failed", "kind": f"{breach}_limit", "message": f"over the {breach} limit"}
        if breach or seconds > self.limits["cpu_seconds"] or code == -signal.SIGXCPU:
            return {"outcome": "timeout", "kind": "timeout", "message": ""}
        if report.endswith(b"\n"):
            return dict(json.loads(report))
        if is_script and code == 0:
            return {"outcome": "passed", "kind": "", "message": ""}
        message = f"killed by signal {-code}" if code < 0 else f"exited with status {code} before the end"
        return {"outcome": "failed", "kind": "early_exit", "message": message}

    def _child(self, job: dict[str, Any], stdin: int, stdout: int, report: mmap.mmap) -> NoReturn:
        leave = os._exit
        getpid = os.getpid
        dumps = json.dumps
        pid = os.getpid()
        outcome = "broken"
        kind = ""
        message = ""
        try:
            try:
                self._confine(stdin, stdout)
                outcome = "failed"
                programs.RUNNERS[job["kind"]](job)
                outcome = "passed"
            except BaseException as error:
                kind = type(error).__name__[:80]
                message = str(error)[:_MESSAGE_CHARACTERS]
            if getpid() == pid:  # a forked copy does not speak for the program
                line = (
                    dumps({"outcome": outcome, "kind": kind, "message": message})
                    if outcome != "passed"
                    else '{"outcome": "passed"}'
                )
                report.write(line.encode() + b"\n")
        finally:
            leave(0 if outcome == "passed" else 1)

    def _confine(self, stdin: int, stdout: int) -> None:
        os.setpgid(0, 0)
        for target, source in enumerate([stdin, stdout, os.open(os.devnull, os.O_WRONLY)]):
            os.dup2(source, target)
        if self.task_group is not None:
            os.write(self.task_group, str(os.getpid()).encode())
        os.chdir(self.scratch.folders[0])
        if self.is_confined:
            self.identity.assume()
        prctl(_PR_SET_DUMPABLE, 1)
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        limits = self.limits
        for which, value in {
            resource.RLIMIT_CPU: math.ceil(limits["cpu_seconds"]) + 2,
            resource.RLIMIT_AS: limits["memory_bytes"] + self.own_address_space,
            resource.RLIMIT_FSIZE: max(limits["disk_bytes"], limits["output_bytes"] + 1),
            resource.RLIMIT_NPROC: self.task_backstop,
            resource.RLIMIT_NOFILE: _OPEN_FILES,
            resource.RLIMIT_CORE: 0,
        }.items():
            ceiling = resource.getrlimit(which)[1]
            limit = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
            # At its hard limit on CPU time a process is killed with no sign of why; at the soft one, by SIGXCPU.
            resource.setrlimit(which, (limit - (which == resource.RLIMIT_CPU), limit))
        if self.landlock:
            landlock.restrict(self.ruleset)
        if 0 < self.landlock < landlock.SCOPES_SIGNALS:
            seccomp.install(seccomp.build(unix_sockets=False, signals_near=os.getpid()))
        elif self.is_confined:
            seccomp.install(self.filter)
        os.closerange(3, _OPEN_FILES)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        signal.signal(signal.SIGINT, signal.default_int_handler)


def main() -> None:
    with open(0, "rb", closefd=False) as requests, open(1, "wb", closefd=False) as replies:
        settings = json.loads(requests.readline())
        sys.path[:] = settings["module_path"]
        sys.argv[:] = ["program.py"]
        sys.set_int_max_str_digits(0)
        site.setquit()
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        try:
            worker = Worker(settings)
        except OSError as error:
            sys.exit(str(error))
        gc.freeze()  # or a child's first collection would copy every page
        try:
            reply: dict[str, Any] = {"outcome": "ready"}
            while True:
                replies.write(json.dumps(reply).encode() + b"\n")
                replies.flush()
                if not (request := requests.readline()):
                    return
                reply = worker.run(json.loads(request))
        finally:
            worker.scratch.discard()
