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
from typing import Any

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
_GVISOR_STACK_BYTES = 2**27  # the most that gVisor allows; it treats "unlimited" as 8 MiB
_SYSTEM_PATHS = (
    *("/bin", "/usr/bin", "/lib*", "/usr/lib*", "/usr/local/lib", "/usr/share/zoneinfo"),
    *("/etc/ld.so.cache", "/etc/alternatives", "/nix/store"),
)
_CAPABILITIES = ["CAP_SYS_ADMIN", "CAP_SETUID", "CAP_SETGID", "CAP_SETPCAP", "CAP_KILL", "CAP_DAC_READ_SEARCH"]


def module_path() -> list[str]:
    """Return the worker's `sys.path`: the standard library and the installed packages.

    The current folder, PYTHONPATH and editable installs are left out.
    """
    paths = [sysconfig.get_path("stdlib")]
    paths += [path for path in sys.path if path.endswith("lib-dynload")]
    paths += site.getsitepackages()
    if site.ENABLE_USER_SITE:
        paths.append(site.getusersitepackages())
    return [path for path in dict.fromkeys(paths) if os.path.isdir(path)]


def readable_paths(extra: Sequence[Path]) -> list[str]:
    """Return all that a program may read: the system's libraries, Python, the sandbox's own code, and `extra`."""
    paths = []
    for pattern in _SYSTEM_PATHS:
        paths += glob.glob(pattern)
    # A prefix is never opened whole: it may be /usr, a home folder or the project itself.
    for prefix in (sys.base_prefix, sys.prefix):
        for part in ("bin", "lib", "lib64", "pyvenv.cfg"):
            paths.append(os.path.join(prefix, part))
    paths += _symlink_chain(sys.executable)
    paths += module_path()
    paths += [str(_INSIDE), str(_PYSOURCE)]
    paths += [os.path.abspath(path) for path in extra]
    return _outermost(filter(os.path.exists, paths))


def hidden_paths(readable: Sequence[str]) -> list[str]:
    """Return the readable paths that must be hidden: the folder of HumanEval's solutions and tests."""
    folders = [os.path.join(path, "human_eval", "data") for path in module_path()]
    return paths_leading_to(filter(os.path.isdir, folders), readable)


def paths_leading_to(targets: Iterable[str], readable: Sequence[str]) -> list[str]:
    """Return every path under `readable` at which one of the targets appears.

    Two readable paths, such as /lib and /usr/lib, may be one folder, which the sandbox then shows twice.
    """
    real_paths = {path: os.path.realpath(path) for path in readable}
    paths = []
    for target in dict.fromkeys(map(os.path.realpath, targets)):
        for path, real_path in real_paths.items():
            if target.startswith(real_path + os.sep):
                paths.append(os.path.join(path, os.path.relpath(target, real_path)))
    return paths


def _symlink_chain(path: str) -> list[str]:
    """Return `path`, each link that it leads through, and the file at the end."""
    if not os.path.islink(path):
        return [path]
    target = os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))
    return [path, *_symlink_chain(target)]


def _outermost(paths: Iterable[str]) -> list[str]:
    """Sort the paths, and drop each path that lies inside another."""
    kept: list[str] = []
    for path in sorted(set(paths)):
        if not any(path.startswith(parent + os.sep) for parent in kept):
            kept.append(path)
    return kept


def environment(hash_seed: int) -> dict[str, str]:
    """Return all the environment variables that a worker starts with."""
    variables = {
        "PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin",
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "PYTHONHASHSEED": str(hash_seed),
        "PYTHONDONTWRITEBYTECODE": "1",
        # Thread pools and their arenas would use up the address space on a machine with many cores.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "MALLOC_ARENA_MAX": "1",
    }
    if "LD_LIBRARY_PATH" in os.environ:  # some builds of Python find their own library through it
        variables["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    return variables


def worker_command(isolation: str, readable: list[str], variables: dict[str, str], folder: Path) -> list[str]:
    python = [sys.executable, "-S", "-P", "-c"]
    stack_bytes = _GVISOR_STACK_BYTES if isolation == "gvisor" else None
    # The first Python raises the stack limit, and then replaces itself with the second, which is the worker.
    worker = [*python, _WITH_LARGEST_STACK.format(wanted=stack_bytes), *python, _BOOTSTRAP]
    if isolation == "bubblewrap":
        return [*_bubblewrap_command(readable), *worker]
    if isolation == "gvisor":
        return _gvisor_command(worker, readable, variables, folder)
    return worker  # under Landlock, each program confines itself after the fork


def _find_program(name: str, package: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise SandboxError(f"{name} is not installed (apt install {package})")
    return path


def _bubblewrap_command(readable: list[str]) -> list[str]:
    command = [_find_program("bwrap", "bubblewrap"), "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"]
    command += ["--as-pid-1", "--die-with-parent", "--hostname", "sandbox", "--cap-drop", "ALL"]
    for capability in _CAPABILITIES:  # only the worker keeps them; each program gives them up
        command += ["--cap-add", capability]
    command += ["--proc", "/proc", "--dev", "/dev", "--dir", "/tmp"]
    for path in readable:
        # Folders that bubblewrap makes by itself are closed to the spare user.
        command += ["--dir", os.path.dirname(path), "--ro-bind", path, path]
    for path in hidden_paths(readable):
        command += ["--tmpfs", path, "--remount-ro", path]
    return [*command, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"]


def _gvisor_command(worker: list[str], readable: list[str], variables: dict[str, str], folder: Path) -> list[str]:
    """Write a bundle in `folder`, and return its `runsc run`. `runsc do` would show the host's files and variables."""
    runsc = _find_program("runsc", "runsc")
    root = folder / "root"
    _make_gvisor_root(root, readable)
    (folder / "config.json").write_text(json.dumps(_gvisor_config(worker, readable, variables, root)))
    flags = [f"--root={folder / 'state'}", "--network=none", "--ignore-cgroups"]
    if os.getuid() != 0:
        flags.append("--rootless")
    return [runsc, *flags, "run", f"--bundle={folder}", folder.name]


def _make_gvisor_root(root: Path, readable: list[str]) -> None:
    """Make a root file system that holds only empty mount points."""
    (root / "cgroup").mkdir(parents=True)
    if any(path.startswith("/tmp/") for path in readable):  # gVisor cannot bind these back over a fresh /tmp
        (root / SPARE_TMP.lstrip("/")).mkdir()
    for path in ["/tmp", *readable]:
        mount_point = root / path.lstrip("/")
        mount_point.parent.mkdir(parents=True, exist_ok=True)
        if os.path.isdir(path):
            mount_point.mkdir(exist_ok=True)
        else:
            mount_point.touch()
    for path_in_root, _, _ in os.walk(root):
        os.chmod(path_in_root, 0o755)


def _gvisor_config(worker: list[str], readable: list[str], variables: dict[str, str], root: Path) -> dict[str, Any]:
    """Return the container's configuration, in the form of the OCI runtime specification."""
    mounts: list[dict[str, Any]] = [{"destination": "/proc", "source": "proc", "type": "proc"}]
    for path in readable:
        mounts.append({"destination": path, "source": path, "type": "bind", "options": ["rbind", "ro"]})
    for path in hidden_paths(readable):
        mounts.append({"destination": path, "type": "tmpfs", "options": ["ro"]})
    capabilities = [*_CAPABILITIES, "CAP_DAC_OVERRIDE"]
    return {
        "ociVersion": "1.0.0",
        "hostname": "sandbox",
        "root": {"path": str(root), "readonly": True},
        "mounts": mounts,
        "process": {
            "args": worker,
            "cwd": "/",
            "env": [f"{name}={value}" for name, value in variables.items()],
            "user": {"uid": 0, "gid": 0},
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
        },
        "linux": {"namespaces": [{"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount")]},
    }
