"""The trainer's end of the connections to the workers."""

import gc
import marshal
import os
import pickle
import queue
import select
import socket
import threading
import time
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringloader import _core
from ringloader._compat.fallbacks import note_fallback, tolerating
from ringloader._compat.scheduler import QueueLike, TaskQueue
from ringloader._compat.tensors import lend, storage_over
from ringloader._resume.recorder import Record
from ringloader._runtime.resources import Resources
from . import wire
from .wire import Reply, Span, Task

_KEPT_APART_BELOW = 1 / 32  # Of a slot. The small views of a multi-crop batch lie above it.


_channels: "weakref.WeakSet[Channel]" = weakref.WeakSet()


def _close_in_child() -> None:
    """Or a worker would not see the trainer's end close."""
    for channel in list(_channels):
        channel.socket.close()


os.register_at_fork(after_in_child=_close_in_child)


def _load_many_objects(pickled: Any, buffers: list[Any]) -> object:
    """Collections in the middle would age the batch's objects, and so bring on full ones."""
    pauses = gc.isenabled() and threading.current_thread() is threading.main_thread()
    try:
        if pauses:
            gc.disable()
        return pickle.loads(pickled, buffers=buffers)
    finally:
        if pauses:
            gc.enable()


class Channel(TaskQueue):
    """Serves stock as the worker's index queue. One thread may put while another receives."""

    def __init__(self, resources: Resources) -> None:
        self.socket, self.far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.socket.setblocking(False)
        self.spill: Any = _core.SharedFile()
        self.process: Any = None
        self.is_dismissed = False  # Whether the worker has been told to end.
        self.changes: deque[Record] = deque()
        self._ring, self._sizes, self._meter = resources.ring, resources.slot_sizes, resources.meter
        self._encoder = wire.Encoder()
        self._count = 0
        self._slots: deque[tuple[int, _core.Slot]] = deque()
        self._backlog: deque[bytes] = deque()
        self._sending = threading.Lock()
        _channels.add(self)

    def put(self, item: object) -> None:
        """Never blocks."""
        self.is_dismissed |= item is None
        pickled: bytes | int = self._encoder.encode_task(item)
        assert isinstance(pickled, bytes)
        self._count += 1
        capacity, slot = self._sizes.capacity() if item is not None else 0, None
        if len(pickled) > wire.LONGEST_INLINE:
            slot = _core.Slot(self._ring, capacity := capacity + wire.aligned(len(pickled)))
            lend(slot.address, len(pickled), slot)[:] = np.frombuffer(pickled, np.uint8)
            pickled = len(pickled)
        elif capacity:
            with tolerating(MemoryError, RuntimeError):  # Under a ulimit, it can spill.
                slot = _core.Slot(self._ring, capacity)
        if slot is not None:
            self._slots.append((self._count, slot))
        place = (0, 0) if slot is None else (slot.offset, capacity)
        self._backlog.append(marshal.dumps(tuple(Task(self._count, *place, pickled))))
        self.flush()

    def flush(self) -> None:
        """Sends as much of the backlog as the socket takes."""
        with self._sending:
            try:
                while self._backlog:
                    self.socket.send(self._backlog[0], socket.MSG_NOSIGNAL)
                    self._backlog.popleft()
            except BlockingIOError:
                pass
            except OSError as error:  # The worker is gone, which `receive` finds out.
                note_fallback(error)
                self._backlog.clear()

    def receive(self) -> Any:
        """What the worker put in its result queue. Raises EOFError if it has ended."""
        try:
            message = self.socket.recv(wire.LONGEST_MESSAGE)
        except ConnectionResetError:  # It left tasks unread, and its replies can still be read.
            message = self.socket.recv(wire.LONGEST_MESSAGE)
        if not message:
            raise EOFError
        number, used, pickled, spans, aside, work, tally, native = Reply(*marshal.loads(message))
        start = time.perf_counter()
        self._meter.add_work(work)
        self._meter.native_batches += native[0]
        self._meter.native_samples += native[1]
        if tally:
            self._meter.tally.update(tally)
        memory = None
        while self._slots and self._slots[0][0] <= number:
            assigned, slot = self._slots.popleft()
            slot.take_over(used if assigned == number else 0)
            if assigned == number and used:
                memory = lend(slot.address, used, slot)

        pickles = [pickled] if isinstance(aside, list) else [pickled, aside[0]]
        parts = [*spans, *(span for span in pickles if not isinstance(span, bytes))]
        self._sizes.note(used + sum(size for is_spilt, _, size in parts if is_spilt))
        buffers = [self._buffer(span, memory) for span in spans]
        if isinstance(aside, list):
            wire.set_aside([storage_over(bytearray(contents)) for contents in aside])
        else:
            wire.set_aside(self._load(aside[0], buffers[len(buffers) - aside[1] :], memory))
        try:
            result = self._load(pickled, buffers, memory)
        finally:
            wire.set_aside(())
        self._meter.seconds["transfer"] += time.perf_counter() - start
        self.changes.append(result[2])
        return result[:2]

    def _load(self, pickled: bytes | Span, buffers: list[Any], memory: object) -> Any:
        if isinstance(pickled, bytes):
            return pickle.loads(pickled, buffers=buffers)
        return _load_many_objects(self._bytes(pickled, memory).data, buffers)

    def _buffer(self, span: Span, memory: Any) -> NDArray[np.uint8]:
        """A small field that is kept must not keep a large slot."""
        buffer, (is_spilt, _, size) = self._bytes(span, memory), span
        return buffer.copy() if not is_spilt and size < len(memory) * _KEPT_APART_BELOW else buffer

    def _bytes(self, span: Span, memory: Any) -> NDArray[np.uint8]:
        is_spilt, offset, size = span
        if not is_spilt:
            return memory[offset : offset + size]  # type: ignore[no-any-return]
        buffer, done = np.empty(size, np.uint8), 0
        while done < size:
            count = os.preadv(self.spill.descriptor, [buffer[done:].data], offset + done)
            if count == 0:
                raise OSError("a worker's batch ends early")
            done += count
        self.spill.discard(offset, wire.aligned(size, wire.PAGE))
        return buffer

    def dismiss(self) -> None:
        """The worker sees this at once, whatever tasks are still waiting."""
        self.is_dismissed = True
        with tolerating(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def release(self) -> None:
        """Ends the worker by force if need be, since its slots are then used again."""
        self.dismiss()
        if self.process is not None and self.process.is_alive():
            self.process.kill()
            self.process.join()
        self._slots.clear()
        self.socket.close()
        self.far_end.close()
        self.spill = None


# A worker's own children may keep its socket open after its death.
_CHECK_SECONDS = 1.0


class Results(QueueLike):
    """Serves stock as the result queue."""

    def __init__(self) -> None:
        self._channels: dict[int, Channel] = {}
        self._poll = select.poll()
        self._ready: deque[int] = deque()
        self._is_closing = False
        self._has_lost_a_worker = False

    def add(self, channel: Channel) -> None:
        self._channels[channel.socket.fileno()] = channel
        self._poll.register(channel.socket, select.POLLIN)

    def get(self, timeout: float) -> Any:
        """Raises queue.Empty after the timeout, or when a worker has died."""
        deadline, has_polled = time.monotonic() + timeout, False
        while not self._is_closing:
            while self._ready:
                channel = self._channels[descriptor := self._ready.popleft()]
                try:
                    result = channel.receive()
                except BlockingIOError:
                    continue
                except EOFError:
                    self._poll.unregister(descriptor)
                    del self._channels[descriptor]
                    if not channel.is_dismissed:
                        channel.process.join(_CHECK_SECONDS)
                        self._has_lost_a_worker = True
                else:
                    channel.flush()
                    return result
            left = max(deadline - time.monotonic(), 0)
            if self._has_lost_a_worker or (left == 0 and has_polled):
                break
            has_polled = True
            self._ready.extend(d for d, _ in self._poll.poll(1e3 * min(left, _CHECK_SECONDS)))
            if not self._ready and left and any(map(_has_died, self._channels.values())):
                break
        raise queue.Empty

    def put(self, item: object) -> None:
        """Stock does this only to wake its pinning thread, which is to end."""
        self._is_closing = True
        for channel in list(self._channels.values()):
            channel.dismiss()


def _has_died(channel: Channel) -> bool:
    channel.flush()
    return not channel.is_dismissed and not channel.process.is_alive()
