"""The iterator whose workers are processes on this machine."""

import signal
from typing import TYPE_CHECKING, Any

from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter

from .._delivery.delivery import Delivery
from .._feed import Settings
from .._fetch_threads import batches_in_flight
from .._options import fetch_threads_of
from .._resume.journal import Journal
from .._startup import StartupWatch
from .context import IS_SUPPORTED, Context
from .scheduling import WithWorkers

if TYPE_CHECKING:
    from .._hybrid.kernels import Kernels


class InWorkers(WithWorkers):
    def __init__(
        self,
        loader: DataLoader[Any],
        settings: Settings,
        kernels: "Kernels | None",
        delivery: Delivery | None,
        startup: StartupWatch,
        begun: _BaseDataLoaderIter | None,
        journal: Journal,
    ) -> None:
        self._begun, self._journal = begun, journal
        threads, factor = fetch_threads_of(loader), loader.prefetch_factor or 0
        self._context = Context(loader.multiprocessing_context, settings, kernels, threads, journal)
        self._timer = None if loader.persistent_workers else startup.begin(loader.num_workers)
        replaced = self._replacements(loader, loader.collate_fn, settings.skip)
        if IS_SUPPORTED:
            replaced["multiprocessing_context"] = self._context
        if threads > 1 and factor > 0:
            replaced["prefetch_factor"] = max(factor, batches_in_flight(loader, threads) + 1)
        self._start(loader, settings, delivery, replaced)
        if self._timer is not None:
            self._timer.started()

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        self._context.close_far_ends()
        super()._reset(loader, first_iter)

    def _produce(self, weight: int) -> Any:
        if (timer := self._timer) is None:
            return super()._produce(weight)
        timer.asking()
        try:
            batch = super()._produce(weight)
        except StopIteration:
            self._timer = None
            timer.ended()
            raise
        timer.got_batch()
        return batch

    def _try_get_data(self, timeout: float = 1.0) -> Any:
        self._were_active = list(self._workers_status)  # Stock marks a dead one before it raises.
        return super()._try_get_data(timeout)

    def _why_lost(self, error: RuntimeError) -> str | None:
        active = (n for n, is_active in enumerate(self._were_active) if is_active)
        dead = [n for n in active if not self._workers[n].is_alive()]
        return " ".join(_obituary(n, self._workers[n]) for n in dead) or None

    def _end_workers(self) -> None:
        super()._end_workers()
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
