"""The backends of the native path for a `TarShards`."""

import copy
import time
import weakref
from collections import deque
from collections.abc import Iterator
from concurrent import futures
from typing import Any, NamedTuple, cast

from ringloader import _core
from ringloader._compat.fallbacks import is_interruption, note_fallback, tolerating
from ringloader._compat.loader import Batch, Index, Loader
from ringloader._compat.torch_settings import StartingSettings, UnderSettings
from ringloader._plan.guards import Guards
from ringloader._plan.path import NativePath
from ringloader._plan.planner import Plan
from ringloader._plan.shards import make_plan_of_shards
from ringloader._resume.journal import Setup
from ringloader._resume.recorder import Record, Recorder, merge, turn
from ringloader._runtime.options import Options
from ringloader._runtime.skipping import count_skips, sort_out
from ringloader._storage.passes import ShardPass
from .backends import LiveBackend
from .executor import BatchExecutor
from .shard_executor import RawBatch, ShardExecutor

_SIGNAL_CHECK_SECONDS = 0.05
_PASSES = "dataset._passes"  # The name that a worker's record has for it.


def _file_count(dataset: Any) -> int | None:
    return None if dataset.counts is None else sum(dataset.counts)


class _Fetcher:
    """Stands in for stock's, without workers."""

    def __init__(self, backend: "LiveShardsBackend", dataset: Any, drop_last: bool) -> None:
        self.dataset_iter, self.ended = iter(dataset), False
        self._backend, self._dataset, self._drop_last = weakref.proxy(backend), dataset, drop_last

    def fetch(self, index: Index) -> Batch:
        if self.ended:
            raise StopIteration
        raw = RawBatch(self.dataset_iter, self._dataset._fields)
        raw.fill(len(index), self._drop_last)
        self.ended = raw.ends_pass and raw.error is None
        try:
            batch = self._backend.make(raw) if raw.samples or raw.error else None
        except Exception as error:
            if raw.ends_pass and not is_interruption(error):
                self.dataset_iter.fail()
            raise
        if raw.is_dropped:
            raise StopIteration
        return batch


class LiveShardsBackend(LiveBackend):
    def start(self, loader: Loader) -> None:
        dataset, journal = loader.dataset, self._pulls.journal
        self._code, self._indices = (dataset, loader.collate_fn), self._pulls.start.indices()

        def create() -> _Fetcher:
            return _Fetcher(self, dataset, loader.drop_last)

        if journal.is_kept:
            journal.recorder = Recorder(*self._code, dict(journal.record(0)), is_worker=False)
        self.fetcher = journal.recorder.fetcher(create) if journal.recorder else create()

    def take(self, weight: int) -> Batch:
        if weight and self.stage is not None:
            return self._take_timed(weight, self.stage)
        try:
            return self.fetcher.fetch(next(self._indices))
        except StopIteration:
            self.close()
            raise

    def make(self, raw: RawBatch) -> object:
        with tolerating(Exception):  # The fields have changed, and so will the plan.
            raw.decode_all_but_images()
        return self._make(raw, cast(Any, raw))

    def _plan_anew(self) -> Plan:
        return make_plan_of_shards(*self._code, Guards())

    def _open_executor(self) -> BatchExecutor:
        data, files = self._plan.sources.live(), _file_count(self._code[0])
        return ShardExecutor(self._plan, data, [_core.Stream(0)], self._resources, files)

    def _make_in_python(self, given: Index) -> object:
        samples = given.decoded(self._resources.skip)
        if given.is_dropped:
            return None
        good, skipped = sort_out(samples, given.spares())
        return count_skips((self._code[1](good), skipped), self._resources.meter)


class _Read(NamedTuple):
    raw: RawBatch
    record: Record  # The reader's progress behind it.


class _Reader:
    """Reads what one of stock's workers would, on a thread of its own."""

    def __init__(
        self, number: int, source: ShardPass, fields: Any, batching: tuple[int, bool]
    ) -> None:
        self.number, self.has_ended = number, False
        self.stream_at_failure: _core.Stream | None = None
        self._arguments = source, fields, batching
        self._thread = futures.ThreadPoolExecutor(1, "ringloader-shards")

    def read_next(self) -> "futures.Future[_Read]":
        return self._thread.submit(_read, *self._arguments)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)


def _read(source: ShardPass, fields: Any, batching: tuple[int, bool]) -> _Read:
    raw = RawBatch(source, fields)
    raw.fill(*batching)
    raw.decode_all_but_images()
    return _Read(raw, source.progress.record())


def _close_all(readers: list[_Reader]) -> None:
    while readers:
        readers.pop().close()


class ShardsBackend:
    """Stands in for stock's workers, with a reader and a random stream for each."""

    may_sample = takes_requests = False

    def __init__(self, setup: Setup, path: NativePath) -> None:
        loader, pulls, self._resources, _ = setup
        assert path.data is not None
        assert path.streams is not None
        plan, dataset, self._journal = path.plan, loader.dataset, pulls.journal
        self._journal.restore_streams(path.streams, plan.python_random)
        files = _file_count(dataset)
        self._executor = ShardExecutor(plan, path.data, path.streams, self._resources, files)
        self._torch, self._has_streams = StartingSettings(True, True), plan.random
        self._copies: list[Any] = [copy.copy(dataset) for _ in range(loader.num_workers)]
        for number, own in enumerate(self._copies):
            record = self._journal.record(number)
            passes = record.get("dials", {}).get(_PASSES)
            # A pass that goes on has been counted already.
            own._passes = own._passes if passes is None else passes - bool(record.get("fetched"))
        self._base_seed, self._timeout = pulls.start.base_seed, loader.timeout
        self._batching = cast(int, loader.batch_size), loader.drop_last
        self._window = loader.num_workers * (loader.prefetch_factor or 0)
        self._is_persistent = loader.persistent_workers
        self._readers: list[_Reader] = []
        self._reading: deque[tuple[_Reader, futures.Future[_Read]]] = deque()
        self._submitted: deque[tuple[_Reader, _Read]] = deque()
        self._early: tuple[tuple[_Reader, _Read], Batch, Exception | None] | None = None
        """A batch that was made before its turn, or its error."""
        weakref.finalize(self, _close_all, self._readers)

    def start(self, loader: Loader) -> None:
        journal, workers = self._journal, len(self._copies)
        if self._readers:
            self._finish_last_epoch(loader)
        for number, own in enumerate(self._copies):
            own._follow_next_pass(journal.record(number).get("shards"))
            source = own._begin_pass((number, workers), self._base_seed)
            self._readers.append(_Reader(number, source, own._fields, self._batching))
        self._turns = self._in_turns(self._readers, journal.next_worker % workers)
        self._ask(self._window)

    def _finish_last_epoch(self, loader: Loader) -> None:
        """Persistent workers run through the batches that an early break has left them."""
        if self._early is not None:
            self._note(*self._early[0], was_given=False)
        self._early = None
        while self._reading or self._submitted:
            self._wait()
            with tolerating(Exception):
                self._make(task := self._submitted.popleft(), False)
            self._note(*task, was_given=False)
        _close_all(self._readers)
        for record in self._journal.records.values():
            turn(record)
        self._resources.cache.follow(Options.of(loader))
        self._executor.begin_epoch()

    @staticmethod
    def _in_turns(readers: list[_Reader], first: int) -> Iterator[_Reader]:
        turns = readers[first:] + readers[:first]
        while turns := [reader for reader in turns if not reader.has_ended]:
            yield from (reader for reader in turns if not reader.has_ended)

    def _ask(self, count: int) -> None:
        for _, reader in zip(range(count), self._turns, strict=False):
            self._reading.append((reader, reader.read_next()))

    def _submit_what_is_read(self) -> None:
        while self._reading and self._reading[0][1].done():
            reader, future = self._reading.popleft()
            self._executor.submit((read := future.result()).raw, reader.number)
            self._submitted.append((reader, read))

    def _wait(self) -> None:
        """For the oldest batch. Those behind it are begun on as they are read."""
        start = time.monotonic()
        while True:
            self._submit_what_is_read()
            if not self._submitted:
                before = time.monotonic()
                futures.wait([self._reading[0][1]], _SIGNAL_CHECK_SECONDS)
                self._resources.meter.seconds["storage"] += time.monotonic() - before
            elif self._executor.is_ready(0.002 if self._reading else _SIGNAL_CHECK_SECONDS):
                return
            if self._timeout and time.monotonic() > start + self._timeout:
                raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds")

    def _make(self, task: tuple[_Reader, _Read], wanted: bool) -> Batch:
        """None if stock's worker would give no batch for it."""
        reader, (raw, _) = task
        executor: Any = self._executor
        if self._torch.have_changed():
            executor = UnderSettings(executor, self._torch)
        if reader.stream_at_failure is not None:  # It was read before the failure showed.
            with tolerating(Exception):
                executor.take(wanted=False)
            self._executor.set_stream(reader.number, reader.stream_at_failure)
            return None
        try:
            return executor.take(wanted=wanted and not raw.is_dropped)
        except Exception as error:
            if raw.ends_pass and not is_interruption(error):
                reader.stream_at_failure = self._executor.last_stream()
            raise
        finally:
            reader.has_ended |= raw.ends_pass

    def _note(self, reader: _Reader, read: _Read, was_given: bool) -> None:
        journal, number = self._journal, reader.number
        if self._has_streams:
            journal.streams[number] = reader.stream_at_failure or self._executor.last_stream()
        if was_given:
            record, journal.next_worker = journal.record(number), number + 1
            shards = read.record | ({"has_failed": True} if reader.stream_at_failure else {})
            counts = {"fetched": record.get("fetched", 0) + 1, "index": self._batching[0]}
            merge(record, {"shards": shards, **counts})
        merge(journal.record(number), {"dials": {_PASSES: self._copies[number]._passes}})

    def _make_oldest(self) -> tuple[tuple[_Reader, _Read], Batch, Exception | None]:
        task = self._submitted.popleft()
        try:
            return task, self._make(task, True), None
        except Exception as error:
            note_fallback(error)
            return task, None, error

    def take(self, weight: int) -> Batch:
        while self._early or self._reading or self._submitted:
            if self._early is None:
                self._wait()
            (task, batch, error), self._early = self._early or self._make_oldest(), None
            self._note(*task, was_given=batch is not None or error is not None)
            self._ask(1)
            self._submit_what_is_read()
            if error is not None:
                raise error
            if batch is not None:
                return batch
        if not self._is_persistent:
            self.close()
        raise StopIteration

    def peek(self) -> Batch:
        if self._early is None and self._submitted and self._executor.is_ready():
            self._early = self._make_oldest()
        return self._early and self._early[1]

    def close(self) -> None:
        self._early = None
        self._reading.clear()
        self._submitted.clear()
        _close_all(self._readers)
        self._executor.close()
