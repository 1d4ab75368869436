"""Packages that a project's code shows it to need. Only well-known ones are named: a guess could be anyone's."""

import re
from pathlib import PurePath

from codexlab.environments.declarations import Declarations
from codexlab.environments.pytest_options import django_options
from codexlab.outputs.manifest import visible_files

_MOST_FILES = 2000
_IMPORT = re.compile(r"^(?:from|import) (\w+)", re.MULTILINE)
_PYTEST_FILES = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_SIGNS_IN_TESTS = {
    "pytest-asyncio": re.compile(r"mark\.asyncio\b|\bpytest_asyncio\b"),
    "pytest-django": re.compile(r"mark\.django_db\b|\bpytest_django\b"),
    "pytest-mock": re.compile(r"\bpytest_mock\b|def \w+\([^)]{0,500}\bmocker\b"),
    "anyio": re.compile(r"mark\.anyio\b"),
    "httpx": re.compile(r"\b(fastapi|starlette)\.testclient\b"),
}
_SIGNS_IN_SETTINGS = {
    "pytest-asyncio": re.compile(r"asyncio[_-]mode"),
    "pytest-django": re.compile(r"(?m)^DJANGO_SETTINGS_MODULE|--ds[= ]"),
}
_NAMED_AS_IMPORTED = (
    *("aiohttp", "arrow", "attrs", "boto3", "cachetools", "click", "cryptography", "django", "fastapi", "flask"),
    *("httpx", "jinja2", "jsonschema", "loguru", "lxml", "marshmallow", "matplotlib", "networkx", "numpy", "openpyxl"),
    *("pandas", "polars", "pyarrow", "pydantic", "pydantic_settings", "pytz", "redis", "requests", "responses", "rich"),
    *("scipy", "sqlalchemy", "starlette", "structlog", "sympy", "tabulate", "tenacity", "tqdm", "typer"),
    "typing_extensions",
)
_DISTRIBUTIONS = {name: name for name in _NAMED_AS_IMPORTED} | {
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "jwt": "pyjwt",
    "PIL": "pillow",
    "rest_framework": "djangorestframework",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


class Usage:
    """What a project's Python files import at their top level, and which of pytest's plugins its tests use."""

    def __init__(self, project: Declarations) -> None:
        self.imported_by_tests: set[str] = set()
        self._imported: set[str] = set()
        self._own_names: set[str] = set()
        settings = "\n".join(map(project.text, _PYTEST_FILES))
        self.plugins = {name for name, sign in _SIGNS_IN_SETTINGS.items() if sign.search(settings)}
        if django_options(project):
            self.plugins.add("pytest-django")

        files = visible_files(
            project.root, {"__pycache__", "site-packages", "node_modules", "build", "docs", "examples"}
        )
        paths = [file.relative_to(project.root) for file in files if file.suffix == ".py"]
        for path in sorted(paths, key=_is_test, reverse=True)[:_MOST_FILES]:
            self._read(path, project.text(str(path)))

    def _read(self, path: PurePath, text: str) -> None:
        self._own_names.update(path.with_suffix("").parts[:1])
        self._imported.update(_IMPORT.findall(text))
        if _is_test(path):
            self.imported_by_tests.update(_IMPORT.findall(text))
            self.plugins |= {name for name, sign in _SIGNS_IN_TESTS.items() if sign.search(text)}

    def well_known_packages(self) -> list[str]:
        return sorted({_DISTRIBUTIONS[name] for name in self._imported - self._own_names if name in _DISTRIBUTIONS})


def _is_test(path: PurePath) -> bool:
    return any(part.startswith(("test", "conftest")) or part.endswith("_test.py") for part in path.parts)
