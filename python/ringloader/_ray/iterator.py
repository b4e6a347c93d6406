"""Stock's iterator with workers, on a context whose workers are in Ray's actors."""

import dataclasses
import queue
from typing import Any

import ray
import torch
from torch.utils.data import DataLoader, IterableDataset, IterDataPipe

from .._delivery.delivery import Delivery
from .._feed import Settings
from .._reports import Explanation
from .._resume.journal import Journal
from .._workers.context import IS_SUPPORTED, LOOP, Done
from .._workers.scheduling import WithWorkers
from .cluster import Ray
from .job import pickled_job
from .link import Link, Shared


class _Lost(RuntimeError):
    pass


class _Results:
    """Serves stock as the result queue."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared

    def get(self, timeout: float) -> Any:
        entry = self._shared.results.get(timeout=timeout)
        if entry is None:
            raise queue.Empty
        if isinstance(entry, Exception):
            raise _Lost(str(entry) if type(entry) is RuntimeError else repr(entry)) from entry
        result, account, seconds = entry
        meter = self._shared.settings.meter
        meter.seconds["transfer"] += seconds
        if account is not None:
            meter.absorb(account)
        return result

    def put(self, item: Any) -> None:
        self._shared.results.put(None)

    def cancel_join_thread(self) -> None:
        pass

    def close(self) -> None:
        pass


class _Context:
    def __init__(self, shared: Shared, journal: Journal) -> None:
        self.channels: list[Link] = []
        self._shared, self._journal = shared, journal
        self._has_results = False

    def Queue(self) -> _Results | Link:
        """Stock makes the result queue first, and then an index queue before each worker."""
        if not self._has_results:
            self._has_results = True
            return _Results(self._shared)
        self.channels.append(Link(self._shared))
        return self.channels[-1]

    def Event(self) -> Done:
        return Done(self.channels)

    def Process(self, target: Any, args: tuple[Any, ...]) -> Link:
        arguments = LOOP.bind(*args).arguments
        link, number = arguments["index_queue"], arguments["worker_id"]
        link.bind(number, arguments["base_seed"], self._journal.record(number))
        return link  # type: ignore[no-any-return]


def _require_support(loader: DataLoader[Any]) -> None:
    if not IS_SUPPORTED:
        raise RuntimeError(f"remote= does not know the workers of torch {torch.__version__}")
    if isinstance(loader.dataset, IterDataPipe):
        raise TypeError("remote= takes no IterDataPipe. Wrap it in an IterableDataset.")
    if loader.num_workers < 1:
        raise ValueError("remote= needs num_workers to be 1 or more")


class OnRay(WithWorkers):
    def __init__(
        self,
        loader: DataLoader[Any],
        remote: Ray,
        token: str,
        settings: Settings,
        delivery: Delivery | None,
        journal: Journal,
    ) -> None:
        _require_support(loader)
        pickled, tensors = pickled_job(loader, token)
        pool = remote._started()
        pool.await_start()
        is_iterable = isinstance(loader.dataset, IterableDataset)
        shared = Shared(pool, ray.put(pickled), tensors, is_iterable, settings, queue.SimpleQueue())
        self._journal, self._context = journal, _Context(shared, journal)
        self._start(loader, settings, delivery, {"multiprocessing_context": self._context})

    def _why_lost(self, error: RuntimeError) -> str | None:
        return str(error) if isinstance(error, _Lost) else None

    def _end_workers(self) -> None:
        super()._end_workers()
        for link in self._context.channels:
            link.dismiss()


def explain(loader: DataLoader[Any], remote: Ray, token: str) -> Explanation:
    """The path is the one that an actor takes."""
    _require_support(loader)
    theirs: Explanation = remote._started().ask("explain", pickled_job(loader, token)[0])
    actors, streams = min(remote._size(), loader.num_workers), loader.num_workers
    details = [line for line in theirs._details if line[0] not in ("random", "cache")]
    details.append(("random", f"{streams} stream{'s' * (streams > 1)}, seeded as stock's workers"))
    if actors < remote._size():
        details.append(("idle", f"{remote._size() - actors} actors: raise num_workers to use them"))
    summary = f"batches are made in {actors} Ray actor{'s' * (actors > 1)}"
    return dataclasses.replace(theirs, _summary=summary, _details=tuple(details))
