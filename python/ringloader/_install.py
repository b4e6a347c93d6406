"""Brings loaders that other code makes onto ringloader's paths."""

import functools
from types import EllipsisType
from typing import Any, Literal, TypeVar

import torch.utils.data

from ._accelerate import Rebuilt, follow_accelerate
from ._cache import Mode, checked_mode
from ._engine import engine_of
from ._loader import DataLoader
from ._ray.cluster import Ray, checked_remote
from ._resume.lightning import follow_lightning

T_co = TypeVar("T_co", covariant=True)

_Stock = torch.utils.data.DataLoader
_ADDED = ("explain", "stats")
_replaced: list[Any] = []


def _get_iterator(loader: Any) -> Any:
    return engine_of(loader).iterate(loader)


def install() -> None:
    """Makes every `torch.utils.data.DataLoader` load as ringloader's does, from its next `iter()`.

    That includes subclasses, and loaders that exist already or that a framework builds. They also
    get `explain()` and `stats()`. A subclass with its own `_get_iterator` is left alone.
    """
    if not _replaced:
        _replaced.append(_Stock._get_iterator)
        _Stock._get_iterator = _get_iterator  # type: ignore[method-assign, assignment]
        for name in _ADDED:
            setattr(_Stock, name, getattr(DataLoader, name))


def uninstall() -> None:
    """Undoes `install()`. Iterators that exist, and persistent workers, go on as before."""
    if _replaced:
        _Stock._get_iterator = _replaced.pop()  # type: ignore[method-assign]
        for name in _ADDED:
            delattr(_Stock, name)


@functools.cache
def _class_for(cls: type) -> type:
    if issubclass(cls, DataLoader):
        return cls
    if cls in (_Stock, Rebuilt):
        return DataLoader

    def reduce(loader: Any) -> tuple[Any, ...]:
        return _new, (cls,), vars(loader)

    members = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__reduce__": reduce}
    return type(cls.__name__, (cls, DataLoader), members)


def _new(cls: type) -> Any:
    return object.__new__(_class_for(cls))


def convert(
    loader: torch.utils.data.DataLoader[T_co],
    *,
    num_threads: int | None = None,
    on_error: Literal["raise", "skip"] | None = None,
    device: torch.device | str | int | None = None,
    cache: Mode | EllipsisType = ...,
    cache_bytes: int | None = None,
    fetch_threads: int | None = None,
    remote: Ray | None = None,
) -> DataLoader[T_co]:
    """A `ringloader.DataLoader` with the same dataset, sampler and arguments.

    The given loader stays as it is. One of a subclass keeps that class's behaviour.
    """
    cls = type(loader)
    if not issubclass(cls, _Stock):
        raise TypeError(
            f"loader should be a torch.utils.data.DataLoader, but got a {cls.__name__}. "
            "For a framework's wrapper, call ringloader.install() instead."
        )
    owner = next(base for base in cls.__mro__ if "_get_iterator" in vars(base))
    if owner not in (_Stock, DataLoader, Rebuilt):
        raise TypeError(f"a {cls.__name__} makes its own iterators, so it cannot be converted")
    follow_accelerate()
    follow_lightning()
    converted: DataLoader[T_co] = _new(cls)
    vars(converted).update({"num_threads": None, "on_error": "raise"}, **vars(loader))
    vars(converted).pop("_ringloader", None)
    converted._iterator = None
    if num_threads is not None:
        converted.num_threads = num_threads
    if on_error is not None:
        converted.on_error = on_error
    if device is not None:
        converted._moves = True
        converted.device = device
    if cache is not ...:
        converted.cache = checked_mode(cache)
    if cache_bytes is not None:
        converted.cache_bytes = cache_bytes
    if fetch_threads is not None:
        converted.fetch_threads = fetch_threads
    if remote is not None:
        converted.remote = checked_remote(remote)
        if converted.num_workers == 0:
            converted.num_workers, converted.prefetch_factor = remote._size(), 2
    return converted
