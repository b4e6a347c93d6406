"""One loader's use of deferred images."""

import contextlib
import os
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from multiprocessing.reduction import DupFd
from types import FunctionType, ModuleType
from typing import Any

from ringloader import _core
from ringloader._plan.object_walk import names_in, reachable
from ringloader._runtime.hooks import NO_IMAGE_WORK, ImageWork, Place
from .patches import patches
from .read_ahead import read_ahead_for
from .survey import IMAGES_OF_PILLOW, survey
from .workspace import MOST_TENSORS, Workspace, here

_TRANSFORMS = {"ToTensor", "PILToTensor", "ToImage"}
_DATASETS = {"DatasetFolder", "CocoDetection", "TarShards"}
_MOST_IDLE_BATCHES = 4  # Then no files are expected, which saves time on other data.
_READERS = {"PIL.Image": {"open"}, "cv2": {"imread", "imdecode"}}


class DeferredHooks:
    def __init__(self, cache: _core.ImageCache | None = None) -> None:
        self.cache = cache
        self.is_expected = False  # Whether the dataset looks as if it loaded images.
        self.file_count = 0  # As far as its lists of files are known.
        self._pid = 0
        self._idle_batches = 0  # Since the last that had an image.
        self._composes: list[object] | None = []  # Those found, until they have been planned.
        self._plans: Any = None

    def __reduce__(self) -> tuple[object, ...]:
        """A worker that is not forked shares the cache too."""
        cache = self.cache
        return _fresh, () if cache is None else (DupFd(cache.descriptor()), cache.terms())

    @property
    def flaws(self) -> dict[str, str]:
        return survey.flaws

    def will_help(self) -> bool:
        return self.is_expected and IMAGES_OF_PILLOW not in survey.flaws

    def look_at(self, *roots: object) -> None:
        """It runs none of the user's code."""
        self.is_expected, self.file_count = False, 0
        self._composes = []
        for value in reachable(roots):
            if type(value).__name__ == "Compose" and _is_ours_or_visions(type(value)):
                self._composes.append(value)
            bases = {base.__name__ for base in type(value).__mro__ if _is_ours_or_visions(base)}
            if bases & _DATASETS:
                files: Any = vars(value).get("samples", vars(value).get("ids"))
                self.file_count += len(files) if type(files) in (list, tuple) else 0
            self.is_expected |= bool(bases & (_TRANSFORMS | _DATASETS)) or _opens_images(value)

    def prepare(self) -> None:
        """Checks the libraries now, so that forked workers need not."""
        patches.renew(survey.groups)
        if self._composes is not None and "torchvision" in sys.modules:
            from .composes import ComposePlans  # It needs torchvision.

            self._plans = self._plans or ComposePlans()
            try:
                patches.apply(
                    user := object()
                )  # A plan's guards see the functions as they will be.
                self._plans.plan_ahead(self._composes)
            finally:
                patches.remove(user)
            self._composes = None

    def _begin_in_this_process(self) -> None:
        self.prepare()  # A worker_init_fn may have patched a library.
        self._pid, self._lock = os.getpid(), threading.Lock()
        self._ring: _core.Ring | None = None
        self._seconds, self._tally = [0.0] * 3, Counter[str]()

    @contextlib.contextmanager
    def in_use(self, place: Place | None = None) -> Iterator[None]:
        """Several threads may be inside at once."""
        if self._pid != os.getpid():
            self._begin_in_this_process()
        if self._ring is None:
            self._ring = _core.Ring()
            self._ring.keep_warm(MOST_TENSORS)  # Or their pages would be new for each batch.
        outer, workspace = here.workspace, Workspace(self._ring, self.cache, self)
        workspace.plans, workspace.place = self._plans, place
        try:
            here.workspace = workspace if patches.apply(workspace) else None
            yield
        finally:
            try:
                self._take_over(workspace)
            finally:
                here.workspace = outer
                patches.remove(workspace)

    def expect(self, index: object) -> None:
        """Just before this thread fetches it."""
        workspace = here.workspace if self._idle_batches < _MOST_IDLE_BATCHES else None
        if workspace is not None and workspace.owner is self:
            workspace.read_ahead = read_ahead_for(self.cache, index)

    def _take_over(self, workspace: Workspace) -> None:
        if workspace.read_ahead is not None:
            workspace.read_ahead.finish()
            workspace.read_ahead = None
        workspace.settle()
        with self._lock:
            for stage, seconds in enumerate(_core.collect_render_seconds()):
                self._seconds[stage] += seconds
            self._seconds[0] += workspace.reading
            workspace.reading = 0
            if workspace.tally:
                self._tally.update(workspace.tally)
                workspace.tally.clear()

    def collect(self) -> ImageWork:
        """Since the last call. It ends a batch: no image of this thread's stays deferred."""
        if self._pid != os.getpid():
            return NO_IMAGE_WORK
        workspace = here.workspace
        if workspace is not None and workspace.owner is self and not workspace.is_unused():
            self._take_over(workspace)
        if not self._tally and not any(self._seconds):
            self._idle_batches += 1
            return NO_IMAGE_WORK
        self._idle_batches = 0
        if self._ring is not None:
            self._ring.cool_idle()
        with self._lock:
            (reading, decoding, augmenting), self._seconds = self._seconds, [0.0] * 3
            tally = dict(self._tally)
            self._tally.clear()
        return (reading, decoding, augmenting), tally

    def free_memory(self) -> None:
        """What this thread keeps so that its next batch meets no new pages."""
        if self._pid == os.getpid() and self._ring:
            for _ in range(2):  # The first call spares the slots of the last batch.
                self._ring.cool_idle()
            _core.free_render_memory()


def _fresh(cache: Any = None, terms: Any = None) -> DeferredHooks:
    return DeferredHooks(cache and _core.ImageCache(cache.detach(), *terms))


def _is_ours_or_visions(cls: type) -> bool:
    return str(cls.__module__).startswith(("torchvision.", "ringloader."))


def _opens_images(value: object) -> bool:
    if type(value) is not FunctionType:
        return False
    names = set(names_in(value.__code__))
    used = [*map(value.__globals__.get, names)]
    modules = {id(module) for module in used if type(module) is ModuleType}
    return any(id(sys.modules.get(m)) in modules and names & calls for m, calls in _READERS.items())
