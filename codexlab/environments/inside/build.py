"""Builds a wheel with the project's own back end, and prints it."""

import base64
import functools
import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
from typing import Any, TextIO

from .workspace import enter_copy, use_only


def main(request: dict[str, Any], channel: TextIO) -> None:
    """A back end that fails often just exits, after it or its compiler has printed why."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
        try:
            _build(request, channel)
        except (SystemExit, subprocess.CalledProcessError) as error:
            sys.stdout.flush()
            sys.stderr.flush()
            log.seek(0)
            lines = [re.sub(r"\x1b\[[\d;]*m", "", line).strip() for line in log if line.strip()]
            causes = [line for line in lines if re.search(r"(?i)\berror\b", line)][:1] or lines[-1:]
            has_no_words = not isinstance(getattr(error, "code", None), str)
            sys.exit(causes[0] if causes and has_no_words else f"its back end ended with: {error}")


def _build(request: dict[str, Any], channel: TextIO) -> None:
    root = enter_copy(request["source"])
    use_only([os.path.join(root, path) for path in request["backend_path"]], request["installed"])
    if not os.path.exists("PKG-INFO"):  # the copy has no history to take a version from
        os.environ |= dict.fromkeys(["SETUPTOOLS_SCM_PRETEND_VERSION", "PBR_VERSION", "PDM_BUILD_SCM_VERSION"], "0")
    module, _, attributes = request["backend"].partition(":")
    backend: Any = functools.reduce(getattr, filter(None, attributes.split(".")), importlib.import_module(module))
    may_ask = request["may_ask"] and hasattr(backend, "get_requires_for_build_wheel")
    if may_ask and (needs := backend.get_requires_for_build_wheel()):
        channel.write(json.dumps({"needs": needs}))
        return
    folder = tempfile.mkdtemp()
    with open(os.path.join(folder, backend.build_wheel(folder)), "rb") as wheel:
        channel.write(json.dumps({"wheel": base64.b64encode(wheel.read()).decode()}))
