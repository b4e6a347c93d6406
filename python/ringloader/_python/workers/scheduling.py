"""The backend with workers, wherever those run."""

import os
import time
import warnings
from collections import deque

from ringloader._compat.loader import Batch, Loader, LoaderView
from ringloader._compat.scheduler import QueueLike, Scheduler
from ringloader._resume.journal import Setup
from ringloader._resume.recorder import Record, merge
from ringloader._runtime.skipping import count_skips


class WorkerBackend(Scheduler):
    """Each of its `channels` has a deque of `changes`, one for each result that has arrived."""

    may_sample = takes_requests = False

    def __init__(self, setup: Setup, results: QueueLike, **replaced: object) -> None:
        """`replaced` are the loader's attributes that stock is to see otherwise."""
        loader, pulls, resources, stock_pins = setup
        self.resources, self.journal, self._start = resources, pulls.journal, pulls.start
        self._skips, self._notes = "dataset" in replaced, list[tuple[str, type[Warning]]]()
        view = LoaderView(loader, start=pulls.start, pin_memory=stock_pins, **replaced)
        # The trainer holds one batch while it asks for the next.
        resources.ring.keep_warm(max(loader.num_workers, 0) * (view.prefetch_factor or 0) + 2)
        super().__init__(view, results)
        self._note_start_up()

    def _note_start_up(self) -> None:
        self.resources.meter.seconds["start-up"] += time.perf_counter() - self.busy_since

    def start(self, loader: Loader) -> None:
        self._require_workers()
        self._numbers = [deque[int]() for _ in self.channels]
        """Of the batches that each worker owes."""
        is_later = self.has_begun
        self.begin_epoch(loader, self._start, self.journal.next_worker)
        for worker, channel in enumerate(self.channels if is_later else ()):
            while channel.changes and "turn" not in self._take_change(worker):
                pass

    def task_sent(self, worker: int) -> None:
        if (cursor := self.journal.cursor) is not None:
            self._numbers[worker].append(cursor.number)

    def _take_change(self, worker: int) -> Record:
        changes = self.channels[worker].changes
        change: Record = changes.popleft() if changes else {}
        if change:
            merge(self.journal.record(worker), change)
        return change

    def batch_taken(self, worker: int) -> None:
        self.journal.next_worker = worker + 1
        if self.journal.cursor is not None and self._numbers[worker]:
            self.journal.cursor.pending.pop(self._numbers[worker].popleft(), None)
        self._notes = self._take_change(worker).get("notes", [])

    def _require_workers(self) -> None:
        if self.death is not None:
            raise RuntimeError(self.death)
        if os.getpid() != self.pid:
            raise RuntimeError(
                "this iterator belongs to the parent process; after a fork, call iter() again"
            )

    def take(self, weight: int) -> Batch:
        self._require_workers()
        try:
            batch = self.next_batch()
        except StopIteration:
            # Unless the dataset has raised it, and later batches are still to come.
            for worker, channel in enumerate(() if self.has_tasks() else self.channels):
                while channel.changes:
                    self._take_change(worker)
            raise
        for message, category in self._notes:
            warnings.warn(message, category, stacklevel=2)
        return count_skips(batch, self.resources.meter) if self._skips else batch

    def peek(self) -> Batch:
        result = self.arrived_batch()
        return result[0] if self._skips and type(result) is tuple else result

    def end_workers(self) -> None:
        for channel in self.channels:
            channel.release()
        self._note_start_up()
