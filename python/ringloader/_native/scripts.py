"""The backends that run a script in the training process."""

import os
from collections import deque
from typing import Any

import numpy as np

from ringloader._compat.loader import Batch, Index, Loader, MapFetcher
from ringloader._compat.torch_math import torch_threads
from ringloader._compat.torch_settings import StartingSettings
from ringloader._plan.path import ScriptPath
from ringloader._plan.program.collation import collate_as_workers_do
from ringloader._plan.program.sources import SourceData
from ringloader._plan.script.live import ScriptFetcher
from ringloader._plan.script.placement import Detacher, generators_of_worker
from ringloader._plan.script.script import Script
from ringloader._resume import handles
from ringloader._resume.journal import Setup
from ringloader._runtime.requests import Request
from .backends import InNext, SnapshotBackend
from .executor import Executor

_STAGE = "gathering"
_WARM_SLOTS = 12  # For two batches and the next, of a few large fields each.


class _LiveScript(InNext):
    stage = _STAGE

    def __init__(self, setup: Setup, script: Script) -> None:
        super().__init__(setup.pulls, setup.resources)
        self._script, self.takes_requests = script, script.samplers_are_torchs

    def start(self, loader: Loader) -> None:
        super().start(loader)
        stock = MapFetcher(loader.dataset, True, loader.collate_fn, False)
        self._fetcher = ScriptFetcher(self._script, stock, self._resources.meter)
        self._fetcher.ring, self._pid = self._resources.ring, os.getpid()

    def _make(self, given: Index, request: Request) -> object:
        if os.getpid() != self._pid:
            self._fetcher.ring = None
        return self._fetcher.fetch(
            given.tolist() if self._cursor.is_quick and type(given) is memoryview else given
        )


class _ScriptExecutor(Executor):
    """Each batch is made when it is taken, so the generators are always those of the last one."""

    def __init__(self, setup: Setup, script: Script, data: SourceData) -> None:
        self._script, self._data = script, data
        # Workers keep NumPy's `errstate` as it is now.
        self._run = np.errstate(**np.geterr())(script.machine.run)
        self._journal, self._base_seed = setup.pulls.journal, setup.pulls.start.base_seed
        self._ring, self._meter = setup.resources.ring, setup.resources.meter
        self._detach = Detacher.of(data) if script.has_own_collation else None
        self._waiting: deque[tuple[Request, int]] = deque()
        self._arguments: dict[int, tuple[object, ...]] = {}  # By worker.
        self._is_closed = False
        while data.to_share:
            data.to_share.pop().share_memory_()

    def count(self) -> int:
        return len(self._waiting)

    def submit(self, request: Request, stream: int) -> None:
        if self._is_closed:
            raise ValueError("this loader's persistent workers have been shut down")
        self._waiting.append((request, stream))

    def is_ready(self) -> bool:
        return not self._script.generators

    def _arguments_of(self, worker: int) -> tuple[object, ...]:
        generators = generators_of_worker(self._script.generators, self._base_seed, worker)
        if generators:
            handles.write(generators, self._journal.record(worker).get("dials", {}))
            self._journal.generators[worker] = generators
        arguments = self._script.arguments(self._data, collate_as_workers_do, generators)
        return self._arguments.setdefault(worker, arguments)

    def take(self, wanted: bool = True) -> Batch:
        request, worker = self._waiting.popleft()
        if not (wanted or self._script.generators):
            return None
        indices: Any = request.tolist() if type(request) is memoryview else list(request)
        arguments = self._arguments.get(worker) or self._arguments_of(worker)
        if self._script.rounds:
            with torch_threads(1):
                batch = self._run((indices, *arguments), self._ring, True)
        else:
            batch = self._run((indices, *arguments), self._ring, True)
        self._meter.native_batches += wanted
        return batch if self._detach is None else self._detach(batch)

    def close(self) -> None:
        self._is_closed = True
        self._waiting.clear()


def script_backend(setup: Setup, path: ScriptPath) -> InNext | SnapshotBackend:
    setup.resources.ring.keep_warm(_WARM_SLOTS)
    if path.data is None:
        return _LiveScript(setup, path.script)
    executor = _ScriptExecutor(setup, path.script, path.data)
    backend = SnapshotBackend(setup, executor, StartingSettings(True, path.script.rounds), _STAGE)
    backend.takes_requests = path.script.samplers_are_torchs
    return backend
