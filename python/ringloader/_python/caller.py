"""The python and hybrid paths without workers."""

import functools
import os
from collections import deque

import torch
from torch.utils.data import default_collate, get_worker_info

from ringloader import _core
from ringloader._compat.fallbacks import is_interruption, note_fallback
from ringloader._compat.loader import Batch, CollateFn, Fetcher, Index, Loader
from ringloader._compat.tensors import lend, storage_over
from ringloader._plan.script.live import ScriptFetcher
from ringloader._plan.script.script import Script
from ringloader._resume.journal import Pulls
from ringloader._resume.recorder import Recorder, can_record
from ringloader._runtime.hooks import Hooks
from ringloader._runtime.meter import WorkTimer
from ringloader._runtime.requests import kept_copy
from ringloader._runtime.resources import Resources
from ringloader._runtime.skipping import count_skips, with_skipping
from .collation import Collation
from .fetch_threads import ThreadedFetcher, batches_in_flight

# From here on malloc goes to the system each time, and filling new pages costs more than the copy.
_SMALLEST_IN_RING = 32 << 20
_BATCHES_THAT_TRY_HOOKS = 4


def _storage_in(ring: _core.Ring, owner: int, size: int) -> torch.UntypedStorage:
    if os.getpid() != owner:
        return torch.UntypedStorage(size)
    slot = _core.Slot(ring, size)
    slot.take_over(size)
    return storage_over(lend(slot.address, size, slot))


class CallerBackend:
    may_sample, takes_requests = True, False

    def __init__(
        self,
        pulls: Pulls,
        resources: Resources,
        hooks: Hooks | None,
        pins: bool,
        script: Script | None,
    ) -> None:
        """`pins` says whether the ring's slots are pinned."""
        self._script = script
        self._pulls, self._resources, self._hooks, self._pins = pulls, resources, hooks, pins
        self._meter, self._timer = resources.meter, WorkTimer()
        self._tries_left = _BATCHES_THAT_TRY_HOOKS
        self._foreseen: deque[Index] = deque()
        self._samplers_error: Exception | None = None
        self._threads: ThreadedFetcher | None = None

    def start(self, loader: Loader) -> None:
        resources, journal, start = self._resources, self._pulls.journal, self._pulls.start
        collate_fn: CollateFn = loader.collate_fn
        if collate_fn is default_collate and get_worker_info() is None:
            smallest = _core.SMALLEST_IN_RING if self._pins else _SMALLEST_IN_RING
            allocate = functools.partial(_storage_in, resources.ring, os.getpid())
            collate_fn = Collation(allocate, smallest)
        replaced = with_skipping(loader, collate_fn, resources.skip)
        self._skips, self._indices = "dataset" in replaced, start.indices()
        create = functools.partial(start.fetcher, loader, **replaced)
        if start.is_iterable and journal.is_kept and can_record(loader.dataset):
            saved = dict(journal.record(0))
            journal.recorder = Recorder(loader.dataset, loader.collate_fn, saved, is_worker=False)
            create = functools.partial(journal.recorder.fetcher, create)
        self.fetcher: Fetcher = create()
        if self._script is not None:
            self.fetcher = ScriptFetcher(self._script, self.fetcher, self._meter)
        if (threads := resources.options.fetch_threads) > 1:
            self.fetcher = self._threads = ThreadedFetcher(self.fetcher, threads, self._hooks)
            self._window = batches_in_flight(loader, threads)

    def peek(self) -> None:
        return None

    def close(self) -> None:
        if self._threads is not None:
            self._threads.close()

    def _fetch(self) -> Batch:
        cursor, threads = self._pulls.journal.cursor, self._threads
        try:
            index = self._pull(threads) if threads else next(self._indices)
            if self._hooks is not None:
                self._hooks.expect(index)
            batch = self.fetcher.fetch(index)
        except Exception as error:
            # After an interruption, a state that is saved still owes the batch.
            if cursor is not None and cursor.pending and not is_interruption(error):
                cursor.keep_pending(len(self._foreseen))
            raise
        if cursor is not None:
            cursor.keep_pending(len(self._foreseen))
        return count_skips(batch, self._meter) if self._skips else batch

    def _pull(self, threads: ThreadedFetcher) -> Index:
        while len(self._foreseen) < self._window and self._samplers_error is None:
            try:
                self._foreseen.append(kept_copy(next(self._indices)))
            except StopIteration:
                break
            except Exception as error:
                note_fallback(error)
                self._samplers_error = error
            else:
                threads.foresee(self._foreseen[-1])
        if not self._foreseen:
            failure, self._samplers_error = self._samplers_error, None
            if failure is not None:
                raise failure
            threads.close()
            raise StopIteration
        return self._foreseen.popleft()

    def take(self, weight: int) -> Batch:
        hooks = self._hooks
        if not weight and hooks is None:
            return self._fetch()
        if weight:
            self._timer.begin()
        try:
            if hooks is None:
                return self._fetch()
            with hooks.in_use():
                return self._fetch()
        finally:
            if weight:
                self._meter.add_work((*self._timer.end(), 0, 0, 0, 0), weight)
            if hooks is not None:
                self._note_images(hooks)

    def _note_images(self, hooks: Hooks) -> None:
        seconds, tally = hooks.collect()
        self._meter.add_work((0, 0, 0, *seconds, 0))
        self._meter.tally.update(tally)
        self._tries_left -= 1
        if not (self._tries_left > 0 or hooks.is_expected or self._meter.tally):
            self._hooks = None  # To put them in place costs as much as a small batch.
