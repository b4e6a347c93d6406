"""One loader's use of the hybrid path."""

import contextlib
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.reduction import DupFd
from typing import Any

from torchvision.datasets import CocoDetection, DatasetFolder

from ringloader import _core
from ringloader._compat.loader import Index
from ringloader._plan.guards import MISSING
from ringloader._plan.object_walk import reachable
from ringloader._runtime.cache import UNKNOWN_FILE_COUNT
from ringloader._runtime.this_thread import this_thread
from .files import FileDatasets
from .fused_chain import Workspace
from .fused_transform import FusedTransform
from .patches import TRANSFORMS, patches

# Planning costs as much as a few samples, so a transform that is made anew for each gets no plan.
_CALLS_BEFORE_A_PLAN = 16
_MOST_PLANS = 256


class HybridHooks:
    def __init__(self, ring: _core.Ring | None = None) -> None:
        self.descriptions: list[str] = []
        self.file_count = 0  # Of the datasets whose files the kernels may decode.
        self.cache: _core.ImageCache | None = None
        self._fused: dict[int, tuple[Any, FusedTransform]] = {}
        self._calls: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._plans_left = _MOST_PLANS
        self._files = FileDatasets()
        self._workspace = Workspace(ring)
        self._helpers: weakref.WeakKeyDictionary[threading.Thread, HybridHooks]
        self._helpers = weakref.WeakKeyDictionary()
        self._pid = os.getpid()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        """A worker that is not forked plans for itself, and shares the cache."""
        cache = self.cache
        return _fresh, () if cache is None else (DupFd(cache.descriptor()), cache.terms())

    def prepare(self, *roots: object) -> bool:
        """Plans ahead, so that forked workers need not. False if there is nothing to gain."""
        patches.renew()
        kept, self._fused, self._plans_left = self._fused, {}, _MOST_PLANS
        self._files, self.file_count = FileDatasets(), 0
        found: dict[str, None] = {}
        covered: set[int] = set()
        with self.in_use():
            for transform in find(roots, TRANSFORMS):
                if (count := file_count(transform)) is not None:
                    self.file_count += count
                elif id(transform) not in covered:
                    entry = kept.get(id(transform))
                    is_valid = entry is not None and entry[1].guards.hold()
                    fused = entry[1] if entry and is_valid else FusedTransform(transform)
                    fused.forget_refusals()
                    self._fused[id(transform)] = transform, fused
                    found |= dict.fromkeys(fused.plan_ahead())
                    covered |= fused.members
        self.descriptions = list(found)
        return bool(found)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        if self._pid != os.getpid():
            self._workspace, self._lock, self._pid = Workspace(), threading.Lock(), os.getpid()
        if not self._lock.acquire(blocking=False):  # Another thread's iterator has the workspace.
            yield
            return
        outer = this_thread.hooks
        try:
            patches.apply()
            this_thread.hooks = self
            yield
        finally:
            this_thread.hooks = outer
            patches.remove()
            self._lock.release()

    def for_this_thread(self) -> "HybridHooks":
        """With the same plans and a workspace of its own, for one of several threads."""
        if (helper := self._helpers.get(thread := threading.current_thread())) is None:
            helper = self._helpers[thread] = HybridHooks(self._workspace.ring)
            helper._fused = dict(self._fused)
        helper.cache = self.cache
        return helper

    def collect(self) -> tuple[float, float, float, int]:
        """Seconds of reading, decoding and augmenting, and images, since the last call."""
        images, self._workspace.images = self._workspace.images, 0
        totals = *self._workspace.maker.collect_seconds(), images
        for thread in self._helpers.keyrefs():
            if (helper := self._helpers.get(thread())) is not None:  # type: ignore[arg-type]
                totals = tuple(map(operator.add, totals, helper.collect()))
        return totals

    def _fused_for(self, transform: object) -> FusedTransform | None:
        if self._pid != os.getpid():  # The user's code has forked.
            return None
        entry = self._fused.get(id(transform))
        if entry is not None and entry[1].guards.hold():
            return entry[1]
        self._fused.pop(id(transform), None)
        self._calls[transform] = calls = self._calls.get(transform, 0) + 1
        if calls < _CALLS_BEFORE_A_PLAN or self._plans_left == 0:
            return None
        self._calls[transform] = 0
        self._plans_left -= 1
        self._fused[id(transform)] = transform, (fused := FusedTransform(transform))
        return fused

    def transform(self, transform: object, value: object, original: Callable[..., object]) -> Any:
        if (fused := self._fused_for(transform)) is None:
            return original(transform, value)
        return fused.apply(value, self._workspace)

    def _for_files(self, transform: object) -> FusedTransform | None:
        try:
            fused = self._fused_for(transform)
        except TypeError:  # It is None, or cannot be counted.
            return None
        return fused if fused and fused.steps else None

    def load(self, dataset: object, index: Index, original: Callable[..., Any]) -> Any:
        self._workspace.cache = self.cache
        sample = self._files.load(dataset, index, self._for_files, self._workspace)
        return original(dataset, index) if sample is MISSING else sample

    def load_bytes(self, transform: Any, contents: bytes, decode: Callable[[], Any]) -> object:
        """`transform(decode())`, where that makes an RGB image of a file's `contents`."""
        if (fused := self._for_files(transform)) is None:
            return transform(decode())
        return fused.load("", contents, decode, self._workspace)


def _fresh(cache: Any = None, terms: Any = None) -> HybridHooks:
    patches.renew()
    hooks = HybridHooks()
    hooks.cache = cache and _core.ImageCache(cache.detach(), *terms)
    return hooks


def file_count(value: Any) -> int | None:
    """None unless it is one of torchvision's datasets of files."""
    if not issubclass(type(value), DatasetFolder | CocoDetection):
        return None
    files = vars(value).get("samples", vars(value).get("ids"))
    return len(files) if type(files) in (list, tuple) else UNKNOWN_FILE_COUNT


def find(roots: Iterable[object], wanted: frozenset[type]) -> Iterator[object]:
    """Instances of the `wanted` classes, file datasets and their transforms, outermost first."""
    wrappers: set[int] = set()
    for value in reachable(roots):
        has_files = file_count(value) is not None
        if type(value) in wanted or id(value) in wrappers or has_files:
            yield value
        if has_files:
            wrappers.add(id(vars(value).get("transform")))
