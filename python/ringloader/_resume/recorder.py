"""What a worker, or the trainer without workers, needs to go on where it was.

A record is a dict. The trainer builds it from the changes that come with delivered batches:

    dials     the values of the state handles that have moved, as they are now
    again     or as they were before these batches of a map-style dataset, by their indices
    fetched   batches of an IterableDataset in this epoch; `failed` of them raised
    ended     whether its iterator has run out
    state     its own, and its iterator's in `iterator`, from `since` batches ago
    start     the handles at that state, or else before iter(); `first` has them before next()
    index     the batch size, or None without collation
    digest    of the first batch
    shards    how far a `TarShards` has come, as its `Progress` records it
    was_left  whether the last pass was left early
    flaw      why it is of no use

A change may also have `turn`, at the end of an epoch, and `notes`: warnings for the trainer.
"""

import pickle
import time
from collections.abc import Callable
from typing import Any

from torch.utils.data import IterableDataset, IterDataPipe

from ringloader._compat.fallbacks import note_fallback, pass_on_interruption, tolerating
from ringloader._compat.lightning import report_lost_place
from ringloader._compat.loader import Batch, Fetcher, Index
from ringloader._runtime.errors import warn
from ringloader._storage.shares import is_shards
from . import handles
from .cursor import Misfit
from .encoding import digest

Record = dict[str, Any]
IS_OPTIONAL = "is_optional"
"""In a loaded state or record, never in a saved one: if it does not fit, the epoch begins again."""

_QUICK = 2e-3
_SHARE_FOR_SAVING = 0.05
_ADVICE = "Give it state_dict() and load_state_dict()."
_FLAW = "saving the dataset's state raised {!r}"


def can_record(dataset: object) -> bool:
    """Stock seeds and shards an IterDataPipe in ways of its own."""
    return not isinstance(dataset, IterDataPipe)


def unrecorded(is_turn: bool) -> Record:
    """The change of a worker that has no recorder."""
    return {"turn": True} if is_turn else {}


def merge(record: Record, change: Record) -> None:
    if "dials" in change:
        record["dials"] = record.get("dials", {}) | change["dials"]
    record.update(item for item in change.items() if item[0] not in ("dials", "turn", "notes"))
    if "state" in change or "iterator" in change:
        record["start"] = record.get("dials", {})
    if "turn" in change:
        turn(record)


def turn(record: Record) -> None:
    """Leaves what lasts into the next epoch."""
    if record.get("fetched") and "state" in record:
        record["was_left"] = not record.get("ended")
    for key in record.keys() - {"dials", "again", "state", "was_left", "flaw"}:
        del record[key]


def unpacked(record: Record) -> Record:
    """For a state dict. Handles that have never moved need no start."""
    record = {key: value for key, value in record.items() if key != IS_OPTIONAL}
    moved = record.get("dials", {})
    marks = {key: record[key] for key in ("start", "first") if key in record}
    kept = {key: {n: v for n, v in mark.items() if n in moved} for key, mark in marks.items()}
    states = {key: pickle.loads(record[key]) for key in ("state", "iterator") if key in record}
    return record | kept | states


def packed(record: Record) -> Record:
    return record | {k: pickle.dumps(record[k]) for k in ("state", "iterator") if k in record}


class Recorder:
    """For one copy of a dataset. With a `saved` record, its first pass goes on from there."""

    def __init__(self, dataset: Any, collate_fn: Any, saved: Record, is_worker: bool) -> None:
        self._dataset, self._collate_fn, self._saved = dataset, collate_fn, saved
        self._is_worker, self._is_iterable = is_worker, isinstance(dataset, IterableDataset)
        self._has_state = self._is_iterable and handles.has_state(dataset)
        self._iterator: Any = None  # Only if it has a state of its own.
        self._handles = self._find_handles()
        self._watch: handles.Watch | None = None
        self._has_looked_again = False
        self._news: Record = {}
        self._counts = {"fetched": 0, "failed": 0, "since": 0, "ended": False}
        self._next_save = 0.0
        self._again: list[Any] = []
        self._progress: Any = None  # Of a `TarShards`.

    def _find_handles(self) -> handles.Handles:
        found = handles.GLOBALS | handles.of_code(self._dataset, self._collate_fn)
        is_replayed = self._is_iterable and not self._has_state
        return found | (handles.counters_of(self._dataset, "dataset") if is_replayed else {})

    def fetcher(self, create: Callable[[], Any]) -> Any:
        """Begins a pass. `create` makes stock's fetcher."""
        saved, self._saved = self._saved, {}
        self._counts = {"fetched": 0, "failed": 0, "since": 0, "ended": False}
        self._iterator = None
        if is_shards(self._dataset):
            self._progress = self._dataset._follow_next_pass(saved.get("shards"))
        if missing := saved.get("dials", {}).keys() - self._handles.keys():
            self._warn(
                f"The dataset no longer has the generators that it had ({', '.join(missing)}), so "
                "its draws will be others. Make them in __init__ or in the worker_init_fn."
            )
        if saved and self._is_iterable:
            try:
                with handles.put_back({} if self._is_worker else self._handles):
                    fetcher = self._restore(saved, create)
            except Misfit as misfit:
                if not saved.get(IS_OPTIONAL):
                    raise
                report_lost_place(misfit)
                return self.fetcher(create)
        if self._is_worker:
            handles.write(self._handles, saved.get("dials", {}))
        if self._watch is None:
            try:
                self._watch = handles.Watch(self._handles)
            except Exception as error:
                note_fallback(error)
                self._news["flaw"] = _FLAW.format(error)
        if not self._is_iterable:
            fetcher, self._again = create(), list(saved.get("again", self._again))
            for index in saved.get("again", ()):
                with tolerating(Exception):  # As it did the first time.
                    fetcher.fetch(index)
            return fetcher
        if not saved.get("fetched"):
            self._news["start"] = handles.read(self._handles)
            fetcher = create()
        if (iterator := fetcher and fetcher.dataset_iter) is not self._dataset:
            self._iterator = iterator if handles.has_state(iterator) else None
        return _Counting(fetcher, self)

    def _restore(self, saved: Record, create: Callable[[], Any]) -> Any:
        """None if the pass is over or has not begun."""
        self._counts = {key: saved.get(key, zero) for key, zero in self._counts.items()}
        has_state = "state" in saved or "iterator" in saved
        is_over = saved.get("ended") and has_state
        if "state" in saved and (is_over or not saved.get("fetched")):
            handles.load_at_end(self._dataset, pickle.loads(saved["state"]))
            if saved.get("was_left") and not is_over:
                self._warn(
                    "A persistent worker had given no batch since its last epoch was left early. "
                    "Its dataset has the state from there, and may skip as many samples."
                )
        if is_over or not saved.get("fetched"):
            return None
        if "state" in saved:
            self._dataset.load_state_dict(pickle.loads(saved["state"]))
        handles.write(self._handles, saved.get("start", {}))
        fetcher = create()
        if "iterator" in saved:
            fetcher.dataset_iter.load_state_dict(pickle.loads(saved["iterator"]))
        handles.write(self._handles, saved.get("start" if has_state else "first", {}))
        if self._progress is None:
            self._replay(fetcher, saved, saved["since" if has_state else "fetched"], not has_state)
        return fetcher

    def _replay(self, fetcher: Fetcher, saved: Record, count: int, is_from_start: bool) -> None:
        index, failures, early = saved["index"], saved.get("failed", 0), {}
        for number in range(count):
            try:
                batch = fetcher.fetch(index and [None] * index)
            except StopIteration:
                raise Misfit(
                    f"the state does not fit this loader: its dataset ends after {number} "
                    f"batches, but had given {count}"
                ) from None
            except Exception as error:
                note_fallback(error)
                if (failures := failures - 1) < 0:
                    raise
                continue
            if number == 0 and is_from_start:
                early = handles.read(handles.GLOBALS)
                if saved.get("digest") not in (None, digest(batch)):
                    self._warn(
                        "The dataset begins the saved epoch with another batch than it did, "
                        f"so the rest of it will not be what it would have been. {_ADVICE}"
                    )
        if early and not self._is_worker:
            self._check_sharing(early, saved.get("dials", {}))

    def _check_sharing(self, early: handles.Values, saved: handles.Values) -> None:
        for name, value in handles.read(handles.GLOBALS).items():
            if not any(handles.are_equal(value, then.get(name, value)) for then in (early, saved)):
                self._warn(
                    f"The dataset draws from {name}'s global generator, as other code did between "
                    "its batches. If its draws choose samples, the rest of this epoch will hold "
                    f"others. {_ADVICE} Or use workers."
                )

    def _warn(self, message: str) -> None:
        if self._is_worker:
            self._news.setdefault("notes", []).append((message, RuntimeWarning))
        else:
            warn(message)

    def changes(self, is_turn: bool = False, index: Index = None) -> Record:
        """Since the last call. It never raises.

        `is_turn` marks the end of an epoch. Otherwise a worker has just fetched `index`.
        """
        news = self._news
        is_needed = is_turn or not self._is_worker or bool(self._counts["ended"])
        is_due = (start := time.perf_counter()) >= self._next_save or is_needed
        try:
            if is_due or self._is_iterable:
                self._save_handles()
            if is_due and (self._has_state or self._iterator is not None):
                self._save_states()
            elif not is_due and not self._is_iterable:
                news["again"] = self._again = [*self._again, index]
        except Exception as error:
            note_fallback(error)
            news["flaw"] = _FLAW.format(error)
        # What is slow to get is saved less often, and the batches since then are replayed.
        if is_due and (took := time.perf_counter() - start) > _QUICK and self._is_slow_to_save:
            self._next_save = start + took / _SHARE_FOR_SAVING
        if self._progress is not None and not is_turn:
            news["shards"] = self._progress.record()
        self._news = {}
        return news | (self._counts if self._is_iterable else {}) | unrecorded(is_turn)

    @property
    def _is_slow_to_save(self) -> bool:
        """Whether it may be, since the user's code has a part in it."""
        return self._is_iterable or handles.Stateful in map(type, self._handles.values())

    def _save_handles(self) -> None:
        if self._watch is None:
            return
        if not self._has_looked_again:  # A generator may be made for the first sample.
            self._has_looked_again, self._watch.handles = True, self._find_handles()
        if moved := self._watch.moved():
            self._news["dials"] = moved
        if self._again:
            self._news["again"] = self._again = []

    def _save_states(self) -> None:
        owners = {"state": self._dataset if self._has_state else None, "iterator": self._iterator}
        present = ((key, owner) for key, owner in owners.items() if owner is not None)
        self._news.update({key: pickle.dumps(owner.state_dict()) for key, owner in present})
        self._counts["since"] = 0


class _Counting:
    """Stands in for the fetcher of an IterableDataset."""

    def __init__(self, fetcher: Any, recorder: Recorder) -> None:
        self._fetcher, self._recorder = fetcher, recorder

    def fetch(self, index: Index) -> Batch:
        recorder, counts = self._recorder, self._recorder._counts
        if is_first := counts["fetched"] == 0:
            recorder._news["index"] = index and len(index)
            if not recorder._is_worker:
                recorder._news["first"] = handles.read(recorder._handles)
        try:
            if self._fetcher is None:
                raise StopIteration
            batch = self._fetcher.fetch(index)
        except StopIteration:
            counts["ended"] = True
            raise
        except Exception as error:
            pass_on_interruption(error)
            counts["failed"] += 1
            self._count()
            raise
        self._count()
        if is_first:
            recorder._news["digest"] = digest(batch)
        return batch

    def _count(self) -> None:
        counts = self._recorder._counts
        counts["fetched"] += 1
        counts["since"] += 1
        counts["ended"] = self._fetcher.ended
