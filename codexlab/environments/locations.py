"""Where things lie in the cache, which all of a user's datasets, commands and processes share.

environments/PYTHON/NAME/   an environment; it has this name only once it is complete
building/PYTHON/            a lock for each environment, and the folders of builds that are under way
bytecode/PYTHON/            packages' compiled files, by the digest of their source
    wheels/PYTHON/              uv's own cache
"""

import functools
import os
import sys
import sysconfig
from pathlib import Path

from codexlab.io.cache import cache_folder
from codexlab.io.errors import require

PACKAGES = "packages"  # an environment's folder of dependencies
METADATA = "metadata"  # its folder for the project's own .dist-info
_LAYOUT = 1  # raised whenever environments that were built earlier will no longer do


def private_folder(part: str) -> Path:
    """Return this Python's folder in one part of the cache. Projects' source is there, so only the user may enter."""
    parent = cache_folder() / part
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    require(
        parent.stat().st_uid == os.getuid(),
        f"{parent} belongs to another user. Set CODEXLAB_CACHE to a folder of your own.",
    )
    folder = parent / python_tag()
    folder.mkdir(exist_ok=True)
    return folder


@functools.cache
def python_tag() -> str:
    return f"{sys.implementation.cache_tag}{sys.abiflags}-{sysconfig.get_platform()}-{_LAYOUT}"
