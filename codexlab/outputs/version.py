"""The versions of codexlab, of its folders' format and of the libraries that a manifest records."""

import importlib.metadata
import platform

VERSION = "0.1.0"

# Raised only together with a migration for every earlier version.
FORMAT_VERSION = 1


def installed_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def library_versions() -> dict[str, str | None]:
    libraries = {name: installed_version(name) for name in ("torch", "transformers", "tokenizers", "accelerate")}
    return {"codexlab": VERSION, "python": platform.python_version(), **libraries}
