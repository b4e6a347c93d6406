"""Stock's iterator with workers, on our context."""

import os
import queue
import signal
import time
from collections import deque
from typing import TYPE_CHECKING, Any

from torch.utils.data import DataLoader, _utils
from torch.utils.data.dataloader import _BaseDataLoaderIter, _MultiProcessingDataLoaderIter

from .._delivery.delivery import Delivery
from .._feed import Settings
from .._fetch_threads import batches_in_flight
from .._iterator import LoaderView
from .._options import fetch_threads_of
from .._startup import StartupWatch
from .._stock import PythonIterator, Resumed
from .context import IS_SUPPORTED, Context

if TYPE_CHECKING:
    from .._hybrid.kernels import Kernels


class InWorkers(PythonIterator, _MultiProcessingDataLoaderIter, Resumed):
    _may_sample = False
    _shutdown = True  # Until there is something to shut down.

    def __init__(
        self,
        loader: DataLoader[Any],
        settings: Settings,
        kernels: "Kernels | None",
        delivery: Delivery | None,
        startup: StartupWatch,
        begun: _BaseDataLoaderIter | None,
    ) -> None:
        self._meter, self._begun, self._pid = settings.meter, begun, os.getpid()
        self._delivery = None if delivery is None or delivery.is_stocks else delivery
        self._early: deque[Any] = deque()
        """Results that were received before stock asked for them, or what that raised."""
        self._death: str | None = None
        threads, factor = fetch_threads_of(loader), loader.prefetch_factor or 0
        self._context = Context(loader.multiprocessing_context, settings, kernels, threads)
        self._timer = None if loader.persistent_workers else startup.begin(loader.num_workers)
        replaced = self._replacements(loader, loader.collate_fn, settings.skip)
        if IS_SUPPORTED:
            replaced["multiprocessing_context"] = self._context
        if threads > 1 and factor > 0:
            replaced["prefetch_factor"] = factor = max(
                factor, batches_in_flight(loader, threads) + 1
            )
        # The trainer holds one batch while it asks for the next.
        settings.ring.keep_warm(max(loader.num_workers, 0) * factor + 3)
        view: Any = LoaderView(loader, **replaced)
        start = time.perf_counter()
        try:
            _MultiProcessingDataLoaderIter.__init__(self, view)
        except BaseException:
            self._shutdown = True
            self._end_workers()
            raise
        self._meter.seconds["start-up"] += time.perf_counter() - start
        if self._timer is not None:
            self._timer.started()

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        self._context.close_far_ends()
        if self._worker_pids_set:
            # Or a signal handler would raise in the middle of the user's code.
            _utils.signal_handling._remove_worker_pids(id(self))
            self._worker_pids_set = False
        if first_iter:
            super()._reset(loader, first_iter)
            return
        self._require_workers()
        reset = super()._reset
        self._meter.start(lambda: reset(loader))

    def _require_workers(self) -> None:
        if self._death is not None:
            raise RuntimeError(self._death)
        if os.getpid() != self._pid:
            raise RuntimeError(
                "this iterator belongs to the parent process; after a fork, call iter() again"
            )

    def _produce(self, weight: int) -> Any:
        self._require_workers()
        if (timer := self._timer) is None:
            return self._fetch()
        timer.asking()
        try:
            batch = self._fetch()
        except StopIteration:
            self._timer = None
            timer.ended()
            raise
        timer.got_batch()
        return batch

    def _coming(self) -> Any:
        try:
            while not self._shutdown and len(self._early) < self._tasks_outstanding:
                self._early.append(self._data_queue.get(timeout=0))
        except queue.Empty:
            pass
        except Exception as error:
            self._early.append(error)
        arrived = dict(result for result in self._early if not isinstance(result, Exception))
        _, *kept = self._task_info.get(self._rcvd_idx, (None,))
        result = kept[0] if kept else arrived.get(self._rcvd_idx)
        return result[0] if self._skips and type(result) is tuple else result

    def _try_get_data(self, timeout: float = 1.0) -> Any:
        if self._early:
            if isinstance(result := self._early.popleft(), Exception):
                raise result
            return True, result
        active = [
            w for w, is_active in zip(self._workers, self._workers_status, strict=True) if is_active
        ]
        try:
            return super()._try_get_data(timeout)
        except RuntimeError:
            if not (dead := [process for process in active if not process.is_alive()]):
                raise
        # Stock would go on without the dead worker's batches.
        self._death = " ".join(_obituary(self._workers.index(p), p) for p in dead)
        self._shutdown_workers()
        raise RuntimeError(self._death)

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
        for channel in self._context.channels:
            channel.dismiss()
            if channel.process is not None and channel.process.is_alive():
                channel.process.kill()
                channel.process.join()
            channel.release()


def _obituary(worker_id: int, process: Any) -> str:
    pid, status = process.pid, process.exitcode
    subject = f"DataLoader worker {worker_id} (pid {pid}) exited unexpectedly"
    if status >= 0:
        return f"{subject}, with status {status}. Its own output may say why."
    names = {int(known): known.name for known in signal.Signals}
    name = names.get(-status, f"number {-status}")
    advice = {
        "SIGKILL": "The system does that when it runs out of memory: lower num_workers, "
        "prefetch_factor or batch_size, or raise the memory limit.",
        "SIGTERM": "Another process has ended it.",
    }.get(name, "Run with num_workers=0 and `python -X faulthandler` to see where.")
    return f"{subject}: it was killed by signal {name}. {advice}"
