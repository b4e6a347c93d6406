"""Walks over all that a dataset's code can reach, without running any of it."""

import contextlib
import functools
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from torch.utils.data import Dataset

from ringloader._compat.fallbacks import tolerating
from .patch_detection import is_library_module
from .program.values import ARRAYS, SCALARS

_MOST_OBJECTS = 3000
_MOST_ITEMS = 32
_LEAVES = frozenset({*SCALARS, *ARRAYS, ModuleType})


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from names_in(constant)


def _slots(value: object) -> Iterator[Any]:
    for base in type(value).__mro__:
        for member in vars(base).values() if "__slots__" in vars(base) else ():
            if type(member) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    yield member.__get__(value)


def _neighbours(value: Any) -> Iterable[object]:
    kind = type(value)
    for container in (list, tuple, dict):
        if issubclass(kind, container):
            items = iter(dict.values(value)) if container is dict else container.__iter__(value)
            first = list(islice(items, _MOST_ITEMS))
            are_datasets = bool(first) and issubclass(type(first[0]), Dataset)
            return [*first, *islice(items, _MOST_OBJECTS)] if are_datasets else first
    if kind is MethodType:
        return value.__self__, value.__func__
    if kind is functools.partial:
        return value.func, value.args, value.keywords
    if kind is FunctionType:
        if is_library_module(str(value.__globals__.get("__name__"))):
            return ()
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [*map(value.__globals__.get, names_in(value.__code__)), *cells, value.__defaults__]
    if issubclass(kind, type):
        own = (base for base in value.__mro__ if not is_library_module(base.__module__))
        return [member for base in own for member in vars(base).values()]
    try:
        attributes = dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return [*_slots(value), kind]
    # torchvision's datasets keep their first transform here, also after it has been replaced.
    if type(attributes.get("transforms")).__name__ == "StandardTransform":
        methods = (vars(base).get("__getitem__") for base in kind.__mro__)
        codes = (method.__code__ for method in methods if type(method) is FunctionType)
        if not any("transforms" in code.co_names for code in codes):
            del attributes["transforms"]
    return [*attributes.values(), *_slots(value), kind]


def reachable(roots: Iterable[object]) -> Iterator[object]:
    """Each object once, outermost first. Long containers count by their first items."""
    waiting = deque(roots)
    seen: dict[int, Any] = {}
    while waiting and len(seen) < _MOST_OBJECTS:
        value = waiting.popleft()
        if type(value) in _LEAVES or id(value) in seen:
            continue
        seen[id(value)] = value
        yield value
        with tolerating(Exception):  # Such as a variable that is not set yet.
            waiting.extend(_neighbours(value))
