"""The options of pytest that a project's configuration adds to every run."""

import functools
import re
from pathlib import Path
from typing import Any

from codexlab.environments.declarations import Declarations, dig, shell_commands, text_lines
from codexlab.environments.inside.workspace import inner_manage_scripts

# Without these, some projects' tests cannot be imported or awaited.
ESSENTIAL_OPTIONS = ("--import-mode", "--ds", "--dc", "--asyncio-mode")
_DJANGO_SETTINGS = "DJANGO_SETTINGS_MODULE"
_DEFAULT_SETTINGS = re.compile(rf"""{_DJANGO_SETTINGS}["'](?:,|\] *=)\s*["']([\w.]+)["']""")
_CONFIGURES_DJANGO = re.compile(rf"{_DJANGO_SETTINGS}|settings\.configure\(")


@functools.lru_cache(maxsize=1024)
def essential_options(source: Path) -> list[str]:
    """Return those of a built project's options that decide how its tests run, each joined to its value."""
    options = []
    words = iter(added_options(Declarations(source)))
    for word in words:
        if word in ESSENTIAL_OPTIONS:
            options.append(f"{word}={next(words, '')}")
        elif word.partition("=")[0] in ESSENTIAL_OPTIONS:
            options.append(word)
    return options


def added_options(project: Declarations) -> list[str]:
    """Return `addopts`, after the option that names Django's settings if the project has any."""
    options = dig(pytest_settings(project), "addopts")
    if isinstance(options, list):
        words = list(map(str, options))
    else:
        words = next(shell_commands(" ".join(text_lines(options))), [])
    return [*django_options(project), *words]


def django_options(project: Declarations) -> list[str]:
    """Return the option that gives pytest-django the settings that pytest's own file names, or else manage.py."""
    for key in (_DJANGO_SETTINGS, _DJANGO_SETTINGS.lower()):  # the reader of .ini files lowers their keys
        if module := dig(pytest_settings(project), key):
            return [f"--ds={module}"]
    conftests = map(project.text, project.names("conftest.py", "*/conftest.py", "*/test*/conftest.py"))
    if any(map(_CONFIGURES_DJANGO.search, conftests)):
        return []
    for script in ["manage.py", *inner_manage_scripts(str(project.root.absolute()))]:
        if default := _DEFAULT_SETTINGS.search(project.text(script)):
            return [f"--ds={default[1]}"]
    return []


def pytest_settings(project: Declarations) -> Any:
    """Return the section of the first file that configures pytest, in pytest's own order."""
    sections = [
        *(dig(project.read(name), "pytest") for name in ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")),
        project.pyproject("tool", "pytest", "ini_options") or project.pyproject("tool", "pytest"),
        dig(project.read("tox.ini"), "pytest"),
        dig(project.read("setup.cfg"), "tool:pytest"),
    ]
    return next(filter(None, sections), None)
