"""The feed for data in memory."""

import functools
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn

from . import _core
from ._dlpack import from_capsule
from ._feed import Feed, Settings
from ._plan import Plan
from ._program.sources import Data

_SIZED = (memoryview, list)


class MemoryFeed(Feed):
    """A batch is made when it is taken, unless it is worth starting ahead on other threads."""

    def __init__(
        self, plan: Plan, data: Data, streams: list[_core.Stream], settings: Settings
    ) -> None:
        super().__init__(plan, data, settings)
        self._streams = streams
        self._waiting: deque[tuple[Any, int]] = deque()
        self._started: deque[Callable[[bool], Any]] = deque()
        self._after: deque[tuple[int, _core.Stream]] = deque()
        """The streams as the started batches left them."""
        self._taken: tuple[int, _core.Stream] | None = None
        self._closed = False
        self._cost_ahead = plan.collation.cost if data.is_snapshot and data.stays_in_place else 0
        """Of a sample, or 0 if no batch may be started ahead."""

    def count(self) -> int:
        return len(self._waiting) + len(self._started)

    def submit(self, request: Any, stream: int) -> None:
        if self._closed:
            raise ValueError("this loader's persistent workers have been shut down")
        self._waiting.append((request, stream))
        cost = len(request) * self._cost_ahead if type(request) in _SIZED else 0
        if cost >= _core.WORTH_A_THREAD:
            self._work_ahead()

    def _work_ahead(self) -> None:
        while self._waiting and len(self._started) < self._settings.depth:
            self._started.append(self._start(*self._waiting.popleft(), ahead=True))

    def take(self, wanted: bool = True) -> Any:
        if self._started:
            finish = self._started.popleft()
            self._taken = self._after.popleft() if self._after else None
            self._work_ahead()
            return finish(wanted)
        request, stream = self._waiting.popleft()
        collation, settings = self.plan.collation, self._settings
        if not wanted and not self.plan.random:
            return None
        if collation.is_direct and type(request) is memoryview:
            try:
                arrays = collation.direct_arrays(self.data)
                fields = settings.gatherer.take_each(arrays, request, from_capsule)
            except Exception:
                pass
            else:
                settings.meter.native_batches += 1
                return collation.arrange(fields)
        finish = self._start(request, stream, ahead=False)
        self._taken = self._after.pop() if self._after else None
        return finish(wanted)

    def _start(self, request: Any, number: int, ahead: bool) -> Callable[[bool], Any]:
        finish = self._draw(request, number, ahead)
        if self.plan.random and self.data.is_snapshot:
            self._after.append((number, self._streams[number].copy()))
        return finish

    def _draw(self, request: Any, number: int, ahead: bool) -> Callable[[bool], Any]:
        collation = self.plan.collation
        stream = self._streams[number] if self.plan.random else None
        try:
            run = collation.begin(request, self.data, self._settings.gatherer)
            fields = collation.start(run, ahead)
            for images in collation.images:
                images.start(run, stream or _UNUSED_STREAM, fields)
        except Exception:
            pass
        else:
            return functools.partial(self._finish, fields)
        try:
            batch = self._make_by_sample(request, number, stream)
        except Exception as error:
            return functools.partial(_raise, error)
        return lambda wanted: batch

    def _finish(self, fields: list[Any], wanted: bool) -> Any:
        if not wanted:
            return None
        batch = self.plan.collation.arrange([f() if callable(f) else f for f in fields])
        self._settings.meter.native_batches += 1
        return batch

    def set_stream(self, number: int, stream: _core.Stream) -> None:
        self._streams[number] = stream

    def last_stream(self) -> _core.Stream:
        return self._streams[0]

    def last_taken(self) -> tuple[int, _core.Stream] | None:
        return self._taken

    def close(self) -> None:
        self._closed = True
        self._waiting.clear()
        self._started.clear()


_UNUSED_STREAM = _core.Stream(0)


def _raise(error: Exception, wanted: bool) -> NoReturn:
    raise error
