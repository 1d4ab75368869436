"""Builds a wheel with the project's own PEP 517 back end.

The reply is `{"wheel": BASE64}`, or `{"needs": [...]}` if the back end first asks for more packages.
"""

import base64
import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
from typing import IO, Any, TextIO, TypedDict

from .workspace import enter_copy, use_only

_VERSION_VARIABLES = ("SETUPTOOLS_SCM_PRETEND_VERSION", "PBR_VERSION", "PDM_BUILD_SCM_VERSION")
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")


class BuildRequest(TypedDict):
    source: str
    backend: str  # MODULE or MODULE:OBJECT
    backend_path: list[str]
    installed: list[str]  # the folders of the packages that it may import
    may_ask: bool  # whether the back end may still ask for more packages


def main(request: BuildRequest, channel: TextIO) -> None:
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
        try:
            _build(request, channel)
        except (SystemExit, subprocess.CalledProcessError) as error:
            # A back end that fails often just exits, after it or its compiler has printed why.
            cause = _cause_in(log)
            has_message = isinstance(getattr(error, "code", None), str)
            if has_message or cause is None:
                sys.exit(f"its back end ended with: {error}")
            sys.exit(cause)


def _cause_in(log: IO[str]) -> str | None:
    """Return the first line that speaks of an error, or else the last line."""
    sys.stdout.flush()
    sys.stderr.flush()
    log.seek(0)
    lines = [_COLOUR_CODE.sub("", line).strip() for line in log if line.strip()]
    for line in lines:
        if re.search(r"(?i)\berror\b", line):
            return line
    return lines[-1] if lines else None


def _build(request: BuildRequest, channel: TextIO) -> None:
    root = enter_copy(request["source"])
    use_only([os.path.join(root, path) for path in request["backend_path"]], request["installed"])
    # A back end may be a program, as uv_build is.
    programs = [os.path.join(folder, "bin") for folder in request["installed"]]
    os.environ["PATH"] = os.pathsep.join([*programs, os.environ["PATH"]])
    if not os.path.exists("PKG-INFO"):  # the copy has no git history to take a version from
        os.environ |= dict.fromkeys(_VERSION_VARIABLES, "0")

    backend = _import_backend(request["backend"])
    if request["may_ask"] and hasattr(backend, "get_requires_for_build_wheel"):
        needs = backend.get_requires_for_build_wheel()
        if needs:
            channel.write(json.dumps({"needs": needs}))
            return

    folder = tempfile.mkdtemp()
    with open(os.path.join(folder, backend.build_wheel(folder)), "rb") as wheel:
        channel.write(json.dumps({"wheel": base64.b64encode(wheel.read()).decode()}))


def _import_backend(name: str) -> Any:
    module, _, attributes = name.partition(":")
    backend = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    return backend
