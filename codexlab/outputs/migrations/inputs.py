"""Recognising an input by the fingerprint that an earlier release stored for it. Stages pass these as `also_valid`."""

from collections.abc import Iterable
from pathlib import Path

from codexlab.io.json_limits import long_integers
from codexlab.io.jsonl import Row
from codexlab.io.secrets import without_url_secrets
from codexlab.outputs.fingerprints import digest
from codexlab.outputs.manifest import read_manifest


def fingerprint_with_null_columns(files: Iterable[tuple[str, bool, Iterable[Row]]]) -> str:
    """Return b139464's fingerprint of imported files. Each is its subset, whether it is a test split, and its rows."""
    fingerprint = ""
    for subset, is_test_split, rows in files:
        fingerprint = digest([fingerprint, subset, is_test_split])
        for row in rows:
            with long_integers():
                fingerprint = digest([fingerprint, repr(row)])
    return fingerprint


def was_sampled_from(folder: Path, url: str) -> bool:
    """Up to 80d1f2b, a served model was known only by its listing, and by the server's URL once a folder was done."""
    manifest = read_manifest(folder) or {}
    stored_url = manifest.get("counts", {}).get("sampling", {}).get("server", url)
    return without_url_secrets(stored_url) == without_url_secrets(url)
