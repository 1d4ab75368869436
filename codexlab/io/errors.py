"""Errors that are shown as one message, without a traceback."""

import difflib
import errno
import reprlib
import sys
from collections.abc import Callable, Iterable

from codexlab.io.secrets import without_secrets


class CodexlabError(Exception):
    """Something the user can put right. The message names the cause and the way out, and never a secret."""

    def __init__(self, *args: object) -> None:
        super().__init__(*map(_hide_secrets, args))


def _hide_secrets(argument: object) -> object:
    return without_secrets(argument) if isinstance(argument, str) else argument


class DiskFullError(CodexlabError, OSError):
    """The disk is full. This is also an OSError, for programs that catch those."""

    errno = errno.ENOSPC


class SandboxError(CodexlabError):
    """The sandbox could not start or broke down, so there is no verdict to give."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise CodexlabError(message)


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return the closing sentence for a message about an unknown name."""
    known = sorted(choices)
    if close := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(known)}."


def is_disk_full(error: BaseException) -> bool:
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return True
    if isinstance(error, CodexlabError):  # its message may only quote the error of a program in the sandbox
        return False
    return tells_of_full_disk(str(error))  # safetensors and tokenizers set no errno


def tells_of_full_disk(text: str) -> bool:
    return any(words in text for words in ("No space left on device", "Disk quota exceeded", "File too large"))


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message, without secrets, or its class's name if it has no message."""
    lines = without_secrets(str(error)).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def brief(value: object) -> str:
    """Return a short repr for a message, however large or deep the value is."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 80
    try:
        return shortener.repr(value)
    except ValueError:
        return "a number of thousands of digits"


def printable(text: str) -> str:
    """Remove control characters, which text from outside must not send to the terminal."""
    return "".join(filter(str.isprintable, text))


def exit_status(action: Callable[[], object]) -> int:
    """Run a command and return its exit status. A mistake, a full disk or Ctrl-C prints one line and no traceback."""
    try:
        action()
    except CodexlabError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"error: {first_line(error)}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:  # as where only the verifier is installed
        print(f"error: this needs {error.name}, which is not installed. `pip install .` installs all.", file=sys.stderr)
        return 2
    except RecursionError:
        print("error: an input is nested too deeply to be read.", file=sys.stderr)
        return 2
    except MemoryError:
        print("error: there is not enough memory. Lower the sizes, or the number of workers.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted. The same command continues from what was saved.", file=sys.stderr)
        return 130
    return 0
