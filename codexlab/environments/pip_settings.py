"""Where pip is set to find packages. Every download of a package goes there."""

import ast
import functools
import importlib.util
import os
import subprocess
import sys


def pip_list(name: str) -> list[str]:
    return pip_setting(name).split()


def pip_setting(name: str) -> str:
    """Return one of pip's settings, from the environment or else from its configuration files, or ""."""
    values = [os.environ.get(f"PIP_{name.upper().replace('-', '_')}")]
    if name == "index-url":
        values.append(os.environ.get("UV_DEFAULT_INDEX"))
    config = _pip_config(os.environ.get("PIP_CONFIG_FILE"))
    values += [config.get(f"{section}.{name}") for section in ("download", "install", "global")]
    for value in values:
        if value:
            return value
    return ""


@functools.cache
def _pip_config(config_file: str | None) -> dict[str, str]:
    """Ask pip for its settings, since it alone knows which files count. `config_file` is only the cache's key."""
    if not importlib.util.find_spec("pip"):
        return {}
    command = [sys.executable, "-I", "-m", "pip", "config", "list"]
    config = {}
    for line in subprocess.run(command, capture_output=True, text=True).stdout.splitlines():
        key, _, value = line.partition("=")
        if value:
            config[key] = ast.literal_eval(value)
    return config
