"""The backend whose workers are in Ray's actors."""

import dataclasses
import queue
from typing import Any

import ray
import torch
from torch.utils.data import IterDataPipe

from ringloader._compat.loader import Loader
from ringloader._compat.scheduler import QueueLike
from ringloader._compat.worker_loop import LoopArguments
from ringloader._python.workers.scheduling import WorkerBackend
from ringloader._resume.journal import Setup
from ringloader._runtime.reports import Explanation
from .job import EngineLike, pickled_job
from .pool import Pool
from .remote_worker import IteratorState, RemoteWorker


class _Lost(RuntimeError):
    pass


class _Results(QueueLike):
    """Serves stock as the result queue."""

    def __init__(self, shared: IteratorState) -> None:
        self._shared = shared

    def get(self, timeout: float) -> Any:
        entry = self._shared.results.get(timeout=timeout)
        if entry is None:
            raise queue.Empty
        if isinstance(entry, Exception):
            raise _Lost(str(entry) if type(entry) is RuntimeError else repr(entry)) from entry
        result, account, seconds = entry
        meter = self._shared.resources.meter
        meter.seconds["transfer"] += seconds
        if account is not None:
            meter.absorb(account)
        return result

    def put(self, item: object) -> None:
        self._shared.results.put(None)


def _job_for(loader: Loader, engine: EngineLike) -> tuple[bytes, list[torch.Tensor]]:
    if isinstance(loader.dataset, IterDataPipe):
        raise TypeError("remote= takes no IterDataPipe. Wrap it in an IterableDataset.")
    if loader.num_workers < 1:
        raise ValueError("remote= needs num_workers to be 1 or more")
    return pickled_job(loader, engine)


class RayBackend(WorkerBackend):
    def __init__(self, setup: Setup, pool: Pool, engine: EngineLike) -> None:
        pickled, tensors = _job_for(setup.loader, engine)
        pool.await_start()
        pool_and_job = pool, ray.put(pickled), tensors
        self._state = IteratorState(*pool_and_job, setup.pulls.start.is_iterable, setup.resources)
        super().__init__(setup, _Results(self._state))

    def open_channel(self) -> RemoteWorker:
        return RemoteWorker(self._state)

    def make_process(self, worker: RemoteWorker, arguments: LoopArguments) -> RemoteWorker:
        number = arguments.worker_id
        worker.bind(number, arguments.base_seed, self.journal.record(number))
        return worker

    def why_lost(self, error: RuntimeError) -> str | None:
        return str(error) if isinstance(error, _Lost) else None


def explain(loader: Loader, pool: Pool, engine: EngineLike) -> Explanation:
    """The path is the one that an actor takes."""
    theirs: Explanation = pool.ask("explain", _job_for(loader, engine)[0])
    actors, streams = min(len(pool.actors), loader.num_workers), loader.num_workers
    details = [line for line in theirs._details if line[0] not in ("random", "cache")]
    details.append(("random", f"{streams} stream{'s' * (streams > 1)}, seeded as stock's workers"))
    if idle := len(pool.actors) - actors:
        details.append(("idle", f"{idle} actors: raise num_workers to use them"))
    summary = f"batches are made in {actors} Ray actor{'s' * (actors > 1)}"
    return dataclasses.replace(theirs, _summary=summary, _details=tuple(details))
