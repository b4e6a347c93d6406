"""Starts the downloads of a native epoch, where it can long before their batches are submitted."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from ringloader import _core
from ringloader._compat.fallbacks import note_fallback
from ringloader._plan.program.values import FAILURES
from ringloader._storage.connection import Connection, is_url
from ringloader._storage.storage import Storage

Located = tuple[list[Any], list[Storage | None]]
"""Paths, and for each the storage that has it if it is a URL."""

_FEWEST_AT_ONCE = 16


class Lookahead:
    """What it expects is only a hint, and never changes a batch."""

    def __init__(self, locate: Callable[[Sequence[int]], Located]) -> None:
        self._locate = locate
        self._queues: dict[Connection, _core.Downloads] = {}
        self.expect(())

    def expect(self, order: Sequence[int]) -> None:
        """The indices of the batches that will be claimed from now on."""
        self._order, self._position = order, 0
        self._started: deque[tuple[Any, Any, _core.Download | None]] = deque()

    def attend(self) -> None:
        for connection in self._queues:
            connection.attend()

    def _start(self, path: Any, storage: Storage | None) -> _core.Download | None:
        self._position += 1
        if storage is None or not is_url(path):
            return None
        connection = storage._connection_for(path)
        if (queue := self._queues.get(connection)) is None:
            connection.attend()
            queue = self._queues[connection] = _core.Downloads(connection.core)
        return queue.add(path, 0, 0)

    def claim(self, located: Located) -> dict[int, _core.Download]:
        """A batch's downloads, by their places."""
        self.attend()
        downloads = {}
        for place, file in enumerate(zip(*located, strict=True)):
            if self._started and self._started[0][:2] != file:
                self.expect(())
            download = self._started.popleft()[2] if self._started else self._start(*file)
            if download is not None:
                downloads[place] = download
        self._go_on()
        return downloads

    def _go_on(self) -> None:
        count = sum(queue.appetite() for queue in self._queues.values()) - len(self._started)
        indices = self._order[self._position : self._position + max(count, 0)]
        if count < _FEWEST_AT_ONCE or not len(indices):
            return
        try:
            for path, storage in zip(*self._locate(indices), strict=True):
                self._started.append((path, storage, self._start(path, storage)))
        except FAILURES as error:  # The batch that it belongs to will report it.
            note_fallback(error)
            self._order = ()
