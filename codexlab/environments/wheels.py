"""Installing wheels with uv, from where pip is set to find them. No code of the packages runs.

uv unpacks each wheel once, in the cache, and gives every environment hard links to the files.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from codexlab.environments.locations import private_folder
from codexlab.environments.pip_settings import pip_list, pip_setting
from codexlab.io.errors import CodexlabError, DiskFullError, tells_of_full_disk
from codexlab.io.retries import TransientError, tells_of_transient_failure

_INSTALL_SECONDS = 900
_OPTIONS = [
    *("--only-binary=:all:", "--no-config", "--no-python-downloads", "--link-mode=hardlink", "--color=never"),
    "--index-strategy=unsafe-best-match",  # uv's name for what pip does with several indexes
]


class NotInstalled(CodexlabError):
    """There are no wheels that meet the requirements."""


def install_wheels(
    requirements: Sequence[Requirement], into: Path, constraints: Sequence[str] = (), with_dependencies: bool = True
) -> None:
    """Install all of them in the folder, or else raise NotInstalled or TransientError."""
    into.mkdir(exist_ok=True)
    # In an empty folder, uv finds no project whose settings it could read.
    with tempfile.TemporaryDirectory(dir=into.parent) as folder:
        Path(folder, "constraints.txt").write_text("\n".join(constraints))
        command = [_find_uv(), "pip", "install", "--quiet", *_OPTIONS, f"--python={sys.executable}", f"--target={into}"]
        command += [f"--constraint={path}" for path in ["constraints.txt", *pip_list("constraint")]]
        command.append(f"--cache-dir={_uv_cache(into.parent)}")
        if not with_dependencies:
            command.append("--no-deps")
        if pip_setting("no-index").lower() in ("1", "true", "yes", "on"):
            command.append("--no-index")
        try:
            uv = subprocess.run(
                [*command, "--", *map(str, requirements)],
                cwd=folder,
                env=_variables(),
                timeout=_INSTALL_SECONDS,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except subprocess.TimeoutExpired:
            raise TransientError(f"the package index took over {_INSTALL_SECONDS} s") from None
    if uv.returncode:
        raise _failure(uv.stderr)


def _failure(complaint: str) -> CodexlabError:
    message = " ".join(word for word in complaint.split() if word.isascii()).removeprefix("error: ")
    if tells_of_full_disk(message):
        return DiskFullError("There is no room on the disk for a project's dependencies.")
    if tells_of_transient_failure(message):
        return TransientError(message)
    return NotInstalled(message)


def _find_uv() -> str:
    """Prefer the one that was installed with codexlab."""
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user"), *os.get_exec_path()]
    path = shutil.which("uv", path=os.pathsep.join(filter(os.path.isabs, folders)))
    if path is None:
        raise CodexlabError("installing its dependencies needs uv, which `pip install uv` installs")
    return path


def _uv_cache(scratch: Path) -> Path:
    try:
        return private_folder("wheels")
    except (OSError, CodexlabError):  # standalone problems are made without a cache too
        return scratch / "wheels"


def _variables() -> dict[str, str]:
    """Return uv's environment, with pip's settings. An index's URL may hold a password, so it is not an argument."""
    settings = {
        "UV_DEFAULT_INDEX": pip_setting("index-url"),
        "UV_INDEX": " ".join(pip_list("extra-index-url")),
        "UV_FIND_LINKS": ",".join(_existing(pip_list("find-links"))),
        "UV_INSECURE_HOST": " ".join(pip_list("trusted-host")),
        "UV_HTTP_RETRIES": pip_setting("retries"),
        "UV_HTTP_TIMEOUT": (pip_setting("timeout") or pip_setting("default-timeout")).partition(".")[0],
        "UV_KEYRING_PROVIDER": "subprocess" if pip_setting("keyring-provider") in ("import", "subprocess") else "",
        "UV_SYSTEM_CERTS": "1",
        "SSL_CERT_FILE": pip_setting("cert"),
        "SSL_CLIENT_CERT": pip_setting("client-cert"),
        "HTTP_PROXY": pip_setting("proxy"),
        "HTTPS_PROXY": pip_setting("proxy"),
    }
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    return inherited | {name: value for name, value in settings.items() if value}


def _existing(places: list[str]) -> list[str]:
    """pip passes over a folder of wheels that does not exist, where uv would stop."""
    found = []
    for place in places:
        if "://" in place:
            found.append(place)
        elif os.path.exists(folder := os.path.expanduser(place)):
            found.append(os.path.abspath(folder))
    return found
