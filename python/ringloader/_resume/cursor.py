"""An epoch's place in its sampler."""

import contextlib
import copy
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import BatchSampler

from .._sampling import as_given, as_request, kept_copy
from . import dials, plain
from .digest import digest

_ADVICE = "Seed the sampler from torch's generator, or give it state_dict() and load_state_dict()."


def stateful_part(sampler: Any) -> Any:
    """The outermost sampler that has a `state_dict`, or None."""
    return next((part for _, part in dials.samplers_in(sampler) if dials.has_state(part)), None)


class Cursor:
    """Stands in for the sampler's iterator. Make it just before that, and then set `source`."""

    source: Iterator[Any]
    is_quick = False
    """Whether the source gives requests, and not what the sampler gives."""
    last: Any = None
    """The request that was pulled last."""

    def __init__(self, sampler: Any) -> None:
        self.pending: dict[int, Any] = {}
        """The requests of the batches that are under way, by their numbers, oldest first."""
        self.number = -1
        """Of the batch that was pulled last."""
        self._sampler, self._dials = sampler, dials.of_sampler(sampler)
        is_lazy = type(sampler) is BatchSampler
        self._marks = [{} if is_lazy else dials.read(self._dials)]
        """The dials before `iter()`, and before the first pull."""
        self._pulled = 0
        self._first: Any = None
        self._newest: Any = None
        self._is_exhausted = False
        self._again: deque[tuple[int, Any]] = deque()

    def __iter__(self) -> "Cursor":
        return self

    def __next__(self) -> Any:
        if self._again:
            self.number, given = self._again.popleft()
            self.pending[self.number] = self.last = self._request(given)
            return given
        if len(self._marks) == 1:
            self._marks.append(dials.read(self._dials))
        try:
            given = next(self.source)
        except StopIteration:
            self._is_exhausted = True
            raise
        self.number = number = self._pulled
        self._pulled = number + 1
        request = given if self.is_quick else as_request(given)
        self.pending[number] = self.last = self._newest = request
        if number == 0:
            self._first = request
        return given

    def _request(self, given: Any) -> Any:
        return given if self.is_quick else as_request(given)

    def keep_pending(self, count: int) -> None:
        """Notes that all but the newest `count` batches are the trainer's now."""
        while len(self.pending) > count:
            del self.pending[next(iter(self.pending))]

    def next_number(self) -> int:
        """Of the oldest batch that is not the trainer's yet."""
        return min([*self.pending, *(number for number, _ in self._again), self._pulled])

    def save(self) -> dict[str, Any]:
        waiting = [*self.pending.items(), *self._again]
        place = {
            "pulled": self._pulled,
            "pending": [number for number, _ in waiting],
            "marks": self._marks,
            "digests": [digest(self._first), digest(self._newest)],
        }
        if dials.is_torchs(self._sampler):
            return place
        part = stateful_part(self._sampler)
        indices = [as_given(request) for _, request in waiting]
        with contextlib.suppress(TypeError):  # The replay then gives them.
            plain.encode(indices, strict=part is None)
            place["indices"] = indices
        if part is not None:
            place["state"] = copy.deepcopy(part.state_dict())
            place["exhausted"] = self._is_exhausted or self._has_run_short()
        return place

    def _has_run_short(self) -> bool:
        sampler, last = self._sampler, self._newest
        is_batch = type(sampler) is BatchSampler and type(last) in (memoryview, list)
        return is_batch and len(last) < sampler.batch_size

    def catch_up(self, place: dict[str, Any], start: Callable[[], Iterator[Any]]) -> None:
        """Goes to a saved place, and leaves all dials as they are. `start` makes the `source`."""
        self._marks, self._pulled = list(place["marks"]), place["pulled"]
        with dials.put_back(self._dials):
            dials.write(self._dials, self._marks[0])
            again = self._load(place, start) if "state" in place else self._replay(place, start)
        self._again.extend(zip(place["pending"], place.get("indices", again), strict=True))

    def _load(self, place: dict[str, Any], start: Callable[[], Iterator[Any]]) -> list[Any]:
        part = stateful_part(self._sampler)
        self._is_exhausted = place["exhausted"]
        if self._is_exhausted or not self._pulled:
            dials.load_at_end(part, place["state"])
        else:
            part.load_state_dict(copy.deepcopy(place["state"]))
        self.source = iter(()) if self._is_exhausted else start()
        return []

    def _replay(self, place: dict[str, Any], start: Callable[[], Iterator[Any]]) -> list[Any]:
        self.source, wanted = start(), dict.fromkeys(place["pending"])
        if self._pulled:
            dials.write(self._dials, self._marks[1])
        for number in range(self._pulled):
            try:
                given = next(self.source)
            except StopIteration:
                raise ValueError(
                    f"the state does not fit this loader: its sampler ends after {number} batches, "
                    f"but had given {self._pulled}"
                ) from None
            if number in wanted:
                wanted[number] = kept_copy(given)
            if number in (0, self._pulled - 1):
                self._newest = self._request(given)
                self._first = self._newest if number == 0 else self._first
        first, last = place["digests"] or map(digest, (self._first, self._newest))
        if digest(self._first) != first:
            raise ValueError(
                "the state does not fit this loader: its sampler begins the saved epoch with "
                f"other indices than it did. {_ADVICE}"
            )
        if digest(self._newest) != last:
            warnings.warn(
                "The sampler has not repeated the batches before the saved place, so the rest of "
                f"this epoch may not be what it would have been. {_ADVICE}",
                RuntimeWarning,
                stacklevel=2,
            )
        return list(wanted.values())
