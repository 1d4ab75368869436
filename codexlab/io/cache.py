"""The folder that all of a user's commands share, for what is slow to make and safe to delete."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if folder := os.environ.get("CODEXLAB_CACHE"):
        return Path(folder).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "codexlab").expanduser().resolve()
