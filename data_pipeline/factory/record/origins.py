"""The project, version and licence that a traced function comes from."""

import email
import importlib.metadata
import platform
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression
from packaging.utils import canonicalize_name

from codexlab.environments.declarations import Declarations, dig, lines
from codexlab.screening.licenses import identify, is_license_file

UNKNOWN = "unknown"
Origin = tuple[str, str]  # "NAME VERSION" and the licence
PYTHON = f"python {platform.python_version()}", "PSF-2.0"


def project_origin(source: Path, built: Path | None, name: str) -> Origin:
    project = Declarations(source)
    texts = [project.text(each).encode() for each in project.names("*") if is_license_file(each)]
    for distribution in importlib.metadata.distributions(path=[str(built)] if built else []):
        return _origin(distribution.metadata, [*texts, *_license_texts(distribution)])
    if project.holds("PKG-INFO"):
        return _origin(email.message_from_string(project.text("PKG-INFO")), texts)
    stated = project.pyproject("project")
    licence = lines(dig(stated, "license", "text") or dig(stated, "license"))
    title = f"{canonicalize_name(str(dig(stated, 'name') or name))} {dig(stated, 'version') or ''}"
    return title.strip(), _license(licence, texts, lines(dig(stated, "classifiers")))


def library_origins(modules: Iterable[str], path: Sequence[str]) -> dict[str, Origin]:
    """By top-level module, for those that are standard or installed on `path`."""
    wanted = set(modules)
    origins = dict.fromkeys(wanted & sys.stdlib_module_names, PYTHON)
    for distribution in importlib.metadata.distributions(path=list(path)):
        listed = (distribution.read_text("RECORD") or "").splitlines()
        for module in wanted & {re.split(r"[/.]", line)[0] for line in listed}:
            origins.setdefault(module, _origin(distribution.metadata, _license_texts(distribution)))
    return origins


def _license_texts(distribution: importlib.metadata.Distribution) -> list[bytes]:
    files = (file for file in distribution.files or [] if file.parts[0].endswith(".dist-info") and len(file.parts) < 4)
    names = ("/".join(file.parts[1:]) for file in files if is_license_file(file.name) and ".." not in file.parts)
    try:
        return [(distribution.read_text(name) or "").encode() for name in names]
    except ValueError:
        return []


def _origin(metadata: Any, texts: list[bytes]) -> Origin:
    stated = [*metadata.get_all("License-Expression", []), *metadata.get_all("License", [])]
    title = f"{canonicalize_name(metadata.get('Name') or UNKNOWN)} {metadata.get('Version') or ''}"
    return title.strip(), _license(stated, texts, metadata.get_all("Classifier", []))


def _license(stated: list[str], texts: list[bytes], classifiers: list[str]) -> str:
    """An SPDX expression if one is stated or the text is known; else the project's own words."""
    for words in stated:
        try:
            return str(canonicalize_license_expression(words))
        except InvalidLicenseExpression:
            texts = [*texts, words.encode()]  # some projects paste the whole text
    named = [each.rpartition(":: ")[2] for each in classifiers if each.startswith("License ::")]
    # Several licence texts are usually those of bundled code.
    if (found := identify(texts)) and not found.startswith("LicenseRef") and not (" AND " in found and named):
        return found
    words = next((each for each in [*named, *stated] if 0 < len(each) < 80), UNKNOWN)
    return {"MIT License": "MIT", "ISC License (ISCL)": "ISC", "UNKNOWN": UNKNOWN}.get(words, words)
