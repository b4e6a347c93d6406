"""The random streams that stock's workers would start with."""

import contextlib
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils import worker

from . import _core, _dialect
from ._facts import NotNative, name_of
from ._plan import Plan, start_method
from ._program.sources import Data
from ._reader.seeds import Seeder, read_init_function
from ._streams import seeded_stream

_States = tuple[bytes, tuple[int, ...]]
"""Of torch's generator and of Python's."""


class Seeding:
    """Remembers, for one plan, what has been found out about the last `worker_init_fn`."""

    def __init__(self) -> None:
        self._function: object = None
        self._seeder: Seeder | None = None
        self._has_run = False
        self._needs_workers: str | None = None

    def _read(self, function: object) -> None:
        if function is not self._function or (self._seeder and not self._seeder.facts.hold()):
            self._function, self._seeder = function, None
            self._has_run, self._needs_workers = False, None
            with contextlib.suppress(NotNative):
                self._seeder = read_init_function(function)

    def check(self, loader: DataLoader[Any], plan: Plan, data: Data) -> None:
        """Raises NotNative as `streams` would, but does not run a function twice to find out."""
        self._read(loader.worker_init_fn)
        if not self._has_run or self._needs_workers:
            self.streams(loader, plan, data, 0)

    def streams(
        self, loader: DataLoader[Any], plan: Plan, data: Data, base_seed: int
    ) -> list[_core.Stream]:
        """Raises NotNative if the `worker_init_fn` needs real workers."""
        function, count = loader.worker_init_fn, loader.num_workers
        if function is None:
            return _streams_from(plan, range(base_seed, base_seed + count))
        self._read(function)
        method, seeder = start_method(loader), self._seeder
        # A seeder computes only torch's seed.
        if seeder and not plan.python_random and (method == "fork" or seeder.needs_fork is None):
            with contextlib.suppress(Exception):
                matters = plan.random or seeder.may_raise
                return _streams_from(
                    plan, seeder.seeds(base_seed, count) if matters else [0] * count
                )

        name = name_of(function)
        if self._needs_workers is not None:
            raise NotNative(self._needs_workers)
        if method != "fork":
            raise NotNative(f"the worker_init_fn {name} has to run under {method}")
        if data.uncopied:
            raise NotNative(f"the worker_init_fn {name} might change {data.uncopied[0]}")
        self._has_run = True

        def unchanged() -> bool:
            return plan.facts.hold() and data.equals_sources(_core.Gatherer(_core.Ring(), 0))

        try:
            return _run_in_children(loader, base_seed, unchanged)
        except NotNative as reason:
            self._needs_workers = str(reason)
            raise


def _streams_from(plan: Plan, seeds: Sequence[int]) -> list[_core.Stream]:
    if plan.random or plan.decoding is not None:
        return [seeded_stream(seed, plan.python_random) for seed in seeds]
    return []


def _run_in_children(
    loader: DataLoader[Any], base_seed: int, unchanged: Callable[[], bool]
) -> list[_core.Stream]:
    """Runs a `worker_init_fn` in a short-lived child for each worker id, as stock would run it.

    Raises NotNative if it fails or has an effect on the batches, which `unchanged` tells there.
    """
    context = multiprocessing.get_context("fork")
    deadline = time.monotonic() + loader.timeout if loader.timeout else None
    children = []
    try:
        for worker_id in range(loader.num_workers):
            receiver, sender = context.Pipe(duplex=False)
            arguments = (loader, base_seed, worker_id, unchanged, sender)
            child = context.Process(target=_initialise, args=arguments, daemon=True)
            with sender:
                child.start()
            children.append((child, receiver))
        reports = [_receive(receiver, child.sentinel, deadline) for child, receiver in children]
        for report in reports:
            if isinstance(report, str):
                raise NotNative(f"the worker_init_fn {name_of(loader.worker_init_fn)} {report}")
        for child, _ in children:
            child.join(timeout=5)  # Lets it flush what it printed.
    finally:
        for child, receiver in children:
            child.kill()
            child.join()
            child.close()
            receiver.close()
    return [_stream_from(*report) for report in reports if not isinstance(report, str)]


def _stream_from(torchs: bytes, pythons: tuple[int, ...]) -> _core.Stream:
    stream = _core.Stream.from_torch_state(torchs)
    stream.python_state = pythons
    return stream


def _receive(receiver: Connection, sentinel: int, deadline: float | None) -> _States | str:
    timeout = None if deadline is None else max(deadline - time.monotonic(), 0)
    if not wait([receiver, sentinel], timeout):
        return "takes longer than the timeout"
    try:
        report: _States | str = receiver.recv() if receiver.poll() else "ends its process"
    except EOFError:
        return "ends its process"
    return report


def _initialise(
    loader: DataLoader[Any],
    base_seed: int,
    worker_id: int,
    unchanged: Callable[[], bool],
    sender: Connection,
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    torch.set_num_threads(1)
    seed = base_seed + worker_id
    random.seed(seed)
    torch.manual_seed(seed)
    np.random.seed(worker._generate_state(base_seed, worker_id))
    worker._worker_info = worker.WorkerInfo(
        id=worker_id, num_workers=loader.num_workers, seed=seed, dataset=loader.dataset
    )
    surroundings = _surroundings()
    try:
        assert loader.worker_init_fn is not None
        loader.worker_init_fn(worker_id)
    except Exception as error:
        sender.send(f"raises {type(error).__name__}")
        return
    state = _dialect.state_of(torch.default_generator), random.getstate()[1]
    try:
        harmless = _surroundings() == surroundings and unchanged()
    except NotNative:
        harmless = False
    sender.send(state if harmless else "changes the dataset or what it depends on")


def _surroundings() -> tuple[object, ...]:
    """What decides which file a path names and whether it opens, and who else could act later."""
    places = [os.stat(path)[1:3] for path in (".", "/")]
    return (*places, os.geteuid(), os.getegid(), threading.active_count(), _pillow_plugins())


def _pillow_plugins() -> set[object]:
    """Those that do not come with Pillow, which loads its own when they are needed."""
    if (image := sys.modules.get("PIL.Image")) is None:
        return set()
    plugins = [*(opener[0] for opener in image.OPEN.values()), *image.DECODERS.values()]
    return {p for p in plugins if not getattr(p, "__module__", "").startswith("PIL.")}
