"""The multiprocessing context that stock's iterator is given."""

import inspect
import os
import queue
import select
import time
from collections import deque
from typing import Any

import torch.multiprocessing
from torch.utils.data._utils import worker

from .._feed import Settings
from .._resume.journal import Journal
from . import child
from .channel import Channel

LOOP = inspect.signature(worker._worker_loop)
_ENDS = ("index_queue", "data_queue", "done_event")
IS_SUPPORTED = any(
    {*_ENDS, "worker_id", "base_seed", name} <= set(LOOP.parameters)
    for name in ("dataset", "dataset_holder")
)

# A worker's own children may keep its socket open after its death.
_CHECK_SECONDS = 1.0


class Results:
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

    def put(self, item: Any) -> None:
        """Stock does this only to wake its pinning thread, which is to end."""
        self._is_closing = True
        for channel in list(self._channels.values()):
            channel.dismiss()

    def cancel_join_thread(self) -> None:
        pass

    def close(self) -> None:
        pass


def _has_died(channel: Channel) -> bool:
    channel.flush()
    return not channel.is_dismissed and not channel.process.is_alive()


class Done:
    """Serves stock as the done event. It has no lock that a killed worker could keep."""

    def __init__(self, channels: list[Any]) -> None:
        self._channels = channels
        self._is_set = False

    def set(self) -> None:
        self._is_set = True
        for channel in self._channels:
            channel.dismiss()

    def is_set(self) -> bool:
        return self._is_set


class Context:
    def __init__(
        self,
        real: Any,
        settings: Settings,
        kernels: Any,
        fetch_threads: int,
        journal: Journal,
        shares_kept: bool,
    ) -> None:
        self.channels: list[Channel] = []
        self._real = real or torch.multiprocessing
        self._settings, self._journal = settings, journal
        self._kernels, self._fetch_threads = kernels, fetch_threads
        self._shares_kept = shares_kept
        self._results: Results | None = None

    def Queue(self) -> Results | Channel:
        """Stock makes the result queue first, and then an index queue before each worker."""
        if self._results is None:
            self._results = Results()
            return self._results
        self.close_far_ends()
        settings = self._settings
        self.channels.append(Channel(settings.ring, settings.slot_sizes, settings.meter))
        self._results.add(self.channels[-1])
        return self.channels[-1]

    def Event(self) -> Done:
        return Done(self.channels)

    def Process(self, target: Any, args: tuple[Any, ...]) -> Any:
        arguments = LOOP.bind(*args).arguments
        channel, *_ = (arguments.pop(name) for name in _ENDS)
        files = self._settings.ring.descriptor, channel.spill.descriptor
        record = self._journal.record(arguments["worker_id"]) if self._journal.is_kept else None
        connection = child.Connection(
            channel.far_end,
            *files,
            os.getpid(),
            self._kernels,
            self._fetch_threads,
            record,
            self._shares_kept,
        )
        channel.process = self._real.Process(target=child.run, args=(connection, dict(arguments)))
        return channel.process

    def close_far_ends(self) -> None:
        """Of the workers that have been started."""
        if self.channels:
            self.channels[-1].far_end.close()
