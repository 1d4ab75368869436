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
        description: A text that is printed before the first step.
        steps: The command lines to run, each without the word codexlab. No shell expands them. {out}, {samples} and
            {mbpp} stand for the values of those flags. In a list, put an item with such a placeholder in double quotes.
        samples: A file of published samples, which codexlab does not ship.
        mbpp: MBPP's file with all its splits, from google-research's repository.
    """

    description: str = ""
    steps: tuple[str, ...]
    samples: str | None = None
    mbpp: str = "mbpp.jsonl"

    def uses(self, placeholder: str) -> bool:
        return any(placeholder in step for step in self.steps)


def make_reproduce(run_command: Callable[[list[str]], None]) -> Callable[..., Row]:
    """Return the `reproduce` command. It is handed `run_command` because the table of commands imports this module."""

    def reproduce(config: Reproduction, out: StrPath, *, dry_run: bool = False) -> Row:
        """Run the commands behind the figures in the docs. Finished commands are skipped.

        Args:
            config: The commands.
            out: The folder under which the commands write. Reproductions in one folder share their common steps.
            dry_run: Only list the commands.
        """
        steps = _parse_steps(config, Path(out))
        if config.uses("{mbpp}") and not dry_run:
            require(
                Path(config.mbpp).is_file(),
                f"{config.mbpp} is not a file. Get mbpp/mbpp.jsonl from google-research's repository, and pass --mbpp.",
            )
        say(config.description.strip())
        if not dry_run:
            for number, arguments in enumerate(steps, start=1):
                say(f"\n[{number}/{len(steps)}] codexlab {shlex.join(arguments)}")
                run_command(arguments)
        commands = [without_secrets(f"codexlab {shlex.join(arguments)}") for arguments in steps]
        return {"commands": commands, "dry_run": dry_run}

    return reproduce


def describe_reproduction(result: Row) -> str:
    commands = "\n".join(result["commands"])
    if result["dry_run"]:
        return commands  # nothing else, so that the list can be saved as a script
    return f"The reproduction is finished. Each command's output is in its --out folder:\n{commands}"


def _parse_steps(config: Reproduction, out: Path) -> list[list[str]]:
    """Return each step's arguments, with the placeholders filled in."""
    require(config.samples or not config.uses("{samples}"), "This reproduction needs --samples FILE.")
    values = {"{out}": str(out), "{samples}": config.samples or "", "{mbpp}": config.mbpp}
    steps = []
    for step in config.steps:
        try:
            words = shlex.split(step)
        except ValueError as error:
            raise CodexlabError(f"A step is not a valid command line ({error}). Check its quotes.") from None
        steps.append([_fill_placeholders(word, values) for word in words])
    return steps


def _fill_placeholders(word: str, values: dict[str, str]) -> str:
    if word.startswith("["):
        # A list is read as YAML, and a path may hold a quote, so the values are escaped.
        values = {name: json.dumps(value, ensure_ascii=False)[1:-1] for name, value in values.items()}
    any_placeholder = "|".join(map(re.escape, values))
    return re.sub(any_placeholder, lambda match: values[match[0]], word)
