"""One of stock's workers, inside an actor. A loader without workers makes its batches."""

import pickle
import random
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch._utils import ExceptionWrapper
from torch.utils.data import IterableDataset
from torch.utils.data._utils import worker as stock

from .._cache import Cache
from .._engine import engine_of
from .._loader import DataLoader
from .._meter import Account
from .._resume import dials
from .._resume.recorder import Record, Recorder, unrecorded
from .job import Job
from .parcel import Packer, Parcel

_SHARED_GLOBALS = (
    "Several workers run in one Ray actor, and their code keeps something in global variables, "
    "which they then share. Their batches may not be stock's. Keep it in the dataset."
)


class Answer(NamedTuple):
    parcel: Parcel
    """What stock's worker would put in its result queue, and the change to its record."""
    account: Account | None


class _Inner(DataLoader[Any]):
    _has_state = False


def inner_loader(job: Job, threads: int, cache: Cache, indices: Iterable[Any]) -> DataLoader[Any]:
    batching: dict[str, Any] = {"batch_size": job.batch_size, "drop_last": job.drop_last}
    if not isinstance(job.dataset, IterableDataset):
        batching = {"batch_sampler": indices}
        if not job.auto_collation:
            batching = {"sampler": indices, "batch_size": None}
    own = {"collate_fn": job.collate_fn, "generator": torch.Generator(), "num_threads": threads}
    loader = _Inner(job.dataset, **batching, **own, **job.options)
    engine_of(loader).cache = cache
    return loader


class _Indices:
    """A sampler that gives what it has just been given."""

    def __init__(self) -> None:
        self.waiting: list[Any] = []

    def __iter__(self) -> "_Indices":
        return self

    def __next__(self) -> Any:
        if not self.waiting:
            raise StopIteration
        return self.waiting.pop()


class _Fetcher:
    """Makes an inner loader's iterator look like stock's fetcher."""

    def __init__(self, loader: DataLoader[Any], indices: _Indices) -> None:
        vars(self).update(_iterator=iter(loader), _indices=indices)

    def fetch(self, index: Any) -> Any:
        self._indices.waiting[:] = [index]
        return next(self._iterator)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._iterator._dataset_fetcher, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._iterator._dataset_fetcher, name, value)


class Worker:
    _current: ClassVar["Worker | None"] = None
    """The one whose generators are the global ones."""

    def __init__(
        self,
        load: Callable[[], tuple[Job, list[torch.Tensor], Cache]],
        threads: int,
        others: Iterable["Worker"],
        number: int,
        base_seed: int,
        record: Record,
        shared: list[torch.Tensor],
    ) -> None:
        self.group: tuple[str, int] | None = None
        """The same for the workers of one iterator."""
        self._shares_globals = False
        self._number, self._packer, self._has_ended = number, Packer(), False
        self._where = f"in DataLoader worker {number}, in a Ray actor"
        self._failure: ExceptionWrapper | None = None
        self._generators: dials.Values = {}
        self._info: Any = None
        try:
            job, self._shared, cache = load()
            self.group = job.token, base_seed
            if any(other.group == self.group and other._number != number for other in others):
                code = job.dataset, job.collate_fn, job.worker_init_fn
                self._shares_globals = dials.uses_globals(*code)
            self._share(shared)
            self._seed(job, base_seed)
            self._indices = _Indices()
            self._loader = inner_loader(job, threads, cache, self._indices)
            self._recorder = Recorder(job.dataset, job.collate_fn, record, is_worker=True)
            self._begin_pass()
        except Exception:
            self._failure = ExceptionWrapper(where=self._where)

    def _seed(self, job: Job, base_seed: int) -> None:
        number, seed = self._number, base_seed + self._number
        self._info = stock.WorkerInfo(
            id=number, num_workers=job.num_workers, seed=seed, dataset=job.dataset
        )
        self._enter()
        random.seed(seed)
        torch.manual_seed(seed)
        np.random.seed(stock._generate_state(base_seed, number))
        if job.worker_init_fn is not None:
            job.worker_init_fn(number)

    def _share(self, values: list[torch.Tensor]) -> None:
        for tensor, value in zip(self._shared, values, strict=False):
            tensor.detach().copy_(value)

    @classmethod
    def leave(cls) -> None:
        if (current := cls._current) is not None:
            current._generators = dials.read(dials.GLOBALS)
        cls._current = stock._worker_info = None

    def _enter(self) -> None:
        if Worker._current is not self:
            Worker.leave()
            dials.write(dials.GLOBALS, self._generators)
            Worker._current, stock._worker_info = self, self._info

    def _begin_pass(self) -> None:
        self._has_ended = False
        self._fetcher = self._recorder.fetcher(lambda: _Fetcher(self._loader, self._indices))

    def run(self, task: bytes) -> Answer:
        """`task` is what stock put in the index queue, and the values of the shared tensors."""
        item, shared = pickle.loads(task)
        is_turn = isinstance(item, stock._ResumeIteration)
        if self._failure is not None:
            result = (item, None) if is_turn else (item[0], self._failure)
            return Answer(self._packer.pack((result, unrecorded(is_turn))), None)
        self._enter()
        self._share(shared)
        with warnings.catch_warnings(record=True) as caught:
            result = (item, None) if is_turn else (item[0], self._fetch(item[1]))
        change = self._recorder.changes(is_turn, None if is_turn else item[1])
        start = time.perf_counter()
        if self._shares_globals:
            self._shares_globals = False
            change.setdefault("notes", []).append((_SHARED_GLOBALS, RuntimeWarning))
        for warning in caught:
            note = str(warning.message), _builtin_category(warning.category)
            change.setdefault("notes", []).append(note)
        try:
            parcel = self._packer.pack((result, change))
        except Exception:
            failure = ExceptionWrapper(where=f"while sending a batch {self._where}")
            parcel = self._packer.pack(((result[0], failure), change))
        meter = engine_of(self._loader).meter
        meter.seconds["transfer"] += time.perf_counter() - start
        if is_turn:
            try:
                self._begin_pass()
            except Exception:
                self._failure = ExceptionWrapper(where=self._where)
        return Answer(parcel, meter.drain())

    def _fetch(self, index: Any) -> Any:
        try:
            if not self._has_ended:
                return self._fetcher.fetch(index)
        except Exception as error:
            is_iterable = isinstance(self._loader.dataset, IterableDataset)
            if not is_iterable or not isinstance(error, StopIteration):
                return ExceptionWrapper(where=self._where)
        self._has_ended = True
        return stock._IterableDatasetStopIteration(self._number)


def _builtin_category(category: type[Warning]) -> type[Warning]:
    return next(base for base in category.__mro__ if base.__module__ == "builtins")
