"""The options of pytest that a project's configuration adds to every run."""

import functools
from pathlib import Path

from codexlab.environments.declarations import Declarations, dig, shell_commands, text_lines

# Without these, some projects' tests cannot be imported or awaited.
ESSENTIAL_OPTIONS = ("--import-mode", "--ds", "--dc", "--asyncio-mode")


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
    """Return `addopts` from the first file that configures pytest, in pytest's own order."""
    sections = [
        *(dig(project.read(name), "pytest") for name in ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")),
        project.pyproject("tool", "pytest", "ini_options") or project.pyproject("tool", "pytest"),
        dig(project.read("tox.ini"), "pytest"),
        dig(project.read("setup.cfg"), "tool:pytest"),
    ]
    for section in filter(None, sections):
        options = dig(section, "addopts")
        if isinstance(options, list):
            return list(map(str, options))
        return next(shell_commands(" ".join(text_lines(options))), [])
    return []
