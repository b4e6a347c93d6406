"""Brings loaders that other code makes onto ringloader's paths."""

import functools
import os
from collections.abc import Mapping
from types import EllipsisType
from typing import Any, Literal, TypeVar, cast

import torch.utils.data

from ringloader._accelerate import follow_accelerate
from ringloader._base_loader import BaseLoader, engine_of, make_iterator
from ringloader._compat import lightning
from ringloader._compat.loader import drop_persistent_iterator, iterator_maker, set_iterator_maker
from ringloader._engine import Engine
from ringloader._loader import DataLoader
from ringloader._ray.cluster import Ray, checked_remote
from ringloader._resume import state
from ringloader._runtime.options import Mode, Scope, checked_mode, checked_path, checked_scope

T_co = TypeVar("T_co", covariant=True)
_Stock = torch.utils.data.DataLoader
_ADDED = ("explain", "stats")
_replaced: list[Any] = []


def install() -> None:
    """Makes every `torch.utils.data.DataLoader` load as ringloader's does, from its next `iter()`.

    That includes subclasses, and loaders that exist already or that a framework builds. They also
    get `explain()` and `stats()`. A subclass that makes its own iterators is left alone.
    """
    if not _replaced:
        _replaced.append(iterator_maker(_Stock))
        set_iterator_maker(_Stock, make_iterator)
        for name in _ADDED:
            setattr(_Stock, name, getattr(DataLoader, name))


def uninstall() -> None:
    """Undoes `install()`. Iterators that exist, and persistent workers, go on as before."""
    if _replaced:
        set_iterator_maker(_Stock, _replaced.pop())
        for name in _ADDED:
            delattr(_Stock, name)


def _engine_for_states(loader: object) -> Engine:
    cls = type(loader)
    if not issubclass(cls, _Stock) or iterator_maker(cls) is not make_iterator:
        raise TypeError(
            f"a {cls.__name__} does not load through ringloader, so it has no state. It has to be "
            "a DataLoader with torch's own iterators, and install() has to be in force."
        )
    return engine_of(cast(Any, loader))


def state_dict(loader: torch.utils.data.DataLoader[Any]) -> dict[str, Any]:
    """As `DataLoader.state_dict`, for any loader under `install()`. Those have no such method."""
    return _engine_for_states(loader).save(loader)


def load_state_dict(loader: torch.utils.data.DataLoader[Any], state: Mapping[str, Any]) -> None:
    """As `DataLoader.load_state_dict`, for any loader under `install()`."""
    _engine_for_states(loader).load(loader, state)


@functools.cache
def _class_for(cls: type) -> type:
    if issubclass(cls, DataLoader):
        return cls
    if cls in (_Stock, BaseLoader):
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
    cache_scope: Scope | None = None,
    index_dir: str | os.PathLike[str] | None = None,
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
    if iterator_maker(cls) not in (iterator_maker(_Stock), make_iterator):
        raise TypeError(f"a {cls.__name__} makes its own iterators, so it cannot be converted")
    follow_accelerate()
    lightning.follow_lightning(state.is_ours)
    converted: DataLoader[T_co] = _new(cls)
    vars(converted).update({"num_threads": None, "on_error": "raise"}, **vars(loader))
    vars(converted).pop("_ringloader", None)
    drop_persistent_iterator(converted)
    if device is not None:
        converted._moves = True
    if index_dir is not None:
        converted._keeps_index, converted.index_dir = True, checked_path("index_dir", index_dir)
    if cache_scope is not None:
        converted.cache_scope = checked_scope(cache_scope)
    threads = {"num_threads": num_threads, "fetch_threads": fetch_threads}
    given = {**threads, "cache_bytes": cache_bytes, "on_error": on_error, "device": device}
    for name, value in given.items():
        if value is not None:
            setattr(converted, name, value)
    if cache is not ...:
        converted.cache = checked_mode(cache)
    if remote is not None:
        converted.remote = checked_remote(remote)
        if converted.num_workers == 0:
            converted.num_workers, converted.prefetch_factor = remote._size(), 2
    return converted
