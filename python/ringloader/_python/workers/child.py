"""A worker process: stock's loop, between our ends of its queues."""

import contextlib
import functools
import marshal
import os
import select
import socket
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.reduction import DupFd
from pickle import loads
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate

from ringloader import _core
from ringloader._compat import worker_loop
from ringloader._compat.loader import Fetcher
from ringloader._compat.scheduler import QueueLike
from ringloader._compat.tensors import lend, storage_over
from ringloader._plan.script.live import ScriptFetcher
from ringloader._plan.script.script import Script
from ringloader._python.collation import Collation
from ringloader._python.fetch_threads import ThreadedFetcher
from ringloader._resume.recorder import Record, Recorder, can_record, unrecorded
from ringloader._runtime.hooks import NO_IMAGE_WORK, Hooks
from ringloader._runtime.meter import Meter, WorkTimer
from ringloader._runtime.skipping import Skipping
from . import wire
from .heap import Heap
from .placing import Placer
from .wire import Reply, Span, Task

_MOST_VIEWS = 128
_MOST_SPANS = 1000  # So that a reply fits in a message. Further buffers stay in the pickle.


@dataclass
class WorkerSetup:
    """What a worker is started with."""

    socket: socket.socket
    ring: int
    spill: int
    trainer: int
    hooks: Hooks | None
    fetch_threads: int
    record: Record | None  # Where it is to go on from. None if the trainer keeps no record.
    shares_kept: bool
    """Whether the trainer's writes to tensors that the worker keeps could show in later batches."""
    script: Script | None = None  # Only a forked worker has one.

    def __reduce__(self) -> tuple[object, ...]:
        files = DupFd(self.ring), DupFd(self.spill)
        rest = self.trainer, self.hooks, self.fetch_threads, self.record, self.shares_kept
        return _reconnect, (self.socket, *files, *rest)


def _reconnect(end: socket.socket, ring: Any, spill: Any, *rest: Any) -> WorkerSetup:
    return WorkerSetup(end, ring.detach(), spill.detach(), *rest)


class _Slot:
    """Hands out the memory of one task's slot, from its start on."""

    def __init__(self, view: _core.ProducerView, capacity: int) -> None:
        self.view = view
        self.used = 0
        self.memory = lend(view.address, capacity, view)
        """Everything that is handed out refers to this."""

    def allocate(self, size: int) -> NDArray[np.uint8] | None:
        start = wire.aligned(self.used)
        if start + size > len(self.memory):
            return None
        self.used = start + size
        self.view.prepare(self.used)
        return self.memory[start : self.used]


class WorkerEnd(QueueLike):
    """Serves stock's loop as its index queue, its result queue and its done event."""

    def __init__(self, setup: WorkerSetup, worker_id: int) -> None:
        self.recorder: Recorder | None = None
        self.meter = Meter()  # For what a script makes.
        self._socket = setup.socket
        self._ring = _core.SharedFile(os.dup(setup.ring))
        self._spill, self._spilt = os.dup(setup.spill), 0
        self._hooks, self._heap = setup.hooks, Heap(setup.hooks, setup.fetch_threads > 1)
        self._worker_id = worker_id
        self._hangup = select.poll()
        self._hangup.register(self._socket, select.POLLRDHUP)
        self._arrival = select.poll()
        self._arrival.register(self._socket, select.POLLIN)
        self.placer = Placer(self._allocate)
        view = functools.partial(_core.ProducerView, self._ring)
        self._view = functools.lru_cache(_MOST_VIEWS)(view)
        self._encoder, self._timer = wire.Encoder(), WorkTimer()
        self._shares_kept = setup.shares_kept
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self._number = 0
        self._index: Any = None
        self._received: deque[tuple[int, _Slot | None, Any]] = deque()
        self._slot: _Slot | None = None
        self._reply: Callable[[], Reply] | None = None
        self._lent: tuple[weakref.ref[Any], _core.ProducerView] | None = None

    def _allocate(self, size: int) -> NDArray[np.uint8] | None:
        if size < wire.SMALLEST_OUT_OF_BAND or self._slot is None or os.getpid() != self._pid:
            return None
        with self._lock:
            return self._slot.allocate(size) if self._slot is not None else None

    def new_storage(self, size: int) -> torch.UntypedStorage:
        """For `default_collate` and its imitators, which would use /dev/shm."""
        memory = self._allocate(size)
        return torch.UntypedStorage(size) if memory is None else storage_over(memory)

    # The done event

    def is_set(self) -> bool:
        return bool(self._hangup.poll(0))

    # The index queue

    def get(self, timeout: float | None = None) -> Any:
        with contextlib.suppress(ConnectionError):
            self._send_reply()
        if self._number and not (self._received or self._arrival.poll(1e3 * self._heap.patience())):
            self._heap.give_back()
        received = self._received.popleft() if self._received else self._receive(0)
        self._number, self._slot, task = received
        self._index = task[1] if type(task) is tuple else None
        if self._hooks is not None:
            self._hooks.expect(self._index)
            self.placer.begin(self._index)
        self._timer.begin()
        return task

    def _receive(self, flags: int) -> tuple[int, _Slot | None, Any]:
        try:
            message = self._socket.recv(wire.LONGEST_MESSAGE, flags)
        except ConnectionError:
            message = b""
        if not message:
            return self._number, None, None
        number, offset, capacity, pickled = Task(*marshal.loads(message))
        slot = _Slot(self._view(offset, capacity), capacity) if capacity else None
        if isinstance(pickled, int):
            assert slot is not None
            slot.used = pickled
            pickled = slot.memory[:pickled].tobytes()
        return number, slot, loads(pickled)

    def upcoming(self) -> Iterator[Any]:
        """The indices of tasks that have arrived since the last call, up to an epoch's end."""
        with contextlib.suppress(BlockingIOError):
            while not self._received or type(self._received[-1][2]) is tuple:
                self._received.append(self._receive(socket.MSG_DONTWAIT))
                if type(task := self._received[-1][2]) is tuple:
                    yield task[1]

    def _send_reply(self) -> None:
        """Only now has stock's loop let go of the batch."""
        finish, self._reply = self._reply, None
        if finish is None:
            return
        reply = finish()
        del finish
        if self._lent is not None:
            (memory, view), self._lent = self._lent, None
            if memory() is not None:  # The user's code keeps it, as a collate_fn that mixes may.
                view.detach(reply.used)
                self._view.cache_clear()
                self.placer.stop()
        self._socket.send(marshal.dumps(tuple(reply)), socket.MSG_NOSIGNAL)

    # The result queue

    def put(self, result: tuple[Any, Any]) -> None:
        effort, start = self._timer.end(), time.perf_counter()
        with self._lock:
            slot, self._slot = self._slot, None
        task, is_turn = result[0], isinstance(result[0], worker_loop.NextEpoch)
        recorder = self.recorder
        change = recorder.changes(is_turn, self._index) if recorder else unrecorded(is_turn)
        spans: list[Span] = []

        def failure() -> bytes | Span:
            where = f"while sending a batch from DataLoader worker process {self._worker_id}"
            spans.clear()
            error = worker_loop.ExceptionWrapper(where=where)
            return self._encode((task, error, change), slot, spans)

        aside: list[torch.UntypedStorage] = []
        seconds, tally = NO_IMAGE_WORK
        try:
            if self._hooks is not None:
                self.placer.end()
                self._encoder.may_be_kept = self.placer.single
                seconds, tally = self._hooks.collect()
            kept = aside if self._shares_kept else None
            pickled = self._encode((*result, change), slot, spans, kept)
        except Exception:
            pickled, aside = failure(), []
        work, meter = (*effort, *seconds, time.perf_counter() - start), self.meter
        native = meter.native_batches, meter.native_samples
        meter.native_batches = meter.native_samples = 0

        def finish() -> Reply:
            body, count = pickled, len(spans)
            try:
                wire.share_those_in_use(aside)
                storages: Any = wire.contents_if_small(aside)
                if storages is None:
                    storages = self._encode(aside, slot, spans), len(spans) - count
            except Exception:
                body, storages = failure(), []
            used = slot.used if slot else 0
            return Reply(self._number, used, body, spans, storages, work, tally, native)

        self._reply = finish
        if slot is not None:
            self._lent = weakref.ref(slot.memory), slot.view

    def _encode(
        self, value: object, slot: _Slot | None, spans: list[Span], aside: list[Any] | None = None
    ) -> bytes | Span:
        """Adds to the `spans`."""
        start, used = (slot.view.address, slot.used) if slot else (0, 0)
        self._encoder.free_to_send = range(start, start + used)
        pickled, buffers = self._encoder.encode(value, _MOST_SPANS - len(spans), aside)
        for buffer in buffers:
            spans.append(self._place(buffer, slot, spans))
        if len(pickled) <= wire.LONGEST_INLINE:
            return pickled
        return self._place(np.frombuffer(pickled, np.uint8), slot, spans)

    def _place(self, source: NDArray[np.uint8], slot: _Slot | None, placed: list[Span]) -> Span:
        size, address = len(source), source.ctypes.data
        self.placer.note_sent(address)
        if slot is not None:
            offset = address - slot.view.address
            # Under stock, a tensor and an array that share memory arrive as two copies.
            shared = (not spilt and offset - n < at < offset + size for spilt, at, n in placed)
            if 0 <= offset < slot.used and not any(shared):
                return False, offset, size
            if (target := slot.allocate(size)) is not None:
                target[:] = source
                return False, slot.used - size, size
        start = self._spilt
        self._spilt = wire.aligned(start + size, wire.PAGE)
        written = 0
        while written < size:
            written += os.pwrite(self._spill, source[written:].data, start + written)
        return True, start, size


def run(setup: WorkerSetup, arguments: worker_loop.LoopArguments) -> None:
    setup.socket.setblocking(True)
    end = WorkerEnd(setup, arguments.worker_id)
    _core.exit_with(setup.trainer, setup.socket.fileno())
    worker_loop.replace_shared_storage(end.new_storage)
    collation = Collation(end.new_storage, wire.SMALLEST_OUT_OF_BAND, end.placer.stack)
    threaded: list[ThreadedFetcher] = []
    stack, in_use = contextlib.ExitStack(), list[None]()

    def make_fetcher(
        dataset: object, collate_fn: object, create: Callable[..., Fetcher]
    ) -> Fetcher:
        if setup.hooks and not in_use:  # Only now, so that the worker_init_fn sees plain classes.
            in_use.append(stack.enter_context(setup.hooks.in_use(end.placer.new_tensor)))
        if collate_fn is default_collate and setup.script is None:
            create = functools.partial(create, collation)
        if end.recorder is None and setup.record is not None and can_record(dataset):
            if isinstance(dataset, Skipping):
                dataset, collate_fn = dataset.code
            end.recorder = Recorder(dataset, collate_fn, setup.record, is_worker=True)
        if (script := setup.script) is not None:
            create = functools.partial(ScriptFetcher, script, create(), end.meter)
        fetcher = end.recorder.fetcher(create) if end.recorder else create()
        if setup.fetch_threads == 1:
            return fetcher
        threaded[:] = [ThreadedFetcher(fetcher, setup.fetch_threads, setup.hooks)]
        threaded[0].upcoming = end.upcoming
        return threaded[0]

    with stack:
        arguments.run(end, make_fetcher)
    while threaded:
        threaded.pop().close()
    end.recorder = None
