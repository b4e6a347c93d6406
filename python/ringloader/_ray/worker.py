"""One of stock's workers, inside an actor. A loader without workers makes its batches."""

import functools
import pickle
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, NamedTuple

import torch
from torch.utils.data import IterableDataset

from ringloader._compat import worker_loop
from ringloader._compat.loader import Batch, Index
from ringloader._resume import handles
from ringloader._resume.recorder import Record, Recorder, unrecorded
from ringloader._runtime.cache import Cache
from ringloader._runtime.meter import Account
from .job import Job
from .packed_batch import PackedBatch, Packer

_SHARED_GLOBALS = (
    "Several workers run in one Ray actor, and their code keeps something in global variables, "
    "which they then share. Their batches may not be stock's. Keep it in the dataset."
)


class Answer(NamedTuple):
    packed: PackedBatch
    """What stock's worker would put in its result queue, and the change to its record."""
    account: Account | None


class _Indices:
    """A sampler that gives what it has just been given."""

    def __init__(self) -> None:
        self.waiting: list[Any] = []

    def __iter__(self) -> "_Indices":
        return self

    def __next__(self) -> object:
        if not self.waiting:
            raise StopIteration
        return self.waiting.pop()


class _Fetcher:
    """Makes an inner loader's iterator look like stock's fetcher."""

    def __init__(self, batches: Iterator[Batch], indices: _Indices) -> None:
        vars(self).update(_batches=batches, _indices=indices)

    def fetch(self, index: Index) -> Batch:
        self._indices.waiting[:] = [index]
        return next(self._batches)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batches.backend.fetcher, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._batches.backend.fetcher, name, value)


class Worker:
    _current: ClassVar["Worker | None"] = None  # The one whose generators are the global ones.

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
        self.group: tuple[str, int] | None = None  # The same for the workers of one iterator.
        self._shares_globals = False
        self._number, self._packer, self._has_ended = number, Packer(), False
        self._where = f"in DataLoader worker {number}, in a Ray actor"
        self._failure: object = None
        self._generators: handles.Values = {}
        self._info: Any = None
        try:
            job, self._shared, cache = load()
            self.group = job.token, base_seed
            if any(other.group == self.group and other._number != number for other in others):
                code = job.dataset, job.collate_fn, job.worker_init_fn
                self._shares_globals = handles.uses_globals(*code)
            self._share(shared)
            self._seed(job, base_seed)
            self._indices = _Indices()
            self._engine, self._loader = job.open(threads, cache, self._indices)
            self._recorder = Recorder(job.dataset, job.collate_fn, record, is_worker=True)
            self._begin_pass()
        except Exception:
            self._failure = worker_loop.ExceptionWrapper(where=self._where)

    def _seed(self, job: Job, base_seed: int) -> None:
        number = self._number
        self._info = worker_loop.new_worker_info(number, job.num_workers, base_seed, job.dataset)
        self._enter()
        worker_loop.seed_as_worker(number, base_seed)
        if job.worker_init_fn is not None:
            job.worker_init_fn(number)

    def _share(self, values: list[torch.Tensor]) -> None:
        for tensor, value in zip(self._shared, values, strict=False):
            tensor.detach().copy_(value)

    @classmethod
    def leave(cls) -> None:
        if (current := cls._current) is not None:
            current._generators = handles.read(handles.GLOBALS)
        cls._current = None
        worker_loop.set_worker_info(None)

    def _enter(self) -> None:
        if Worker._current is not self:
            Worker.leave()
            handles.write(handles.GLOBALS, self._generators)
            Worker._current = self
            worker_loop.set_worker_info(self._info)

    def _begin_pass(self) -> None:
        self._has_ended = False
        batches = functools.partial(self._engine.iterate, self._loader)
        self._fetcher = self._recorder.fetcher(lambda: _Fetcher(batches(), self._indices))

    def run(self, task: bytes) -> Answer:
        """`task` is what stock put in the index queue, and the values of the shared tensors."""
        item, shared = pickle.loads(task)
        is_turn = isinstance(item, worker_loop.NextEpoch)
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
            packed = self._packer.pack((result, change))
        except Exception:
            failure = worker_loop.ExceptionWrapper(where=f"while sending a batch {self._where}")
            packed = self._packer.pack(((result[0], failure), change))
        meter = self._engine.meter
        meter.seconds["transfer"] += time.perf_counter() - start
        if is_turn:
            try:
                self._begin_pass()
            except Exception:
                self._failure = worker_loop.ExceptionWrapper(where=self._where)
        return Answer(packed, meter.drain())

    def _fetch(self, index: Index) -> Batch:
        try:
            if not self._has_ended:
                return self._fetcher.fetch(index)
        except Exception as error:
            is_iterable = isinstance(self._loader.dataset, IterableDataset)
            if not is_iterable or not isinstance(error, StopIteration):
                return worker_loop.ExceptionWrapper(where=self._where)
        self._has_ended = True
        return worker_loop.EndOfDataset(self._number)


def _builtin_category(category: type[Warning]) -> type[Warning]:
    return next(base for base in category.__mro__ if base.__module__ == "builtins")
