"""The tests' end of the boundary. It decides what the sample's objects are asked, and what the sample may ask."""

import enum
import sys
import types
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, NoReturn

from .classes import loaded
from .kinds import attributes_of, is_special, listed_name
from .mirrors import COMPARISONS, JUDGING, SPECIAL_ATTRIBUTES, is_mirror, is_proxy
from .peer import OWN_MODULES, Peer, Printers

_MAY_BE_EMPTY = "an empty result"
_ARRAYS = ("numpy.ndarray", "numpy.matrix")
_FRAMEWORKS = ("unittest", "pytest", "_pytest", "pluggy", "mock")
_COPIED_WHOLE = ("builtins.set", "builtins.bytearray", "collections.deque", "numpy.ndarray")
_NAMED_BY_LIBRARIES = (types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType)


class Call(NamedTuple):
    """A vacuous result is empty, where each of the reference's is a number or has items."""

    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any = None
    error: BaseException | None = None
    is_vacuous: bool = False


class Guard(Peer):
    """A proxy may judge the tests' values only in the ways that the reference's proxies did.

    So where the reference returns a text, no object can answer `result.startswith(...)` or `expected in result` for
    itself, while a problem that asks for a trie still gets its `in`.

    Args:
        descriptor: Of the socket.
        on_break: Ends the process, with the error that made the conversation impossible.
        mentioned: The names and attributes that the tests or the prompt use.
        is_permitted: Whether the reference's `used` has this entry.
        copies_arguments: Give each call its own copy of the lists and dictionaries that it is given.
    """

    is_tests = True

    def __init__(
        self,
        descriptor: int,
        on_break: Callable[[BaseException], NoReturn],
        mentioned: Collection[str] = (),
        is_permitted: Callable[[str], bool] = lambda operation: True,
        copies_arguments: bool = False,
    ) -> None:
        super().__init__(descriptor)
        self._on_break = on_break
        self._mentioned = mentioned
        self._is_permitted = is_permitted
        self._copies_arguments = copies_arguments
        self._streams = sys.stdout, sys.stderr
        self._depth = 0
        self.used: set[str] = set()  # special methods by their names, and attributes after a dot
        self.requests = 0
        self.last_call: Call | None = None

    def ask(self, operation: str, target: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if self._copies_arguments and operation == "__call__":
            arguments, keywords = _copy_of((arguments, keywords))
        with self._turn:
            if not self._depth:
                self.wire.forget_large_values()
            self._depth += 1
            self.requests += 1
            try:
                result = super().ask(operation, target, *arguments, **keywords)
            except BaseException as error:
                if operation == "__call__":
                    self.last_call = Call(arguments, keywords, error=error)
                # It would end a `map` over the tests' cases, as if all of them had passed.
                is_expected = operation == "__next__" or "StopIteration" in self._mentioned
                if isinstance(error, StopIteration) and not is_expected:
                    raise RuntimeError("the sample raised StopIteration") from error
                raise
            finally:
                self._depth -= 1
        if operation == "__call__":
            self.last_call = Call(arguments, keywords, result, is_vacuous=self._is_vacuous(result))
        return result

    def _is_vacuous(self, result: Any) -> bool:
        """`all`, `zip`, `numpy.allclose` and `pytest.approx` find nothing wrong with an empty result."""
        if type(result) in (int, float):
            return False
        size = _size_of(result)
        if size:
            return False
        self.used.add(_MAY_BE_EMPTY)  # as any other result of the reference's may: False, None or an object
        return size == 0 and not self._is_permitted(_MAY_BE_EMPTY)

    def break_off(self, error: BaseException) -> NoReturn:
        self._on_break(error)

    def _printers(self) -> Printers | None:
        """Tests that have replaced a stream want to see what the sample prints."""
        if sys.stdout is self._streams[0] and sys.stderr is self._streams[1]:
            return None
        streams = zip((sys.stdout, sys.stderr), self._streams, strict=True)
        return tuple(None if stream is usual else _writer(stream) for stream, usual in streams)

    # What the sample's objects are asked.

    def permits(self, operation: str, arguments: tuple[Any, ...]) -> bool:
        if operation in COMPARISONS:
            return is_proxy(arguments[0])
        if operation in JUDGING and is_proxy(arguments[0]):
            return True
        if operation not in JUDGING and not operation.startswith("."):
            return True
        if is_permitted := self._is_permitted(operation):
            self.used.add(operation)
        return is_permitted

    def read(self, target: Any, name: str) -> Any:
        value = super().read(target, name)
        self._require_harmless(name, value)
        return value

    def check_attributes(self, value: Any) -> None:
        for name, item in attributes_of(value).items():
            is_from_the_sample = is_mirror(type(item)) or isinstance(item, type) or not callable(item)
            if name in self._mentioned and is_from_the_sample:
                self._require_harmless(name, item)

    def _require_harmless(self, name: str, value: Any) -> None:
        """Data may have any name, but one that the prompt's classes use for a method of theirs."""
        is_method = name in self.wire.classes.twins_methods
        if (is_method or callable(value)) and not self.permits(f".{name}", ()):
            raise AttributeError(f"the sample's object has a '{name}' of its own, where the reference's has none")

    # What a message may hold.

    def find_class(self, module: str, qualified_name: str) -> type | None:
        """Nothing is imported at the sample's word. A framework's own exceptions would skip a test, or end them all."""
        found: Any = None if module in OWN_MODULES else loaded(module, qualified_name)
        is_class = issubclass(type(found), type) and not is_mirror(found)
        return found if is_class and not _is_of_a_framework(found) else None

    def find_named(self, module: str, qualified_name: str) -> Any:
        raise ValueError("the sample cannot name a function for the tests to take")

    def library_name(self, value: Any) -> tuple[str, str] | None:
        if isinstance(value, types.ModuleType):
            return value.__name__, ""
        if isinstance(value, enum.Enum):
            module, name = type(value).__module__, f"{type(value).__qualname__}.{value.name}"
        elif isinstance(value, _NAMED_BY_LIBRARIES):
            module, name = getattr(value, "__module__", None) or "builtins", value.__qualname__
        else:
            return None
        return (module, name) if module not in OWN_MODULES and loaded(module, name) is value else None

    # What the sample may ask of the tests' objects: what it was given them for, and no way from there to the rest.

    def _require_allowed(self, operation: str, target: Any, arguments: tuple[Any, ...]) -> None:
        is_class = issubclass(type(target), type)
        cls = target if is_class else type(target)
        is_own = cls.__module__ in OWN_MODULES
        if not (is_own if is_class else self.wire.is_lent(target)):
            raise TypeError("the tests have not given the sample this object")
        if operation not in ("__getattr__", "__setattr__", "__delattr__"):
            return
        name = arguments[0]
        if type(name) is not str:
            raise TypeError("an attribute's name must be a text")
        if operation != "__getattr__":
            is_allowed = not (is_class or is_special(name) or callable(getattr(cls, name, None)))
        elif is_special(name):
            is_allowed = name in SPECIAL_ATTRIBUTES and (name != "__dict__" or cls is types.FunctionType or is_own)
        else:
            # A format's fields can walk to any object.
            is_allowed = not (isinstance(target, str) and name.startswith("format"))
        is_private = name.startswith("_") and not is_special(name) and not is_own and not isinstance(target, tuple)
        is_machinery = any(name in vars(base) for base in cls.__mro__ if base.__module__.startswith(_FRAMEWORKS))
        if not is_allowed or is_private or (is_machinery and not is_special(name)):
            raise AttributeError(f"'{cls.__name__}' object has no attribute '{name}' that the sample may use")


def _size_of(value: Any) -> int | None:
    """Of a list, a tuple or an array."""
    cls = type(value)
    sequence: Any
    for sequence in (list, tuple):
        if issubclass(cls, sequence):
            return int(sequence.__len__(value))
    return int(value.size) if cls.__module__ == "numpy" and listed_name(cls) in _ARRAYS else None


def _copy_of(value: Any) -> Any:
    """Of containers and arrays. The objects in them stay themselves."""
    cls = type(value)
    if cls in (list, tuple):
        return cls(map(_copy_of, value))
    if cls is dict:
        return {key: _copy_of(item) for key, item in value.items()}
    return value.copy() if listed_name(cls) in _COPIED_WHOLE else value


def _is_of_a_framework(cls: type) -> bool:
    # pytest labels its outcomes as built-in, so they are told by their base's name.
    return any(base.__module__.startswith(_FRAMEWORKS) or base.__name__ == "OutcomeException" for base in cls.__mro__)


def _writer(stream: Any) -> Callable[[str], object]:
    return lambda text: stream.write(str.__str__(text))
