"""Errors that are shown as one message, without a traceback."""

import difflib
import errno
import sys
from collections.abc import Callable, Iterable


class CodexlabError(Exception):
    """Something the user can put right. The message names the cause and the way out."""


class SandboxError(CodexlabError):
    """The sandbox could not start or broke down, so there is no verdict to give."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise CodexlabError(message)


def suggest(word: str, choices: Iterable[str]) -> str:
    """The closing sentence for a message about an unknown name."""
    known = sorted(choices)
    close = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(known)}."


def is_disk_full(error: BaseException) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def printable(text: str) -> str:
    """Others' words must not send control characters to the terminal."""
    return "".join(filter(str.isprintable, text))


def exit_status(action: Callable[[], object]) -> int:
    """Run a command; a mistake, a full disk or Ctrl-C ends it with one line instead of a traceback."""
    try:
        action()
    except CodexlabError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted. The same command continues from what was saved.", file=sys.stderr)
        return 130
    return 0
