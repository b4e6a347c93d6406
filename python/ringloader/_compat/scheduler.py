"""Stock's iterator with workers, on queues and processes of ours."""

import os
import queue
import time
from collections import deque
from typing import Any, TypeAlias

import torch

from .fallbacks import note_fallback, pass_on_interruption
from .features import Feature, expect, expect_use, private
from .loader import Batch, Continuing, EpochStart, Loader, LoaderView, ProbeLoader, torch_DataLoader
from .worker_loop import EndOfDataset, LoopArguments, check_worker_loop

_WithWorkers = private("torch.utils.data.dataloader:_MultiProcessingDataLoaderIter")
_forget_workers = private("torch.utils.data._utils.signal_handling:_remove_worker_pids")
_NAMES_THE_WORKER = torch.__version__ >= "2.7"  # When it calls `_process_data`.
Result: TypeAlias = tuple[Any, Any]
"""A task's number and its batch, or what a worker sends in place of those."""


class QueueLike:
    """Has the methods that stock calls on each of its queues."""

    def close(self) -> None:
        pass

    cancel_join_thread = close


class TaskQueue(QueueLike):
    """Serves stock as one worker's index queue."""

    def dismiss(self) -> None:
        """Tells the worker to end, whatever tasks are still waiting."""


class _Context:
    """Serves stock as its multiprocessing context, and as its event that all is done."""

    def __init__(self, channels: list[TaskQueue], scheduler: "Scheduler | None" = None) -> None:
        self._channels, self._scheduler, self._is_set = channels, scheduler, False
        self._unclaimed: list[QueueLike] = [scheduler.results] if scheduler is not None else []

    def Queue(self) -> QueueLike:
        """Stock makes the result queue first, and then an index queue before each worker."""
        if self._unclaimed or self._scheduler is None:
            return self._unclaimed.pop()
        self._channels.append(self._scheduler.open_channel())
        return self._channels[-1]

    def Process(self, target: object, args: tuple[object, ...]) -> object:
        assert self._scheduler is not None
        return self._scheduler.make_process(self._channels[-1], LoopArguments(args))

    def Event(self) -> "_Context":
        return _Context(self._channels)

    def set(self) -> None:
        self._is_set = True
        for channel in self._channels:
            channel.dismiss()

    def is_set(self) -> bool:
        return self._is_set


class Scheduler(_WithWorkers, Continuing):  # type: ignore[misc, valid-type]
    """It starts the workers, which get no task until `begin_epoch`.

    A subclass has `open_channel()` and `make_process(channel, arguments)` for each worker, and is
    told of `task_sent(worker)` and `batch_taken(worker)`. `why_lost(error)` says whether an error
    means that a worker is gone for good, and `end_workers()` follows stock's shutdown.
    """

    _shutdown = True  # Until there is something to shut down.

    def __init__(self, view: LoaderView, results: Any) -> None:
        """The `view` has a `start`."""
        self.results, self.channels, self.pid = results, list[Any](), os.getpid()
        self.death: str | None = None
        self._early: deque[Result | Exception] = deque()
        """Results that were received before stock asked for them, or what that raised."""
        self.has_begun, self.busy_since = False, time.perf_counter()
        context = _Context(self.channels, self)
        try:
            super().__init__(LoaderView(view, multiprocessing_context=context))  # type: ignore[arg-type]
        except BaseException:
            self._shutdown = True
            self.end_workers()
            raise

    def _reset(self, loader: LoaderView, first_iter: bool = False) -> None:
        """Stock's `__init__` ends with this."""
        self._workers_status = [True] * len(self._workers)
        _forget_workers(id(self))  # Or a signal handler would raise in the middle of user code.
        self._worker_pids_set = False

    def begin_epoch(self, loader: Loader, start: EpochStart, first_worker: int) -> None:
        self._senders: dict[int, int] = {}
        """The workers of the results that stock has received and not handed out."""
        self._workers_to_pass, is_first, self.has_begun = first_worker, not self.has_begun, True
        super()._reset(LoaderView(loader, start=start), is_first)

    def _try_put_index(self) -> None:
        for _ in range(self._workers_to_pass):
            next(self._worker_queue_idx_cycle)
        self._workers_to_pass, task = 0, self._send_idx
        super()._try_put_index()
        if self._send_idx > task:
            self.task_sent(self._task_info[task][0])

    def _get_data(self) -> Result:
        task, batch = result = super()._get_data()
        is_needed = not _NAMES_THE_WORKER and type(task) is int and task in self._task_info
        if is_needed and not isinstance(batch, EndOfDataset):
            self._senders[task] = self._task_info[task][0]
        return result  # type: ignore[no-any-return]

    def _process_data(self, data: Batch, *more: int) -> Batch:
        """Stock has just dropped the task's entry."""
        done = () if more else self._senders.keys() - self._task_info.keys()
        self.batch_taken(more[0] if more else [*map(self._senders.pop, done)][-1])
        return super()._process_data(data, *more)

    def has_tasks(self) -> bool:
        return bool(self._task_info)

    def next_batch(self) -> Batch:
        return self._next_data()

    def arrived_batch(self) -> Batch:
        """What `next_batch` will return, or None. It never waits, or pulls an index."""
        try:
            while not self._shutdown and len(self._early) < self._tasks_outstanding:
                self._early.append(self._data_queue.get(timeout=0))
        except queue.Empty:
            pass
        except Exception as error:
            note_fallback(error)
            self._early.append(error)
        arrived = dict(result for result in self._early if not isinstance(result, Exception))
        _, *kept = self._task_info.get(self._rcvd_idx, (None,))
        return kept[0] if kept else arrived.get(self._rcvd_idx)

    def _try_get_data(self, timeout: float = 1.0) -> object:
        self.were_active = list(self._workers_status)  # Stock marks a dead one before it raises.
        try:
            if not self._early:
                return super()._try_get_data(timeout)
            if isinstance(result := self._early.popleft(), Exception):
                raise result
            return True, result
        except RuntimeError as error:
            pass_on_interruption(error)
            if (reason := self.why_lost(error)) is None:
                raise
        self.death = reason  # Stock would go on without the lost worker's batches.
        self.close()
        raise RuntimeError(reason)

    def _shutdown_workers(self) -> None:
        if self._shutdown or os.getpid() != self.pid:
            return
        self.busy_since = time.perf_counter()
        try:
            super()._shutdown_workers()
        finally:
            if self._shutdown:  # Stock does nothing while Python exits.
                self._early.clear()
                self.end_workers()

    def close(self) -> None:
        self._shutdown_workers()


class _Echo(TaskQueue):
    """A worker that answers at once with its number and the indices, and is its own process."""

    def __init__(self, results: "queue.SimpleQueue[Result]", number: int) -> None:
        self._results, self._number, self.pid = results, number, os.getpid()

    def put(self, task: object) -> None:
        if task is not None:
            number, indices = task if type(task) is tuple else (task, None)
            self._results.put((number, indices and (self._number, *indices)))

    def start(self, timeout: float = 0) -> None:
        pass

    join = is_alive = start


class _Answers(queue.SimpleQueue[Result], QueueLike):
    pass


class _Rehearsal(Scheduler):
    def open_channel(self) -> TaskQueue:
        return _Echo(self.results, len(self.channels))

    def make_process(self, channel: TaskQueue, arguments: LoopArguments) -> object:
        expect(arguments.base_seed == 7 and arguments.dataset() == range(3), "arguments")
        return channel

    def task_sent(self, worker: int = -1) -> None:
        self.__dict__.setdefault("events", []).append(worker)

    batch_taken = end_workers = task_sent


@Feature
def torch_DataLoader_with_workers() -> None:
    """Two epochs without a process. The native path imitates this order of tasks, too."""
    check_worker_loop()
    expect_use(_WithWorkers.__init__, "_shutdown _worker_pids_set _data_queue _pin_memory")
    expect_use(_WithWorkers._get_data, "_try_get_data")
    expect_use(_WithWorkers._try_get_data, "_workers_status")
    expect_use(_WithWorkers.__del__, "_shutdown_workers")
    numbers: Any = range(3)
    options: Any = {"num_workers": 2, "prefetch_factor": 1, "persistent_workers": True}
    start = EpochStart(loader := ProbeLoader(numbers, timeout=1, **options), 7)
    rehearsal = _Rehearsal(LoaderView(loader, start=start), _Answers())
    for first, second in [(1, 0), (0, 1)]:
        start.restart(loader)
        rehearsal.begin_epoch(loader, start, first)
        batches = [rehearsal.arrived_batch(), *iter(rehearsal.next_batch, None)]
        expect(batches == [(first, 0), (first, 0), (second, 1), (first, 2)], "order of batches")
        events = rehearsal.__dict__.pop("events")
        expect(events == [first, second, first, first, second, first], "tasks")
    rehearsal.close()
    expect(rehearsal.events == [-1], "shutdown")


def why_plain_stock(loader: Loader) -> str | None:
    """If stock's own iterator has to do all the work."""
    flaw = torch_DataLoader.flaw
    return flaw or (torch_DataLoader_with_workers.flaw if loader.num_workers else None)
