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
        super().__init__(*(without_secrets(each) if isinstance(each, str) else each for each in args))


class DiskFullError(CodexlabError, OSError):
    """Still an OSError, for programs that catch that."""

    errno = errno.ENOSPC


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
    """safetensors and tokenizers say so only in words. Our own errors may quote a sandboxed program's."""
    has_number = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return has_number or (not isinstance(error, CodexlabError) and tells_of_full_disk(str(error)))


def tells_of_full_disk(text: str) -> bool:
    return any(words in text for words in ("No space left on device", "Disk quota exceeded", "File too large"))


def first_line(error: BaseException) -> str:
    return (without_secrets(str(error)).strip().splitlines() or [type(error).__name__])[0]


def brief(value: object) -> str:
    """A value for a message, however large or deep it is."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 80
    try:
        return shortener.repr(value)
    except ValueError:
        return "a number of thousands of digits"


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
