"""One end of the boundary: it asks the other process to work on that process's objects, and does the same in return.

The two take turns. While one waits for an answer it serves requests, which is how a callback runs. A message is one of:

    [ASK, operation, target, keywords, printers, *arguments]
    [RESULT, value]
    [ERROR, exception]
"""

import _thread
import contextlib
import copy
import importlib
import io
import json
import operator
import os
import struct
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from .classes import find_loaded
from .mirrors import SPECIAL_METHODS
from .wire import Wire

ASK, RESULT, ERROR = "ask", "result", "error"
COMMAND = "command"  # an operation whose target is the name of a method
Printers = tuple[Callable[[str], object] | None, ...]  # where what is printed goes, for stdout and for stderr
OWN_MODULES = ("solution", "test", "__main__")  # the modules of the sample, the prompt and the tests
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "__call__": operator.call,
    "__getattr__": getattr,
    "__setattr__": setattr,
    "__delattr__": delattr,
    "__dir__": dir,
    "__copy__": copy.copy,
    "__deepcopy__": copy.deepcopy,
}
# Taken now, since the sample may replace them.
_getpid = os.getpid
_exit = os._exit

_MAX_MESSAGE_BYTES = 2**28
_LENGTH = struct.Struct("Q")
_READ_BYTES = 2**16
_MAX_INT_DIGITS = 640  # parsing a decimal takes quadratic time, so long integers are written in hexadecimal
# Without `ensure_ascii`, two lone surrogates stay two characters.
_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_from_json = json.JSONDecoder().decode


class Channel:
    """Carries messages over a socket. Each message is JSON, after its length."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._unread = bytearray()

    def send(self, message: Any) -> None:
        text = _to_json(message).encode(errors="surrogatepass")
        frame = _LENGTH.pack(len(text)) + text
        sent = os.write(self._descriptor, frame)
        while sent < len(frame):
            sent += os.write(self._descriptor, memoryview(frame)[sent:])

    def receive(self) -> Any:
        (length,) = _LENGTH.unpack(self._read_exactly(_LENGTH.size))
        if length > _MAX_MESSAGE_BYTES:
            raise ValueError(f"a message is longer than {_MAX_MESSAGE_BYTES >> 20} MiB")
        text = self._read_exactly(length).decode(errors="surrogatepass")
        usual_limit = sys.get_int_max_str_digits()
        sys.set_int_max_str_digits(_MAX_INT_DIGITS)
        try:
            return _from_json(text)
        finally:
            sys.set_int_max_str_digits(usual_limit)

    def _read_exactly(self, length: int) -> bytearray:
        # Memory grows with the bytes that arrive, and not with the length that was announced.
        while len(self._unread) < length:
            chunk = os.read(self._descriptor, _READ_BYTES)
            if not chunk:
                raise EOFError
            self._unread += chunk
        data = self._unread[:length]
        del self._unread[:length]
        return data


class Peer:
    """The sample's end of the boundary, which trusts the other end. `Guard` extends it into the tests' end."""

    is_tests = False

    def __init__(self, descriptor: int) -> None:
        self._channel = Channel(descriptor)
        self.wire = Wire(self)
        self._turn = _thread.RLock()  # one thread converses at a time
        self._pid = _getpid()
        self._commands: object = None
        self._event_loop: Any = None

    def ask(self, operation: str, target: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """Have the other process perform an operation on `target`. Return the result, or raise the error."""
        with self._turn:
            keyword_pairs = tuple(keywords.items()) or None
            self._send([ASK, operation, target, keyword_pairs, self._printers(), *arguments])
            message = self._receive()
            while message[0] == ASK:  # a callback
                reply = self._serve(*message[1:])
                del message  # or its arguments would count as still in use
                self._send(reply)
                message = self._receive()
        if message[0] == ERROR:
            raise message[1]
        return message[1]

    def serve_forever(self, commands: object) -> NoReturn:
        """Answer requests. The other process gets its first objects by calling the methods of `commands`."""
        self._commands = commands
        self._pid = _getpid()
        message = self._receive()
        while True:
            reply = self._serve(*message[1:])  # other threads may call back meanwhile
            del message
            with self._turn:
                self._send(reply)
                message = self._receive()

    def _send(self, message: list[Any]) -> None:
        if _getpid() != self._pid:  # a forked copy has come back here
            _exit(0)
        try:
            self._channel.send(self.wire.encode(message))
        except BaseException as error:
            self.break_off(error)

    def _receive(self) -> list[Any]:
        try:
            message = self._channel.receive()
            if isinstance(message, str):  # the other side has broken off
                raise ValueError(message)
            return _check_form(self.wire.decode(message))
        except BaseException as error:
            self.break_off(error)

    def _serve(
        self, operation: str, target: Any, keywords: Any, printers: Printers | None, *arguments: Any
    ) -> list[Any]:
        """Perform one request of the other process, and return the reply."""
        try:
            self._require_allowed(operation, target, arguments)
            if not printers or self.is_tests:  # the tests keep their own streams
                return [RESULT, self._perform(operation, target, arguments, dict(keywords or ()))]
            with _printing_to(printers):
                return [RESULT, self._perform(operation, target, arguments, dict(keywords or ()))]
        except BaseException as error:
            # The traceback would keep the arguments in use.
            return [ERROR, error.with_traceback(None)]

    def _perform(self, operation: str, target: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if operation == COMMAND:
            return getattr(self._commands, target)(*arguments)
        if operation == "__await__":
            return self._run_awaitable(target)
        if function := _OPERATIONS.get(operation):
            return function(target, *arguments, **keywords)
        if operation not in SPECIAL_METHODS:
            raise TypeError(f"{operation} does not cross between the processes")
        # As Python does, look a special method up on the class and not on the instance.
        for cls in type(target).__mro__:
            if operation in vars(cls):
                return vars(cls)[operation].__get__(target, type(target))(*arguments)
        raise TypeError(f"'{type(target).__name__}' object has no {operation}")

    def _run_awaitable(self, awaitable: Any) -> Any:
        import asyncio

        async def result() -> Any:
            return await awaitable

        self._event_loop = self._event_loop or asyncio.new_event_loop()
        running_loop = asyncio._get_running_loop()
        if not running_loop:
            return self._event_loop.run_until_complete(result())
        # The loop that is running waits for this very answer, so it is set aside while another gives it.
        with contextlib.ExitStack() as set_aside:
            if task := asyncio.current_task():
                asyncio._leave_task(running_loop, task)
                set_aside.callback(asyncio._enter_task, running_loop, task)
            asyncio._set_running_loop(None)
            set_aside.callback(asyncio._set_running_loop, running_loop)
            with contextlib.closing(asyncio.new_event_loop()) as inner_loop:
                return inner_loop.run_until_complete(result())

    # `Guard`, the tests' end, overrides each of the methods below.

    def break_off(self, error: BaseException) -> NoReturn:
        """End this process. A message was lost, so the two sides no longer agree on anything."""
        with contextlib.suppress(BaseException):
            self._channel.send(f"{type(error).__name__}: {error}"[:200])
        _exit(1)

    def read(self, target: Any, name: str) -> Any:
        return self.ask("__getattr__", target, name)

    def permits(self, operation: str, arguments: tuple[Any, ...]) -> bool:
        return True

    def find_class(self, module: str, qualified_name: str) -> type | None:
        if module in OWN_MODULES:
            return None
        try:
            cls = self.find_named(module, qualified_name)
        except ImportError:
            return None
        return cls if isinstance(cls, type) else None

    def find_named(self, module: str, qualified_name: str) -> Any:
        imported = importlib.import_module(module)
        return find_loaded(module, qualified_name) if qualified_name else imported

    def library_name(self, value: Any) -> tuple[str, str] | None:
        return None

    def check_attributes(self, value: Any) -> None:
        pass

    def _require_allowed(self, operation: str, target: Any, arguments: tuple[Any, ...]) -> None:
        pass

    def _printers(self) -> Printers | None:
        return None


def _check_form(message: list[Any]) -> list[Any]:
    # Types are tested with `type`, since a proxy could answer `isinstance` or `==` for itself.
    tag = message[0] if type(message[0]) is str else None
    if tag == ASK and len(message) >= 5 and type(message[1]) is str:
        return message
    if tag == RESULT and len(message) == 2:
        return message
    if tag == ERROR and len(message) == 2 and issubclass(type(message[1]), BaseException):
        return message
    raise ValueError("a message has no known form")


class _Printed(io.TextIOBase):
    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write

    def write(self, text: str) -> int:
        self._write(text)
        return len(text)


@contextlib.contextmanager
def _printing_to(printers: Printers) -> Iterator[None]:
    """Send what the block prints to the tests, for each stream that they capture."""
    stdout, stderr = sys.stdout, sys.stderr
    write_stdout, write_stderr = printers
    if write_stdout:
        sys.stdout = _Printed(write_stdout)
    if write_stderr:
        sys.stderr = _Printed(write_stderr)
    try:
        yield
    finally:
        sys.stdout, sys.stderr = stdout, stderr
