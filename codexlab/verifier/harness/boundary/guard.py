"""The tests' end of the boundary. It decides what the sample's objects are asked, and what the sample may ask."""

import enum
import sys
import types
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, NoReturn

from ....pysource.syntax import is_special
from .classes import find_loaded
from .kinds import attributes_of, listed_name
from .mirrors import COMPARISONS, JUDGING, SPECIAL_ATTRIBUTES, is_mirror, is_proxy
from .peer import OWN_MODULES, Peer, Printers

_MAY_BE_EMPTY = "an empty result"  # an entry of `Guard.used`
_ARRAYS = ("numpy.ndarray", "numpy.matrix")
_FRAMEWORKS = ("unittest", "pytest", "_pytest", "pluggy", "mock")
_COPIED_WHOLE = ("builtins.set", "builtins.bytearray", "collections.deque", "numpy.ndarray")
_FUNCTION_TYPES = (types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType)


class Call(NamedTuple):
    """One call of the sample's code. A vacuous result is empty, while the reference gives only numbers or items."""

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
        descriptor: The socket's descriptor.
        on_break: Ends the process, with the error that made the conversation impossible.
        mentioned: The names and attributes that the tests or the prompt use.
        is_permitted: Returns whether `used` had an entry in the reference's run.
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
        self._original_streams = sys.stdout, sys.stderr
        self._depth = 0  # how many requests are waiting for an answer; above 1 inside a callback
        self.used: set[str] = set()  # special methods by their names, and attributes after a dot
        self.requests = 0
        self.last_call: Call | None = None

    def ask(self, operation: str, target: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if self._copies_arguments and operation == "__call__":
            arguments, keywords = _copy_containers((arguments, keywords))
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
                # A StopIteration would end a `map` over the tests' cases, as if all of them had passed.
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
        """Return whether the result is empty, though no result of the reference's is.

        `all`, `zip`, `numpy.allclose` and `pytest.approx` find nothing wrong with an empty result.
        """
        if type(result) in (int, float):
            return False
        size = _size_of(result)
        if size:
            return False
        # If the reference gives an empty result, or one such as False, None or an object, samples may give empty ones.
        self.used.add(_MAY_BE_EMPTY)
        return size == 0 and not self._is_permitted(_MAY_BE_EMPTY)

    def break_off(self, error: BaseException) -> NoReturn:
        self._on_break(error)

    def _printers(self) -> Printers | None:
        """Tests that have replaced a stream want to see what the sample prints."""
        stdout, stderr = self._original_streams
        if sys.stdout is stdout and sys.stderr is stderr:
            return None
        return _writer_if_replaced(sys.stdout, stdout), _writer_if_replaced(sys.stderr, stderr)

    # What the sample's objects are asked.

    def permits(self, operation: str, arguments: tuple[Any, ...]) -> bool:
        """Return whether an object of the sample's may answer this special method, or this `.attribute`, itself."""
        # The sample's objects may be compared and combined with each other. They are never compared with the tests'.
        if operation in COMPARISONS:
            return is_proxy(arguments[0])
        if operation in JUDGING and is_proxy(arguments[0]):
            return True
        if operation not in JUDGING and not operation.startswith("."):
            return True
        # Anything else could judge a value of the tests', so the reference's objects must have been asked the same.
        is_permitted = self._is_permitted(operation)
        if is_permitted:
            self.used.add(operation)
        return is_permitted

    def read(self, target: Any, name: str) -> Any:
        value = super().read(target, name)
        self._require_harmless(name, value)
        return value

    def check_attributes(self, value: Any) -> None:
        """Refuse a value that has arrived with an attribute that would stand in for a method which the tests call."""
        for name, item in attributes_of(value).items():
            is_from_the_sample = is_mirror(type(item)) or isinstance(item, type) or not callable(item)
            if name in self._mentioned and is_from_the_sample:
                self._require_harmless(name, item)

    def _require_harmless(self, name: str, value: Any) -> None:
        """Raise if the attribute would act as a method that is not permitted.

        Data may have any name, except a name that the prompt's classes use for a method.
        """
        is_method = name in self.wire.classes.twin_method_names
        if (is_method or callable(value)) and not self.permits(f".{name}", ()):
            raise AttributeError(f"the sample's object has a '{name}' of its own, where the reference's has none")

    # What a message may hold.

    def find_class(self, module: str, qualified_name: str) -> type | None:
        """Look only in modules that are loaded: nothing is imported at the sample's word."""
        if module in OWN_MODULES:
            return None
        cls: type = find_loaded(module, qualified_name)
        if not issubclass(type(cls), type) or is_mirror(cls):
            return None
        if _belongs_to_framework(cls):  # a test framework's own exceptions would skip a test, or end them all
            return None
        return cls

    def find_named(self, module: str, qualified_name: str) -> Any:
        raise ValueError("the sample cannot name a function for the tests to take")

    def library_name(self, value: Any) -> tuple[str, str] | None:
        """Return the module and name of a library's module, function or enum member. The sample uses its own copy."""
        if isinstance(value, types.ModuleType):
            return value.__name__, ""
        if isinstance(value, enum.Enum):
            module = type(value).__module__
            name = f"{type(value).__qualname__}.{value.name}"
        elif isinstance(value, _FUNCTION_TYPES):
            module = getattr(value, "__module__", None) or "builtins"
            name = value.__qualname__
        else:
            return None
        if module not in OWN_MODULES and find_loaded(module, name) is value:
            return module, name
        return None

    # What the sample may ask of the tests' objects: what it was given them for, and no way from there to the rest.

    def _require_allowed(self, operation: str, target: Any, arguments: tuple[Any, ...]) -> None:
        # The target must be an object that the tests have lent, or a class of the tests' or the prompt's own.
        is_class = issubclass(type(target), type)
        cls = target if is_class else type(target)
        is_own_class = cls.__module__ in OWN_MODULES
        was_given = is_own_class if is_class else self.wire.is_lent(target)
        if not was_given:
            raise TypeError("the tests have not given the sample this object")
        if operation not in ("__getattr__", "__setattr__", "__delattr__"):
            return

        name = arguments[0]
        if type(name) is not str:
            raise TypeError("an attribute's name must be a text")
        is_dunder = is_special(name)
        if operation != "__getattr__":
            # The sample may change an instance's data, but no class and no method.
            is_allowed = not (is_class or is_dunder or callable(getattr(cls, name, None)))
        elif name == "__dict__":
            is_allowed = cls is types.FunctionType or is_own_class
        elif is_dunder:
            is_allowed = name in SPECIAL_ATTRIBUTES
        else:
            # A format's fields can walk to any object.
            is_allowed = not (isinstance(target, str) and name.startswith("format"))

        # A library's private attributes are closed, but for a named tuple's. So are a framework's, such as a mock's.
        is_private = name.startswith("_") and not is_dunder and not is_own_class and not isinstance(target, tuple)
        is_of_framework = any(name in vars(base) for base in cls.__mro__ if base.__module__.startswith(_FRAMEWORKS))
        if not is_allowed or is_private or (is_of_framework and not is_dunder):
            raise AttributeError(f"'{cls.__name__}' object has no attribute '{name}' that the sample may use")


def _size_of(value: Any) -> int | None:
    """Return the size of a list, a tuple or an array, and None for any other value. No method of the sample's runs."""
    cls = type(value)
    if issubclass(cls, list):
        return list.__len__(value)
    if issubclass(cls, tuple):
        return tuple.__len__(value)
    if cls.__module__ == "numpy" and listed_name(cls) in _ARRAYS:
        return int(value.size)
    return None


def _copy_containers(value: Any) -> Any:
    """Copy containers and arrays, at any depth. The other objects in them stay themselves."""
    cls = type(value)
    if cls in (list, tuple):
        return cls(map(_copy_containers, value))
    if cls is dict:
        return {key: _copy_containers(item) for key, item in value.items()}
    if listed_name(cls) in _COPIED_WHOLE:
        return value.copy()
    return value


def _belongs_to_framework(cls: type) -> bool:
    # pytest labels its outcomes as built-in, so they are told by their base's name.
    return any(base.__module__.startswith(_FRAMEWORKS) or base.__name__ == "OutcomeException" for base in cls.__mro__)


def _writer_if_replaced(stream: Any, original: Any) -> Callable[[str], object] | None:
    if stream is original:
        return None
    return lambda text: stream.write(str.__str__(text))  # as a plain `str`, with no method of the sample's
