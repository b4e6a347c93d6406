"""Iterators of the native path. They pull indices and draw seeds exactly when stock's do."""

import os
import time
from collections.abc import Callable, Sequence
from types import GeneratorType
from typing import Any, cast

import torch
from torch.utils.data import DataLoader

from . import _core
from ._delivery.delivery import Delivery
from ._facts import NotNative
from ._feed import Feed, Settings
from ._file_feed import FileFeed
from ._interruptions import is_interruption, pass_on_interruption, tolerating
from ._iterator import Iterator
from ._memory_feed import MemoryFeed
from ._plan import Plan, make_plan
from ._program.sources import Data
from ._resume.journal import Journal, Journalled
from ._sampling import as_given, known_order, requests_of
from ._stock import fetch_here
from ._streams import claim_draws, global_stream, private_stream
from ._torch_settings import StartingSettings, UnderSettings

_MOST_PLANS_IN_AN_EPOCH = 16


def _feed_for(plan: Plan, data: Data, streams: list[_core.Stream], settings: Settings) -> Feed:
    return (MemoryFeed if plan.decoding is None else FileFeed)(plan, data, streams, settings)


class NativeIterator(Iterator, Journalled):
    plan: Plan
    _gatherer: _core.Gatherer
    _drawn: list[Sequence[int]] = []  # noqa: RUF012  (It is replaced, never changed.)

    def _next_batch(self) -> Any:
        raise NotImplementedError

    def _quick_requests(self) -> Any:
        self._drawn = []
        if not self.plan.samplers_are_torchs:
            return None
        return requests_of(self._index_sampler, self._drawn)

    def _look_ahead(self, feed: Feed, skipped: int) -> None:
        feed.expect(lambda: known_order(self._index_sampler, self._drawn, skipped))

    def _produce(self, weight: int) -> Any:
        batch = self._next_batch() if not weight else self._timed_batch(weight)
        self._num_yielded += 1
        return batch

    def _timed_batch(self, weight: int) -> Any:
        start = time.perf_counter()
        batch = self._next_batch()
        if self.plan.decoding is None:  # This thread works on such a batch, and hardly waits.
            stage = "augmenting" if self.plan.collation.images else "gathering"
            own = (time.perf_counter() - start) * weight
            self._meter.seconds[stage] += own + self._gatherer.collect_seconds()
        return batch


class WithoutWorkers(NativeIterator):
    """Each batch is made inside `next()`, from the dataset and the global generator as they are."""

    def __init__(
        self,
        loader: DataLoader[Any],
        plan: Plan,
        settings: Callable[[], Settings],
        delivery: Delivery | None,
        journal: Journal,
    ) -> None:
        self.plan, self._delivery, self._journal = plan, delivery, journal
        super().__init__(loader)
        self._plans_left = _MOST_PLANS_IN_AN_EPOCH
        self._settings = settings
        self._meter, self._gatherer = (first := settings()).meter, first.gatherer
        self._feed: Feed | None = None
        self._feed_key = 0, 0

    def _close(self) -> None:
        if self._feed is not None:
            self._feed.close()
        self._feed = None

    def _current_feed(self) -> Feed:
        if not self.plan.facts.hold():
            self._close()
            # Planning costs more than stock needs for a batch, unless that reads files.
            self._plans_left -= self.plan.decoding is None
            if self._plans_left < 0:
                raise NotNative("the dataset keeps changing")
            self.plan = make_plan(self._dataset, self._collate_fn)
        # A batch is left over after Ctrl-C. As under stock, it is lost and the next one follows.
        key = os.getpid(), torch.get_num_threads()
        if self._feed is None or self._feed_key != key or self._feed.count():
            self._close()
            plan = self.plan
            self._feed = _feed_for(plan, plan.sources.live(), [_core.Stream(0)], self._settings())
            self._feed_key = key
            self._look_ahead(self._feed, self._num_yielded)
        return self._feed

    def _next_batch(self) -> Any:
        cursor = self._cursor
        try:
            given = next(cursor)
        except StopIteration:
            self._journal.is_finished = True
            self._close()
            raise
        try:
            batch = self._make(given, cursor.last)
        except Exception as error:
            if not is_interruption(error):  # After one, a state that is saved still owes the batch.
                cursor.pending.clear()
            raise
        cursor.pending.clear()
        return batch

    def _make(self, given: Any, request: Any) -> Any:
        try:
            feed = self._current_feed()
        except NotNative:
            feed = None
        if feed is None:
            given = as_given(given) if self._cursor.is_quick else given
            settings = self._settings()
            return fetch_here(self._dataset, self._collate_fn, given, settings.skip, settings.meter)

        if not feed.plan.random:
            return _make_now(feed, request)
        meter, with_python = self._meter, feed.plan.python_random
        counts = meter.native_batches, meter.fallback_files, meter.skipped
        feed.set_stream(0, global_stream(with_python))
        try:
            batch = _make_now(feed, request)
        finally:
            is_alone = feed.count() > 0 or claim_draws(feed.last_stream())
        if is_alone:
            return batch
        del batch
        meter.native_batches, meter.fallback_files, meter.skipped = counts
        feed.set_stream(0, private_stream(with_python))
        return _make_now(feed, request)


def _make_now(feed: Feed, request: Any) -> Any:
    feed.submit(request, 0)
    feed.wait(0)
    return feed.take()


class WithStreams(NativeIterator):
    """Stands in for stock's workers, with one random stream for each and a snapshot of the data."""

    def __init__(self, loader: DataLoader[Any], journal: Journal) -> None:
        self._journal = journal
        super().__init__(loader)

    def start(
        self,
        loader: DataLoader[Any],
        plan: Plan,
        data: Data,
        streams: list[_core.Stream],
        settings: Settings,
        delivery: Delivery | None,
    ) -> None:
        self._window = self._num_workers * (loader.prefetch_factor or 0)
        self._journal.restore_streams(streams, plan.python_random)
        self._feed = _feed_for(plan, data, streams, settings)
        self._meter, self._gatherer, self.plan = settings.meter, settings.gatherer, plan
        self._cache = settings.cache
        self._torch = StartingSettings(not plan.collation.is_direct, bool(plan.collation.images))
        self._reads_files = plan.decoding is not None
        self._may_sample, self._delivery = not self._reads_files, delivery
        self._begin_epoch(loader, first_iter=True)

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        self._meter.start(lambda: self._begin_epoch(loader, first_iter))

    def _begin_epoch(self, loader: DataLoader[Any], first_iter: bool) -> None:
        super()._reset(loader, first_iter)
        self._note_stream()
        feed = self._shielded() if not first_iter and self._torch.have_changed() else self._feed
        # Persistent workers run through the batches that an early break left them.
        while feed.count():
            feed.wait(self._timeout)
            with tolerating(Exception):
                feed.take(wanted=False)
            self._note_stream()
        if not first_iter:
            self._cache.follow(loader)
            self._feed.begin_epoch()
        self._early: tuple[Any, Exception | None] | None = None
        """A batch that was taken from the feed before its turn, or its error."""
        self._has_hinted = self.plan.decoding is None
        self._may_have_more = True
        self._submit(feed, self._window)

    def _shielded(self) -> Feed:
        """Workers never see a setting that began later, but the sampler does."""
        return cast(Feed, UnderSettings(self._feed, self._torch))

    def _submit(self, feed: Feed, count: int) -> None:
        cursor = self._cursor
        for _ in range(count):
            try:
                cursor.__next__()
            except StopIteration:
                # Stock asks again and again, and an iterator that is no generator may notice.
                self._may_have_more = type(cursor.source) is not GeneratorType
                if self._may_have_more:
                    continue
                return
            if not self._has_hinted:
                self._has_hinted = True
                self._look_ahead(feed, cursor.number)
            feed.submit(cursor.last, cursor.number % self._num_workers)

    def _note_stream(self) -> None:
        if self.plan.random and (taken := self._feed.last_taken()) is not None:
            self._journal.streams[taken[0]] = taken[1]

    def _next_batch(self) -> Any:
        feed = self._feed
        if self._early is None and not feed.count():
            self._journal.is_finished = True
            if not self._persistent_workers:
                feed.close()
            raise StopIteration
        if self._torch.have_changed():
            feed = self._shielded()
        early, self._early = self._early, None
        if early is None and self._reads_files:
            feed.wait(self._timeout)
        is_owed = False
        try:
            try:
                if early is not None and early[1] is not None:
                    raise early[1]
                return feed.take() if early is None else early[0]
            finally:
                if self._may_have_more:
                    self._submit(feed, 1)
        except BaseException as error:
            is_owed = is_interruption(error)  # By a state that is saved now.
            raise
        finally:
            if not is_owed:
                self._cursor.keep_pending(feed.count())
                if self.plan.random:
                    self._note_stream()

    def _coming(self) -> Any:
        feed = self._feed
        if not feed.count() or not feed.is_ready() or self._torch.have_changed():
            return None
        try:
            self._early = feed.take(), None
        except Exception as error:
            pass_on_interruption(error)
            self._early = None, error
        return self._early[0]

    def _shutdown_workers(self) -> None:
        """Frameworks call this on stock's iterator."""
        self._early = None
        self._feed.close()
