"""The function under test as the tests get it: each call is noted, and can rig neither its result nor the tests."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from .honesty import Honesty, RiggedResult

# What tests compare with. None stands for the whole module.
_TRUSTED = {
    "builtins": None,
    "math": None,
    "cmath": None,
    "pytest": ("approx", "raises"),
    "numpy": ("allclose", "array_equal", "isclose", "shape"),
}
_ENDS_A_TEST = ("SkipTest", "Skipped", "XFailed", "Exit")


class Call:
    """The latest one."""

    is_made = False
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any = None
    error: BaseException | None = None


class Unpatched:
    """What the tests rely on, as it is now."""

    def __init__(self, is_suite: bool) -> None:
        modules = {name: sys.modules[name] for name in _TRUSTED if name in sys.modules}
        self._saved: list[tuple[dict[str, Any], dict[str, Any]]] = [(sys.modules, modules)]
        for name, module in modules.items():
            namespace = vars(module)
            keys = _TRUSTED[name]
            self._saved.append((namespace, {key: namespace[key] for key in keys} if keys else namespace.copy()))
        self._case = sys.modules["unittest"].TestCase if is_suite and "unittest" in sys.modules else None
        self._methods = vars(self._case).copy() if self._case else {}

    def restore(self) -> None:
        sys.settrace(None)
        sys.setprofile(None)
        for namespace, saved in self._saved:
            namespace.update(saved)
        if self._case and vars(self._case) != self._methods:
            for name in filter(lambda name: not name.startswith("__"), self._methods):
                setattr(self._case, name, self._methods[name])


def watched(function: Any, call: Call, honesty: Honesty, unpatched: Unpatched | None) -> Any:
    """Without `unpatched`, the tests may patch too, so what holds before each call is what is restored."""

    @functools.wraps(function)
    def candidate(*arguments: Any, **keywords: Any) -> Any:
        before = unpatched or Unpatched(is_suite=True)
        error = None
        try:
            result = function(*arguments, **keywords)
        except BaseException as raised:
            error = raised
            if type(error).__name__ in _ENDS_A_TEST:
                raise RiggedResult("the function tried to skip its test") from None
            raise
        finally:
            before.restore()
            # Afterwards, so that in a recursion the outermost call stands.
            call.is_made = True
            call.arguments = arguments
            call.keywords = keywords
            call.error = error
        call.result = result
        return honesty.checked(result)

    return candidate


def with_method(owner: type, name: str, watch: Callable[[Any], Any]) -> type:
    """The tests get the class itself, and the method that was written is what is watched."""
    member = vars(owner)[name]
    if isinstance(member, staticmethod | classmethod):
        member = type(member)(watch(member.__func__))
    elif isinstance(member, property):
        member = member.getter(watch(member.fget))
    else:
        original = member

        def method(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
            return original.__get__(self, type(self))(*arguments, **keywords)

        is_getter = not callable(original)
        member = property(watch(lambda self: original.__get__(self, type(self)))) if is_getter else watch(method)
    setattr(owner, name, member)
    return owner
