"""What a loader keeps from epoch to epoch, and how it chooses a path for the next."""

import os
import warnings
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter

from . import _core
from ._facts import NotNative
from ._feed import Settings
from ._native import WithoutWorkers, WithStreams
from ._plan import Plan, make_plan, require_native_arguments, start_method
from ._program.sources import SNAPSHOT_BYTES, Data
from ._reports import Explanation, Stats
from ._sampling import gives_ints
from ._seeding import Seeding
from ._startup import StartupWatch
from ._stock import stock_iterator

if TYPE_CHECKING:
    from ._loader import DataLoader


class Engine:
    def __init__(self) -> None:
        self.stats = Stats()
        self._plan: Plan | None = None
        self._collate_fn: object = None
        self._seeding = Seeding()
        self._startup = StartupWatch()
        self._settings: Settings | None = None
        self._settings_key: tuple[Any, ...] = ()
        self._changing: str | None = None
        """The data that has changed while it was read live."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a loader starts afresh."""
        return Engine, ()

    def _current_plan(self, loader: "DataLoader[Any]") -> Plan:
        require_native_arguments(loader)
        plan = self._plan
        same = plan and plan.dataset is loader.dataset and self._collate_fn is loader.collate_fn
        if plan is None or not same or not plan.facts.hold():
            self._plan, self._seeding = None, Seeding()
            plan = self._plan = make_plan(loader.dataset, loader.collate_fn)
            self._collate_fn = loader.collate_fn
        return plan

    def _snapshot(self, loader: "DataLoader[Any]", plan: Plan, settings: Settings) -> Data:
        """Raises NotNative if only workers can do what stock's do."""
        forked = start_method(loader) == "fork"
        if self._changing is not None:
            raise NotNative(f"{self._changing} has changed in mid-epoch, and is too large to copy")
        if plan.needs_fork is not None and not forked:
            raise NotNative(plan.needs_fork)
        if plan.program.position.has_fixed_type and not gives_ints(loader.batch_sampler):
            raise NotNative("the dataset depends on its index's type, and the sampler is unknown")
        return plan.sources.snapshot(forked, settings.gatherer)

    def _note_change(self, data: Data) -> None:
        self._changing = " or ".join(data.uncopied)
        warnings.warn(
            f"{self._changing} was changed while ringloader was reading it. Stock's workers would "
            f"not see that change, but ringloader copies at most {SNAPSHOT_BYTES >> 20} MiB and "
            "does. From now on this loader starts real workers, unless persistent ones are in use.",
            RuntimeWarning,
            stacklevel=2,
        )

    def _current_settings(self, *key: Any) -> Settings:
        threads, prefetch_factor, skip = key
        if self._settings is None or self._settings_key != (*key, os.getpid()):
            ring, depth = _core.Ring(), (prefetch_factor or 0) + 1
            # The consumer helps with a batch that it waits for.
            helpers = max((threads or _core.default_thread_count()) - 1, int(depth > 1))
            gatherer = _core.Gatherer(ring, helpers)
            self._settings = Settings(ring, gatherer, threads, depth, skip, self.stats)
            self._settings_key = (*key, os.getpid())
        if self._plan is not None and self._plan.decoding is None:
            fields = len(self._plan.collation.gathers) + len(self._plan.collation.images)
            self._settings.ring.keep_warm((self._settings.depth + 2) * fields)
        return self._settings

    def iterate(self, loader: "DataLoader[Any]") -> _BaseDataLoaderIter:
        _, _, skip = options = _options(loader)
        begun = None
        try:
            if loader.num_workers == 0:
                plan = self._current_plan(loader)
                plan.sources.check()
                return WithoutWorkers(loader, plan, lambda: self._current_settings(*options))
            require_native_arguments(loader)
            # This starts the sampler, which may change the dataset before stock's workers start.
            begun = WithStreams(loader)
            plan = self._current_plan(loader)
            settings = self._current_settings(*options)
            data = self._snapshot(loader, plan, settings)
            streams = self._seeding.streams(loader, plan, data, int(begun._base_seed))
        except NotNative:
            pass
        else:
            begun.start(loader, plan, data, streams, settings, self._note_change)
            return begun
        loader._warn_of_too_many_workers()
        return stock_iterator(loader, self.stats if skip else None, begun, self._startup)

    def explain(self, loader: "DataLoader[Any]") -> Explanation:
        kept = loader._iterator
        if isinstance(kept, WithStreams):
            return _explain_native(loader, kept.plan, kept._feed.data)
        try:
            plan, data = self._current_plan(loader), None
            if loader.num_workers == 0:
                plan.sources.check()
            else:
                data = self._snapshot(loader, plan, self._current_settings(*_options(loader)))
                self._seeding.check(loader, plan, data)
            if kept is not None:
                raise NotNative("persistent workers are running already")
        except NotNative as reason:
            workers = loader.num_workers
            place = f"with {_count(workers, 'worker')}" if workers else "in the training process"
            return Explanation("python", (str(reason),), f"stock's own iterator runs, {place}")
        return _explain_native(loader, plan, data)


def _options(loader: "DataLoader[Any]") -> tuple[int | None, int | None, bool]:
    return loader.num_threads, loader.prefetch_factor, loader.on_error == "skip"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _explain_native(loader: "DataLoader[Any]", plan: Plan, data: Data | None) -> Explanation:
    threads = _count(loader.num_threads or _core.default_thread_count(), "thread")
    chains = (chain for images in plan.collation.images.values() for chain in images.chains)
    details = [("native", text) for text in dict.fromkeys(c.description for c in chains)]
    if plan.random:
        streams = f"{_count(loader.num_workers, 'stream')}, seeded as stock seeds its workers"
        details.append(("random", streams if loader.num_workers else "torch's global generator"))
    formats = _core.Format if plan.decoding is None else plan.decoding.formats
    if others := [f.name.upper() for f in _core.Format if f not in formats]:
        details.append(("Pillow", f"decodes {', '.join(others)}, as its settings or build differ"))
    if data is not None and data.uncopied:
        details.append(("live", f"{', '.join(data.uncopied)}: too large to copy for each epoch"))
    if loader.pin_memory and torch.accelerator.is_available():
        details.append(("pinning", "each batch is copied to torch's pinned memory in next()"))
    work = f"gathered from memory by up to {threads}"
    work = work if plan.decoding is None else f"loaded by {threads}"
    return Explanation(
        "native", (), f"{plan.description} is {work}, with no worker processes", tuple(details)
    )
