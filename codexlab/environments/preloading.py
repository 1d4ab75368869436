"""What a worker imports before it runs jobs inside projects.

Such a job is mostly the time to import its project. A worker cannot load any downloaded code, since it is not confined,
but it can load the parts of the standard library that most projects need, and codexlab's own pytest.
"""

import functools
import importlib.metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from codexlab.environments.locations import METADATA
from codexlab.environments.tools import shared_tool_versions

_COMMON_MODULES = (
    "argparse", "asyncio", "base64", "bdb", "calendar", "configparser", "csv", "dataclasses", "datetime", "decimal",
    "difflib", "doctest", "email.message", "email.parser", "email.utils", "enum", "fnmatch", "fractions", "gettext",
    "glob", "gzip", "hashlib", "html", "http.client", "http.cookiejar", "http.cookies", "importlib.metadata",
    "importlib.resources", "inspect", "ipaddress", "json", "logging", "mimetypes", "pathlib", "pdb", "pickle",
    "pkgutil", "platform", "pprint", "secrets", "shlex", "shutil", "socket", "ssl", "subprocess", "tempfile",
    "textwrap", "tomllib", "traceback", "unittest", "unittest.mock", "urllib.parse", "urllib.request", "uuid",
    "xml.etree.ElementTree", "zipfile", "zoneinfo",
)  # fmt: skip
_LOADED_WITH_PYTEST = {"pytest", "pluggy", "iniconfig", "pygments"}


@functools.lru_cache(maxsize=1024)
def modules_to_preload(installed: tuple[str, ...]) -> tuple[str, ...]:
    """Return the modules for an environment with these folders. pytest is among them unless it has its own version."""
    own_versions = shared_tool_versions()
    for folder in installed:
        is_project = Path(folder).name == METADATA  # it may be one of those packages itself
        for package in importlib.metadata.distributions(path=[folder]):
            name = canonicalize_name(package.name)
            if name in _LOADED_WITH_PYTEST and (is_project or package.version != own_versions[name]):
                return _COMMON_MODULES
    return (*_COMMON_MODULES, "pytest")
