"""A busy worker keeps the memory that it frees, and an idle one gives it back."""

import os
import time

from ringloader import _core
from ringloader._runtime.hooks import Hooks

_TIMES_A_FREEING = 20  # So much longer than it took, which depends on the heap, the next waits.
_USERS_SETTINGS = "MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "GLIBC_TUNABLES"


class Heap:
    def __init__(self, hooks: Hooks | None) -> None:
        self._hooks, self._next_freeing = hooks, 0.0
        if os.environ.keys().isdisjoint(_USERS_SETTINGS):
            _core.keep_freed_memory()

    def give_back(self) -> None:
        if (start := time.perf_counter()) >= self._next_freeing:
            if self._hooks is not None:
                self._hooks.free_memory()
            _core.give_back_freed_memory()
            self._next_freeing = start + _TIMES_A_FREEING * (time.perf_counter() - start)
