"""The command that starts a worker under each isolation, and what that worker may read."""

import glob
import json
import os
import shutil
import site
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path

from codexlab.io.errors import SandboxError
from codexlab.sandbox.inside import ROOT, SPARE_TMP

_INSIDE = Path(__file__).resolve().parent / "inside"
_PYSOURCE = _INSIDE.parents[1] / "pysource"
# The package's own __init__.py would import all of it, so an empty module stands in for that.
_BOOTSTRAP = f"""
import sys
sys.modules[{ROOT!r}] = root = type(sys)({ROOT!r})
root.__path__ = [{str(_INSIDE.parents[1])!r}]
from {ROOT}.sandbox.inside.worker import main
main()
"""
# As on a contest's judge, recursion may go as deep as memory allows. The kernel lays a stack out when a program starts.
_WITH_LARGEST_STACK = """
import os, resource, sys
largest = resource.getrlimit(resource.RLIMIT_STACK)[1]
resource.setrlimit(resource.RLIMIT_STACK, ({wanted} or largest, largest))
os.execv(sys.argv[1], sys.argv[1:])
"""
_GVISOR_STACK_BYTES = 2**27  # its most. It takes no limit to mean 8 MiB
_SYSTEM = (
    *("/bin", "/usr/bin", "/lib*", "/usr/lib*", "/usr/local/lib", "/usr/share/zoneinfo"),
    *("/etc/ld.so.cache", "/etc/alternatives", "/nix/store"),
)
_CAPABILITIES = ["CAP_SYS_ADMIN", "CAP_SETUID", "CAP_SETGID", "CAP_SETPCAP", "CAP_KILL", "CAP_DAC_READ_SEARCH"]


def module_path() -> list[str]:
    """The standard library and the installed packages; not the current folder, PYTHONPATH or editable installs."""
    standard = sysconfig.get_path("stdlib")
    extensions = [path for path in sys.path if path.endswith("lib-dynload")]
    packages = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    return [path for path in dict.fromkeys([standard, *extensions, *packages]) if os.path.isdir(path)]


def readable_paths(extra: Sequence[Path]) -> list[str]:
    # A prefix is never opened whole: it may be /usr, a home folder or the project itself.
    prefixes = dict.fromkeys([sys.base_prefix, sys.prefix])
    python = [os.path.join(prefix, part) for prefix in prefixes for part in ("bin", "lib", "lib64", "pyvenv.cfg")]
    system = [path for pattern in _SYSTEM for path in glob.glob(pattern)]
    ours = [str(_INSIDE), str(_PYSOURCE)]
    paths = [*system, *python, *_links_to(sys.executable), *module_path(), *ours, *map(os.path.abspath, extra)]
    return _outermost(filter(os.path.exists, paths))


def hidden_paths(readable: Sequence[str]) -> list[str]:
    """The folder of HumanEval's solutions and tests."""
    folders = (os.path.join(path, "human_eval", "data") for path in module_path())
    return every_way_to(filter(os.path.isdir, folders), readable)


def every_way_to(targets: Iterable[str], readable: Sequence[str]) -> list[str]:
    """Readable paths such as /lib and /usr/lib may be one folder, which the sandbox then shows twice."""
    real_paths = {path: os.path.realpath(path) for path in readable}
    return [
        os.path.join(path, os.path.relpath(target, real_path))
        for target in dict.fromkeys(map(os.path.realpath, targets))
        for path, real_path in real_paths.items()
        if target.startswith(real_path + os.sep)
    ]


def _links_to(path: str) -> list[str]:
    if not os.path.islink(path):
        return [path]
    return [path, *_links_to(os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path))))]


def _outermost(paths: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(set(paths)):
        if not any(path.startswith(parent + os.sep) for parent in kept):
            kept.append(path)
    return kept


def environment(hash_seed: int) -> dict[str, str]:
    libraries = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
    return {
        "PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin",
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "PYTHONHASHSEED": str(hash_seed),
        "PYTHONDONTWRITEBYTECODE": "1",
        # Thread pools and their arenas would use up the address space on a machine with many cores.
        **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "MALLOC_ARENA_MAX"], "1"),
        **libraries,  # some builds of Python find their own library through it
    }


def worker_command(isolation: str, readable: list[str], variables: dict[str, str], folder: Path) -> list[str]:
    run = [sys.executable, "-S", "-P", "-c"]
    wanted = _GVISOR_STACK_BYTES if isolation == "gvisor" else None
    python = [*run, _WITH_LARGEST_STACK.format(wanted=wanted), *run, _BOOTSTRAP]
    if isolation == "bubblewrap":
        return [*_bubblewrap(readable), *python]
    if isolation == "gvisor":
        return _gvisor(python, readable, variables, folder)
    return python


def _program(name: str, package: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise SandboxError(f"{name} is not installed (apt install {package})")
    return path


def _bubblewrap(readable: list[str]) -> list[str]:
    command = [_program("bwrap", "bubblewrap"), "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"]
    command += ["--as-pid-1", "--die-with-parent", "--hostname", "sandbox", "--cap-drop", "ALL"]
    for capability in _CAPABILITIES:  # the worker's; each program gives them up
        command += ["--cap-add", capability]
    command += ["--proc", "/proc", "--dev", "/dev", "--dir", "/tmp"]
    for path in readable:
        # Folders that bubblewrap makes by itself are closed to the spare user.
        command += ["--dir", os.path.dirname(path), "--ro-bind", path, path]
    for path in hidden_paths(readable):
        command += ["--tmpfs", path, "--remount-ro", path]
    return [*command, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"]


def _gvisor(python: list[str], readable: list[str], variables: dict[str, str], folder: Path) -> list[str]:
    """`runsc run` with a bundle: `runsc do` would show the host's files and environment."""
    runsc = _program("runsc", "runsc")
    root = folder / "root"
    (root / "cgroup").mkdir(parents=True)
    if any(path.startswith("/tmp/") for path in readable):  # gVisor cannot bind these back over a fresh /tmp
        (root / SPARE_TMP.lstrip("/")).mkdir()
    for path in ["/tmp", *readable]:
        mount_point = root / path.lstrip("/")
        mount_point.parent.mkdir(parents=True, exist_ok=True)
        mount_point.mkdir(exist_ok=True) if os.path.isdir(path) else mount_point.touch()
    for path_in_root, _, _ in os.walk(root):
        os.chmod(path_in_root, 0o755)
    binds = [{"destination": path, "source": path, "type": "bind", "options": ["rbind", "ro"]} for path in readable]
    covers = [{"destination": path, "type": "tmpfs", "options": ["ro"]} for path in hidden_paths(readable)]
    bundle = {
        "ociVersion": "1.0.0",
        "hostname": "sandbox",
        "root": {"path": str(root), "readonly": True},
        "mounts": [{"destination": "/proc", "source": "proc", "type": "proc"}, *binds, *covers],
        "process": {
            "args": python,
            "cwd": "/",
            "env": [f"{name}={value}" for name, value in variables.items()],
            "user": {"uid": 0, "gid": 0},
            "capabilities": dict.fromkeys(["bounding", "effective", "permitted"], (*_CAPABILITIES, "CAP_DAC_OVERRIDE")),
        },
        "linux": {"namespaces": [{"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount")]},
    }
    (folder / "config.json").write_text(json.dumps(bundle))
    flags = [
        f"--root={folder / 'state'}",
        "--network=none",
        "--ignore-cgroups",
        *(["--rootless"] if os.getuid() else []),
    ]
    return [runsc, *flags, "run", f"--bundle={folder}", folder.name]
