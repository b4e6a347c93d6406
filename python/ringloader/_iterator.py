"""The iterator of every path, and what it asks of a backend."""

import warnings
from collections.abc import Callable
from typing import Any, Protocol

import torch

from ringloader._compat.loader import Batch, IteratorBase, Loader, is_profiling
from ringloader._plan.path import Path
from ringloader._resume.journal import Pulls
from ringloader._runtime.delivery.delivery import Delivery
from ringloader._runtime.meter import Meter

_PROFILE_NAME = "enumerate(DataLoader)#Iterator.__next__"


class Backend(Protocol):
    """Makes batches. It pulls indices when stock would, and notes in the journal what it owes."""

    may_sample: bool
    """Whether its steps are so even that the time of a short one can stand for later ones."""
    takes_requests: bool  # Whether torch's own samplers may be replaced by `requests_of`.

    def start(self, loader: Loader) -> None:
        """Begins an epoch. Only persistent workers have more than one."""

    def take(self, weight: int) -> Batch:
        """The next batch, or StopIteration. What it measures stands for `weight` batches."""

    def peek(self) -> Batch | None:
        """What `take` will return next, if that is ready. It never waits, or pulls an index."""

    def close(self) -> None: ...


class LoaderIterator(IteratorBase):
    before_batch: Callable[[], None] | None = None

    def __init__(
        self,
        loader: Loader,
        path: Path,
        backend: Backend,
        pulls: Pulls | None,
        meter: Meter,
        delivery: Delivery | None,
    ) -> None:
        """Plain stock has no `pulls`."""
        self.path, self.backend, self._pulls = path, backend, pulls
        self._meter, self._delivery, self._may_sample = meter, delivery, backend.may_sample
        self._sized: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        try:
            self._begin_epoch(loader)
        except BaseException:
            backend.close()
            raise

    def _begin_epoch(self, loader: Loader) -> None:
        self.handed_out, self._reported_length = 0, None
        if (pulls := self._pulls) is not None:
            self.handed_out = pulls.begin_epoch(loader, self.backend.takes_requests)
            self._reported_length = pulls.start.reported_length()
        self.backend.start(loader)

    def restart(self, loader: Loader) -> None:
        if self._pulls is not None:
            self._pulls.journal.next_worker = 0
        self._meter.start(self._begin_epoch, loader)

    def shut_down(self) -> None:
        """It is not called `close`, which `yield from` would call."""
        self.backend.close()

    def __iter__(self) -> "LoaderIterator":
        return self

    def __len__(self) -> int:
        return len(self._sized)

    def __getattr__(self, name: str) -> Any:
        """Code for stock reads attributes of its iterators, such as their workers."""
        backend, pulls = vars(self).get("backend"), vars(self).get("_pulls")
        for owner in (backend, pulls.start if pulls else getattr(backend, "batches", None)):
            if name.startswith("_") and name in getattr(owner, "__dict__", ()):
                return vars(owner)[name]
        raise AttributeError(f"a loader's iterator has no attribute {name!r}")

    def __next__(self) -> Batch:
        meter = self._meter
        if is_profiling():
            with torch.autograd.profiler.record_function(_PROFILE_NAME):
                batch = meter.step(self._deliver, False)
        elif meter.untimed and self._may_sample:
            meter.untimed -= 1
            batch = self._deliver(0)
        else:
            batch = meter.step(self._deliver, self._may_sample)
        meter.batches += 1
        return batch

    def _deliver(self, weight: int) -> Batch:
        if (delivery := self._delivery) is not None:
            delivery.begin()
        if self.before_batch is not None:
            self.before_batch()
        try:
            batch = self.backend.take(weight)
        except StopIteration:
            if self._pulls is not None:
                self._pulls.journal.is_finished = True
            raise
        self.handed_out += 1
        if self._reported_length is not None and self.handed_out > self._reported_length:
            self._warn_of_length()
        if delivery is None:
            return batch
        batch = delivery.hand_over(batch)
        if delivery.looks_ahead():
            with torch.inference_mode(False):  # That batch may be asked for in another mode.
                if (coming := self.backend.peek()) is not None:
                    delivery.prepare(coming)
        return batch

    def _warn_of_length(self) -> None:
        dataset = self._pulls and self._pulls.start.dataset
        warnings.warn(
            f"Length of IterableDataset {dataset} was reported to be {self._reported_length} "
            f"(when accessing len(dataloader)), but {self.handed_out} samples have been fetched. "
            "With workers, each iterates over its own copy, so shard it by get_worker_info().",
            stacklevel=2,
        )
