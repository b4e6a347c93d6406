"""The backends of the native path. They pull indices exactly when stock's iterators do."""

import os
import time
from collections.abc import Callable
from types import GeneratorType
from typing import Any, cast

import torch

from ringloader import _core
from ringloader._compat.fallbacks import NotNative, is_interruption, note_fallback, tolerating
from ringloader._compat.loader import Batch, Index, Loader
from ringloader._compat.torch_settings import StartingSettings, UnderSettings
from ringloader._plan.path import NativePath
from ringloader._plan.planner import Plan, make_plan
from ringloader._plan.program.sources import SourceData
from ringloader._resume.journal import Pulls, Setup
from ringloader._runtime.options import Options
from ringloader._runtime.requests import Request, as_given
from ringloader._runtime.resources import Resources
from ringloader._runtime.skipping import fetch_here
from ringloader._runtime.streams import claim_draws, global_stream, private_stream
from .executor import BatchExecutor, Executor
from .file_executor import FileExecutor
from .memory_executor import MemoryExecutor

_MOST_PLANS_IN_AN_EPOCH = 16


def _open(
    plan: Plan, data: SourceData, streams: list[_core.Stream], resources: Resources
) -> BatchExecutor:
    if plan.decoding is not None:
        return FileExecutor(plan, data, streams, resources)
    fields = len(plan.collation.gathers) + 2 * plan.collation.views
    resources.ring.keep_warm((resources.depth + 2) * fields)
    return MemoryExecutor(plan, data, streams, resources)


def _stage_of(plan: Plan) -> str | None:
    return None if plan.decoding else "augmenting" if plan.collation.images else "gathering"


class _NativeBackend:
    may_sample = True
    takes_requests: bool
    stage: str | None
    """What this thread's time in `take` counts as. None if it only waits for files."""
    _resources: Resources

    def take(self, weight: int) -> Batch:
        raise NotImplementedError

    def _take_timed(self, weight: int, stage: str) -> Batch:
        start = time.perf_counter()
        batch = self.take(0)
        own = (time.perf_counter() - start) * weight
        self._resources.meter.seconds[stage] += own + self._resources.gatherer.collect_seconds()
        return batch


class InNext(_NativeBackend):
    """Each batch is made inside `next()`, from the data and the global generators as they are."""

    def __init__(self, pulls: Pulls, resources: Resources) -> None:
        self._pulls, self._resources = pulls, resources

    def start(self, loader: Loader) -> None:
        self._cursor, self._code = self._pulls.cursor, (loader.dataset, loader.collate_fn)

    def peek(self) -> None:
        return None

    def close(self) -> None:
        pass

    def _make(self, given: Index, request: Request) -> object:
        raise NotImplementedError

    def take(self, weight: int) -> Batch:
        if weight and self.stage is not None:
            return self._take_timed(weight, self.stage)
        cursor = self._cursor
        try:
            given = next(cursor)
        except StopIteration:
            self.close()
            raise
        try:
            batch = self._make(given, cursor.last)
        except Exception as error:
            if not is_interruption(error):  # After one, a state that is saved still owes the batch.
                cursor.pending.clear()
            raise
        cursor.pending.clear()
        return batch


class LiveBackend(InNext):
    def __init__(
        self, plan: Plan, pulls: Pulls, resources: Resources, current: Callable[[], Resources]
    ) -> None:
        """`current` gives other resources after a fork."""
        super().__init__(pulls, resources)
        self._plan, self.takes_requests, self.stage = (
            plan,
            plan.samplers_are_torchs,
            _stage_of(plan),
        )
        self._plans_left, self._current_resources = _MOST_PLANS_IN_AN_EPOCH, current
        self._executor: BatchExecutor | None = None
        self._executor_key = 0, 0

    def close(self) -> None:
        if self._executor is not None:
            self._executor.close()
        self._executor = None

    def _plan_anew(self) -> Plan:
        return make_plan(*self._code)

    def _open_executor(self) -> BatchExecutor:
        return _open(self._plan, self._plan.sources.live(), [_core.Stream(0)], self._resources)

    def _make_in_python(self, given: Index) -> object:
        given = as_given(given) if self._cursor.is_quick else given
        return fetch_here(*self._code, given, self._resources)

    def _current_executor(self) -> BatchExecutor:
        if not self._plan.guards.hold():
            self.close()
            # Planning costs more than stock needs for a batch, unless that reads files.
            self._plans_left -= self._plan.decoding is None
            if self._plans_left < 0:
                raise NotNative("the dataset keeps changing")
            self._plan = self._plan_anew()
            self.stage = _stage_of(self._plan)
        # A batch is left over after Ctrl-C. As under stock, it is lost and the next one follows.
        key = os.getpid(), torch.get_num_threads()
        if self._executor is None or self._executor_key != key or self._executor.count():
            self.close()
            self._resources = self._current_resources()
            self._executor = self._open_executor()
            self._executor_key = key
            self._executor.expect(self._pulls.known_order)
        return self._executor

    def _make(self, given: Index, request: Request) -> object:
        try:
            executor = self._current_executor()
        except NotNative as refusal:
            note_fallback(refusal)
            executor = None
        if executor is None:
            return self._make_in_python(given)

        if not executor.plan.random:
            return executor.make_now(request)
        meter, with_python = self._resources.meter, executor.plan.python_random
        counts = meter.native_batches, meter.fallback_files, meter.skipped
        executor.set_stream(0, global_stream(with_python))
        try:
            batch = executor.make_now(request)
        finally:
            is_alone = executor.count() > 0 or claim_draws(executor.last_stream())
        if is_alone:
            return batch
        del batch
        meter.native_batches, meter.fallback_files, meter.skipped = counts
        executor.set_stream(0, private_stream(with_python))
        return executor.make_now(request)


def snapshot_backend(setup: Setup, path: NativePath) -> "SnapshotBackend":
    plan, streams = path.plan, path.streams or []
    assert path.data is not None
    if streams:
        setup.pulls.journal.restore_streams(streams, plan.python_random)
    executor = _open(plan, path.data, streams, setup.resources)
    settings = StartingSettings(not plan.collation.is_direct, bool(plan.collation.images))
    backend = SnapshotBackend(setup, executor, settings, _stage_of(plan))
    backend.takes_requests, backend.has_streams = plan.samplers_are_torchs, plan.random
    return backend


class SnapshotBackend(_NativeBackend):
    """Stands in for stock's workers, with one random stream for each and a snapshot of the data."""

    has_streams = False

    def __init__(
        self, setup: Setup, executor: Executor, settings: StartingSettings, stage: str | None
    ) -> None:
        loader, self._pulls, self._resources, _ = setup
        self._workers_count, self._timeout = loader.num_workers, loader.timeout
        self._window = loader.num_workers * (loader.prefetch_factor or 0)
        self._is_persistent, self._has_started = loader.persistent_workers, False
        self._executor, self._torch = executor, settings
        self.stage, self.may_sample = stage, stage is not None

    def start(self, loader: Loader) -> None:
        self._cursor, is_later, self._has_started = self._pulls.cursor, self._has_started, True
        if is_later:
            self._note_stream()
        executor = self._shielded() if is_later and self._torch.have_changed() else self._executor
        # Persistent workers run through the batches that an early break left them.
        while is_later and executor.count():
            executor.wait(self._timeout)
            with tolerating(Exception):
                executor.take(wanted=False)
            self._note_stream()
        if is_later:
            self._resources.cache.follow(Options.of(loader))
            self._executor.begin_epoch()
        self._early: tuple[Any, Exception | None] | None = None
        """A batch that was taken from the executor before its turn, or its error."""
        self._has_hinted = self.may_sample
        self._may_have_more = True
        self._submit(executor, self._window)

    def _shielded(self) -> Executor:
        """Workers never see a setting that began later, but the sampler does."""
        return cast(Executor, UnderSettings(self._executor, self._torch))

    def _submit(self, executor: Executor, count: int) -> None:
        cursor = self._cursor
        for _ in range(count):
            try:
                cursor.__next__()
            except StopIteration:
                # Stock asks again and again, and an iterator that is no generator may notice.
                self._may_have_more = type(cursor.source) is not GeneratorType
                if self._may_have_more:
                    continue
                return
            if not self._has_hinted:
                self._has_hinted = True
                executor.expect(self._pulls.known_order)
            executor.submit(cursor.last, cursor.number % self._workers_count)

    def _note_stream(self) -> None:
        if self.has_streams and (taken := self._executor.last_taken()) is not None:
            self._pulls.journal.streams[taken[0]] = taken[1]

    def take(self, weight: int) -> Batch:
        if weight and self.stage is not None:
            return self._take_timed(weight, self.stage)
        executor = self._executor
        if self._early is None and not executor.count():
            if not self._is_persistent:
                executor.close()
            raise StopIteration
        if self._torch.have_changed():
            executor = self._shielded()
        early, self._early = self._early, None
        if early is None and not self.may_sample:
            executor.wait(self._timeout)
        is_owed = False
        try:
            try:
                if early is not None and early[1] is not None:
                    raise early[1]
                return executor.take() if early is None else early[0]
            finally:
                if self._may_have_more:
                    self._submit(executor, 1)
        except BaseException as error:
            is_owed = is_interruption(error)  # By a state that is saved now.
            raise
        finally:
            if not is_owed:
                self._cursor.keep_pending(executor.count())
                if self.has_streams:
                    self._note_stream()

    def peek(self) -> Batch:
        executor = self._executor
        if not executor.count() or not executor.is_ready() or self._torch.have_changed():
            return None
        try:
            self._early = executor.take(), None
        except Exception as error:
            note_fallback(error)
            self._early = None, error
        return self._early[0]

    def close(self) -> None:
        self._early = None
        self._executor.close()
