"""Looks up private names without failing, and checks at first use that they work as we expect."""

import functools
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar

import torch

from .fallbacks import NotNative, note_fallback

T = TypeVar("T")


class _Absent:
    def __init__(self, *arguments: object, **keywords: object) -> None:
        raise NotNative(f"{type(self).__name__} is missing from the installed release")


def private(path: str) -> Any:
    """`path` is "module:name". If that is missing, a class that raises NotNative when called."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return type(path.replace(":", "."), (_Absent,), {})


def expect(holds: object, what: str) -> None:
    if not holds:
        raise NotNative(f"unexpected {what}")


def expect_use(function: Callable[..., object], names: str) -> None:
    """The library's own code still goes by these names, so they have not been given up."""
    for name in set(names.split()) - set(inspect.unwrap(function).__code__.co_names):
        raise NotNative(f"{function.__qualname__} does not use {name}")


class Feature(Generic[T]):
    """Decorates a check that raises if a library differs. Its name says what it is about."""

    all: ClassVar[list["Feature[Any]"]] = []

    def __init__(self, check: Callable[[], T]) -> None:
        self._check = check
        self.all.append(self)

    @functools.cached_property
    def flaw(self) -> str | None:
        try:
            with torch.device("cpu"):
                self._result = self._check()
        except Exception as error:
            note_fallback(error, is_planned=False)
            subject = self._check.__name__.replace("_", " ")
            return f"the installed {subject} cannot be relied on ({error!s:.200})"
        return None

    def require(self) -> T:
        """What the check has measured. Raises NotNative."""
        if self.flaw is not None:
            raise NotNative(self.flaw)
        return self._result
