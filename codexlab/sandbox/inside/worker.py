"""A warm fork server: reads a job a line, runs it in a confined child under limits, and answers in a line."""

import gc
import json
import math
import os
import resource
import select
import signal
import site
import sys
import time
from typing import Any, NoReturn

from . import landlock, metadata, processes, programs, seccomp, suites
from .instrumenting import compiled_tests
from .libc import memory_file, prctl, set_thread_stack
from .privileges import Identity
from .report import Report
from .scratch import FolderScratch, MountedScratch, Scratch
from .testing import run_tests

_PRELOADED = ("bisect", "cmath", "collections", "copy", "heapq", "itertools", "math", "operator", "string", "typing")
_PR_SET_PDEATHSIG = 1
_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_BETWEEN_LOOKS = 0.05
_SHARE_AFTER_A_FAILURE = 0.1  # of the time limit, for each further test: they can no longer change the verdict
_OPEN_FILES = 256
_WAKING_SIGNALS = (signal.SIGCHLD, signal.SIGIO)
_THREAD_STACK_BYTES = 2**23


class Worker:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.limits = settings["limits"]
        self.readable = settings["readable"]
        self.hidden = settings["hidden"]
        isolation = settings["isolation"]
        self.time_limits = {name: self.limits[name] for name in ("cpu_seconds", "wall_seconds")}
        has_namespaces = isolation in ("bubblewrap", "gvisor")
        self.scratch: Scratch = (
            MountedScratch(self.limits["disk_bytes"]) if has_namespaces else FolderScratch(settings["folder"])
        )
        self.is_confined = isolation != "none"
        self.landlock = min(landlock.version(), settings["newest_landlock"]) if isolation == "landlock" else 0
        self.ruleset = -1
        self.last_test = ""
        self.sets_metadata = True  # whether the program may call chmod and utime itself
        self.requests: metadata.Requests | None = None
        if self.is_confined:
            self.identity = Identity(settings["number"])
            # Under bubblewrap the host's files are read-only. Its devices are not, and their owner could close them.
            owns_devices = os.stat(os.devnull).st_uid == (self.identity.spare_id or os.getuid())
            self.sets_metadata = isolation == "gvisor" or (isolation == "bubblewrap" and not owns_devices)
            self.filter = seccomp.build(unix_sockets=has_namespaces, sets_metadata=self.sets_metadata)
        if self.landlock:
            landlock.use_unnamed_semaphores()
        # The kernel's limit only stops a fork bomb between two looks; the count taken at each look decides.
        self.task_backstop = 4 * self.limits["processes"]
        if not self.is_confined or self.identity.spare_id is None:
            self.task_backstop += 2 * settings["user_tasks"]
        self.task_group = processes.limited_group(self.limits["processes"] + 8) if isolation == "gvisor" else None
        os.environ["HOME"] = os.environ["TMPDIR"] = self.scratch.folders[0]
        set_thread_stack(_THREAD_STACK_BYTES)  # the usual size, which an unlimited main stack would lower
        prctl(_PR_SET_CHILD_SUBREAPER, 1)
        prctl(_PR_SET_DUMPABLE, 0)
        # A namespace's first process receives only the signals that it handles.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, _WAKING_SIGNALS)
        self._renew_scratch()  # torch needs a temporary folder to load
        for name in [*_PRELOADED, *settings["libraries"]]:
            __import__(name)
        if "pytest" in settings["libraries"]:
            suites.preload()
        exec(settings["setup"], {})
        compiled_tests("assert f(1) == 1", "f")  # the compiler sets itself up on first use
        self.own_address_space = processes.own_address_space()

    def _renew_scratch(self) -> None:
        if self.scratch.prepare() and self.landlock:
            if self.ruleset >= 0:
                os.close(self.ruleset)
            self.ruleset = landlock.ruleset(self.readable, self.hidden, self.scratch.folders[0], self.landlock)

    def run(self, job: dict[str, Any]) -> dict[str, Any]:
        self._renew_scratch()
        self.limits |= {name: seconds * job.get("time_factor", 1) for name, seconds in self.time_limits.items()}
        has_streams = "stdin" in job
        stdin, stdout = (memory_file() if has_streams else os.open(os.devnull, os.O_RDWR) for _ in range(2))
        report = Report()
        with open(stdin, "wb") as given, open(stdout, "rb") as printed:
            if has_streams:
                given.write(job["stdin"].encode(errors="surrogatepass"))
                given.seek(0)
            self.requests = None if self.sets_metadata else metadata.Requests(self.scratch.folders[0])
            child = os.fork()
            if child == 0:
                self._child(job, stdin, stdout, report)
            try:
                breach = self._watch(child, stdout, report)
            finally:
                exit_code, seconds = processes.end_all(child)
                if self.requests:
                    self.requests.close()
            reply = self._reply(breach, exit_code, seconds, report.ending(), job["kind"])
            if has_streams:
                printed.seek(0)
                reply["stdout"] = printed.read(self.limits["output_bytes"]).decode(errors="replace")
            else:
                reply |= report.progress()
                self._remember(job, reply["line"] > 0)
            return reply

    def _remember(self, job: dict[str, Any], has_compiled: bool) -> None:
        """Tests that have compiled within the limits are safe to compile here, once for all their samples."""
        if has_compiled and job["test"] == self.last_test:
            compiled_tests(job["test"], job["entry_point"])
        self.last_test = job["test"]

    def _watch(self, child: int, stdout: int, report: Report) -> str | None:
        """Wait for the child to exit, or return the first limit that it breaks."""
        limits = self.limits
        deadline = time.monotonic() + limits["wall_seconds"]
        tests_begun = -1
        test_began = 0.0
        while True:
            next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
            while not (exited := processes.has_exited(child)) and (wait := next_look - time.monotonic()) > 0:
                signal.sigtimedwait(_WAKING_SIGNALS, wait)
                if self.requests:
                    self.requests.answer()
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
            if report.tests_begun != tests_begun or not report.has_ending:
                tests_begun = report.tests_begun
                test_began = seconds
            elif seconds - test_began > _SHARE_AFTER_A_FAILURE * limits["cpu_seconds"]:
                return "time"
            if select.select([0], [], [], 0)[0]:
                sys.exit()  # the host has hung up

    def _reply(
        self, breach: str | None, code: int, seconds: float, ending: dict[str, Any] | None, kind: str
    ) -> dict[str, Any]:
        if breach not in (None, "time"):
            return {"outcome": "failed", "kind": f"{breach}_limit", "message": f"over the {breach} limit"}
        if ending and ending["outcome"] == "failed" and kind == "tests":
            return ending  # the rest of the time went on the tests after it
        if breach or seconds > self.limits["cpu_seconds"] or code == -signal.SIGXCPU:
            return {"outcome": "timeout", "kind": "timeout", "message": ""}
        if ending:
            return ending
        if kind == "script" and code == 0:
            return {"outcome": "passed", "kind": "", "message": ""}
        message = f"killed by signal {-code}" if code < 0 else f"exited with status {code} before the end"
        return {"outcome": "failed", "kind": "early_exit", "message": message}

    def _child(self, job: dict[str, Any], stdin: int, stdout: int, report: Report) -> NoReturn:
        leave = os._exit
        status = 1
        outcome = "broken"
        report.claim()
        try:
            self._confine(stdin, stdout)
            outcome = "failed"
            if job["kind"] == "tests":
                run_tests(job, report)
            else:
                programs.RUNNERS[job["kind"]](job)
            report.succeed()
            status = 0
        except BaseException as error:
            if not report.has_ending:
                report.fail(error, outcome)
        finally:
            leave(status)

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
            seccomp.install(seccomp.build(unix_sockets=False, sets_metadata=False, signals_near=os.getpid()))
        elif self.is_confined:
            seccomp.install(self.filter)
        if self.requests:
            os.dup2(self.requests.programs_end.fileno(), metadata.CHANNEL, inheritable=False)
            metadata.replace_calls()
        os.closerange(metadata.CHANNEL + 1 if self.requests else 3, _OPEN_FILES)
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
