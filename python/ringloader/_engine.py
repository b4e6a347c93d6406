"""What a loader keeps from epoch to epoch, and how it opens the backend for a path."""

import copy
import dataclasses
import functools
import logging
import sys
import time
import uuid
from collections import Counter
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, cast

import torch

from ringloader._compat import lightning
from ringloader._compat.fallbacks import NotNative, logger, never_fails, note_fallback, tolerating
from ringloader._compat.loader import Loader, drop_persistent_iterator, persistent_iterator
from ringloader._compat.scheduler import why_plain_stock
from ringloader._explain import explain_native, explain_python, explain_script
from ringloader._iterator import Backend, LoaderIterator
from ringloader._native.backends import LiveBackend, snapshot_backend
from ringloader._native.scripts import script_backend
from ringloader._plan.path import (
    NativePath,
    Path,
    PythonPath,
    RemotePath,
    ScriptPath,
    StockPath,
    choose_path,
)
from ringloader._plan.proofs import Planner
from ringloader._plan.script.script import Script
from ringloader._plan.seeding import InitProbe
from ringloader._python.caller import CallerBackend
from ringloader._python.stock import StockBackend
from ringloader._python.workers.backend import ProcessBackend
from ringloader._python.workers.scheduling import WorkerBackend
from ringloader._ray.cluster import checked_remote
from ringloader._ray.remote_dataset import RemoteDataset
from ringloader._resume import state
from ringloader._resume.journal import Journal, Pulls, Setup
from ringloader._resume.recorder import IS_OPTIONAL
from ringloader._runtime.cache import Cache
from ringloader._runtime.delivery.delivery import Delivery, describe_delivery
from ringloader._runtime.errors import warn
from ringloader._runtime.hooks import Hooks
from ringloader._runtime.meter import Meter
from ringloader._runtime.options import Options
from ringloader._runtime.ranks import note_ranks
from ringloader._runtime.reports import DECODED, Explanation
from ringloader._runtime.resources import Resources
from ringloader._storage.shares import is_shards

if TYPE_CHECKING:
    from ringloader._python.deferred.hooks import DeferredHooks

_TIMES_A_LOOK = 50  # So much longer than the last look took, the next one waits.


@never_fails
def _new_hooks() -> "DeferredHooks":
    from ringloader._python.deferred.hooks import DeferredHooks  # It needs Pillow.

    return DeferredHooks()


def _may_load_images() -> bool:
    return "PIL.Image" in sys.modules or ("cv2" in sys.modules and find_spec("PIL") is not None)


def pass_epochs_on(loader: Loader) -> None:
    """Frameworks call `set_epoch` only on samplers, and an IterableDataset's has none."""
    if is_shards(loader.dataset):
        loader.sampler.set_epoch = loader.dataset.set_epoch  # type: ignore[attr-defined]


class Engine:
    def __init__(self, options: Options | None = None, cache: Cache | None = None) -> None:
        """With `options`, it does not read the loader's."""
        self.meter, self.cache, self.planner = Meter(), cache or Cache(), Planner()
        self.token = uuid.uuid4().hex
        self._options, self._epochs, self._last_logged = options, 0, ""
        self._hooks: DeferredHooks | None = None
        self._looks_again, self._files_before, self._most_files = True, 0, 0
        self._next_look = 0.0
        self._resources: tuple[object, Resources] | None = None
        self._journal: Journal | None = None
        self._loaded: tuple[Mapping[str, Any], state.State] | None = None
        """A state that no iterator has taken up yet, as it was given and as it was read."""

    def __reduce__(self) -> tuple[object, ...]:
        """A copy of a loader starts afresh."""
        return Engine, ()

    def arguments(self, loader: Loader) -> tuple[Options, int, bool]:
        return self._options or Options.of(loader), loader.prefetch_factor or 0, loader.pin_memory

    def resources(self, arguments: tuple[Options, int, bool]) -> Resources:
        """There are new ones after a fork."""
        key = arguments, note_ranks()
        if self._resources is None or self._resources[0] != key:
            self._resources = key, Resources(*arguments[:2], self.meter, self.cache)
        return self._resources[1]

    def hooks(self, loader: Loader) -> "DeferredHooks | None":
        """None if they are unlikely to be of use, unless it is time to try again."""
        has_images = bool(self.meter.tally)
        if self._looks_again and _may_load_images():
            with tolerating(NotNative):
                self._hooks = self._hooks or _new_hooks()
                self._hooks.look_at(loader.dataset, loader.collate_fn)
        hooks = self._hooks
        if hooks is None or not (self._looks_again or has_images or hooks.is_expected):
            return None
        with tolerating(NotNative):
            never_fails(hooks.prepare)()
            return hooks
        return None

    def count_files(self, hooks: "DeferredHooks") -> int:
        """For the cache. Call it once for each `iter()` that starts workers."""
        so_far = self.meter.tally[DECODED]
        self._most_files = max(self._most_files, so_far - self._files_before)
        self._files_before = so_far
        return hooks.file_count or self._most_files

    def iterate(self, loader: Loader) -> LoaderIterator:
        self._epochs += 1
        # To look for a faster path can cost more than an epoch.
        is_due = self._epochs.bit_count() == 1
        self._looks_again = is_due and (start := time.perf_counter()) >= self._next_look
        if self._looks_again:
            self.planner.forget_refusals()
        iterator = self.meter.start(self._iterate, loader)
        if self._looks_again:
            self._next_look = start + _TIMES_A_LOOK * (time.perf_counter() - start)
        if logger.isEnabledFor(logging.INFO):
            if (text := repr(self._describe(loader, iterator.path, True))) != self._last_logged:
                logger.info("%s", text)
            self._last_logged = text
        return iterator

    def _iterate(self, loader: Loader) -> LoaderIterator:
        journal = Journal() if self._loaded is None else state.resume(self._loaded[1])
        journal.is_kept = self._options is None  # Otherwise it is an actor's, or a check's.
        if self._epochs == 1:
            pass_epochs_on(loader)
        if is_shards(loader.dataset) and (epoch := lightning.starting_epoch()):
            loader.dataset.set_epoch(epoch)  # type: ignore[attr-defined]
        try:
            iterator = _Launch(self, loader, journal).iterator()
        except Exception as error:  # A sampler's own `load_state_dict` may raise anything.
            if self._loaded is None or not self._loaded[1].get(IS_OPTIONAL):
                raise
            note_fallback(error)
            lightning.report_lost_place(error)
            self._loaded = None
            return self._iterate(loader)
        self._journal, self._loaded = journal, None
        if lightning.will_read_ahead() and hasattr(loader, "state_dict"):
            iterator.before_batch = state.place_keeper(loader, journal)
        return iterator

    def save(self, loader: Loader) -> dict[str, Any]:
        if self._loaded is not None:
            return state.with_other_ranks(copy.deepcopy(dict(self._loaded[0])))
        return state.with_other_ranks(state.save(loader, self._journal))

    def load(self, loader: Loader, given: Mapping[str, Any]) -> None:
        if isinstance(given, dict) and not given:  # As torchdata takes it.
            self._loaded = None
            return
        read = state.load(loader, given)
        self._journal = None
        self._loaded = None if read is None else (copy.deepcopy(given), read)
        if isinstance(kept := persistent_iterator(loader), LoaderIterator):
            kept.shut_down()
        drop_persistent_iterator(loader)
        if read is not None and "place" in read and lightning.goes_on_to_the_next_epoch():
            iter(loader)  # Left as Lightning left the saved one.

    def explain(self, loader: Loader) -> Explanation:
        resources, kept = self.resources(self.arguments(loader)), persistent_iterator(loader)
        kept = None if why_plain_stock(loader) else kept
        self.planner.forget_refusals()
        self._looks_again = True
        path = choose_path(loader, self.planner, resources) if kept is None else None
        if isinstance(kept, LoaderIterator):
            path = kept.path
        if kept is None or isinstance(path, NativePath):  # Workers keep the cache that they have.
            self.cache.follow(resources.options)
        return self._describe(loader, path or PythonPath("persistent workers are running already"))

    def _describe(self, loader: Loader, path: Path, is_brief: bool = False) -> Explanation:
        resources = self.resources(self.arguments(loader))
        hooks = self.hooks(loader) if isinstance(path, PythonPath) else None
        tally = self.meter.tally if hooks else Counter[str]()
        has_run = bool(tally) or self.meter.batches > self.meter.native_batches
        is_forecast = hooks is not None and hooks.will_help() and not has_run
        reads_files = is_forecast or tally[DECODED] > 0
        if isinstance(path, RemotePath):
            pool = checked_remote(path.remote)._started()
            from ringloader._ray.backend import explain  # It needs Ray.

            explanation = explain(loader, pool, self)
        elif isinstance(path, NativePath):
            explanation = explain_native(loader, path, resources.threads)
            reads_files = path.plan.decoding is not None
        elif isinstance(path, ScriptPath):
            explanation = explain_script(loader, path)
        else:
            flaws = hooks.flaws if hooks and (tally or hooks.is_expected) else {}
            explanation = explain_python(loader, path, None if is_forecast else tally, flaws)
        if is_brief:
            return explanation
        lines = [("cache", self.cache.describe())] * reads_files
        if not isinstance(path, StockPath):
            lines += describe_delivery(resources.ring, loader.pin_memory, resources.options.device)
        return dataclasses.replace(explanation, _details=(*explanation._details, *lines))


class _Launch:
    """One call of `iter()`."""

    def __init__(self, engine: Engine, loader: Loader, journal: Journal) -> None:
        self._engine, self._loader, self._journal = engine, loader, journal
        self._arguments = engine.arguments(loader)
        self._resources = resources = engine.resources(self._arguments)
        self._started: Pulls | None = None
        self._workers: Backend | None = None
        self._delivery: Delivery | None = None
        pins, device = bool(loader.pin_memory), resources.options.device
        if (pins or device is not None) and not why_plain_stock(loader):
            self._delivery = Delivery(resources.ring, pins, device)
        self._stock_pins = self._delivery is None or self._delivery.is_stocks
        engine.cache.follow(resources.options)

    def _pulls(self) -> Pulls:
        self._started = self._started or Pulls(self._loader, self._journal)
        return self._started

    def _setup(self) -> Setup:
        return Setup(self._loader, self._pulls(), self._resources, self._stock_pins)

    def draw_base_seed(self) -> int:
        return self._pulls().start.base_seed

    def _hooks(self) -> Hooks | None:
        if (hooks := self._engine.hooks(self._loader)) is not None:
            hooks.cache = self._engine.cache.for_epoch(self._engine.count_files(hooks))
        return hooks

    def start_workers(self, probe: InitProbe | None, script: Script | None = None) -> None:
        workers = ProcessBackend(self._setup(), self._hooks(), probe, script)
        if probe is None or probe.objection is not None:
            self._workers = workers
        else:
            workers.close()

    def _backend(self, path: Path) -> Backend:
        loader, resources = self._loader, self._resources
        if isinstance(path, NativePath):
            with_workers, without = snapshot_backend, LiveBackend
            if is_shards(loader.dataset):
                from ringloader._native import shards  # It needs torchvision.

                with_workers, without = shards.ShardsBackend, shards.LiveShardsBackend  # type: ignore[assignment]
            if loader.num_workers:
                return with_workers(self._setup(), path)
            current = functools.partial(self._engine.resources, self._arguments)
            return without(path.plan, self._pulls(), resources, current)
        if isinstance(path, ScriptPath):
            return script_backend(self._setup(), path)
        if isinstance(path, StockPath):
            if resources.options.remote is not None:
                message = f"remote= cannot be used, since {path.reason}."
                if isinstance(loader.dataset, RemoteDataset):
                    raise RuntimeError(message)
                warn(f"{message} The workers run on this machine.")
            return StockBackend(loader, resources)
        if isinstance(path, RemotePath):
            pool = checked_remote(path.remote)._started()
            from ringloader._ray.backend import RayBackend  # It needs Ray.

            return RayBackend(self._setup(), pool, self._engine)
        if loader.num_workers == 0:
            pins = self._delivery is not None and self._delivery.pins_in_place
            return CallerBackend(self._pulls(), resources, self._hooks(), pins, path.script)
        if self._workers is None:
            torch.utils.data.DataLoader.check_worker_number_rationality(loader)
            self.start_workers(None, path.script)
        return cast(Backend, self._workers)

    def iterator(self) -> LoaderIterator:
        path = choose_path(self._loader, self._engine.planner, self._resources, self)
        backend = self._backend(path)
        is_done = self._stock_pins and isinstance(backend, WorkerBackend)
        delivery, meter = None if is_done else self._delivery, self._engine.meter
        return LoaderIterator(self._loader, path, backend, self._started, meter, delivery)
