"""What an iterator notes as it pulls indices. That outlives it, and keeps no worker alive."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ringloader import _core
from ringloader._compat import generators
from ringloader._compat.loader import EpochStart, Loader, has_iterable_dataset, index_sampler
from ringloader._runtime.requests import known_order, requests_of
from ringloader._runtime.resources import Resources
from . import handles, orders
from .cursor import Cursor
from .recorder import Record, Recorder, merge


class Journal:
    """A new one is for a fresh start. `state.py` fills one from a state dict."""

    is_kept = False  # Whether a state may be asked for. Workers report only then.
    base_seed: int | None = None
    place: dict[str, Any] | None = None  # Where the next epoch's cursor has to go.
    cursor: Cursor | None = None  # None for an IterableDataset.
    is_finished = False
    before_last: Any = None
    """The place before the latest batch, or why that is unknown, for a trainer that reads ahead."""
    next_worker = 0
    recorder: Recorder | None = None  # Of an IterableDataset without workers.
    with_python = False  # Whether the `streams` draw as Python's `random` too.

    def __init__(self) -> None:
        self.records: dict[int, Record] = {}
        self.streams: dict[int, _core.Stream] = {}
        """Of the native path, as their last delivered batches left them."""
        self.generators: dict[int, handles.Handles] = {}
        """Likewise, those that a script draws from in place of each worker's global ones."""

    def record(self, worker: int) -> Record:
        return self.records.setdefault(worker, {})

    def restore_streams(self, streams: list[_core.Stream], with_python: bool) -> None:
        self.with_python = with_python
        for number, record in self.records.items():
            values = record.get("dials", {})
            stream = streams[number]
            if "torch" in values:
                streams[number] = _core.Stream.from_torch_state(values["torch"])
            if with_python:
                words = values["python"][1] if "python" in values else stream.python_state
                streams[number].python_state = words

    def settle(self) -> None:
        """Brings the records up to date."""
        if self.recorder is not None:
            merge(self.record(0), self.recorder.changes())
        for number, own in self.generators.items():
            merge(self.record(number), {"dials": handles.read(own)})
        for number, stream in self.streams.items():
            assert self.base_seed is not None
            seeded = generators.state_of(torch.Generator().manual_seed(self.base_seed + number))
            values: dict[str, Any] = {"torch": bytes(stream.merged_into(seeded))}
            if self.with_python:
                values["python"] = 3, tuple(stream.python_state), None
            merge(self.record(number), {"dials": values})


class Pulls:
    """Making one does what stock's iterators do first: it starts the sampler, and draws a seed."""

    cursor: Cursor  # Of a map-style dataset.

    def __init__(self, loader: Loader, journal: Journal) -> None:
        self.journal = journal
        self._coming = None if loader.num_workers else self._new_cursor(loader)
        self.start = EpochStart(loader, journal.base_seed)
        journal.base_seed = self.start.base_seed
        self._drawn: list[Sequence[int]] = []

    def _new_cursor(self, loader: Loader) -> Cursor | None:
        is_iterable = has_iterable_dataset(loader)
        return None if is_iterable else Cursor(index_sampler(loader), self.journal.is_kept)

    def begin_epoch(self, loader: Loader, as_requests: bool) -> int:
        """Returns how many batches a saved state skips. See `requests_of` for `as_requests`."""
        journal, start, cursor, self._coming = self.journal, self.start, self._coming, None
        journal.is_finished, journal.before_last = False, None
        if loader.num_workers:
            cursor = self._new_cursor(loader)
        self._drawn, place = [], journal.place
        rest = place and place.get("rest")
        quick = (
            requests_of(start.sampler, self._drawn) if cursor and as_requests and not rest else None
        )
        if loader.num_workers and place is None and quick is None:
            start.restart(loader)
        if cursor is None:
            return 0
        cursor.rest, cursor.is_quick = rest, quick is not None
        if place is None:
            cursor.source = quick or start.indices()
        elif cursor.rest:
            cursor.catch_up(place, functools.partial(orders.batches_of, start.sampler, cursor.rest))
        else:
            cursor.catch_up(place, lambda: quick or iter(start.sampler))
        start.replace_indices(cursor)
        self.cursor = journal.cursor = cursor
        journal.place = None
        self._hold: set[None] = set()
        # The sampler's iterator ends with ours, as under stock, though the cursor outlives both. A
        # `__del__` would swallow an exception from a signal handler.
        cursor.ending = weakref.ref(self._hold, functools.partial(vars(cursor).pop, "source"))
        return 0 if place is None else place["pulled"] - len(place["pending"])

    def known_order(self) -> Sequence[int]:
        """The indices from the last pull on, where to look has no effect. Otherwise none."""
        if self.cursor.rest:
            done: int = self.cursor.number * getattr(self.start.sampler, "batch_size", 1)
            return orders.share_of(self.start.sampler, self.cursor.rest)[done:]
        return known_order(self.start.sampler, self._drawn, self.cursor.number)


class Setup(NamedTuple):
    """What a backend is made from. It does not keep the loader."""

    loader: Loader
    pulls: Pulls
    resources: Resources
    stock_pins: bool  # Whether the pinning thread of stock's scheduler does all the delivery.
