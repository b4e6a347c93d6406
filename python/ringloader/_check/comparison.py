"""Runs copies of one loader as stock and as ringloader, from the same random state."""

import contextlib
import dataclasses
import functools
import itertools
import os
import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, cast

import numpy as np
import torch
from torch.utils import data

from ringloader._base_loader import STOCKS_ITERATOR_MAKER, BaseLoader, engine_of, make_iterator
from ringloader._compat.fallbacks import note_fallback, tolerating
from ringloader._compat.loader import (
    Loader,
    drop_persistent_iterator,
    index_sampler,
    iterator_maker,
    persistent_iterator,
    set_iterator_maker,
    stop_workers,
)
from ringloader._resume import handles
from ringloader._resume.cursor import stateful_parts
from ringloader._resume.state import own_handles
from ringloader._runtime.options import Options, whole_number
from .fingerprints import Fingerprint, fingerprint, first_difference
from .report import Check, Verdict
from .timing import Timing, measure

STOCKS_ITER = data.DataLoader.__iter__
NOT_REPEATABLE = "stock itself is not repeatable"
_MORE_TRIES = 3
Twin = Callable[[], AbstractContextManager[Loader]]


@functools.cache
def _twin_class(cls: type, is_ours: bool) -> type:
    twin = type(cls.__name__, (cls,), {"__iter__": STOCKS_ITER, "_has_options": True})
    set_iterator_maker(twin, make_iterator if is_ours else STOCKS_ITERATOR_MAKER)
    return twin


def _state_of(loader: Loader) -> handles.Handles:
    parts = [*stateful_parts(index_sampler(loader)), *filter(handles.has_state, [loader.dataset])]
    stateful = {f"part {at}": handles.Stateful(part) for at, part in enumerate(parts)}
    found = handles.GLOBALS | own_handles(loader) | stateful
    return {name: handle for name, handle in found.items() if _can_read(handle)}


def _can_read(handle: object) -> bool:
    with tolerating(Exception):  # Stock never calls a `state_dict`, so it need not work.
        return bool(handles.read({"": handle}))
    return False


@contextlib.contextmanager
def _twin(loader: Loader, options: Options | None) -> Iterator[Loader]:
    """Stock's if there are no `options`. Afterwards the generators are as they were."""
    twin: Loader = object.__new__(_twin_class(cast(type, type(loader)), options is not None))
    ours = options._asdict() if options else {}
    vars(twin).update(vars(loader), **ours)
    vars(twin).pop("_ringloader", None)
    drop_persistent_iterator(twin)
    with handles.put_back(_state_of(loader)):
        try:
            yield twin
        finally:
            stop_workers(persistent_iterator(twin))


@contextlib.contextmanager
def _epoch(twin: Loader) -> Iterator[Iterator[Any]]:
    iterator = iter(twin)
    try:
        yield iterator
    finally:
        if not twin.persistent_workers:
            stop_workers(iterator)


@dataclasses.dataclass
class _Outcome:
    parts: Fingerprint
    batches: int = 0
    error: str | None = None


def _first_batches(twin: Loader, count: int) -> _Outcome:
    outcome = _Outcome({})
    try:
        with _epoch(twin) as iterator:
            for batch in itertools.islice(iterator, count):
                outcome.parts |= fingerprint(batch, f"batches[{outcome.batches}]")
                outcome.batches += 1
    except Exception as error:
        note_fallback(error)
        outcome.parts[f"batches[{outcome.batches}]"] = f"a raised {type(error).__name__}", b""
        outcome.error = f"{type(error).__name__}: {str(error).strip().rpartition(os.linesep)[2]}"
    states = torch.get_rng_state(), str(random.getstate()), np.random.get_state()
    outcome.parts |= fingerprint(states, "the global generators")
    return outcome


def _compare(stock: Twin, ours: Twin, count: int) -> tuple[Verdict, str]:
    def run(make: Twin) -> _Outcome:
        with make() as twin:
            held.append(twin)  # With it goes the cache, which the later rounds are to use.
            return _first_batches(twin, count)

    held: list[Loader] = []
    expected = run(stock)
    found = [first_difference(expected.parts, run(ours).parts) for _ in range(3)]
    for _ in range(_MORE_TRIES if any(found) else 1):
        if own := first_difference(expected.parts, run(stock).parts):
            return "unknown", f"{NOT_REPEATABLE}: from the same seeds, {own}"
    if any(found):
        return "different", f"{next(filter(None, found))}. Please report this as a bug."
    if expected.batches == 0:
        return "unknown", f"stock raises {expected.error}" if expected.error else "it is empty"
    for place, (description, bits) in expected.parts.items():
        if bits is None:
            return "unknown", f"{place} is {description}, whose contents cannot be read"
    error = f", and then both raise {expected.error}" if expected.error else ""
    noun = "batch is" if expected.batches == 1 else f"{expected.batches} batches are"
    return "equal", f"the first {noun} stock's, bit for bit{error}"


def _time(make: Twin, seconds: float, most: int | None = None) -> Timing:
    with make() as twin:
        return measure(lambda: _epoch(twin), max(twin.num_workers, 1), seconds, most)


def check(loader: data.DataLoader[Any], *, batches: int = 8, seconds: float = 2) -> Check:
    """Whether ringloader gives this loader's batches bit for bit, and how much faster.

    It runs copies of the loader, and afterwards puts back the random generators and whatever has a
    `state_dict`. Other state of the dataset's stays as they leave it, so one that can be read only
    once is used up.

    Args:
        loader: torch's own, or ringloader's.
        batches: How many are compared, from the start of the epoch.
        seconds: For about how long each side is timed, with a consumer that does no work.
    """
    loader = getattr(loader, "base_dataloader", loader)  # accelerate's wrapper.
    if not isinstance(loader, data.DataLoader):
        raise TypeError(f"loader should be a DataLoader, but got a {type(loader).__name__}")
    if iterator_maker(type(loader)) not in (STOCKS_ITERATOR_MAKER, make_iterator):
        raise TypeError(f"a {type(loader).__name__} makes its own iterators, so it is left alone")
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise ValueError(f"seconds should be a number above 0, but got {seconds!r}")
    options = Options.of(loader)._replace(on_error="raise", device=None, remote=None)
    stock, ours = (functools.partial(_twin, loader, each) for each in (None, options))
    verdict, finding = _compare(stock, ours, whole_number("batches", batches, 1))
    # A cache would hold just the files that were compared.
    uncached = functools.partial(_twin, loader, options._replace(cache=None))
    speeds: list[float | None] = [None, None]
    if not (NOT_REPEATABLE in finding and isinstance(loader.dataset, data.IterableDataset)):
        # The first run warms what the disk or the dataset keeps. Then both stay within that.
        first = _time(uncached, seconds)
        if first.has_raised and verdict == "equal" and (first.reached or 0) >= batches:
            verdict, finding = _compare(stock, ours, (first.reached or 0) + 1)
        speeds = [_time(make, seconds, first.reached).speed for make in (stock, uncached)]
    if type(loader).__iter__ not in (data.DataLoader.__iter__, BaseLoader.__iter__):
        finding += f" (without {type(loader).__name__}'s own __iter__)"
    with uncached() as twin:
        if twin.worker_init_fn is not None:  # Only running it tells whether workers have to stay.
            _first_batches(twin, 0)
        explanation = engine_of(twin).explain(twin)
    details = tuple(line for line in explanation._details if line[0] != "cache")
    return Check(verdict, finding, dataclasses.replace(explanation, _details=details), *speeds)
