"""A loader's handle on the cache of images, as its options ask for it."""

import os
from typing import NamedTuple

from ringloader import _core
from .options import Mode, Options, Scope

_Mode = _core.CacheMode
_MODES = {"auto": _Mode.auto, "index": _Mode.indices, "pixels": _Mode.pixels}
UNKNOWN_FILE_COUNT = 1 << 20
_CONTENTS = {
    "auto": "where each JPEG's blocks start; then the pixels, if all fit",
    "index": "where each JPEG's blocks start",
    "pixels": "decoded images",
}


class Usage(NamedTuple):
    held: int = 0
    capacity: int = 0
    hits: int = 0
    is_cut_off: bool = False  # From the other processes of its scope.


class Cache:
    """It takes no memory until an epoch reads image files."""

    def __init__(self) -> None:
        self._choice: tuple[Mode, int | None, Scope, str | None] = None, None, "job", None
        self._keeper: _core.CacheKeeper | None = None
        self._earlier_hits = 0

    def follow(self, options: Options) -> None:
        """Another choice than the last drops what is kept."""
        choice = options.cache, options.cache_bytes, options.cache_scope, options.index_dir
        if self._choice == choice:
            return
        mode, capacity, scope, folder = choice
        rest = capacity, _core.CacheScope[scope], os.fsencode(folder or "")
        keeper = None if mode is None else _core.CacheKeeper(_MODES[mode], *rest)
        self._earlier_hits, self._choice, self._keeper = self.usage().hits, choice, keeper

    def for_epoch(self, files: int) -> _core.ImageCache | None:
        return self._keeper.for_epoch(files) if self._keeper else None

    def usage(self) -> Usage:
        usage = Usage(*self._keeper.usage()) if self._keeper else Usage()
        return usage._replace(hits=self._earlier_hits + usage.hits)

    def describe(self) -> str:
        mode, usage = self._choice[0], self.usage()
        if mode is None:
            return "none"
        used = f"{usage.held / 1e6:,.1f} of {usage.capacity / 1e6:,.1f} MB used"
        return f"{_CONTENTS[mode]} ({used})" + "; it could not be shared" * usage.is_cut_off
