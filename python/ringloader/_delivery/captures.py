"""Tells when the CUDA driver may be called: a fence would invalidate any thread's graph capture."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import torch

_lock = threading.RLock()
_graphs: "weakref.WeakSet[Any]" = weakref.WeakSet()
"""Those of torch's that are being captured."""


@functools.cache
def watch_captures() -> None:
    """CUDA has no way to ask about other threads' captures, so torch's have to say."""
    graph: Any = torch.cuda.CUDAGraph
    begin, end = graph.capture_begin, graph.capture_end

    @functools.wraps(begin)
    def capture_begin(self: Any, *arguments: Any, **keywords: Any) -> Any:
        with _lock:
            _graphs.add(self)
        try:
            return begin(self, *arguments, **keywords)
        except BaseException:
            with _lock:
                _graphs.discard(self)
            raise

    @functools.wraps(end)
    def capture_end(self: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return end(self, *arguments, **keywords)
        finally:
            with _lock:
                _graphs.discard(self)

    graph.capture_begin, graph.capture_end = capture_begin, capture_end


def is_main_thread() -> bool:
    """Any other runs beside the trainer, which may capture by any library at any moment."""
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def driver_if_free() -> Iterator[bool]:
    """If it gives True, no capture of torch's begins until it is left."""
    if not is_main_thread():
        yield False
        return
    with _lock:
        yield not _graphs and not torch.cuda.is_current_stream_capturing()
