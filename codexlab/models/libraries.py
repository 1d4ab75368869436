"""Imports the libraries for adapters, which would otherwise download code as they start."""

import functools
import importlib
import importlib.util
import logging
import sys
from typing import Any


def import_peft() -> Any:
    if importlib.util.find_spec("bitsandbytes"):  # peft would import it
        import_bitsandbytes()
    return importlib.import_module("peft")


@functools.cache
def import_bitsandbytes() -> Any:
    """On some CPUs it fetches a compiled kernel from the Hub through the package `kernels`, so that is hidden."""
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)  # it would warn of that
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels
