"""What an iterator notes as it goes. It outlives the iterator, and keeps no worker alive."""

import functools
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, _DatasetKind
from torch.utils.data.dataloader import _BaseDataLoaderIter

from .. import _core, _dialect
from .._iterator import LoaderView
from .cursor import Cursor
from .recorder import Record, Recorder, merge


class Journal:
    """A new one is for a fresh start. `state.py` fills one from a state dict."""

    is_kept = False
    """Whether the loader has a `state_dict`. Workers report only then."""
    base_seed: int | None = None
    place: dict[str, Any] | None = None
    """Where the next epoch's cursor has to go."""
    cursor: Cursor | None = None
    """None for an IterableDataset."""
    is_finished = False
    next_worker = 0
    recorder: Recorder | None = None
    """Of an IterableDataset without workers."""
    with_python = False
    """Whether the `streams` draw as Python's `random` too."""

    def __init__(self) -> None:
        self.records: dict[int, Record] = {}
        self.streams: dict[int, _core.Stream] = {}
        """Of the native path, as their last delivered batches left them."""

    def record(self, worker: int) -> Record:
        return self.records.setdefault(worker, {})

    def restore_streams(self, streams: list[_core.Stream], with_python: bool) -> None:
        self.with_python = with_python
        for number, record in self.records.items() if streams else ():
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
        for number, stream in self.streams.items():
            assert self.base_seed is not None
            seeded = _dialect.state_of(torch.Generator().manual_seed(self.base_seed + number))
            values: dict[str, Any] = {"torch": bytes(stream.merged_into(seeded))}
            if self.with_python:
                values["python"] = 3, tuple(stream.python_state), None
            merge(self.record(number), {"dials": values})


class Journalled(_BaseDataLoaderIter):
    """Goes just before stock's base among a class's bases. Set `_journal` before `__init__`."""

    _journal: Journal
    _cursor: Cursor

    def __init__(self, loader: DataLoader[Any]) -> None:
        journal, sampler = self._journal, loader._index_sampler
        cursor = None if loader.num_workers else self._new_cursor(loader)
        if journal.base_seed is None:
            super().__init__(loader)
            journal.base_seed = int(self._base_seed)
        else:  # Stock's draws were made before the state was saved.
            view: Any = LoaderView(loader, _index_sampler=(), generator=torch.Generator())
            super().__init__(view)
            self._index_sampler, self._base_seed = sampler, journal.base_seed
            if not loader.num_workers and cursor is None:
                self._sampler_iter = iter(sampler)
        if cursor is not None:
            self._follow(cursor)

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        journal, cursor = self._journal, self._new_cursor(loader)
        journal.is_finished = False
        if not first_iter:
            journal.next_worker = 0
        if journal.place is None:
            super()._reset(loader, first_iter)
        if cursor is not None:
            self._follow(cursor)

    def _new_cursor(self, loader: DataLoader[Any]) -> Cursor | None:
        if loader._dataset_kind != _DatasetKind.Map:
            return None
        return Cursor(loader._index_sampler, self._journal.is_kept)

    def _quick_requests(self) -> Iterator[Any] | None:
        """What may take the place of the sampler's own iterator."""
        return None

    def _follow(self, cursor: Cursor) -> None:
        journal = self._journal
        quick = self._quick_requests()
        cursor.is_quick = quick is not None
        if (place := journal.place) is None:
            cursor.source = quick or self._sampler_iter
        else:
            cursor.catch_up(place, lambda: quick or iter(self._index_sampler))
            self._num_yielded = place["pulled"] - len(place["pending"])
        self._sampler_iter = self._cursor = journal.cursor = cursor
        journal.place, self._hold = None, set[None]()
        # The sampler's iterator ends with ours, as under stock, though the cursor outlives both. A
        # `__del__` would swallow an exception from a signal handler.
        cursor.ending = weakref.ref(self._hold, functools.partial(vars(cursor).pop, "source"))
