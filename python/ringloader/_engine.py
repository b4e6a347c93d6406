"""What a loader keeps from epoch to epoch, and how it chooses a path for the next."""

import os
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter

from . import _core
from ._facts import NotNative, name_of
from ._feed import Settings
from ._native import WithoutWorkers, WithStreams
from ._plan import Plan, make_plan, require_native_arguments, start_method
from ._reports import Explanation, Stats
from ._seeding import worker_streams
from ._stock import stock_iterator

if TYPE_CHECKING:
    from ._loader import DataLoader


class Engine:
    def __init__(self) -> None:
        self.stats = Stats()
        self._plan: Plan | None = None
        self._planned_for: tuple[object, object] = (None, None)
        self._ring: _core.Ring | None = None
        self._ring_pid = 0
        # The last worker_init_fn that was run for this plan, and why it needs workers if it does.
        self._init_verdict: tuple[object, str | None] = (None, None)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a loader starts afresh."""
        return Engine, ()

    def _current_plan(self, loader: "DataLoader[Any]") -> Plan:
        require_native_arguments(loader)
        dataset, collate_fn = self._planned_for
        plan = self._plan
        same = dataset is loader.dataset and collate_fn is loader.collate_fn
        if plan is None or not same or not plan.facts.hold():
            self._plan, self._init_verdict = None, (None, None)
            plan = self._plan = make_plan(loader.dataset, loader.collate_fn)
            self._planned_for = loader.dataset, loader.collate_fn
        plan.cells.check()

        init = loader.worker_init_fn
        if loader.num_workers and init is not None:
            if self._init_verdict[0] is init and self._init_verdict[1] is not None:
                raise NotNative(self._init_verdict[1])
            if (method := start_method(loader)) != "fork":
                raise NotNative(f"the worker_init_fn {name_of(init)} has to run under {method}")
        return plan

    def _settings(self, threads: int | None, prefetch_factor: int | None, skip: bool) -> Settings:
        if self._ring is None or self._ring_pid != os.getpid():
            self._ring, self._ring_pid = _core.Ring(), os.getpid()
        depth = (prefetch_factor or 0) + 1
        return Settings(
            self._ring, threads or _core.default_thread_count(), depth, skip, self.stats
        )

    def iterate(self, loader: "DataLoader[Any]") -> _BaseDataLoaderIter:
        skip = loader.on_error == "skip"
        options = loader.num_threads, loader.prefetch_factor, skip
        begun = None
        try:
            plan = self._current_plan(loader)
        except NotNative:
            pass
        else:
            if loader.num_workers == 0:
                return WithoutWorkers(loader, plan, lambda: self._settings(*options))
            begun = WithStreams(loader)
            try:
                begun.start(loader, plan, self._settings(*options))
            except NotNative as reason:
                self._init_verdict = loader.worker_init_fn, str(reason)
            else:
                self._init_verdict = loader.worker_init_fn, None
                return begun
        loader._warn_of_too_many_workers()
        return stock_iterator(loader, self.stats if skip else None, begun)

    def explain(self, loader: "DataLoader[Any]") -> Explanation:
        kept = loader._iterator
        if isinstance(kept, WithStreams):
            return _explain_native(loader, kept.plan)
        try:
            plan = self._current_plan(loader)
            if kept is not None:
                raise NotNative("persistent workers are running already")
            if loader.num_workers and self._init_verdict[0] is not loader.worker_init_fn:
                data = plan.cells.snapshot()
                worker_streams(loader, 0, lambda: plan.facts.hold() and plan.cells.equal(data))
        except NotNative as reason:
            workers = loader.num_workers
            place = f"with {_count(workers, 'worker')}" if workers else "in the training process"
            return Explanation("python", (str(reason),), f"stock's own iterator runs, {place}")
        return _explain_native(loader, plan)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _explain_native(loader: "DataLoader[Any]", plan: Plan) -> Explanation:
    threads = _count(loader.num_threads or _core.default_thread_count(), "thread")
    details = [("native", text) for text in dict.fromkeys(c.description for c in plan.chains)]
    if plan.random:
        streams = f"{_count(loader.num_workers, 'stream')}, seeded as stock seeds its workers"
        details.append(("random", streams if loader.num_workers else "torch's global generator"))
    if others := [f.name.upper() for f in _core.Format if f not in plan.decoding.formats]:
        details.append(("Pillow", f"decodes {', '.join(others)}, as its settings or build differ"))
    if loader.pin_memory and torch.accelerator.is_available():
        details.append(("pinning", "each batch is copied to torch's pinned memory in next()"))
    summary = f"{plan.layout.description} is loaded by {threads}, with no worker processes"
    return Explanation("native", (), summary, tuple(details))
