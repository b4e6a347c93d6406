"""What the tracer's variables hold, besides nodes and the user's own objects."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PosixPath
from types import BuiltinFunctionType, CodeType, EllipsisType, FunctionType, MethodDescriptorType
from typing import Any, TypeAlias

import numpy as np
import torch

from ringloader._compat.fallbacks import Unproved
from ringloader._plan.program.nodes import Node
from ringloader._plan.program.values import SCALARS

Value: TypeAlias = Any
"""What a variable of the traced code holds: a node, a symbol, or an object of the user's."""

CONTAINERS = (list, tuple, range, dict)
_IMMUTABLE = {*SCALARS, EllipsisType, range, torch.dtype, torch.device, torch.Size}
_LIBRARY_FUNCTIONS = (BuiltinFunctionType, MethodDescriptorType, type(np.transpose), np.ufunc)


class _Built:
    is_copied = False  # Whether the program has taken a copy, which would not see a change.

    def to_change(self) -> object:
        if self.is_copied:
            raise Unproved("changes an object after it has handed it on")
        return self


class BuiltList(list[Value], _Built):
    """One that the function being read has made, unlike one that the dataset holds."""


class BuiltDict(dict[Value, Value], _Built):
    """Likewise."""


@dataclass(frozen=True, eq=False)
class Method:
    """Of a library's type."""

    owner: Value
    name: str


@dataclass(frozen=True, eq=False)
class Bound:
    """A function that was written in the body of `holder`."""

    function: FunctionType
    holder: type
    first: tuple[Value, ...]  # The instance, if it has one.


@dataclass(frozen=True, eq=False)
class Super:
    after: type
    instance: Value


@dataclass(eq=False)
class Iteration:
    items: Iterator[Value]


@dataclass(eq=False)
class Cell:
    """Holds a variable that an inner function uses."""

    value: Value
    of: tuple[FunctionType, str] | None = None
    """If it is a free variable of a real function, which has the value."""


@dataclass(eq=False)
class Inner:
    """A lambda, a comprehension or a function that the function being read has made."""

    code: CodeType
    outermost: FunctionType
    cells: tuple[Cell, ...] = ()


@dataclass(eq=False)
class Zeros:
    """From `torch.zeros`, for the one-hot idiom `torch.zeros(n).scatter_(0, label, value=1)`."""

    tensor: torch.Tensor | None  # None once it has been changed.
    may_change: bool = True


@dataclass(frozen=True, eq=False)
class TablePart:
    """A table, or as much of the way to one of its cells as has been read."""

    table: Value
    is_series: bool
    column: int | None = None
    accessor: str = "[]"
    row: Node | None = None  # With the accessor that it was picked by.
    row_accessor: str = "[]"


SYMBOLS = (BuiltList, BuiltDict, Method, Bound, Super, TablePart, Zeros, Cell, Inner, Iteration)


def is_immutable(value: Value) -> bool:
    kind = type(value)
    if kind is slice:
        return all(map(is_immutable, (value.start, value.stop, value.step)))
    if kind in (tuple, frozenset):
        return all(map(is_immutable, value))
    return kind in _IMMUTABLE or kind.__module__ == "numpy.dtypes"


def is_class(value: object) -> bool:
    return issubclass(type(value), type)


def library_name(function: Value) -> str:
    """Such as "torch.tensor". It comes from the function, not from the name it was found by."""
    if type(function) is FunctionType:
        return f"{function.__globals__.get('__name__')}.{function.__code__.co_name}"
    if is_class(function) and any(function is cls for cls in PosixPath.__mro__[:-1]):
        return f"pathlib.{function.__name__}"
    if is_class(function) or type(function) in _LIBRARY_FUNCTIONS:
        return f"{getattr(function, '__module__', None)}.{function.__name__}"
    return ""
