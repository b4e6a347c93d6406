"""The trainer's end of one worker, which it moves to another actor when its own is lost."""

import atexit
import contextlib
import os
import queue
import threading
import time
import uuid
import weakref
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import ray
import torch
from ray import cloudpickle
from ray.exceptions import RayError, RayTaskError

from ringloader._compat.scheduler import TaskQueue
from ringloader._compat.worker_loop import EndOfDataset, NextEpoch
from ringloader._resume.recorder import Record, merge
from ringloader._runtime.resources import Resources
from .packed_batch import unpack
from .pool import ActorHandle, Pool
from .worker import Answer

_LOOK_SECONDS = 0.25
_MOST_LOSSES = 4  # In a row. Then it is the batch that ends its actor.
_remote_workers: "weakref.WeakSet[RemoteWorker]" = weakref.WeakSet()


def _end_all() -> None:
    """A thread that is inside Ray while that shuts down would end the process."""
    for worker in list(_remote_workers):
        worker.dismiss()
    for worker in list(_remote_workers):
        worker.join(2 * _LOOK_SECONDS)


@dataclass
class IteratorState:
    """What the workers of one iterator share."""

    pool: Pool
    job: Any  # A reference to the pickled job.
    tensors: list[torch.Tensor]
    is_iterable: bool
    resources: Resources
    results: "queue.SimpleQueue[Any]" = field(default_factory=queue.SimpleQueue)
    """Of (result, account, seconds spent here), or of an error that ends the iterator."""


@dataclass
class _Task:
    pickled: bytes
    answer: Any = None


class RemoteWorker(TaskQueue):
    """Serves stock as the worker's index queue and as its process."""

    daemon = True
    pid = os.getpid()

    def __init__(self, shared: IteratorState) -> None:
        self.changes: deque[Record] = deque()
        self.is_dismissed = False
        self._shared = shared
        self._tasks: deque[_Task] = deque()  # Those that are not answered yet.
        self._changed = threading.Condition()
        self._actor: ActorHandle | None = None
        self._key = ""
        self._values = [tensor.clone() for tensor in shared.tensors]
        self._losses = 0
        self._has_ended = False
        self._thread = threading.Thread(target=self._serve, name="ringloader-ray", daemon=True)
        _remote_workers.add(self)
        atexit.unregister(_end_all)
        atexit.register(_end_all)  # After Ray's own, so that it runs first.

    def bind(self, number: int, base_seed: int, record: Record) -> None:
        self._number, self._base_seed, self._record = number, base_seed, dict(record)

    def start(self) -> None:
        self._thread.start()

    def put(self, item: Any) -> None:
        if item is None:
            self.dismiss()
            return
        values = self._shared.tensors if isinstance(item, NextEpoch) else []
        task = _Task(cloudpickle.dumps((item, values)))
        with self._changed:
            self._tasks.append(task)
            if self._actor is not None and ray.is_initialized():
                task.answer = self._actor.handle.run.remote(self._key, task.pickled)
            self._changed.notify()

    def _move(self) -> None:
        """Opens the worker as its last answer left it, and asks again for all that is missing."""
        self._close()
        actor = self._shared.pool.place(self._number, lambda: self.is_dismissed)
        identity = self._number, self._base_seed, self._record, self._values
        with self._changed:
            self._actor, self._key = actor, uuid.uuid4().hex
            actor.handle.open.remote(self._key, self._shared.job, *identity)
            for task in self._tasks:
                task.answer = actor.handle.run.remote(self._key, task.pickled)

    def _close(self) -> None:
        with self._changed:
            actor, self._actor = self._actor, None
        if actor is not None and ray.is_initialized():
            actor.handle.close.remote(self._key)

    def _serve(self) -> None:
        try:
            self._move()
            while (task := self._oldest()) is not None:
                self._receive(task)
        except Exception as error:
            if not self.is_dismissed:
                self._shared.results.put(error)
        finally:
            with contextlib.suppress(Exception):
                self._close()
            self._tasks.clear()

    def _oldest(self) -> _Task | None:
        with self._changed:
            self._changed.wait_for(lambda: self._tasks or self.is_dismissed)
            return None if self.is_dismissed else self._tasks[0]

    def _receive(self, task: _Task) -> None:
        pool, cause = self._shared.pool, "it was restarted"
        if not ray.is_initialized():  # Or the next call would start a cluster.
            raise RuntimeError("Ray was shut down while the loader was using it.")
        if not ray.wait([task.answer], timeout=_LOOK_SECONDS, fetch_local=False)[0]:
            return
        try:
            answer = ray.get(task.answer, timeout=pool.timeout)
        except RayTaskError:
            raise
        except RayError as error:
            answer, cause = None, str(error).strip()
        if answer is not None:
            self._hand_over(answer)
            home = pool.home_of(self._number)
            is_free = not self._shared.is_iterable and "flaw" not in self._record
            if home is not self._actor and is_free and pool.is_back(home):
                self._move()
            return
        if "flaw" in self._record and not self._shared.is_iterable:  # Such a one is replayed.
            raise RuntimeError(
                f"DataLoader worker {self._number} has lost its Ray actor, and cannot go on "
                f"elsewhere, since {self._record['flaw']}. Ray says: {cause}"
            )
        self._losses += 1
        if self._losses == _MOST_LOSSES:
            raise RuntimeError(
                f"DataLoader worker {self._number} has lost its Ray actor {_MOST_LOSSES} times at "
                "the same batch, so the dataset may be crashing it or using up its memory. Ray "
                f"says: {cause}"
            )
        pool.note_loss()
        self._move()

    def _hand_over(self, answer: Answer) -> None:
        start = time.perf_counter()
        result, change = unpack(answer.packed, self._shared.resources.ring)
        with self._changed:
            task, self._losses = self._tasks.popleft(), 0
        merge(self._record, change)
        if "turn" in change:
            self._values, self._has_ended = cloudpickle.loads(task.pickled)[1], False
        if not self._has_ended:  # Stock's worker leaves the tasks after its end unanswered.
            self._has_ended = isinstance(result[1], EndOfDataset)
            self.changes.append(change)
            self._shared.results.put((result, answer.account, time.perf_counter() - start))

    def dismiss(self) -> None:
        with self._changed:
            self.is_dismissed = True
            self._changed.notify()

    release = dismiss

    def join(self, timeout: float | None = None) -> None:
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(timeout)

    def is_alive(self) -> bool:
        """A loss is made good or reported from here, so stock is never to see one."""
        return not self.is_dismissed
