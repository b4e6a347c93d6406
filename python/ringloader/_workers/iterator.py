"""The iterator whose workers are processes on this machine."""

import signal
from typing import TYPE_CHECKING, Any

import numpy as np
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    Subset,
    default_collate,
)
from torch.utils.data.dataloader import _BaseDataLoaderIter

from .._delivery.delivery import Delivery
from .._feed import Settings
from .._fetch_threads import batches_in_flight
from .._interruptions import tolerating
from .._options import fetch_threads_of
from .._resume.dials import innermost
from .._resume.journal import Journal
from .._startup import StartupWatch
from .context import IS_SUPPORTED, Context
from .scheduling import WithWorkers

if TYPE_CHECKING:
    from .._hybrid.kernels import Kernels
    from .._seeding import Trial


def _repeats_samples(dataset: Any, seen: set[int]) -> bool:
    if isinstance(dataset, ConcatDataset):
        return any(_repeats_samples(part, seen) for part in dataset.datasets)
    if isinstance(dataset, Subset):
        with tolerating(TypeError, ValueError):  # Its indices may be anything.
            if len(np.unique(dataset.indices)) == len(dataset.indices):
                return _repeats_samples(dataset.dataset, seen)
        return True
    is_known = id(dataset) in seen
    seen.add(id(dataset))
    return is_known


def _may_load_a_sample_again(loader: DataLoader[Any]) -> bool:
    if loader.persistent_workers or isinstance(loader.dataset, IterableDataset):
        return True
    if loader.collate_fn is not default_collate and _repeats_samples(loader.dataset, set()):
        return True
    sampler = innermost(loader._index_sampler)
    if type(sampler) is RandomSampler:
        return sampler.replacement or sampler._num_samples is not None
    return type(sampler) not in (SequentialSampler, DistributedSampler, range)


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
        trial: "Trial | None" = None,
    ) -> None:
        self._begun, self._journal, self._trial = begun, journal, trial
        threads, factor = fetch_threads_of(loader), loader.prefetch_factor or 0
        real, again = loader.multiprocessing_context, _may_load_a_sample_again(loader)
        self._context = Context(real, settings, kernels, threads, journal, again)
        self._timer = None if loader.persistent_workers else startup.begin(loader.num_workers)
        replaced = self._replacements(loader, loader.collate_fn, settings.skip)
        if trial is not None:
            function: Any = replaced.get("worker_init_fn", loader.worker_init_fn)
            replaced["worker_init_fn"] = trial.watching(function)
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

    def _are_needed(self) -> bool:
        trial, self._trial = self._trial, None
        return trial is None or trial.needs_workers(self._workers)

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
