"""What all feeds share. A feed runs a plan: indices go in, and batches come out in that order."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch.utils.data import default_collate

from . import _core
from ._cache import Cache
from ._meter import Meter
from ._oracle import torch_threads
from ._own_draws import drawing_from
from ._plan import Plan
from ._program.collation import Replay, collate_as_workers_do
from ._program.sources import Data
from ._sampling import as_given
from ._stock import fetch_here
from ._workers.sizes import SlotSizes


@dataclass(frozen=True)
class Settings:
    ring: _core.Ring
    gatherer: _core.Gatherer
    threads: int | None
    depth: int
    skip: bool
    meter: Meter
    slot_sizes: SlotSizes
    cache: Cache


class Feed:
    def __init__(self, plan: Plan, data: Data, settings: Settings) -> None:
        self.plan = plan
        self.data = data
        self._settings = settings
        self._gatherer = data.reader or settings.gatherer

    def count(self) -> int:
        """How many batches have been submitted and not taken."""
        raise NotImplementedError

    def begin_epoch(self) -> None:
        """Before each epoch but the first."""

    def expect(self, order: Callable[[], Sequence[int]]) -> None:
        """A hint: `order` gives the indices that will be submitted from now on, or none."""

    def submit(self, request: Any, stream: int) -> None:
        raise NotImplementedError

    def is_ready(self) -> bool:
        """Whether `wait` would return at once."""
        return True

    def wait(self, timeout: float) -> None:
        """For the oldest batch. A `timeout` of 0 is none."""

    def take(self, wanted: bool = True) -> Any:
        """Call `wait` first. A batch that is not `wanted` only moves its stream on."""
        raise NotImplementedError

    def set_stream(self, number: int, stream: _core.Stream) -> None:
        raise NotImplementedError

    def last_stream(self) -> _core.Stream:
        """Of a feed with one stream: as the batch that was taken last left it."""
        raise NotImplementedError

    def last_taken(self) -> tuple[int, _core.Stream] | None:
        """Of a snapshot's feed: the last taken batch's stream by number, and a copy from then."""
        raise NotImplementedError

    def close(self) -> None:
        if self.data.reader is not None:
            self.data.reader.drop_snapshot()

    def _make_by_sample(self, request: Any, number: int | None, stream: _core.Stream | None) -> Any:
        """An irregular batch. The stream with that `number` goes on from where this leaves it.

        With workers, only the program's library calls run here.
        """
        plan = self.plan
        if not self.data.is_snapshot:
            if stream is not None:
                self.set_stream(0, _core.Stream(0))  # The dataset draws for itself.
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

    def _fetch(self, dataset: Any, collate: Any, request: Any) -> Any:
        settings = self._settings
        batch = fetch_here(dataset, collate, as_given(request), settings.skip, settings.meter)
        settings.meter.irregular_batches += 1
        return batch
