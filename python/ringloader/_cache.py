"""The `cache` and `cache_bytes` arguments, and the cache that a loader keeps for them."""

import operator
from typing import Any, Literal, NamedTuple

from . import _core
from ._options import own_options

Mode = Literal["auto", "index", "pixels"] | None

_MODES = {
    "auto": _core.CacheMode.auto,
    "index": _core.CacheMode.indices,
    "pixels": _core.CacheMode.pixels,
}
_MOST_BYTES = 1 << 46
UNKNOWN_FILE_COUNT = 1 << 20
_CONTENTS = {
    "auto": "where each JPEG's blocks start; then the pixels, if all fit",
    "index": "where each JPEG's blocks start",
    "pixels": "decoded images",
}


def _is_mode(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value in _MODES)


def checked_mode(value: Any) -> Any:
    if not _is_mode(value):
        raise ValueError(f'cache should be "auto", "index", "pixels" or None, but got {value!r}')
    return value


def checked_bytes(value: Any) -> int | None:
    if value is None:
        return None
    if isinstance(value, float) and value.is_integer():  # As in 8e9.
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"cache_bytes should be a whole number or None, but got {value!r}")
    if not 0 <= (count := operator.index(value)) <= _MOST_BYTES:
        raise ValueError(f"cache_bytes should be 0 to {_MOST_BYTES}, but got {count}")
    return count


def _choice_of(loader: Any) -> tuple[Mode, int | None]:
    """Code for stock may keep something of its own under these names."""
    own = own_options(loader)
    mode, capacity = own.get("cache", "auto"), own.get("cache_bytes")
    is_size = type(capacity) is int and 0 <= capacity <= _MOST_BYTES
    return mode if _is_mode(mode) else "auto", capacity if is_size else None


class Usage(NamedTuple):
    held: int = 0
    capacity: int = 0
    hits: int = 0


class Cache:
    """It takes no memory until an epoch reads image files."""

    def __init__(self) -> None:
        self._choice: tuple[Mode, int | None] = None, None
        self._keeper: _core.CacheKeeper | None = None
        self._earlier_hits = 0

    def follow(self, loader: Any) -> None:
        """Another choice than the last drops what is kept."""
        mode, capacity = _choice_of(loader)
        if self._choice != (mode, capacity):
            self._earlier_hits, self._choice = self.usage().hits, (mode, capacity)
            self._keeper = None if mode is None else _core.CacheKeeper(_MODES[mode], capacity)

    def for_epoch(self, files: int) -> _core.ImageCache | None:
        return self._keeper.for_epoch(files) if self._keeper else None

    def usage(self) -> Usage:
        held, capacity, hits = self._keeper.usage() if self._keeper else Usage()
        return Usage(held, capacity, self._earlier_hits + hits)

    def describe(self) -> str:
        mode, usage = self._choice[0], self.usage()
        if mode is None:
            return "none"
        return f"{_CONTENTS[mode]} ({usage.held / 1e6:,.1f} of {usage.capacity / 1e6:,.1f} MB used)"
