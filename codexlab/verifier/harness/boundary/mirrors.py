"""Mirrors: classes that stand for classes of the other process.

An instance of a mirror is either a proxy, which forwards everything, or a copy, which holds its own data (as a subclass
of `list` does) and forwards only the methods that the real class adds.
"""

import abc
import contextlib
import types
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, Protocol

from ....pysource.syntax import is_special


def _dunders(names: str, prefix: str = "") -> frozenset[str]:
    return frozenset(f"__{prefix}{name}__" for name in names.split())


_ARITHMETIC = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"
COMPARISONS = _dunders("eq ne lt le gt ge")
# With these, an object could judge a value that it is handed.
JUDGING = (
    _dunders("contains divmod rdivmod")
    | _dunders(_ARITHMETIC)
    | _dunders(_ARITHMETIC, prefix="r")
    | _dunders(_ARITHMETIC, prefix="i")
)
_OTHER_METHODS = _dunders(
    "call len iter next reversed getitem setitem delitem missing bool hash repr str bytes format int float complex "
    "index abs neg pos invert round floor ceil trunc enter exit aiter anext aenter aexit await fspath"
)
SPECIAL_METHODS = COMPARISONS | JUDGING | _OTHER_METHODS
# The special attributes that either side may read from the other's objects, and those that only the tests may.
SPECIAL_ATTRIBUTES = _dunders("name qualname doc module annotations dict code defaults kwdefaults")
_SAMPLE_ONLY_ATTRIBUTES = _dunders("wrapped slots match_args members")


class Owner(Protocol):
    """The way to the process that has the real objects."""

    def ask(self, operation: str, target: Any, /, *arguments: Any, **keywords: Any) -> Any: ...

    def read(self, target: Any, name: str) -> Any: ...

    def permits(self, operation: str, arguments: tuple[Any, ...]) -> bool: ...


class Mirrored(NamedTuple):
    """What a mirror knows about the class that it stands for.

    Attributes:
        defined: The names that the real class and its unlisted bases define.
        is_copy: Whether an instance holds its own data, as a subclass of `list` does.
        posing_as: The library's class that the mirror stands for, if this process has it. `isinstance` then finds it.
    """

    owner: Owner
    defined: frozenset[str]
    is_copy: bool
    posing_as: type | None


class Mirror(abc.ABCMeta):
    """The metaclass of mirrors. What is done to a mirror itself, such as calling it, goes to the real class."""

    __mirrored__: Mirrored

    def __new__(cls, name: str, *rest: Any) -> Any:
        raise TypeError(f"{name} cannot inherit from a class of the other process")

    def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
        return cls.__mirrored__.owner.ask("__call__", cls, *arguments, **keywords)

    def __getattribute__(cls, name: str) -> Any:
        mirrored = type.__getattribute__(cls, "__mirrored__")
        is_remote = name in mirrored.defined and not is_special(name)
        if is_remote or name in ("__doc__", "__annotations__"):
            return mirrored.owner.read(cls, name)
        return type.__getattribute__(cls, name)

    def __getattr__(cls, name: str) -> Any:
        if is_special(name) and name not in _SAMPLE_ONLY_ATTRIBUTES:
            raise AttributeError(name)
        return cls.__mirrored__.owner.read(cls, name)

    def __setattr__(cls, name: str, value: Any) -> None:
        cls.__mirrored__.owner.ask("__setattr__", cls, name, value)

    def __delattr__(cls, name: str) -> None:
        cls.__mirrored__.owner.ask("__delattr__", cls, name)

    # For enumerations.

    def __iter__(cls) -> Any:
        return cls.__mirrored__.owner.ask("__iter__", cls)

    def __len__(cls) -> Any:
        return cls.__mirrored__.owner.ask("__len__", cls)

    def __getitem__(cls, key: Any) -> Any:
        return cls.__mirrored__.owner.ask("__getitem__", cls, key)

    def __bool__(cls) -> bool:
        return True


def is_mirror(cls: type) -> bool:
    return type(cls) is Mirror


def is_proxy(value: Any) -> bool:
    """Return whether the value lies wholly in the other process."""
    return is_mirror(type(value)) and not type(value).__mirrored__.is_copy


def make_mirror(name: str, module: str, bases: tuple[type, ...], mirrored: Mirrored) -> type:
    namespace = {
        "__module__": module,
        "__mirrored__": mirrored,
        "__getattribute__": _get_attribute,
        "__setattr__": _set_attribute,
        "__delattr__": _forwarded("__delattr__"),
    }
    methods = SPECIAL_METHODS
    if mirrored.is_copy:  # a copy is compared, and hashed, by its data alone
        methods = SPECIAL_METHODS - COMPARISONS - {"__hash__"}
    for method in methods & mirrored.defined:
        namespace[method] = _forwarded(method)
    if not mirrored.is_copy:
        namespace |= {"__copy__": _forwarded("__copy__"), "__deepcopy__": _deep_copy, "__dir__": _forwarded("__dir__")}
    if "__await__" in namespace:
        namespace["__await__"] = _await
    if mirrored.posing_as is types.FunctionType:
        namespace["__get__"] = _bind

    # ABCMeta's constructor would read attributes from the other process, so what it sets up comes from a blank class.
    blank: Any = abc.ABCMeta(name, (), {})
    mirror = type.__new__(Mirror, name, bases, namespace)
    type.__setattr__(mirror, "_abc_impl", blank._abc_impl)
    return mirror


def names_defined_by(classes: Iterable[type]) -> list[str]:
    """Return the names that a mirror must forward. `classes` are in the order of method resolution."""
    members: dict[str, Any] = {}
    for cls in reversed(list(classes)):
        members.update(vars(cls))
    # A special method that is set to None, as `__hash__` may be, is one that the class does not have.
    special = [name for name in SPECIAL_METHODS & members.keys() if members[name] is not None]
    ordinary = [name for name in members if not is_special(name) and name != "_abc_impl"]
    return special + ordinary


# The functions below become the methods of a mirror.


def _get_attribute(self: Any, name: str) -> Any:
    cls = type(self)
    mirrored: Mirrored = cls.__mirrored__
    if name == "__class__":
        return mirrored.posing_as or cls
    if is_special(name):
        if name in SPECIAL_ATTRIBUTES or name in _SAMPLE_ONLY_ATTRIBUTES:
            return mirrored.owner.read(self, name)
        return object.__getattribute__(self, name)
    # What this process's own classes define is used, unless the other's may answer in their place.
    may_be_replaced = name in mirrored.defined or not mirrored.is_copy
    if not (may_be_replaced and mirrored.owner.permits(f".{name}", ())):
        with contextlib.suppress(AttributeError):
            return object.__getattribute__(self, name)
    return mirrored.owner.read(self, name)


def _set_attribute(self: Any, name: str, value: Any) -> None:
    mirrored: Mirrored = type(self).__mirrored__
    if mirrored.is_copy and is_special(name):  # such as an exception's traceback
        object.__setattr__(self, name, value)
    else:
        mirrored.owner.ask("__setattr__", self, name, value)


def _forwarded(method: str) -> Callable[..., Any]:
    def forward(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        owner = type(self).__mirrored__.owner
        if owner.permits(method, arguments):
            return owner.ask(method, self, *arguments, **keywords)
        return _answer_locally(self, method, arguments)

    return forward


def _answer_locally(self: Any, method: str, arguments: tuple[Any, ...]) -> Any:
    """Answer a special method as if the other process's class did not have it."""
    for base in type(self).__mro__:
        if not is_mirror(base) and method in vars(base):
            return vars(base)[method](self, *arguments)
    if method == "__contains__":  # the items are fetched, and compared here
        return arguments[0] in iter(self)
    return NotImplemented


def _deep_copy(self: Any, memo: object) -> Any:
    return type(self).__mirrored__.owner.ask("__deepcopy__", self)


def _await(self: Any) -> Generator[None, None, Any]:
    yield from ()  # `__await__` must be a generator, though this one never suspends
    return type(self).__mirrored__.owner.ask("__await__", self)


def _bind(self: Any, instance: Any, owner: type | None = None) -> Any:
    """Let the proxy of a function become a method, as a real function does."""
    return self if instance is None else types.MethodType(self, instance)
