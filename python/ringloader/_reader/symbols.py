"""What the reader's variables hold, besides nodes and the user's own objects."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PosixPath
from types import BuiltinFunctionType, CodeType, EllipsisType, FunctionType, MethodDescriptorType
from typing import Any

import numpy as np
import torch

from .._facts import Unproved
from .._program.values import SCALARS

_IMMUTABLE = {*SCALARS, EllipsisType, range, torch.dtype, torch.device, torch.Size}
_LIBRARY_FUNCTIONS = (BuiltinFunctionType, MethodDescriptorType, type(np.transpose), np.ufunc)


class _Built:
    is_copied = False
    """Whether the program has taken a copy, which would not see a change."""

    def to_change(self) -> Any:
        if self.is_copied:
            raise Unproved("changes an object after it has handed it on")
        return self


class BuiltList(list[Any], _Built):
    """One that the function being read has made, unlike one that the dataset holds."""


class BuiltDict(dict[Any, Any], _Built):
    """Likewise."""


@dataclass(frozen=True, eq=False)
class Method:
    """Of a library's type."""

    owner: Any
    name: str


@dataclass(frozen=True, eq=False)
class Bound:
    """A function that was written in the body of `holder`."""

    function: FunctionType
    holder: type
    first: tuple[Any, ...]
    """The instance, if it has one."""


@dataclass(frozen=True, eq=False)
class Super:
    after: type
    instance: Any


@dataclass(frozen=True, eq=False)
class Iteration:
    items: Iterator[Any]


@dataclass(eq=False)
class Cell:
    """Holds a variable that an inner function uses."""

    value: Any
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

    tensor: torch.Tensor | None
    """None once it has been changed."""
    may_change: bool = True


def is_immutable(value: Any) -> bool:
    kind = type(value)
    if kind is slice:
        return all(map(is_immutable, (value.start, value.stop, value.step)))
    if kind in (tuple, frozenset):
        return all(map(is_immutable, value))
    return kind in _IMMUTABLE or kind.__module__ == "numpy.dtypes"


def is_class(value: Any) -> bool:
    return issubclass(type(value), type)


def library_name(function: Any) -> str:
    """Such as "torch.tensor". It comes from the function, not from the name it was found by."""
    if type(function) is FunctionType:
        return f"{function.__globals__.get('__name__')}.{function.__code__.co_name}"
    if is_class(function) and any(function is cls for cls in PosixPath.__mro__[:-1]):
        return f"pathlib.{function.__name__}"
    if is_class(function) or type(function) in _LIBRARY_FUNCTIONS:
        return f"{getattr(function, '__module__', None)}.{function.__name__}"
    return ""
