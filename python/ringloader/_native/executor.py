"""An executor runs a plan: indices go in, and batches come out in that order."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from torch.utils.data import default_collate

from ringloader._compat.loader import Batch
from ringloader._compat.torch_math import torch_threads
from ringloader._core import Stream
from ringloader._plan.planner import Plan
from ringloader._plan.program.collation import Replay, collate_as_workers_do
from ringloader._plan.program.sources import SourceData
from ringloader._runtime.own_draws import drawing_from
from ringloader._runtime.requests import Request, as_given
from ringloader._runtime.resources import Resources
from ringloader._runtime.skipping import fetch_here


class Executor:
    def count(self) -> int:
        """How many batches have been submitted and not taken."""
        raise NotImplementedError

    def begin_epoch(self) -> None:
        """Before each epoch but the first."""

    def expect(self, order: Callable[[], Sequence[int]]) -> None:
        """A hint: `order` gives the indices that will be submitted from now on, or none."""

    def submit(self, request: Request, stream: int) -> None:
        raise NotImplementedError

    def is_ready(self) -> bool:
        """Whether `wait` would return at once."""
        return True

    def wait(self, timeout: float) -> None:
        """For the oldest batch. A `timeout` of 0 is none."""

    def take(self, wanted: bool = True) -> Batch:
        """Call `wait` first. A batch that is not `wanted` only moves its stream on."""
        raise NotImplementedError

    def last_taken(self) -> tuple[int, Stream] | None:
        """With a snapshot: the last taken batch's stream by number, and a copy from then."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class BatchExecutor(Executor):
    """Of a program."""

    def __init__(self, plan: Plan, data: SourceData, resources: Resources) -> None:
        self.plan, self.data, self._resources = plan, data, resources
        self._gatherer = data.snapshot_gatherer or resources.gatherer
        images = plan.collation.images
        self._image_fields = [each.coded for each in images] if resources.sends_codes else images

    def make_now(self, request: Request) -> Batch:
        self.submit(request, 0)
        self.wait(0)
        return self.take()

    def set_stream(self, number: int, stream: Stream) -> None:
        raise NotImplementedError

    def last_stream(self) -> Stream:
        """With one stream: as the batch that was taken last left it."""
        raise NotImplementedError

    def close(self) -> None:
        if self.data.snapshot_gatherer is not None:
            self.data.snapshot_gatherer.drop_snapshot()

    def _make_by_sample(self, request: Request, number: int | None, stream: Stream | None) -> Batch:
        """For a batch without a native form. The stream with that `number` goes on from here.

        With workers, only the program's library calls run here.
        """
        plan = self.plan
        if not self.data.is_snapshot:
            if stream is not None:
                self.set_stream(0, Stream(0))  # The dataset draws for itself.
            return self._fetch(plan.dataset, default_collate, request)
        with contextlib.ExitStack() as stack:
            if plan.collation.images:
                stack.enter_context(torch_threads(1))
            if plan.decoding is not None:
                stack.enter_context(plan.decoding.with_its_settings())
            if stream is not None:
                now = stack.enter_context(drawing_from(stream, plan.python_random))
                if number is not None:
                    stack.callback(lambda: self.set_stream(number, now()))
            return self._fetch(Replay(plan.program, self.data), collate_as_workers_do, request)

    def _fetch(self, dataset: Any, collate: Any, request: Request) -> object:
        batch = fetch_here(dataset, collate, as_given(request), self._resources)
        self._resources.meter.unbatchable += 1
        return batch
