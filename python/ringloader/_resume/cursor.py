"""An epoch's place in its sampler."""

import contextlib
import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch.utils.data import BatchSampler

from ringloader._compat.fallbacks import note_fallback
from ringloader._compat.loader import Index
from ringloader._runtime.errors import warn
from ringloader._runtime.requests import as_given, as_request, kept_copy
from . import encoding, handles
from .encoding import digest

_ADVICE = "Seed the sampler from torch's generator, or give it state_dict() and load_state_dict()."
_UNCHANGING = (tuple, range)  # A request would lose their type.


class Misfit(ValueError):
    """A saved state is of no use to this loader."""


def stateful_part(sampler: Iterable[Index]) -> object:
    """The sampler whose own state says which batch comes next, or None."""
    return next(filter(handles.has_state, (sampler, handles.innermost(sampler))), None)


def stateful_parts(sampler: Iterable[Index]) -> list[Any]:
    """That one, or else all inside a wrapper, which may have pulled ahead of its batches."""
    if (part := stateful_part(sampler)) is not None:
        return [part]
    return [part for _, part in handles.samplers_in(sampler) if handles.has_state(part)]


def states_of(parts: list[Any]) -> list[Any]:
    return [copy.deepcopy(part.state_dict()) for part in parts]


class Cursor:
    """Stands in for the sampler's iterator. Make it just before that, and then set `source`."""

    source: Iterator[Any]
    ending: object  # Keeps alive what will drop the `source`.
    is_quick = False  # Whether the source gives requests, and not what the sampler gives.
    last: Any = None  # The request that was pulled last.
    rest: dict[str, Any] | None = None  # If it gives what another layout has left. See orders.py.

    def __init__(self, sampler: Any, is_kept: bool) -> None:
        self.pending: dict[int, Any] = {}
        """The requests of the batches that are under way, by their numbers, oldest first."""
        self.number = -1  # Of the batch that was pulled last.
        self._sampler, self._handles = sampler, handles.of_sampler(sampler)
        is_lazy = type(sampler) is BatchSampler
        self._marks = [{} if is_lazy else handles.read(self._handles)]
        """The handles before `iter()`, and before the first pull."""
        self._part: Any = None
        self._inner: list[Any] | Exception = []  # The states of wrapped samplers before `iter()`.
        self._once: set[str] = set()
        """The handles that `_part` has moved for its first batch, and not for its second."""
        if is_kept and not handles.is_torchs(sampler):
            self._part = stateful_part(sampler)
            try:
                self._inner = states_of(stateful_parts(sampler)) if self._part is None else []
            except Exception as error:
                note_fallback(error)
                self._inner = error
        self._pulled = 0
        self._first: Any = None
        self._newest: Any = None
        self._is_exhausted = False
        self._again: deque[tuple[int, Any]] = deque()

    def __iter__(self) -> "Cursor":
        return self

    def __next__(self) -> object:
        if self._again:
            self.number, given = self._again.popleft()
            self.last = self._request(given)
            self.pending[self.number] = given if type(given) in _UNCHANGING else self.last
            return given
        if len(self._marks) == 1:
            self._marks.append((handles.glance if self.is_quick else handles.read)(self._handles))
        try:
            given = next(self.source) if self._part is None else self._pull_from_part()
        except StopIteration:
            self._is_exhausted = True
            raise
        self.number = number = self._pulled
        self._pulled = number + 1
        request = given if self.is_quick else as_request(given)
        self.last = self._newest = request
        self.pending[number] = given if type(given) in _UNCHANGING else request
        if number == 0:
            self._first = request
        return given

    def _pull_from_part(self) -> object:
        if self._pulled > 1:
            return next(self.source)
        before = handles.read(self._handles) if self._pulled else self._marks[1] | self._marks[0]
        given, after = next(self.source), handles.read(self._handles)
        sources = (name for name, it in self._handles.items() if type(it) is not handles.Counter)
        moved = {name for name in sources if not handles.are_equal(before[name], after[name])}
        self._once = self._once - moved if self._pulled else moved
        return given

    def _request(self, given: object) -> object:
        return given if self.is_quick else as_request(given)

    def keep_pending(self, count: int) -> None:
        """Notes that all but the newest `count` batches are the trainer's now."""
        pending = self.pending
        while len(pending) > count:
            del pending[next(iter(pending))]

    def next_number(self) -> int:
        """Of the oldest batch that is not the trainer's yet."""
        return min([*self.pending, *(number for number, _ in self._again), self._pulled])

    def save(self) -> dict[str, Any]:
        waiting = [*self.pending.items(), *self._again]
        place = {
            "pulled": self._pulled,
            "pending": [number for number, _ in waiting],
            "marks": [*map(handles.as_read, self._marks)],
            "digests": [digest(self._first), digest(self._newest)],
        }
        if handles.is_torchs(self._sampler):
            return place | ({"rest": self.rest} if self.rest else {})
        if isinstance(self._inner, Exception):
            raise self._inner
        part, place["inner"] = self._part, self._inner
        indices = [as_given(request) for _, request in waiting]
        with contextlib.suppress(TypeError):  # The replay then gives them.
            encoding.encode(indices, strict=part is None)
            place["indices"] = indices
        if part is not None:
            place["state"] = copy.deepcopy(part.state_dict())
            place["exhausted"] = self._is_exhausted or self._has_run_short()
            place["once"] = sorted(self._once)
        return place

    def _has_run_short(self) -> bool:
        sampler, last = self._sampler, self._newest
        is_batch = type(sampler) is BatchSampler and type(last) in (memoryview, list)
        return is_batch and len(last) < sampler.batch_size

    def catch_up(self, place: dict[str, Any], start: Callable[[], Iterator[Any]]) -> None:
        """Goes to a saved place, and leaves all handles as they are. `start` makes the `source`."""
        self._marks, self._pulled = list(place["marks"]), place["pulled"]
        if "state" in place:
            self._again.extend(zip(place["pending"], place["indices"], strict=True))
            self._load(place, start)
            return
        with handles.borrowed(self._handles, handles.is_torchs(self._sampler)):
            self._inner = inner = place.get("inner", [])
            for part, state in zip(stateful_parts(self._sampler), inner, strict=False):
                handles.load_at_end(part, state)
            handles.write(self._handles, self._marks[0])
            again = self._replay(place, start)
        self._again.extend(zip(place["pending"], place.get("indices", again), strict=True))

    def _load(self, place: dict[str, Any], start: Callable[[], Iterator[Any]]) -> None:
        self._is_exhausted, self._once = place["exhausted"], set(place["once"])
        if self._is_exhausted or not self._pulled:
            with handles.put_back(self._handles):
                handles.load_at_end(self._part, place["state"])
                handles.write(self._handles, self._marks[0])
                self.source = iter(()) if self._is_exhausted else start()
            return
        # It draws its order again when it starts, so that has to be now, from the same generators.
        once = {name: handle for name, handle in self._handles.items() if name in self._once}
        with handles.put_back(once):
            handles.write(once, self._marks[-1] | self._marks[0])
            self._part.load_state_dict(copy.deepcopy(place["state"]))
            self.source = start()
            if once:
                self._pull_early()

    def _pull_early(self) -> None:
        try:
            given = kept_copy(next(self.source))
        except StopIteration:
            self._is_exhausted = True
        else:
            self._again.append((self._pulled, given))
            self._pulled, self._newest = self._pulled + 1, as_request(given)

    def _replay(self, place: dict[str, Any], start: Callable[[], Iterator[Any]]) -> list[Any]:
        self.source, wanted = start(), dict.fromkeys(place["pending"])
        if self._pulled:
            handles.write(self._handles, self._marks[1])
        for number in range(self._pulled):
            try:
                given = next(self.source)
            except StopIteration:
                raise Misfit(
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
            raise Misfit(
                "the state does not fit this loader: its sampler begins the saved epoch with "
                f"other indices than it did. {_ADVICE}"
            )
        if digest(self._newest) != last:
            warn(
                "The sampler has not repeated the batches before the saved place, so the rest of "
                f"this epoch may not be what it would have been. {_ADVICE}"
            )
        return list(wanted.values())
