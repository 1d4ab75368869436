"""`reproduce`: the commands behind a published figure, run in turn."""

import dataclasses
import json
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from codexlab.io.errors import CodexlabError, require
from codexlab.io.files import StrPath
from codexlab.io.jsonl import Row
from codexlab.io.progress import say
from codexlab.io.secrets import without_secrets


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reproduction:
    """Commands that are run in turn.

    Attributes:
        description: Shown at the start.
        steps: codexlab's commands, in which {out}, {samples} and {mbpp} stand for those flags. No shell reads them.
            In a list, put such an item in double quotes.
        samples: Published samples, which codexlab does not ship.
        mbpp: MBPP's file with all its splits, from google-research's repository.
    """

    description: str = ""
    steps: tuple[str, ...]
    samples: str | None = None
    mbpp: str = "mbpp.jsonl"


def reproducer(run_command: Callable[[list[str]], None]) -> Callable[..., Row]:
    def reproduce(config: Reproduction, out: StrPath, *, dry_run: bool = False) -> Row:
        """Run the commands behind the figures in the docs. Those that are finished are skipped.

        Args:
            config: The commands.
            out: The folder under which they write. Reproductions that share one share their common steps.
            dry_run: Only list the commands.
        """
        steps = _steps(config, Path(out))
        require(
            dry_run or "{mbpp}" not in "".join(config.steps) or Path(config.mbpp).is_file(),
            f"{config.mbpp} is not a file. Get mbpp/mbpp.jsonl from google-research's repository, and pass --mbpp.",
        )
        say(config.description.strip())
        for number, arguments in enumerate([] if dry_run else steps, start=1):
            say(f"\n[{number}/{len(steps)}] codexlab {shlex.join(arguments)}")
            run_command(arguments)
        return {
            "commands": [without_secrets(f"codexlab {shlex.join(arguments)}") for arguments in steps],
            "dry_run": dry_run,
        }

    return reproduce


def _steps(config: Reproduction, out: Path) -> list[list[str]]:
    require(config.samples or "{samples}" not in "".join(config.steps), "This reproduction needs --samples FILE.")
    try:
        commands = [shlex.split(step) for step in config.steps]
    except ValueError as error:
        raise CodexlabError(f"A step is not a valid command line ({error}). Check its quotes.") from None
    values = {"{out}": str(out), "{samples}": config.samples or "", "{mbpp}": config.mbpp}
    return [[_filled(word, values) for word in each] for each in commands]


def _filled(word: str, values: dict[str, str]) -> str:
    if word.startswith("["):  # a list is read as YAML, and a path may hold a quote
        values = {name: json.dumps(value, ensure_ascii=False)[1:-1] for name, value in values.items()}
    return re.sub("|".join(map(re.escape, values)), lambda found: values[found[0]], word)
