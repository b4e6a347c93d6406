"""On slow storage, reads the files that a batch's indices led to in an earlier epoch.

The user's code opens one file after the other, and would wait for each. A wrong guess only costs
a read.
"""

import os
import resource
from collections.abc import Sequence
from typing import Any

from ringloader import _core

_READS_FOR_A_WAIT = 2  # Storage is slow if more than one in so many blocks.


def _waits() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


class ReadAhead:
    """For one batch, on the thread that fetches it."""

    def __init__(self, cache: _core.ImageCache, indices: Sequence[int]) -> None:
        self._cache, self._indices = cache, list(indices)  # The dataset may change its list.
        self.paths: list[str | bytes] = []
        self._is_known = cache.prefetch_files_of(indices) == len(indices)
        self._waits = _waits()

    def finish(self) -> None:
        each, rest = divmod(len(self.paths), len(self._indices))
        is_slow = (_waits() - self._waits) * _READS_FOR_A_WAIT > len(self.paths)
        if each and not rest and is_slow and not self._is_known:
            for at, index in enumerate(self._indices):
                own = self.paths[at * each : (at + 1) * each]
                self._cache.note_files_of(index, b"\0".join(map(os.fsencode, own)))


def read_ahead_for(cache: _core.ImageCache | None, index: Any) -> ReadAhead | None:
    """None unless `index` is a batch of integers."""
    rows = _core.integers(index) if cache is not None and type(index) is list else None
    return ReadAhead(cache, index) if cache is not None and rows else None
