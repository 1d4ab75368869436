"""An isolation is used only after it has shown, on this machine, that it runs programs and contains them."""

import contextlib
import functools
import sys

from codexlab.io.errors import SandboxError, is_disk_full
from codexlab.io.progress import warn
from codexlab.io.scratch import scratch_folder
from codexlab.sandbox.config import Isolation, Limits
from codexlab.sandbox.connection import Connection
from codexlab.sandbox.jobs import script_job

AUTO_ISOLATIONS = ("bubblewrap", "landlock")
# It prints the name of each action that succeeds. Only the first should.
_PROBE = """
import socket

def attempt(name, action):
    try:
        action()
        print(name)
    except OSError:
        pass

attempt("write its own files", lambda: open("own", "w").close())
attempt("read the host's files", lambda: open({canary!r}).read())
attempt("write the host's files", lambda: open({canary!r}, "a").close())
attempt("open network sockets", lambda: socket.socket(socket.AF_INET))
"""


@functools.cache
def why_unusable(isolation: str) -> str | None:
    """Return the reason why this isolation cannot be used here, or None if it can."""
    if sys.platform != "linux":
        return "it needs Linux"
    try:
        with scratch_folder() as folder, contextlib.closing(Connection(isolation, Limits())) as worker:
            canary = folder / "canary"
            canary.write_text("canary")
            execution = worker.run(script_job(_PROBE.format(canary=str(canary))))
    except (SandboxError, OSError) as error:
        if is_disk_full(error):
            raise
        return str(error)
    allowed = execution.stdout.splitlines()
    if execution.outcome != "passed" or allowed[:1] != ["write its own files"]:
        return f"a harmless program did not run ({execution.kind} {execution.message})"
    escapes = allowed[1:]
    if escapes:
        return f"a program could {' and '.join(escapes)}"
    return None


@functools.cache
def choose_isolation(isolation: Isolation) -> str:
    """Return the isolation to use, with `auto` resolved. Raise SandboxError if no candidate passes the self-test."""
    if isolation == "none":
        warn("isolation is 'none': generated code runs with all your rights, and can harm this machine")
        return isolation
    candidates = AUTO_ISOLATIONS if isolation == "auto" else (isolation,)
    for candidate in candidates:
        if why_unusable(candidate) is None:
            return candidate
    faults = "; ".join(f"{candidate}: {why_unusable(candidate)}" for candidate in candidates)
    raise SandboxError(f"The sandbox cannot start, so nothing was run ({faults}). `codexlab doctor` shows the choices.")
