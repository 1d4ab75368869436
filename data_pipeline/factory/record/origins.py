"""The project, version and licence that a function comes from."""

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

from codexlab.data_pipeline.factory.records import UNKNOWN, Origin
from codexlab.environments.declarations import Declarations, dig, text_lines
from codexlab.environments.environment import installed_in
from codexlab.screening.licenses import identify, is_license_file

PYTHON = Origin(f"python {platform.python_version()}", "PSF-2.0")
_LONGEST_LICENSE_NAME = 79
_SPDX_IDS = {"MIT License": "MIT", "ISC License (ISCL)": "ISC", "UNKNOWN": UNKNOWN}


def project_origin(source: Path, built: Path | None, fallback_name: str) -> Origin:
    """Read the metadata of the project's wheel, or else its PKG-INFO, or else its pyproject.toml."""
    project = Declarations(source)
    license_texts = [project.text(name).encode() for name in project.names("*") if is_license_file(name)]
    if wheels := installed_in(built):
        return _from_metadata(wheels[0].metadata, [*license_texts, *_license_texts(wheels[0])])
    if project.holds("PKG-INFO"):
        return _from_metadata(email.message_from_string(project.text("PKG-INFO")), license_texts)

    table = project.pyproject("project")
    stated = text_lines(dig(table, "license", "text") or dig(table, "license"))
    licence = _choose_license(stated, license_texts, text_lines(dig(table, "classifiers")))
    return Origin(_source_name(str(dig(table, "name") or fallback_name), dig(table, "version")), licence)


def library_origins(packages: Iterable[str], path: Sequence[str]) -> dict[str, Origin]:
    """Return the origins of those top-level packages that are standard, or installed on `path`."""
    wanted = set(packages)
    origins = dict.fromkeys(wanted & sys.stdlib_module_names, PYTHON)
    for distribution in importlib.metadata.distributions(path=list(path)):
        installed_files = (distribution.read_text("RECORD") or "").splitlines()
        provided = {re.split(r"[/.]", line)[0] for line in installed_files}
        for package in wanted & provided:
            origins.setdefault(package, _from_metadata(distribution.metadata, _license_texts(distribution)))
    return origins


def _license_texts(distribution: importlib.metadata.Distribution) -> list[bytes]:
    names = []
    for file in distribution.files or []:
        is_in_metadata = file.parts[0].endswith(".dist-info") and len(file.parts) < 4 and ".." not in file.parts
        if is_in_metadata and is_license_file(file.name):
            names.append("/".join(file.parts[1:]))
    try:
        return [(distribution.read_text(name) or "").encode() for name in names]
    except ValueError:
        return []


def _from_metadata(metadata: Any, license_texts: list[bytes]) -> Origin:
    stated = [*metadata.get_all("License-Expression", []), *metadata.get_all("License", [])]
    licence = _choose_license(stated, license_texts, metadata.get_all("Classifier", []))
    return Origin(_source_name(metadata.get("Name") or UNKNOWN, metadata.get("Version")), licence)


def _source_name(name: str, version: object) -> str:
    return f"{canonicalize_name(name)} {version or ''}".strip()


def _choose_license(stated: list[str], texts: list[bytes], classifiers: list[str]) -> str:
    """Return an SPDX expression if one is stated or a licence's text is known, or else the project's own words."""
    for statement in stated:
        try:
            return str(canonicalize_license_expression(statement))
        except InvalidLicenseExpression:
            texts = [*texts, statement.encode()]  # some projects paste the whole text

    classified = [line.rpartition(":: ")[2] for line in classifiers if line.startswith("License ::")]
    identified = identify(texts)
    # Several licence texts are usually those of bundled code, so a classifier says more.
    is_doubtful = identified.startswith("LicenseRef") or (" AND " in identified and classified)
    if identified and not is_doubtful:
        return identified

    for name in [*classified, *stated]:
        if 0 < len(name) <= _LONGEST_LICENSE_NAME:
            return _SPDX_IDS.get(name, name)
    return UNKNOWN
