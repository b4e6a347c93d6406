"""A busy worker keeps the memory that it frees, and an idle one gives it back."""

import os
import time

from ringloader import _core
from ringloader._runtime.hooks import Hooks

_IDLE_SECONDS = 0.02  # A worker that has waited so long has time to fill new pages.
_MOST_SHARE = 0.05  # Of a worker's time, for giving back. A large heap takes long.
_USERS_SETTINGS = "MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "GLIBC_TUNABLES"


class Heap:
    def __init__(self, hooks: Hooks | None, has_threads: bool) -> None:
        """What `malloc` keeps for other threads could not all be given back."""
        self._hooks, self._not_before = hooks, 0.0
        if not has_threads and os.environ.keys().isdisjoint(_USERS_SETTINGS):
            _core.keep_freed_memory()

    def patience(self) -> float:
        """Call `give_back` if no task comes in so many seconds."""
        return max(self._not_before - time.perf_counter(), _IDLE_SECONDS)

    def give_back(self) -> None:
        start = time.perf_counter()
        if self._hooks is not None:
            self._hooks.free_memory()
        _core.give_back_freed_memory()
        self._not_before = start + (time.perf_counter() - start) / _MOST_SHARE
