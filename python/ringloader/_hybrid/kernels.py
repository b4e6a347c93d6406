"""One loader's use of the hybrid path."""

import contextlib
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from multiprocessing.reduction import DupFd
from typing import Any

from .. import _core
from .._facts import MISSING
from .accelerator import Accelerator
from .files import Files
from .patches import TRANSFORMS, patches, this_thread
from .runs import Workbench
from .search import file_count, find

# Planning costs as much as a few samples, so a transform that is made anew for each gets no plan.
_CALLS_BEFORE_A_PLAN = 16
_MOST_PLANS = 256


class Kernels:
    def __init__(self, ring: _core.Ring | None = None) -> None:
        self.descriptions: list[str] = []
        self.file_count = 0
        """Of the datasets whose files the kernels may decode."""
        self.cache: _core.ImageCache | None = None
        self._accelerators: dict[int, tuple[Any, Accelerator]] = {}
        self._calls: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._plans_left = _MOST_PLANS
        self._files = Files()
        self._bench = Workbench(ring)
        self._helpers: weakref.WeakKeyDictionary[threading.Thread, Kernels]
        self._helpers = weakref.WeakKeyDictionary()
        self._pid = os.getpid()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that is not forked plans for itself, and shares the cache."""
        cache = self.cache
        return _fresh, () if cache is None else (DupFd(cache.descriptor()), cache.terms())

    def prepare(self, *roots: Any) -> bool:
        """Plans ahead, so that forked workers need not. False if there is nothing to gain."""
        patches.renew()
        kept, self._accelerators, self._plans_left = self._accelerators, {}, _MOST_PLANS
        self._files.forget()
        self.file_count = 0
        found: dict[str, None] = {}
        covered: set[int] = set()
        with self.in_use():
            for transform in find(roots, TRANSFORMS):
                if (count := file_count(transform)) is not None:
                    self.file_count += count
                elif id(transform) not in covered:
                    entry = kept.get(id(transform))
                    is_valid = entry is not None and entry[1].facts.hold()
                    accelerator = entry[1] if entry and is_valid else Accelerator(transform)
                    accelerator.forget_refusals()
                    self._accelerators[id(transform)] = transform, accelerator
                    found |= dict.fromkeys(accelerator.plan_ahead())
                    covered |= accelerator.members
        self.descriptions = list(found)
        return bool(found)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        if self._pid != os.getpid():
            self._bench, self._lock, self._pid = Workbench(), threading.Lock(), os.getpid()
        if not self._lock.acquire(blocking=False):  # Another thread's iterator has the workbench.
            yield
            return
        outer = this_thread.handler
        try:
            patches.apply()
            this_thread.handler = self
            yield
        finally:
            this_thread.handler = outer
            patches.remove()
            self._lock.release()

    def for_this_thread(self) -> "Kernels":
        """With the same plans and a workbench of its own, for one of several threads."""
        if (helper := self._helpers.get(thread := threading.current_thread())) is None:
            helper = self._helpers[thread] = Kernels(self._bench.ring)
            helper._accelerators = dict(self._accelerators)
        helper.cache = self.cache
        return helper

    def collect(self) -> tuple[float, float, float, int]:
        """Seconds of reading, decoding and augmenting, and images, since the last call."""
        images, self._bench.images = self._bench.images, 0
        totals = *self._bench.maker.collect_seconds(), images
        for thread in self._helpers.keyrefs():
            if (helper := self._helpers.get(thread())) is not None:  # type: ignore[arg-type]
                totals = tuple(map(operator.add, totals, helper.collect()))
        return totals

    def _accelerator(self, transform: Any) -> Accelerator | None:
        if self._pid != os.getpid():  # The user's code has forked.
            return None
        entry = self._accelerators.get(id(transform))
        if entry is not None and entry[1].facts.hold():
            return entry[1]
        self._accelerators.pop(id(transform), None)
        self._calls[transform] = calls = self._calls.get(transform, 0) + 1
        if calls < _CALLS_BEFORE_A_PLAN or self._plans_left == 0:
            return None
        self._calls[transform] = 0
        self._plans_left -= 1
        self._accelerators[id(transform)] = transform, (accelerator := Accelerator(transform))
        return accelerator

    def transform(self, transform: Any, value: Any, original: Callable[..., Any]) -> Any:
        if (accelerator := self._accelerator(transform)) is None:
            return original(transform, value)
        return accelerator.apply(value, self._bench)

    def _for_files(self, transform: Any) -> Accelerator | None:
        try:
            accelerator = self._accelerator(transform)
        except TypeError:  # It is None, or cannot be counted.
            return None
        return accelerator if accelerator and accelerator.steps else None

    def load(self, dataset: Any, index: Any, original: Callable[..., Any]) -> Any:
        self._bench.cache = self.cache
        sample = self._files.load(dataset, index, self._for_files, self._bench)
        return original(dataset, index) if sample is MISSING else sample

    def load_bytes(self, transform: Any, contents: bytes, decode: Callable[[], Any]) -> Any:
        """`transform(decode())`, where that makes an RGB image of a file's `contents`."""
        if (accelerator := self._for_files(transform)) is None:
            return transform(decode())
        return accelerator.load("", contents, decode, self._bench)


def _fresh(cache: Any = None, terms: Any = None) -> Kernels:
    patches.renew()
    kernels = Kernels()
    kernels.cache = cache and _core.ImageCache(cache.detach(), *terms)
    return kernels
