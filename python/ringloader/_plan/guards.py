"""Guards: the values that a plan relies on.

The planner reads every object through a `Guards`, which remembers what it saw. A plan is valid for
as long as all of that is still so, which is far cheaper to check than planning again.
"""

from collections.abc import Callable, Iterable
from itertools import repeat
from operator import is_
from types import BuiltinFunctionType, FunctionType, MethodType, SimpleNamespace
from typing import Any, TypeVar

from ringloader import _core
from ringloader._compat.fallbacks import NotNative, note_fallback
from ringloader._compat.names import COMPILED_FUNCTIONS

T = TypeVar("T")
MISSING: Any = object()
_ALWAYS_MISSING = repeat(MISSING)


def name_of(thing: Any) -> str:
    """Of a function or class, and otherwise of the thing's class."""
    named = issubclass(type(thing), type | FunctionType | MethodType | BuiltinFunctionType)
    named = named or type(thing).__name__ in COMPILED_FUNCTIONS
    return str((thing if named else type(thing)).__name__)


def same_objects(left: Any, right: Any) -> bool:
    return len(left) == len(right) and all(map(is_, left, right))


class _Lookups:
    """Results of `lookup(owner, key, MISSING)`."""

    def __init__(self, lookup: Callable[[Any, Any, Any], Any]) -> None:
        self._lookup = lookup
        self._seen: set[tuple[int, Any]] = set()
        self.triples: list[Any] = []  # An owner, a key and a value, and so on.

    def read(self, owner: Any, key: Any) -> Any:
        value = self._lookup(owner, key, MISSING)
        if (id(owner), key) not in self._seen:
            self._seen.add((id(owner), key))
            self.triples += owner, key, value
        return value

    def hold(self) -> bool:
        now = map(self._lookup, self.triples[::3], self.triples[1::3], _ALWAYS_MISSING)
        return all(map(is_, now, self.triples[2::3]))


def _item(sequence: list[Any], place: int, default: object) -> object:
    return sequence[place] if -len(sequence) <= place < len(sequence) else default


_IMMUTABLE_TYPE = 1 << 8
_PLAIN_ACCESS = (object.__getattribute__, SimpleNamespace.__getattribute__)


class Guards:
    def __init__(self) -> None:
        self._items = _Lookups(_item)
        self._attributes = _Lookups(getattr)
        self._entries = _Lookups(dict.get)  # Also of the namespaces of classes.
        self._contents: list[Any] = []  # A container and what it held, and so on.
        self._results: list[Any] = []  # Likewise, of functions.
        self._native = (
            self._entries.triples,
            self._attributes.triples,
            self._contents,
            self._results,
        )
        self.proved: set[Any] = set()
        """Whatever a proof wants to remember, so as not to be made twice."""

    def attribute(self, owner: object, name: str) -> Any:
        """Of a module or class. MISSING if there is none."""
        return self._attributes.read(owner, name)

    def entry(self, mapping: dict[Any, Any], key: object) -> Any:
        return self._entries.read(mapping, key)

    def item(self, sequence: list[Any], place: int) -> Any:
        return self._items.read(sequence, place)

    def inherited(self, cls: type, name: str, after: object = None) -> tuple[type | None, Any]:
        """The first base that has `name`, and what it holds. No descriptor is asked."""
        bases = self.attribute(cls, "__mro__")
        if after is not None:
            bases = bases[bases.index(after) + 1 :] if after in bases else ()
        for base in bases:
            if base.__flags__ & _IMMUTABLE_TYPE:
                value = vars(base).get(name, MISSING)
            else:
                value = self._entries.read(_core.namespace_of(base), name)
            if value is not MISSING:
                return base, value
        return None, MISSING

    def type_of(self, instance: object) -> type:
        cls: type = type(instance)
        if self.attribute(cls, "__getattribute__") not in _PLAIN_ACCESS:
            return cls
        if id(self._attributes.read(instance, "__class__")) != id(cls):
            raise NotNative(f"{name_of(instance)} misreports its class")
        return cls

    def own(self, instance: object, name: str) -> Any:
        """What the instance's `__dict__` holds under `name`, or MISSING."""
        cls = self.type_of(instance)
        if self.attribute(cls, "__getattribute__") not in _PLAIN_ACCESS:
            raise NotNative(f"{name_of(instance)} defines __getattribute__")
        if not cls.__dictoffset__:
            return MISSING
        return self.entry(self._attributes.read(instance, "__dict__"), name)

    def field(self, instance: object, name: str) -> Any:
        """`instance.name`, where reading that runs no code."""
        value = self.own(instance, name)
        inherited = self.attribute(type(instance), name)
        if hasattr(type(inherited), "__get__") or (value is MISSING and inherited is MISSING):
            raise NotNative(f"{name_of(instance)}.{name} is not a plain attribute")
        return inherited if value is MISSING else value

    def contents(self, container: Iterable[T]) -> tuple[T, ...]:
        """Of a list, a tuple, or a view of a dict."""
        contents = tuple(container)
        if type(container) is not tuple:
            self._contents += container, contents
        return contents

    def result(self, function: Callable[[], T]) -> T:
        """Of a function without side effects, compared by equality."""
        value = function()
        self._results += function, value
        return value

    def hold(self) -> bool:
        try:
            is_valid = not self._items.triples or self._items.hold()
            return is_valid and _core.guards_hold(*self._native, MISSING)
        except Exception as error:  # What could be read before can no longer be.
            note_fallback(error)
            return False
