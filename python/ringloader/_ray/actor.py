"""The actor. It holds any number of workers, each with its own dataset and generators."""

import contextlib
import importlib.metadata
import os
import pickle
from collections import OrderedDict
from typing import Any

import torch
from torch.utils.data import IterableDataset

from ringloader._compat.worker_loop import replace_shared_storage
from ringloader._runtime.cache import Cache
from ringloader._runtime.reports import Explanation
from .job import Job
from .remote_dataset import keep, make_dataset
from .worker import Answer, Worker


def versions() -> dict[str, str]:
    """Of what decides the bits of a batch."""
    found = {}
    for name in ("ringloader", "torch", "torchvision", "pillow", "numpy"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name).partition("+")[0]
    return found


class WorkerActor:
    def __init__(self, threads: int) -> None:
        torch.set_num_threads(1)
        replace_shared_storage(torch.UntypedStorage)  # Or collation would use /dev/shm.
        # A cache is sized by this process's share of the node.
        os.environ["LOCAL_WORLD_SIZE"] = str(max(len(os.sched_getaffinity(0)) // threads, 1))
        self._threads = threads
        self._workers: dict[str, Worker] = {}
        self._caches: OrderedDict[str, Cache] = OrderedDict()

    def greet(self) -> dict[str, str]:
        return versions()

    def survey(self, token: str, factory: bytes) -> tuple[bool, int | None]:
        Worker.leave()
        dataset, length = make_dataset(pickle.loads(factory), token, None), None
        with contextlib.suppress(TypeError, NotImplementedError):
            length = len(dataset)
        return isinstance(dataset, IterableDataset), length

    def _load(self, pickled: bytes) -> tuple[Job, list[torch.Tensor], Cache]:
        Worker.leave()
        job, shared = pickle.loads(pickled)
        return job, shared, keep(self._caches, job.token, Cache())

    def explain(self, pickled: bytes) -> Explanation:
        job, _, cache = self._load(pickled)
        engine, loader = job.open(self._threads, cache, ())
        return engine.explain(loader)

    def open(self, key: str, pickled: bytes, *identity: Any) -> None:
        others = self._workers.values()
        self._workers[key] = Worker(lambda: self._load(pickled), self._threads, others, *identity)

    def run(self, key: str, task: bytes) -> Answer | None:
        """None if this actor has been restarted since `open`."""
        worker = self._workers.get(key)
        return None if worker is None else worker.run(task)

    def close(self, key: str) -> None:
        self._workers.pop(key, None)
