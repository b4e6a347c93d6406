"""Stock's iterator with workers, wherever those run."""

import os
import queue
import time
import warnings
from collections import deque
from typing import Any

from torch.utils.data import DataLoader, _utils
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from .._delivery.delivery import Delivery
from .._feed import Settings
from .._interruptions import pass_on_interruption
from .._iterator import LoaderView
from .._resume.recorder import Record, merge
from .._stock import Begun, PythonIterator


class WithWorkers(PythonIterator, _MultiProcessingDataLoaderIter, Begun):
    """A subclass sets `_journal` and `_context`, and calls `_start`."""

    _context: Any
    """Each of its `channels` has a deque of `changes`, one for each result that has arrived."""
    _may_sample = False
    _shutdown = True  # Until there is something to shut down.

    def _start(
        self,
        loader: DataLoader[Any],
        settings: Settings,
        delivery: Delivery | None,
        replaced: dict[str, Any],
    ) -> None:
        """`replaced` are the loader's attributes that stock is to see otherwise."""
        self._meter, self._pid = settings.meter, os.getpid()
        self._delivery = None if delivery is None or delivery.is_stocks else delivery
        self._early: deque[Any] = deque()
        """Results that were received before stock asked for them, or what that raised."""
        self._death: str | None = None
        view: Any = LoaderView(loader, **replaced)
        # The trainer holds one batch while it asks for the next.
        settings.ring.keep_warm(max(loader.num_workers, 0) * (view.prefetch_factor or 0) + 3)
        start = time.perf_counter()
        try:
            _MultiProcessingDataLoaderIter.__init__(self, view)
        except BaseException:
            self._shutdown = True
            self._end_workers()
            raise
        self._meter.seconds["start-up"] += time.perf_counter() - start

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        if self._worker_pids_set:
            # Or a signal handler would raise in the middle of the user's code.
            _utils.signal_handling._remove_worker_pids(id(self))
            self._worker_pids_set = False
        self._numbers: list[deque[int]] = [deque() for _ in self._workers]
        """Of the batches that each worker owes."""
        self._senders: dict[int, int] = {}
        """The workers of the results that stock has received and not handed out."""
        self._workers_to_pass = self._journal.next_worker if first_iter else 0
        if first_iter:
            self._workers_status = [True] * len(self._workers)
            if self._are_needed():
                super()._reset(loader, first_iter)
            return
        self._require_workers()
        reset = super()._reset
        self._meter.start(lambda: reset(loader))
        for worker, channel in enumerate(self._context.channels):
            while channel.changes and "turn" not in self._take_change(worker):
                pass

    def _are_needed(self) -> bool:
        """Asked once the workers have started. If not, they get no task and are to be shut down."""
        return True

    def _try_put_index(self) -> None:
        for _ in range(self._workers_to_pass):
            next(self._worker_queue_idx_cycle)
        self._workers_to_pass, task = 0, self._send_idx
        super()._try_put_index()
        if self._send_idx > task and (cursor := self._journal.cursor) is not None:
            self._numbers[self._task_info[task][0]].append(cursor.number)

    def _take_change(self, worker: int) -> Record:
        change: Record = self._context.channels[worker].changes.popleft()
        if change:
            merge(self._journal.record(worker), change)
        return change

    def _get_data(self) -> Any:
        result = super()._get_data()
        is_end = isinstance(result[1], _utils.worker._IterableDatasetStopIteration)
        if type(task := result[0]) is int and task in self._task_info and not is_end:
            self._senders[task] = self._task_info[task][0]
        return result

    def _process_data(self, data: Any, *more: int) -> Any:
        """Stock has just dropped the task's entry. Only since torch 2.7 does it name the worker."""
        journal, notes = self._journal, []
        done = [task for task in self._senders if task not in self._task_info]
        *_, worker_idx = *map(self._senders.pop, done), *more
        journal.next_worker = worker_idx + 1
        if journal.cursor is not None and self._numbers[worker_idx]:
            journal.cursor.pending.pop(self._numbers[worker_idx].popleft(), None)
        if self._context.channels and self._context.channels[worker_idx].changes:
            notes = self._take_change(worker_idx).get("notes", [])
        elif journal.is_kept:
            journal.record(worker_idx)["flaw"] = "this version of torch has unknown workers"
        batch = super()._process_data(data, *more)
        for message, category in notes:
            warnings.warn(message, category, stacklevel=2)
        return batch

    def _require_workers(self) -> None:
        if self._death is not None:
            raise RuntimeError(self._death)
        if os.getpid() != self._pid:
            raise RuntimeError(
                "this iterator belongs to the parent process; after a fork, call iter() again"
            )

    def _produce(self, weight: int) -> Any:
        self._require_workers()
        try:
            return self._fetch()
        except StopIteration:
            for worker, channel in enumerate(self._context.channels):
                while channel.changes:
                    self._take_change(worker)
            raise

    def _coming(self) -> Any:
        try:
            while not self._shutdown and len(self._early) < self._tasks_outstanding:
                self._early.append(self._data_queue.get(timeout=0))
        except queue.Empty:
            pass
        except Exception as error:
            pass_on_interruption(error)
            self._early.append(error)
        arrived = dict(result for result in self._early if not isinstance(result, Exception))
        _, *kept = self._task_info.get(self._rcvd_idx, (None,))
        result = kept[0] if kept else arrived.get(self._rcvd_idx)
        return result[0] if self._skips and type(result) is tuple else result

    def _why_lost(self, error: RuntimeError) -> str | None:
        """What to say if the `error` means that a worker is lost for good."""
        raise NotImplementedError

    def _try_get_data(self, timeout: float = 1.0) -> Any:
        try:
            if not self._early:
                return super()._try_get_data(timeout)
            if isinstance(result := self._early.popleft(), Exception):
                raise result
            return True, result
        except RuntimeError as error:
            pass_on_interruption(error)
            if (reason := self._why_lost(error)) is None:
                raise
        # Stock would go on without the lost worker's batches.
        self._death = reason
        self._shutdown_workers()
        raise RuntimeError(reason)

    def _shutdown_workers(self) -> None:
        if self._shutdown or os.getpid() != self._pid:
            return
        start = time.perf_counter()
        try:
            super()._shutdown_workers()
        finally:
            if self._shutdown:  # Stock does nothing while Python exits.
                self._end_workers()
                self._meter.seconds["start-up"] += time.perf_counter() - start

    def _end_workers(self) -> None:
        self._early.clear()
