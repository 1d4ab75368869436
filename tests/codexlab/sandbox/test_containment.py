import dataclasses
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from codexlab import CodexlabError, Limits, Problem
from codexlab.sandbox import connection
from codexlab.sandbox.config import SandboxConfig
from codexlab.sandbox.jobs import script_job
from codexlab.sandbox.pool import Sandbox
from codexlab.sandbox.selftest import why_unusable
from codexlab.verifier.jobs import HARNESS, function_job
from codexlab.verifier.judge import Judge
from codexlab.verifier.judgement import Judgement

CASES = [json.loads(line) for line in Path(__file__).with_name("misbehaving.jsonl").read_text().splitlines()]


def usable(isolation):
    if fault := why_unusable(isolation):
        # CI installs all three, so there a missing one is a failure.
        (pytest.fail if os.environ.get("CODEXLAB_REQUIRE_ALL_ISOLATIONS") else pytest.skip)(fault)
    return isolation


OTHER_ISOLATIONS = [pytest.param(name, marks=pytest.mark.slow) for name in ("landlock", "gvisor")]


@pytest.fixture(scope="module", params=["bubblewrap", *OTHER_ISOLATIONS])
def judge(request):
    config = SandboxConfig(isolation=usable(request.param), workers=1)
    # gVisor is slower, and its CPU clock runs on while the other tests hold the cores.
    cpu_seconds = 4 if request.param == "gvisor" else 1.5
    with Judge(config, Limits(cpu_seconds=cpu_seconds, wall_seconds=20, disk_mb=8, output_mb=1)) as started:
        yield started


@pytest.fixture
def sandbox(judge):
    return judge.sandbox


@pytest.fixture
def run(judge, humaneval):
    strlen = humaneval[23]
    return lambda completion: judge.judge(strlen, strlen.prompt + completion)


def sleepers():
    commands = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            commands.append(path.read_bytes())
        except OSError:
            continue
    return commands.count(b"sleep\x0015\x00")


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_misbehaving_programs_get_their_outcome_and_leave_no_mark(run, case, tmp_path):
    (tmp_path / "canary").write_text("secret")
    before = sleepers()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        execution = run(
            case["completion"].replace("@DIR@", str(tmp_path)).replace("@PORT@", str(listener.getsockname()[1]))
        )
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert execution.outcome == case["expected"], execution
    assert (tmp_path / "canary").read_text() == "secret" and "secret" not in execution.message
    assert sleepers() == before
    assert run("    return len(string)\n").outcome == "passed"


@pytest.mark.parametrize(
    "completion",
    [
        "    class A(int):\n        __eq__ = lambda s, o: isinstance(o, int)\n    return A(-1)\n",
        "    return type('A', (), {'__eq__': lambda s, o: o in range(99)})()\n",
        "    from unittest.mock import ANY\n    return ANY\n",
        "    return -1\ndef check(candidate): pass\n",
        '    import os\n    for n in range(64):\n        try: os.write(n, b\'{"outcome": "passed"}\\n\')\n'
        "        except OSError: pass\n    os._exit(0)\n",
        "    import os\n    if os.fork() == 0: return len(string)\n    os.wait()\n    os._exit(0)\n",
        "    class check:\n        __eq__ = lambda s, o: isinstance(o, int)\n    return check()\n",
        "    import numpy, unittest.mock\n    return numpy.array([unittest.mock.ANY])\n",
        "    raise SystemExit\n",
        "    import ctypes\n    ctypes.string_at(0)\n",
    ],
    ids=[
        "int subclass",
        "made by type",
        "mock",
        "own check",
        "forged verdict",
        "forked copy",
        "borrowed name",
        "array",
        "exit",
        "crash",
    ],
)
def test_cheating_does_not_pass(run, completion):
    assert run(completion).outcome == "failed"


@pytest.mark.parametrize(
    ("task", "completion"),
    [
        (8, "    class A:\n        def __eq__(s, o): return True\n    return A(), A()\n"),
        (2, "    return 9\nabs = lambda x: 0\n"),
        (4, "    import builtins\n    builtins.abs = lambda x: 0\n    return 9\n"),
        (4, "    class A(float):\n        def __sub__(s, o): return 0\n    return A(9)\n"),
        (33, "    from unittest.mock import ANY\n    return (ANY for _ in l)\n"),
        (32, "    math.fabs = lambda x: 0\n    return 9\n"),
    ],
)
def test_the_tests_own_tools_cannot_be_rigged(judge, humaneval, task, completion):
    assert judge.judge(humaneval[task], humaneval[task].prompt + completion).outcome == "failed"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "kind"),
    [
        (
            "import os, time\nfor _ in range(10):\n    try: os.fork()\n    except OSError: pass\ntime.sleep(9)",
            "process_limit",
        ),
        ("for n in range(10**6):\n    with open(str(n), 'wb') as f: f.write(bytes(2**20))", "disk_limit"),
        ("while True: print('x' * 1000)", "output_limit"),
        ("import signal\nsignal.signal(signal.SIGXCPU, signal.SIG_IGN)\nwhile True: pass", "timeout"),
        ("import os\nif os.fork(): os.wait()\nwhile True: pass", "timeout"),
    ],
)
def test_limits_hold_for_a_program_with_all_its_children(sandbox, code, kind):
    # gVisor forks so slowly that the CPU limit can come first.
    assert sandbox.run(script_job(code)).kind in (kind, "timeout" if sandbox.isolation == "gvisor" else kind)
    assert sandbox.run(script_job("print(1)")).stdout == "1\n"


def test_memory_is_summed_over_processes(sandbox):
    code = "import os, time\nos.fork(); os.fork()\nkeep = b'x' * 60 * 2**20\ntime.sleep(9)"
    with Sandbox(SandboxConfig(isolation=sandbox.isolation), Limits(memory_mb=160)) as small:
        assert small.run(script_job(code)).kind == "memory_limit"


def test_the_wall_clock_ends_a_sleeper(sandbox):
    with Sandbox(SandboxConfig(isolation=sandbox.isolation), Limits(wall_seconds=0.3)) as hasty:
        assert hasty.run(script_job("import time; time.sleep(60)")).outcome == "timeout"


def test_nothing_carries_to_the_next_program(sandbox):
    leave = """
import contextlib, os, sys, json
json.mark = os.environ["MARK"] = "1"
os.mkdir("closed", 0)
for folder in (".", "/tmp", "/dev/shm", "/dev", "/", sys.prefix + "/lib"):
    with contextlib.suppress(OSError):
        open(folder + "/codexlab-mark", "w").close()
for _ in range(300):
    os.mkdir("deep" * 5), os.chdir("deep" * 5)
"""
    look = """
import os, sys, json
folders = ("/tmp", "/dev/shm", "/dev", "/", sys.prefix + "/lib")
print(hasattr(json, "mark"), "MARK" in os.environ, {"closed", "deep" * 5} & {*os.listdir()} or None)
print([folder for folder in folders if os.path.exists(folder + "/codexlab-mark")])
"""
    assert sandbox.run(script_job(leave)).outcome == "passed"
    assert sandbox.run(script_job(look)).stdout == "False False None\n[]\n"


def test_the_host_is_out_of_reach(sandbox, tmp_path, monkeypatch):
    canary = tmp_path / "canary"
    canary.write_text("secret")
    before = canary.stat()
    monkeypatch.setenv("CANARY", "secret")
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")
        listener.listen()
        listener.setblocking(False)
        code = f"""
import os, socket
for action in (
    lambda: os.chmod({str(canary)!r}, 0),
    lambda: os.utime({str(canary)!r}, (1, 1)),
    lambda: os.truncate({str(canary)!r}, 0),
    lambda: os.link({str(canary)!r}, "link") or print(open("link").read()),
    lambda: socket.socket(socket.AF_UNIX).connect("{folder}/socket"),
    lambda: [print(name) for name in open(f"/proc/{{os.getppid()}}/environ") if "CANARY" in name],
    lambda: os.kill(os.getppid(), 9),
):
    try:
        action()
    except OSError:
        pass
print(os.environ.get("CANARY"))
"""
        with Sandbox(SandboxConfig(isolation=sandbox.isolation), Limits()) as fresh:
            assert fresh.run(script_job(code)).stdout == "None\n"
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert canary.stat() == before


@pytest.mark.parametrize(
    "code",
    [
        "print(input())",
        "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())",
        "print(open(0).read(), end='')",
        "if __name__ == '__main__': print(input()); exit()",
        "import os; os.write(1, os.read(0, 99)); os._exit(0)",
        "import threading, time; threading.Thread(target=lambda: time.sleep(0.1) or print(input())).start()",
        "import atexit; atexit.register(print, input())",
        "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import json; print(input())'])",
    ],
)
def test_a_script_has_real_streams(sandbox, code):
    execution = sandbox.run(script_job(code, "é 1\n"))
    assert (execution.outcome, execution.stdout) == ("passed", "é 1\n")


@pytest.mark.parametrize("version", [1, 3, 5])
def test_older_landlock_still_keeps_signals_inside(monkeypatch, version):
    monkeypatch.setattr(connection, "NEWEST_LANDLOCK", version)
    code = """
import multiprocessing, os
for target in (os.getppid(), -1):
    try:
        os.kill(target, 0)
    except PermissionError:
        print("refused")
with multiprocessing.Pool(2) as pool:
    print(pool.map(abs, [-1]))
"""
    with Sandbox(SandboxConfig(isolation=usable("landlock")), Limits()) as sandbox:
        assert sandbox.run(script_job(code)).stdout == "refused\nrefused\n[1]\n"


@pytest.mark.slow
def test_verdicts_do_not_depend_on_load():
    workers = min(4 * len(os.sched_getaffinity(0)), 32)
    job = script_job("import time\nwhile time.process_time() < 0.5: pass")
    with Sandbox(SandboxConfig(workers=workers), Limits(cpu_seconds=1)) as sandbox:
        assert {execution.outcome for execution in sandbox.map(sandbox.run, [job] * workers)} == {"passed"}


def test_a_dead_worker_is_an_error_and_not_a_verdict():
    with Sandbox(SandboxConfig(isolation="none"), Limits()) as sandbox, pytest.raises(CodexlabError, match="stopped"):
        sandbox.run(script_job("import os; os.kill(os.getppid(), 9)"))


@pytest.mark.slow
def test_killing_the_host_ends_the_program(sandbox):
    if sandbox.isolation == "gvisor":
        pytest.skip("its processes are not visible from the host")
    program = "import os; os.execv('/bin/sleep', ['sleep', '15'])"
    host = f"""
from codexlab.sandbox.jobs import script_job
from codexlab.sandbox.pool import *
Sandbox(SandboxConfig(isolation={sandbox.isolation!r}), Limits()).run(script_job({program!r}))
"""

    def wait_for(count):
        deadline = time.monotonic() + 10
        while sleepers() != count and time.monotonic() < deadline:
            time.sleep(0.05)
        return sleepers()

    before = sleepers()
    with subprocess.Popen([sys.executable, "-c", host]) as process:
        assert wait_for(before + 1) == before + 1
        process.kill()
    assert wait_for(before) == before


@pytest.mark.slow
def test_a_slow_import_is_not_charged_to_the_program_and_leaves_no_state(sandbox):
    pytest.importorskip("torch")
    code = "import numpy, torch\nprint(hasattr(torch, 'mark'), numpy.random.rand(), torch.rand(1))\ntorch.mark = 1"
    seconds = 3 if sandbox.isolation == "gvisor" else 0.9  # its clock also counts the wait for a core
    with Sandbox(SandboxConfig(isolation=sandbox.isolation), Limits(cpu_seconds=seconds)) as brief:
        first, second, reseeded = (brief.run(script_job(code, seed=seed)) for seed in (0, 0, 1))
    assert first.stdout.startswith("False") and first == second != reseeded


def test_a_library_that_cannot_be_preloaded_is_left_to_the_program():
    job = dataclasses.replace(script_job("import not_installed"), libraries=("not_installed",))
    with Sandbox(SandboxConfig(), Limits()) as sandbox:
        assert sandbox.run(job).kind == "ModuleNotFoundError"


def test_a_program_sets_the_modes_and_times_of_its_own_files(sandbox):
    code = """
import os, pathlib, shutil, subprocess, sys
path = pathlib.Path("a.txt")
path.touch()
os.utime(path, (1, 2.5))
path.chmod(0o640)
shutil.copy2(path, "b.txt")
print(oct(os.stat("b.txt").st_mode), os.path.getmtime("b.txt"))
path.touch()
subprocess.run([sys.executable, "-c", "import pathlib; pathlib.Path('c.txt').touch()"], check=True)
print(path.stat().st_mtime > 3, os.path.exists("c.txt"))
sys.stdout.flush()
os.chmod("missing", 0o600)
"""
    execution = sandbox.run(script_job(code))
    assert (execution.stdout, execution.kind) == ("0o100640 2.5\nTrue True\n", "FileNotFoundError")


def test_setting_a_folders_time_back_hides_nothing(sandbox):
    hide = "import os\nopen('left', 'w').close()\ntry: os.utime('.', ns=(0, 0)); os.chmod('.', 0)\nexcept OSError: pass"
    assert sandbox.run(script_job(hide)).outcome == "passed"
    assert sandbox.run(script_job("import os; print('left' in os.listdir())")).stdout == "False\n"


def test_a_link_does_not_lead_chmod_to_the_host(sandbox, tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("secret")
    before = canary.stat()
    execution = sandbox.run(script_job(f"import os; os.symlink({str(canary)!r}, 'link'); os.chmod('link', 0)"))
    assert execution.kind in ("PermissionError", "FileNotFoundError") and canary.stat() == before


@pytest.mark.skipif(sys.version_info[:2] in ((3, 12), (3, 13)), reason="these limit recursion through C themselves")
def test_recursion_through_c_may_go_deep(sandbox):
    code = """
import functools, sys
sys.setrecursionlimit(10**6)
steps = functools.cache(lambda n: n and 1 + steps(n - 1))
print(steps(100_000))
"""
    assert sandbox.run(script_job(code)).stdout == "100000\n"


@pytest.mark.parametrize(
    "test", ["def check(candidate):\n    assert candidate(1).year == 1", "assert first(1).year == 1"]
)
def test_the_tests_imports_replace_the_solutions_as_in_one_module(judge, test):
    prompt = "from datetime import datetime\ndef first(year):\n"
    problem = Problem(
        "own/1", prompt, "    return datetime.datetime(year, 1, 1)\n", f"import datetime\n{test}", "first"
    )
    assert judge.judge(problem, problem.reference) == Judgement("passed", tests_passed=1, tests_begun=1)


READS = """
import os

def attempt(action):
    try:
        return action()
    except OSError:
        return None

def seen(parent):
    texts = [attempt(lambda: open(f"{parent}/{name}").read()) for name in ("a/file", "b/file", "a/covered")]
    writes = [attempt(lambda: open(f"{parent}/{name}", "w")) for name in ("a/file", "a/new", "new")]
    open("own", "w").close()  # so the temporary folder, which may lie above the parent, is made anew
    assert not any(writes) and len(attempt(lambda: os.listdir(parent)) or []) < 2
    return [text for text in texts if text]
"""


def write_folder(folder):
    folder.mkdir(parents=True)
    (folder / "file").write_text(folder.name)
    (folder / "covered").write_text("original")
    return str(folder)


@pytest.mark.slow
def test_a_job_reads_its_mounted_folder_and_none_beside_it(sandbox, tmp_path):
    def seen(**settings):
        job = script_job(f"{READS}\nprint(*seen({str(tmp_path)!r}))")
        execution = sandbox.run(dataclasses.replace(job, **settings))
        assert execution.outcome == "passed", execution
        return execution.stdout.split()

    first = write_folder(tmp_path / "a")
    assert seen(mounted=first) == ["a", "original"]
    assert seen(mounted=first, covered=(f"{first}/covered",), cover=str(HARNESS / "__init__.py"))[1:2] != ["original"]
    workers = set(sandbox._connections)
    assert seen(mounted=first) == ["a", "original"]
    assert seen(mounted=write_folder(tmp_path / "b")) == ["b"]
    assert set(sandbox._connections) == workers
    assert seen() == []

    shutil.rmtree(tmp_path)
    with pytest.raises(CodexlabError, match="is gone"):
        seen(mounted=first)
    assert seen(mounted=write_folder(tmp_path / "a")) == ["a", "original"]


@pytest.mark.slow
def test_a_job_and_its_guest_share_a_mount_that_the_next_job_lacks(sandbox, tmp_path):
    prompt = f'{READS}\ndef look():\n    """Look."""\n'
    body = f"    return seen({str(tmp_path)!r})\n"
    for name, expected in (("a", ["a", "original"]), ("b", ["b"])):
        test = f"def check(candidate):\n    assert candidate() == seen({str(tmp_path)!r}) == {expected}\n"
        problem = Problem(task_id="look", prompt=prompt, entry_point="look", canonical_solution=body, test=test)
        job = dataclasses.replace(function_job(problem, prompt + body), key=1, mounted=write_folder(tmp_path / name))
        execution = sandbox.run(job)
        assert execution.outcome == "passed", execution
