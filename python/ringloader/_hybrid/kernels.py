"""One loader's use of the hybrid path."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torchvision
from torchvision.datasets import folder

from .._errors import describe, with_source
from .._facts import Facts, NotNative
from .._original import require_function
from .._program.values import PATHS
from .accelerator import Accelerator
from .patches import TRANSFORMS, patches, this_thread
from .runs import Workbench
from .search import find

# Planning costs as much as a few samples, so a transform that is made anew for each gets no plan.
_CALLS_BEFORE_A_PLAN = 16
_MOST_PLANS = 256


class Kernels:
    def __init__(self) -> None:
        self.descriptions: list[str] = []
        self._accelerators: dict[int, tuple[Any, Accelerator]] = {}
        self._calls: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._plans_left = _MOST_PLANS
        self._loaders: dict[Any, Facts | None] = {}
        self._bench = Workbench()
        self._pid = os.getpid()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker that is not forked plans for itself."""
        return _fresh, ()

    def prepare(self, *roots: Any) -> bool:
        """Plans ahead, so that forked workers need not. False if there is nothing to gain."""
        patches.renew()
        kept, self._accelerators, self._plans_left = self._accelerators, {}, _MOST_PLANS
        found: dict[str, None] = {}
        covered: set[int] = set()
        with self.in_use():
            for transform in find(roots, TRANSFORMS):
                if id(transform) not in covered:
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

    def collect(self) -> tuple[float, float, float, int]:
        """Seconds of reading, decoding and augmenting, and images, since the last call."""
        images, self._bench.images = self._bench.images, 0
        return *self._bench.maker.collect_seconds(), images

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

    def _is_pillows(self, loader: Any) -> bool:
        if loader is not folder.default_loader and loader is not folder.pil_loader:
            return False
        facts = self._loaders.get(loader)
        if loader not in self._loaders or (facts is not None and not facts.hold()):
            facts = self._loaders[loader] = Facts()
            try:
                require_function(facts, loader, f"folder.{loader.__name__}")
            except NotNative:
                facts = self._loaders[loader] = None
        return facts is not None and torchvision.get_image_backend() == "PIL"

    def load(self, dataset: Any, index: Any, original: Callable[..., Any]) -> Any:
        """`DatasetFolder.__getitem__`, which decodes only what the first transforms keep."""
        own = vars(dataset)
        transform = own.get("transform")
        is_plain = not any(hasattr(type(dataset), name) for name in ("transform", "loader"))
        if (
            not is_plain
            or type(transform) not in TRANSFORMS
            or not self._is_pillows(own.get("loader"))
        ):
            return original(dataset, index)
        accelerator = self._accelerator(transform)
        if accelerator is None:
            return original(dataset, index)

        path, target = dataset.samples[index]
        run = accelerator.run_at(0, "RGB") if type(path) in PATHS else None
        sample = None if run is None else run.on_file(path, self._bench)
        done = 0 if run is None or sample is None else run.length
        if sample is None:
            try:
                sample = dataset.loader(path)
            except Exception as error:
                raise with_source(error, describe(path, index)) from error
        sample = accelerator.apply(sample, self._bench, done)
        if dataset.target_transform is not None:
            target = dataset.target_transform(target)
        return sample, target


def _fresh() -> Kernels:
    patches.renew()
    return Kernels()
