"""Runs copies of one loader as stock and as ringloader, from the same random state."""

import contextlib
import dataclasses
import functools
import itertools
import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, cast

import numpy as np
import torch
from torch.utils import data

from ringloader._base_loader import STOCKS_ITERATOR_MAKER, engine_of, make_iterator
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

STOCKS_ITER = data.DataLoader.__iter__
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
    return handles.GLOBALS | own_handles(loader) | stateful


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
            return "unknown", f"stock itself is not repeatable: from the same seeds, {own}"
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


def _batches_a_second(twin: Loader, seconds: float) -> float | None:
    """Of whole epochs if they are short, since starting workers then counts. Else of a steady run.

    Stock's workers deliver in bursts, so a steady run begins and ends with one.
    """
    burst, epochs = max(twin.num_workers, 1), list[tuple[int, float]]()
    with tolerating(Exception):
        while sum(took for _, took in epochs) < seconds:
            steady = start = time.perf_counter()
            with _epoch(twin) as iterator:
                count = 0
                for count, _ in enumerate(iterator, 1):
                    now = time.perf_counter()
                    if count == burst:
                        steady = now
                    elif count % burst == 0 and count >= 4 * burst and now - steady > seconds:
                        return (count - burst) / (now - steady)
            if count == 0:
                return None
            epochs.append((count, time.perf_counter() - start))
        counts, times = zip(*(epochs[1:] or epochs), strict=True)
        return float(sum(counts) / sum(times))
    return None


def check(loader: data.DataLoader[Any], *, batches: int = 8, seconds: float = 2) -> Check:
    """Whether ringloader gives this loader's batches bit for bit, and how much faster.

    It runs copies of the loader, and afterwards puts back the random generators and whatever has a
    `state_dict`. A dataset that can be read only once is used up.

    Args:
        loader: torch's own, or ringloader's.
        batches: How many are compared, from the start of the epoch.
        seconds: For about how long each side is timed, with a consumer that does no work.
    """
    if not isinstance(loader, data.DataLoader):
        raise TypeError(f"loader should be a DataLoader, but got a {type(loader).__name__}")
    if iterator_maker(type(loader)) not in (STOCKS_ITERATOR_MAKER, make_iterator):
        raise TypeError(f"a {type(loader).__name__} makes its own iterators, so it is left alone")
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise ValueError(f"seconds should be a number above 0, but got {seconds!r}")
    options = Options.of(loader)._replace(on_error="raise", device=None, remote=None)
    stock, ours = (functools.partial(_twin, loader, each) for each in (None, options))
    verdict, finding = _compare(stock, ours, whole_number("batches", batches, 1))
    # We go first, and so meet the cold files. A cache would hold just the files that were compared.
    with _twin(loader, options._replace(cache=None)) as twin:
        speed, explanation = _batches_a_second(twin, seconds), engine_of(twin).explain(twin)
    with stock() as twin:
        stock_speed = _batches_a_second(twin, seconds)
    details = tuple(line for line in explanation._details if line[0] != "cache")
    explanation = dataclasses.replace(explanation, _details=details)
    return Check(verdict, finding, explanation, stock_speed, speed)
