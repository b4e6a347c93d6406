"""The executor for data in memory."""

import contextlib
import functools
import math
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn

from ringloader import _core
from ringloader._compat.fallbacks import note_fallback
from ringloader._compat.loader import Batch
from ringloader._compat.tensors import from_capsule
from ringloader._core import Stream
from ringloader._plan.planner import Plan
from ringloader._plan.program.sources import SourceData
from ringloader._plan.program.values import FAILURES
from ringloader._runtime.requests import Request
from ringloader._runtime.resources import Resources
from .executor import BatchExecutor

_SIZED = (memoryview, list)


class MemoryExecutor(BatchExecutor):
    """A batch is made when it is taken, unless it is worth starting ahead on other threads."""

    def __init__(
        self, plan: Plan, data: SourceData, streams: list[Stream], resources: Resources
    ) -> None:
        super().__init__(plan, data, resources)
        self._streams = streams
        self._waiting: deque[tuple[Any, int]] = deque()
        self._started: deque[Callable[[bool], Any]] = deque()
        self._after: deque[tuple[int, Stream]] = deque()
        """The streams as the started batches left them."""
        self._taken: tuple[int, Stream] | None = None
        self._closed = False
        cost = plan.collation.cost if data.is_snapshot and data.stays_in_place else 0
        self._fewest_ahead = _core.WORTH_A_THREAD / cost if cost else math.inf  # Samples.
        if data.frozen:  # Another process gathers, so there is always a wait to hide.
            self._fewest_ahead = 1

    def count(self) -> int:
        return len(self._waiting) + len(self._started)

    def submit(self, request: Request, stream: int) -> None:
        if self._closed:
            raise ValueError("this loader's persistent workers have been shut down")
        self._waiting.append((request, stream))
        if type(request) in _SIZED and len(request) >= self._fewest_ahead:
            self._work_ahead()

    def _work_ahead(self) -> None:
        while self._waiting and len(self._started) < self._resources.depth:
            self._started.append(self._start(*self._waiting.popleft(), ahead=True))

    def take(self, wanted: bool = True) -> Batch:
        if self._started:
            finish = self._started.popleft()
            self._taken = self._after.popleft() if self._after else None
            self._work_ahead()
            return finish(wanted)
        request, stream = self._waiting.popleft()
        return self.make_now(request, stream, wanted) if wanted or self.plan.random else None

    def make_now(self, request: Request, stream: int = 0, wanted: bool = True) -> Batch:
        collation = self.plan.collation
        if collation.is_direct and type(request) is memoryview:
            try:
                arrays = collation.direct_arrays(self.data)
                fields = self._gatherer.take_each(arrays, request, from_capsule)
            except FAILURES as error:
                note_fallback(error)
            else:
                self._resources.meter.native_batches += 1
                return collation.arrange(fields)
        finish = self._start(request, stream, ahead=False)
        self._taken = self._after.pop() if self._after else None
        return finish(wanted)

    def _start(self, request: Request, number: int, ahead: bool) -> Callable[[bool], Any]:
        finish = self._draw(request, number, ahead)
        if self.plan.random and self.data.is_snapshot:
            self._after.append((number, self._streams[number].copy()))
        return finish

    def _draw(self, request: Request, number: int, ahead: bool) -> Callable[[bool], Any]:
        collation = self.plan.collation
        stream = self._streams[number] if self.plan.random else None
        before = stream and stream.copy()
        try:
            if ahead and collation.is_direct and type(request) is memoryview:
                pending = self._gatherer.start_each(collation.direct_arrays(self.data), request)
                return lambda wanted: wanted and self._hand_out(pending.finish(from_capsule))
            values = collation.begin(request, self.data, self._gatherer)
            fields = collation.start(values, ahead)
            for images in self._image_fields:
                images.start(values, stream or _UNUSED_STREAM, fields)
        except FAILURES as error:
            note_fallback(error)
        else:
            return functools.partial(self._finish, fields, request, before)
        try:
            batch = self._make_by_sample(request, number, before)
        except Exception as error:
            note_fallback(error)
            return functools.partial(_raise, error)
        return lambda wanted: batch

    def _finish(
        self, fields: list[Any], request: Request, before: Stream | None, wanted: bool
    ) -> Any:
        if not wanted:
            return None
        with contextlib.suppress(_core.DegenerateImage):
            return self._hand_out([f() if callable(f) else f for f in fields])
        return self._make_by_sample(request, None, before)  # Its draws are the same.

    def _hand_out(self, fields: list[Any]) -> object:
        self._resources.meter.native_batches += 1
        return self.plan.collation.arrange(fields)

    def set_stream(self, number: int, stream: Stream) -> None:
        self._streams[number] = stream

    def last_stream(self) -> Stream:
        return self._streams[0]

    def last_taken(self) -> tuple[int, Stream] | None:
        return self._taken

    def close(self) -> None:
        self._closed = True
        self._waiting.clear()
        self._started.clear()
        super().close()


_UNUSED_STREAM = Stream(0)


def _raise(error: Exception, wanted: bool) -> NoReturn:
    raise error
