"""The random streams that stock's workers would start with."""

import functools
import multiprocessing
import os
import random
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

import numpy as np
import torch

from ringloader import _core
from ringloader._compat import generators
from ringloader._compat.fallbacks import NotNative, refusing, tolerating
from ringloader._compat.loader import Loader
from ringloader._runtime.streams import seeded_stream
from .guards import name_of
from .planner import Plan, start_method
from .program.sources import SourceData
from .tracer.seeds import Seeder, read_init_function

_PATIENCE_SECONDS = 5.0
"""Stock's `iter()` does not wait for the function, which may itself be waiting for the trainer."""


class Seeding:
    """Remembers, for one plan, what has been found out about the last `worker_init_fn`."""

    def __init__(self) -> None:
        self._function: object = None
        self._seeder: Seeder | None = None
        self._objection: str | None = None

    def _read(self, function: object) -> None:
        if function is not self._function or (self._seeder and not self._seeder.guards.hold()):
            self._function = self._seeder = self._objection = None
            with tolerating(NotNative):
                self._seeder = read_init_function(function)
            self._function = function

    def streams(
        self, loader: Loader, plan: Plan, data: SourceData, base_seed: int
    ) -> list[_core.Stream] | None:
        """None if only an `InitProbe` can tell. Raises NotNative if real workers are needed."""
        function, count = loader.worker_init_fn, loader.num_workers
        if function is None:
            return _streams_from(plan, range(base_seed, base_seed + count))
        self._read(function)
        method, seeder, name = start_method(loader), self._seeder, name_of(function)
        # A seeder computes only torch's seed.
        if seeder and not plan.python_random and (method == "fork" or seeder.needs_fork is None):
            with refusing(f"the worker_init_fn {name} raises {{name}}"):
                matters = plan.random or seeder.may_raise
                seeds = seeder.seeds(base_seed, count) if matters else [0] * count
            return _streams_from(plan, seeds)

        self._require_no_objection()
        if method != "fork":
            raise NotNative(f"the worker_init_fn {name} has to run under {method}")
        for source in data.frozen:
            raise NotNative(f"the worker_init_fn {name} might change {source.label}")
        return None

    def require_only_seeds(self, loader: Loader, base_seed: int) -> None:
        """Raises NotNative unless the `worker_init_fn` does nothing else, and raises nothing."""
        self._read(function := loader.worker_init_fn)
        seeder, name = self._seeder, name_of(function)
        if seeder is None or (seeder.needs_fork and start_method(loader) != "fork"):
            raise NotNative(f"the worker_init_fn {name} may do more than to seed")
        with refusing(f"the worker_init_fn {name} raises {{name}}"):
            seeder.seeds(base_seed, loader.num_workers * seeder.may_raise)

    def streams_after(self, probe: "InitProbe") -> list[_core.Stream]:
        """Raises NotNative, as `streams` will from then on, if the workers have to stay."""
        self._objection = probe.objection
        self._require_no_objection()
        return probe.streams

    def _require_no_objection(self) -> None:
        if self._objection is not None:
            raise NotNative(f"the worker_init_fn {name_of(self._function)} {self._objection}")


def _streams_from(plan: Plan, seeds: Sequence[int]) -> list[_core.Stream]:
    if plan.random or plan.decoding is not None:
        return [seeded_stream(seed, plan.python_random) for seed in seeds]
    return []


class InitProbe:
    """Has real workers report what their `worker_init_fn` has done, before they get any task.

    If it has no effect on the batches but to seed, their streams take their place. Otherwise they
    go on as workers, so it runs once in each either way.
    """

    def __init__(self, loader: Loader, plan: Plan, data: SourceData) -> None:
        self._plan, self._data = plan, data
        self._patience = min(loader.timeout or _PATIENCE_SECONDS, _PATIENCE_SECONDS)
        self._pipes = [multiprocessing.Pipe(duplex=False) for _ in range(loader.num_workers)]
        self.streams: list[_core.Stream] = []
        self.objection: str | None = None

    def watching(self, function: Callable[[int], None]) -> Callable[[int], None]:
        return functools.partial(self._initialise, function)

    def _initialise(self, function: Callable[[int], None], worker_id: int) -> None:
        surroundings, (_, sender) = _surroundings(), self._pipes[worker_id]
        try:
            function(worker_id)
        except Exception as error:
            sender.send(f"raises {type(error).__name__}")
            raise
        report: object = "changes the dataset or what it depends on"
        gatherer = _core.Gatherer(_core.Ring(), 0, 1)
        is_alike = _surroundings() == surroundings and self._plan.guards.hold()
        if is_alike and self._data.equals_sources(gatherer):
            report = generators.state_of(torch.default_generator), random.getstate()[1]
        with tolerating(OSError):  # The function has closed the descriptor.
            sender.send(report)

    def await_reports(self, workers: Sequence[BaseProcess]) -> None:
        deadline = time.monotonic() + self._patience
        for (receiver, _), worker in zip(self._pipes, workers, strict=True):
            report: Any = "takes long"
            if wait([receiver, worker.sentinel], max(deadline - time.monotonic(), 0)):
                report = receiver.recv() if receiver.poll() else "ends its process"
            if isinstance(report, str):
                self.objection = report
                break
            self.streams.append(stream := _core.Stream.from_torch_state(report[0]))
            stream.python_state = report[1]
        self._pipes.clear()


def _surroundings() -> tuple[object, ...]:
    """What decides which file a path names and whether it opens, how torch rounds, what
    counts as an error, and who else could act later."""
    places = [os.stat(path)[1:3] for path in (".", "/")]
    rounding = torch.get_num_threads(), sys.float_info.min / 2 > 0
    identity = os.geteuid(), os.getegid()
    errors = np.geterr(), [rule for rule in warnings.filters if rule[0] == "error"]
    return (*places, *identity, *rounding, *errors, threading.active_count(), _pillow_plugins())


def _pillow_plugins() -> set[object]:
    """Those that do not come with Pillow, which loads its own when they are needed."""
    if (image := sys.modules.get("PIL.Image")) is None:
        return set()
    plugins = [*(opener[0] for opener in image.OPEN.values()), *image.DECODERS.values()]
    return {p for p in plugins if not getattr(p, "__module__", "").startswith("PIL.")}
