"""Counts and times what a loader does, cheaply enough to be always on."""

import dataclasses
import os
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ringloader._compat.fallbacks import tolerating
from ringloader._compat.loader import Loader
from .cache import Usage
from .reports import IMAGES, Stats, advice_on, advice_on_workers, files_and_renders

T = TypeVar("T")
STAGES = ("storage", "decoding", "augmenting", "gathering", "python", "transfer", "start-up")

# When a step of the loop is shorter than this, timing each would cost over 1%.
_SHORTEST_TIMED_STEP = 100e-6
_ONE_STEP_IN = 127
_EFFORT_INTERVAL = 25e-3  # To ask the kernel twice takes up to 0.1 ms.
_MOST_REPORTS = 256
_KEEPS_UP_BELOW = 0.1
_clock = time.perf_counter


class Work(NamedTuple):
    """What the user's code has cost since the last report, in seconds."""

    busy: float = 0
    probed: float = 0  # The part of `busy` in which it is known how long the code was `blocked`.
    blocked: float = 0
    reading: float = 0
    decoding: float = 0
    augmenting: float = 0
    transfer: float = 0


Account = tuple[dict[str, float], tuple[float, ...], tuple[int, ...], bool, dict[str, int]]
"""What one meter passes on to another."""
_COUNTS = ("native_batches", "native_samples", "unbatchable", "fallback_files", "skipped")


def _cpu_wanted() -> float:
    """Seconds in which the process ran, or this thread waited for a core."""
    with tolerating(OSError):  # Not by `open`, which the user's code may have replaced.
        descriptor = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        try:
            return time.process_time() + int(os.read(descriptor, 128).split()[1]) * 1e-9
        finally:
            os.close(descriptor)
    return time.process_time()


class WorkTimer:
    """Tells, for calls of the user's code, computing from waiting for something else."""

    def __init__(self) -> None:
        self._next_probe = 0.0
        self._wanted: float | None = None
        self._start = 0.0

    def begin(self) -> None:
        self._start = _clock()
        if self._start >= self._next_probe:
            self._wanted = _cpu_wanted()
            self._start = _clock()

    def end(self) -> tuple[float, float, float]:
        """The first three fields of `Work`."""
        busy = _clock() - self._start
        if self._wanted is None:
            return busy, 0, 0
        computing, self._wanted = _cpu_wanted() - self._wanted, None
        self._next_probe = self._start + _EFFORT_INTERVAL
        return busy, busy, max(busy - computing, 0)


class Meter:
    def __init__(self) -> None:
        self.batches = 0
        self.native_batches = 0
        self.native_samples = 0  # For a collate function that is Python code.
        self.unbatchable = 0  # Those that the native path has had to make sample by sample.
        self.fallback_files = 0
        self.skipped = 0
        self.tally: Counter[str] = Counter()  # Of the hybrid path.
        self.uses_network = False  # Whether the native path has fetched a remote file.
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self.locked_seconds = 0.0  # Counted only after `_core.time_locks(True)`.
        self.untimed = 0
        """How many calls of `next()` may go by without `step`. The iterator counts it down."""
        self._work: list[tuple[float, ...]] = [Work()]
        self._waited = 0.0
        self._consumed = 0.0
        self._returned_at: float | None = None
        self._weight = 1

    def add_work(self, work: tuple[float, ...], weight: int = 1) -> None:
        self._work.append(work if weight == 1 else tuple(amount * weight for amount in work))
        if len(self._work) > _MOST_REPORTS:
            self._work = [self._total_work()]

    def _total_work(self) -> Work:
        return Work(*map(sum, zip(*self._work, strict=True)))

    def drain(self) -> Account:
        """The work since the last call."""
        counts = tuple(getattr(self, name) for name in _COUNTS)
        account = self.seconds, tuple(self._total_work()), counts, self.uses_network, {**self.tally}
        self.tally.clear()
        self.seconds, self._work = dict.fromkeys(STAGES, 0.0), [Work()]
        vars(self).update(dict.fromkeys(_COUNTS, 0))
        return account

    def absorb(self, account: Account) -> None:
        seconds, work, counts, uses_network, tally = account
        self.tally.update(tally)
        for stage, amount in seconds.items():
            self.seconds[stage] += amount
        for name, count in zip(_COUNTS, counts, strict=True):
            vars(self)[name] += count
        self.add_work(work)
        self.uses_network |= uses_network

    def start(self, make: Callable[[Loader], T], loader: Loader) -> T:
        """Times `iter()`."""
        start = _clock()
        try:
            return make(loader)
        finally:
            self._returned_at = None
            self._waited += _clock() - start

    def step(self, deliver: Callable[[int], T], may_sample: bool) -> T:
        """Times `deliver(weight)`. If it `may_sample`, one short step stands for many.

        That takes two calls: the first only marks when the consumer's turn begins.
        """
        start, returned_at, weight = _clock(), self._returned_at, self._weight
        is_marker = weight > 1 and returned_at is None
        try:
            return deliver(0 if is_marker else weight)
        finally:
            self._returned_at = end = _clock()
            if not is_marker:
                consumed = 0 if returned_at is None else start - returned_at
                self._waited += (end - start) * weight
                self._consumed += consumed * weight
                self._weight = 1
                is_short = returned_at is not None and end - returned_at < _SHORTEST_TIMED_STEP
                if may_sample and is_short:
                    self.untimed, self._weight = _ONE_STEP_IN - 2, _ONE_STEP_IN
                    self._returned_at = None

    def report(self, loader: Loader, cache: Usage) -> Stats:
        work, seconds = self._total_work(), dict(self.seconds)
        blocked = work.busy * work.blocked / work.probed if work.probed else 0
        storage = max(blocked, work.reading)
        seconds["storage"] += storage
        seconds["decoding"] += work.decoding
        seconds["augmenting"] += work.augmenting
        seconds["transfer"] += work.transfer
        seconds["python"] += max(work.busy - storage - work.decoding - work.augmenting, 0)

        waited = self._waited / (self._waited + self._consumed) if self._waited else 0.0
        if self.batches == 0:
            bottleneck = None
        elif waited < _KEEPS_UP_BELOW:
            bottleneck = "consumer"
        elif seconds["start-up"] > self._waited / 2:
            bottleneck = "start-up"
        else:
            bottleneck = max(STAGES[:-1], key=seconds.__getitem__)
        is_native = self.native_batches > 0 and not work.busy
        advice = advice_on(bottleneck, loader, is_native, self.uses_network)
        if loader.num_workers and 0 < work.busy < self._waited:
            advice += advice_on_workers(self._waited, work.busy)
        counts = self.native_batches, self.tally[IMAGES], self.fallback_files, self.skipped
        timing = seconds, waited, bottleneck, advice
        stats = Stats(
            self.batches, *counts, *timing, cache.hits, cache.held, *files_and_renders(self.tally)
        )
        return dataclasses.replace(stats, native_samples=self.native_samples)
