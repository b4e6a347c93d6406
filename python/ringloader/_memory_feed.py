"""The feed for data in memory."""

import contextlib
import functools
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn

from . import _core
from ._dlpack import from_capsule
from ._feed import Feed, Settings
from ._interruptions import pass_on_interruption
from ._plan import Plan
from ._program.sources import Data
from ._program.values import FAILURES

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
        if data.frozen:  # Another process gathers, so there is always a wait to hide.
            self._cost_ahead = _core.WORTH_A_THREAD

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
        collation = self.plan.collation
        if not wanted and not self.plan.random:
            return None
        if collation.is_direct and type(request) is memoryview:
            try:
                arrays = collation.direct_arrays(self.data)
                fields = self._gatherer.take_each(arrays, request, from_capsule)
            except FAILURES as error:
                pass_on_interruption(error)
            else:
                self._settings.meter.native_batches += 1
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
        before = stream and stream.copy()
        try:
            if ahead and collation.is_direct and type(request) is memoryview:
                pending = self._gatherer.start_each(collation.direct_arrays(self.data), request)
                return functools.partial(self._finish_direct, pending)
            run = collation.begin(request, self.data, self._gatherer)
            fields = collation.start(run, ahead)
            for images in collation.images:
                images.start(run, stream or _UNUSED_STREAM, fields)
        except FAILURES as error:
            pass_on_interruption(error)
        else:
            return functools.partial(self._finish, fields, request, before)
        try:
            batch = self._make_by_sample(request, number, before)
        except Exception as error:
            pass_on_interruption(error)
            return functools.partial(_raise, error)
        return lambda wanted: batch

    def _finish_direct(self, pending: _core.PendingFields, wanted: bool) -> Any:
        return self._hand_out(pending.finish(from_capsule)) if wanted else None

    def _finish(
        self, fields: list[Any], request: Any, before: _core.Stream | None, wanted: bool
    ) -> Any:
        if not wanted:
            return None
        with contextlib.suppress(_core.DegenerateImage):
            return self._hand_out([f() if callable(f) else f for f in fields])
        return self._make_by_sample(request, None, before)  # Its draws are the same.

    def _hand_out(self, fields: list[Any]) -> Any:
        self._settings.meter.native_batches += 1
        return self.plan.collation.arrange(fields)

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
        super().close()


_UNUSED_STREAM = _core.Stream(0)


def _raise(error: Exception, wanted: bool) -> NoReturn:
    raise error
