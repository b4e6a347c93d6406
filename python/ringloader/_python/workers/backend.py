"""The backend whose workers are processes on this machine."""

import signal
from typing import Any

import numpy as np
import torch
from torch.utils import data

from ringloader._compat.fallbacks import tolerating
from ringloader._compat.loader import Loader, draws_whole_dataset, index_sampler
from ringloader._compat.worker_loop import LoopArguments
from ringloader._plan.script.script import Script
from ringloader._plan.seeding import InitProbe
from ringloader._python import collation
from ringloader._python.fetch_threads import batches_in_flight
from ringloader._resume.handles import innermost
from ringloader._resume.journal import Setup
from ringloader._runtime.hooks import Hooks
from ringloader._runtime.skipping import with_skipping
from . import child
from .channel import Channel, Results
from .scheduling import WorkerBackend


def _repeats_samples(dataset: Any, seen: set[int]) -> bool:
    if isinstance(dataset, data.ConcatDataset):
        return any(_repeats_samples(part, seen) for part in dataset.datasets)
    if isinstance(dataset, data.Subset):
        with tolerating(TypeError, ValueError):  # Its indices may be anything.
            if len(np.unique(dataset.indices)) == len(dataset.indices):
                return _repeats_samples(dataset.dataset, seen)
        return True
    is_known = id(dataset) in seen
    seen.add(id(dataset))
    return is_known


def _may_load_a_sample_again(loader: Loader) -> bool:
    if loader.persistent_workers or isinstance(loader.dataset, data.IterableDataset):
        return True
    if loader.collate_fn is not data.default_collate and _repeats_samples(loader.dataset, set()):
        return True
    sampler = innermost(index_sampler(loader))
    if type(sampler) is data.RandomSampler:
        return not draws_whole_dataset(sampler)
    return type(sampler) not in (data.SequentialSampler, data.DistributedSampler, range)


class ProcessBackend(WorkerBackend):
    def __init__(
        self, setup: Setup, hooks: Hooks | None, probe: InitProbe | None, script: Script | None
    ) -> None:
        loader, resources = setup.loader, setup.resources
        self._context = loader.multiprocessing_context or torch.multiprocessing
        self._hooks, self._shares_kept = hooks, _may_load_a_sample_again(loader)
        self._script = script
        replaced: dict[str, Any] = with_skipping(loader, loader.collate_fn, resources.skip)
        if probe is not None:
            function: Any = replaced.get("worker_init_fn", loader.worker_init_fn)
            replaced["worker_init_fn"] = probe.watching(function)
        threads, factor = resources.options.fetch_threads, loader.prefetch_factor or 0
        if threads > 1 and factor > 0:
            replaced["prefetch_factor"] = max(factor, batches_in_flight(loader, threads) + 1)
        if loader.collate_fn is data.default_collate:
            collation.is_unchanged()  # So that forked workers need not find it out.
        super().__init__(setup, Results(), **replaced)
        self.channels[-1].far_end.close()
        if probe is not None:
            probe.await_reports([channel.process for channel in self.channels])

    def open_channel(self) -> Channel:
        if self.channels:  # Its worker has started.
            self.channels[-1].far_end.close()
        self.results.add(channel := Channel(self.resources))
        return channel

    def make_process(self, channel: Channel, arguments: LoopArguments) -> object:
        record = self.journal.record(arguments.worker_id) if self.journal.is_kept else None
        files = channel.far_end, self.resources.ring.descriptor, channel.spill.descriptor
        threads = self.resources.options.fetch_threads
        setup = child.WorkerSetup(*files, self.pid, self._hooks, threads, record, self._shares_kept)
        setup.script = self._script
        channel.process = self._context.Process(target=child.run, args=(setup, arguments))
        return channel.process

    def why_lost(self, error: RuntimeError) -> str | None:
        active = ((n, c.process) for n, c in enumerate(self.channels) if self.were_active[n])
        lost = (_obituary(n, process) for n, process in active if not process.is_alive())
        return " ".join(lost) or None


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
