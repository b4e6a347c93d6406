"""What all feeds share. A feed runs a plan: indices go in, and batches come out in that order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch.utils.data import default_collate

from . import _core
from ._cache import Cache
from ._meter import Meter
from ._plan import Plan
from ._program.collation import Replay, collate_as_workers_do
from ._program.sources import Data
from ._sampling import as_given
from ._stock import fetch_here
from ._streams import generators_restored, global_stream, make_global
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
        raise NotImplementedError

    def _make_by_sample(self, request: Any, number: int, stream: _core.Stream | None) -> Any:
        """An irregular batch. With workers, only the program's library calls run here."""
        settings, data = self._settings, self.data
        dataset = Replay(self.plan.program, data) if data.is_snapshot else self.plan.dataset
        collate = collate_as_workers_do if data.is_snapshot else default_collate
        if stream is None:
            batch = fetch_here(dataset, collate, as_given(request), settings.skip, settings.meter)
            settings.meter.irregular_batches += 1
            return batch
        with generators_restored():
            make_global(stream, self.plan.python_random)
            try:
                return self._make_by_sample(request, number, None)
            finally:
                self.set_stream(number, global_stream(self.plan.python_random))
