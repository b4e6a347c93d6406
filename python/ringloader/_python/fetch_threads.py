"""`fetch_threads`: several calls of a map-style dataset in flight, in one process."""

import functools
import operator
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from ringloader._compat.loader import Batch, Index, Loader
from ringloader._runtime.hooks import Hooks
from ringloader._runtime.skipping import Skipping, takes_whole_batches
from ringloader._runtime.this_thread import this_thread

_LOOK_SECONDS = 0.005


def batches_in_flight(loader: Loader, threads: int) -> int:
    """How many batches it takes to occupy the threads."""
    size = getattr(loader.batch_sampler, "batch_size", 1)
    is_split = type(size) is int and size > 0 and not takes_whole_batches(loader.dataset)
    return -(-threads // size) if is_split else threads


class ThreadedFetcher:
    """Takes the place of stock's `fetcher`. Collation stays on the calling thread."""

    upcoming: Callable[[], Iterable[Index]] | None = None  # Gives those of later batches, once.

    def __init__(self, fetcher: Any, threads: int, hooks: Hooks | None) -> None:
        self._fetcher, self._hooks = fetcher, hooks
        self._skipping = fetcher.dataset if isinstance(fetcher.dataset, Skipping) else None
        self._dataset = self._skipping.dataset if self._skipping else fetcher.dataset
        self._is_split = fetcher.auto_collation and not takes_whole_batches(self._dataset)
        self._started: deque[list[Future[Any]]] = deque()
        self._threads = ThreadPoolExecutor(threads, "ringloader-fetch")
        self.close = weakref.finalize(self, self._threads.shutdown, False, cancel_futures=True)

    def foresee(self, index: Index) -> None:
        """Starts a batch that will be fetched after all those that have been started."""
        if self._is_split or not self._fetcher.auto_collation:
            load = functools.partial(operator.getitem, self._dataset)
        else:
            load = self._fetcher.dataset.__getitems__
        arguments = index if self._is_split else [index]
        self._started.append([self._threads.submit(_call, self._hooks, load, a) for a in arguments])

    def _result(self, future: Future[Any]) -> object:
        while self.upcoming is not None:
            for index in self.upcoming():
                self.foresee(index)
            if wait([future], _LOOK_SECONDS).done:
                break
        return future.result()

    def fetch(self, index: Index) -> Batch:
        if not self._started:
            self.foresee(index)
        futures = self._started.popleft()
        try:
            if not self._is_split:
                data = self._result(futures[0])
            elif self._skipping is None:
                data = [self._result(future) for future in futures]
            else:
                data = self._skipping.keep_good(index, lambda at, _: [self._result(futures[at])])
        finally:
            for future in futures:
                future.cancel()
        return self._fetcher.collate_fn(data)


def _call(hooks: Hooks | None, load: Callable[[Any], Any], index: Index) -> object:
    this_thread.shares_generators = True
    if hooks is None:
        return load(index)
    with hooks.in_use():
        return load(index)
