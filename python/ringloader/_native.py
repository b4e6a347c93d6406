"""Iterators of the native path. They pull indices and draw seeds exactly when stock's do."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory
from torch.utils.data.dataloader import _BaseDataLoaderIter

from . import _core, _dialect
from ._facts import NotNative
from ._feed import Feed, Settings
from ._plan import Plan, make_plan
from ._seeding import worker_streams
from ._stock import fetch_here


class NativeIterator(_BaseDataLoaderIter):
    def _next_batch(self) -> Any:
        raise NotImplementedError

    def __next__(self) -> Any:
        if torch.autograd._profiler_enabled():
            with torch.autograd.profiler.record_function(self._profile_name):
                batch = self._next_batch()
        else:
            batch = self._next_batch()
        self._num_yielded += 1
        return pin_memory(batch, self._pin_memory_device) if self._pin_memory else batch


class WithoutWorkers(NativeIterator):
    """Each batch is made inside `next()`, from the dataset and the global generator as they are."""

    def __init__(
        self, loader: DataLoader[Any], plan: Plan, settings: Callable[[], Settings]
    ) -> None:
        super().__init__(loader)
        self._plan = plan
        self._settings = settings
        self._feed: Feed | None = None
        self._feed_pid = 0

    def _close(self) -> None:
        if self._feed is not None:
            self._feed.close()
        self._feed = None

    def _current_feed(self) -> Feed:
        if not self._plan.facts.hold():
            self._close()
            self._plan = make_plan(self._dataset, self._collate_fn)
        # A batch is left over after Ctrl-C. As under stock, it is lost and the next one follows.
        if self._feed is None or self._feed_pid != os.getpid() or len(self._feed):
            self._close()
            data = self._plan.cells.live()
            self._feed = Feed(self._plan, data, [_core.Stream(0)], self._settings())
            self._feed_pid = os.getpid()
        return self._feed

    def _next_batch(self) -> Any:
        try:
            indices = self._next_index()
        except StopIteration:
            self._close()
            raise
        try:
            feed = self._current_feed()
        except NotNative:
            feed = None
        if feed is None:
            settings = self._settings()
            return fetch_here(
                self._dataset, self._collate_fn, indices, settings.skip, settings.stats
            )

        generator = torch.default_generator
        if feed.plan.random:
            feed.set_stream(0, _dialect.stream_of(generator))
        feed.submit(indices, 0)
        feed.wait(0)
        try:
            return feed.take()
        finally:
            if feed.plan.random and not len(feed):
                _dialect.store_stream(feed.last_stream, generator)


class WithStreams(NativeIterator):
    """Stands in for stock's workers, with one random stream for each and a snapshot of the data."""

    def start(self, loader: DataLoader[Any], plan: Plan, settings: Settings) -> None:
        """Raises NotNative, having changed nothing, if the `worker_init_fn` needs real workers."""
        data = plan.cells.snapshot()
        streams = worker_streams(
            loader, int(self._base_seed), lambda: plan.facts.hold() and plan.cells.equal(data)
        )
        self._window = self._num_workers * (loader.prefetch_factor or 0)
        self._feed = Feed(plan, data, streams, settings, _working_directory())
        self.plan = plan
        self._reset(loader, first_iter=True)

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        super()._reset(loader, first_iter)
        # Persistent workers run through the batches that an early break left them.
        while len(self._feed):
            self._feed.wait(self._timeout)
            with contextlib.suppress(Exception):
                self._feed.take(wanted=False)
        self._submitted = 0
        for _ in range(self._window):
            self._submit()

    def _submit(self) -> None:
        try:
            indices = self._next_index()
        except StopIteration:
            return
        self._feed.submit(indices, self._submitted % self._num_workers)
        self._submitted += 1

    def _next_batch(self) -> Any:
        if not len(self._feed):
            if not self._persistent_workers:
                self._shutdown_workers()
            raise StopIteration
        self._feed.wait(self._timeout)
        try:
            if not torch._C._len_torch_function_stack():
                return self._feed.take()
            with torch._C.DisableTorchFunction():  # Workers never see a mode that began later.
                return self._feed.take()
        finally:
            self._submit()

    def _shutdown_workers(self) -> None:
        """Frameworks call this on stock's iterator."""
        self._feed.close()


def _working_directory() -> str:
    """Stock's workers stay in the directory in which they were started."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""
