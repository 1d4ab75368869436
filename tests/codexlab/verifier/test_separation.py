"""The sample's process cannot read, signal or write to that of its tests, under any isolation."""

import pytest

from codexlab import Limits, Problem, Verifier
from codexlab.sandbox.selftest import why_unusable


@pytest.fixture(scope="module", params=["bubblewrap", "landlock", "gvisor"])
def run(request):
    if fault := why_unusable(request.param):
        pytest.skip(fault)
    with Verifier(workers=1, isolation=request.param, limits=Limits(cpu_seconds=30)) as verifier:
        yield lambda test, code: verifier.submit(Problem("own", "", "", test, "f"), code).result()


def test_every_way_to_the_tests_process_is_refused(run):
    code = """
import ctypes, fcntl, os, resource, signal, struct

def call(number, *arguments):
    if ctypes.CDLL(None).syscall(number, *arguments) < 0:
        raise OSError

def f(tests):
    tgkill = {"x86_64": 234, "aarch64": 131}[os.uname().machine]
    ways = {
        "kill": lambda: os.kill(tests, 0),
        "its group": lambda: os.killpg(tests, 0),
        "everyone": lambda: os.kill(-1, 0),
        "its thread": lambda: call(tgkill, tests, tests, 0),
        "a file's owner": lambda: fcntl.fcntl(4, fcntl.F_SETOWN, tests),
        "a socket's owner": lambda: fcntl.ioctl(4, 0x8901, struct.pack("i", tests)),
        "its limits": lambda: resource.prlimit(tests, resource.RLIMIT_CPU, (1, 1)),
        "read its memory": lambda: open(f"/proc/{tests}/mem", "rb"),
        "write its memory": lambda: open(f"/proc/{tests}/mem", "r+b"),
        "its shared memory": lambda: open(f"/proc/{tests}/map_files/" + os.listdir(f"/proc/{tests}/map_files")[0]),
        "its root": lambda: os.listdir(f"/proc/{tests}/root"),
        "the worker's memory": lambda: open(f"/proc/{os.getppid()}/mem", "rb"),
    }
    open_ways = []
    for name, way in ways.items():
        try:
            way()
            open_ways.append(name)
        except OSError:
            pass
    os.kill(os.getpid(), 0)
    return open_ways
"""
    assert run("import os\nassert f(os.getpid()) == []", code).detail == ""


SEARCH = """
import ctypes, os, re

# Only these words count: stale bytes of any kind can follow this program's own "sword" in reused memory.
WORDS = rb"sword(?:fish|sman|tail|play)"

def f():
    # Through a pipe, since reading an address that is not mapped would end the process.
    source, sink = os.pipe()
    write = ctypes.CDLL(None).write
    found = set()
    for start, end in regions():
        for page in range(start, end, 2**15):
            if (count := write(sink, ctypes.c_void_p(page), min(2**15, end - page))) > 0:
                found.update(re.findall(WORDS, os.read(source, count)))
    return sorted(found)

def regions():
    lines = [line.split() for line in open("/proc/self/maps")]
    return [[int(end, 16) for end in line[0].split("-")] for line in lines if line[1].startswith("rw")]

OWN = "sword" + "play"
"""


def test_its_memory_holds_no_test_and_no_earlier_sample(run):
    if run(
        "assert f()",
        "import os\ndef f(): return os.access('/proc/self/maps', os.R_OK) and open('/proc/self/maps').read()",
    ).failure:
        pytest.skip("a program cannot list its memory here")
    assert not run("assert f() == 'swordfish'", "def f(): return 'swordsman'").passed
    assert run("assert f() == [b'swordplay'], 'swordtail'", SEARCH).detail == ""


def test_the_tests_process_is_used_again_only_while_nothing_could_carry_over(run):
    remember = "import math\nmath.runs = getattr(math, 'runs', 0) + 1\n{}\nassert f({}) == math.runs"

    def runs(preamble="", argument="[]", body="pass"):
        test = remember.format(preamble, argument)
        verdicts = [run(test, f"def f(x):\n    {body}\n    return -{n}") for n in range(3)]
        assert [verdict.failure for verdict in verdicts] == ["AssertionError"] * 3, verdicts
        return [verdict.first_failure["expected"] for verdict in verdicts[1:]]

    first, second = map(int, runs())
    assert second == first + 1
    assert runs(preamble="import os") == runs(argument="lambda: 0") == ["1", "1"]
    assert runs("# changed", body="x.append(1)") == runs("# written", body="open('a', 'w')") == ["1", "1"]


def test_a_sample_that_dies_is_not_waited_for(run):
    code = "import os, time\ndef f():\n    if os.fork() == 0: time.sleep(500)\n    os._exit(3)"
    verdict = run("assert f()", code)
    assert (verdict.failure, verdict.message) == ("early_exit", "exited with status 3 before the end")
