"""What a thread that fetches batches has for itself."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from ringloader._compat.loader import Index


class Hooks(Protocol):
    def in_use(self) -> AbstractContextManager[None]: ...
    def for_this_thread(self) -> "Hooks": ...
    def collect(self) -> tuple[float, float, float, int]: ...
    def transform(
        self, transform: object, value: object, original: Callable[..., object]
    ) -> object: ...
    def load(self, dataset: object, index: Index, original: Callable[..., Any]) -> object: ...
    def load_bytes(
        self, transform: object, contents: bytes, decode: Callable[[], object]
    ) -> object: ...


class _Thread(threading.local):
    hooks: Hooks | None = None  # The hybrid path, which may not be importable.
    shares_generators = False  # Whether other threads are known to draw beside it.


this_thread = _Thread()
