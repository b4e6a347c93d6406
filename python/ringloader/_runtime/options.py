"""The arguments that stock does not have."""

import math
import operator
import os
from typing import Any, Literal, NamedTuple, cast

import torch

from ringloader._compat.loader import Loader

Mode = Literal["auto", "index", "pixels"] | None
Scope = Literal["process", "job", "user"]
MOST_THREADS = 1024
_MOST_BYTES = 1 << 46
_SET_ONLY_IF_GIVEN = "cache", "cache_bytes", "remote", "_moves", "cache_scope", "_keeps_index"


class Remote:
    """The base of `ringloader.Ray`."""


class Options(NamedTuple):
    num_threads: int | None = None
    on_error: Literal["raise", "skip"] = "raise"
    cache: Mode = "auto"
    cache_bytes: int | None = None
    fetch_threads: int = 1
    remote: Remote | None = None
    device: torch.device | None = None
    cache_scope: Scope = "job"
    index_dir: str | None = None

    @classmethod
    def of(cls, loader: Loader) -> "Options":
        """Code for stock may keep things of its own under some names, and under all after
        `install()`."""
        if not hasattr(type(loader), "_has_options"):
            return cls()
        get = (given := vars(loader)).get
        if given.keys().isdisjoint(_SET_ONLY_IF_GIVEN):  # It is read at each `iter()`.
            usual = get("num_threads"), get("on_error", "raise"), "auto", None
            return tuple.__new__(cls, (*usual, get("fetch_threads", 1), None, None, "job", None))
        mode, size, remote = get("cache", "auto"), get("cache_bytes"), get("remote")
        values = (
            get("num_threads"),
            get("on_error", "raise"),
            mode if _is_mode(mode) else "auto",
            size if type(size) is int and 0 <= size <= _MOST_BYTES else None,
            get("fetch_threads", 1),
            remote if isinstance(remote, Remote) else None,
            get("device") if get("_moves") else None,
            scope if _is_scope(scope := get("cache_scope")) else "job",
            get("index_dir") if get("_keeps_index") else None,
        )
        return tuple.__new__(cls, values)


def whole_number(name: str, value: object, least: float, most: float = math.inf) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} should be an integer, but got {value!r}")
    if not least <= (count := operator.index(value)) <= most:
        allowed = f"{least} or more" if most == math.inf else f"{least} to {most}"
        raise ValueError(f"{name} should be {allowed}, but got {count}")
    return count


def _is_mode(value: object) -> bool:
    return value is None or (isinstance(value, str) and value in ("auto", "index", "pixels"))


def _is_scope(value: object) -> bool:
    return isinstance(value, str) and value in ("process", "job", "user")


def checked_scope(value: object) -> Scope:
    if not _is_scope(value):
        raise ValueError(f'cache_scope should be "process", "job" or "user", but got {value!r}')
    return cast(Scope, value)


def checked_path(name: str, path: object) -> str:
    """As an absolute one."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name} should be a path or None, but got {path!r}")
    if "\0" in (text := os.fsdecode(path)):
        raise ValueError(f"{name} should be a path, but has a null character: {text!r}")
    return os.path.abspath(os.path.expanduser(text))


def checked_mode(value: object) -> Mode:
    if not _is_mode(value):
        raise ValueError(f'cache should be "auto", "index", "pixels" or None, but got {value!r}')
    return cast(Mode, value)


def checked_amount(name: str, value: object, most: int = _MOST_BYTES) -> int:
    """It may be written as 8e9."""
    is_whole = isinstance(value, float) and value.is_integer()
    return whole_number(name, int(cast(float, value)) if is_whole else value, 0, most)


def checked_device(value: Any) -> torch.device:
    try:
        return torch.device(value)
    except (TypeError, RuntimeError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        reason = str(error).splitlines()[0]
        raise kind(f'device should be one such as "cuda:0", but got {value!r}: {reason}') from None
