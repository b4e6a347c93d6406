"""`on_error="skip"` for batches that the user's own code makes."""

import bisect
import contextlib
import functools
import itertools
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset, get_worker_info

from ringloader._compat.fallbacks import note_fallback, tolerating
from ringloader._compat.loader import Batch, CollateFn, Index, InitFn, Loader, MapFetcher
from .errors import NO_GOOD_SAMPLE, add_note, describe, describe_skip, warn, with_source
from .meter import Meter
from .resources import Resources
from .this_thread import this_thread

# These say nothing about the sample.
NEVER_SKIPPED = (IndexError, MemoryError)


def _trainers_time() -> int:
    """How long the main thread has run, unless this is it."""
    if (main := threading.main_thread()) is threading.current_thread():
        return 0
    return time.clock_gettime_ns(~(main.native_id or 0) << 3 | 6)  # Linux's number for its clock.


@contextlib.contextmanager
def _undo_draws_on_error() -> Iterator[None]:
    """Unless the main thread has run meanwhile, whose draws would then come again."""
    if this_thread.shares_generators:
        yield
        return
    before = _trainers_time()
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()
    try:
        yield
    except Exception:
        if _trainers_time() == before:
            torch.set_rng_state(states[0])
            random.setstate(states[1])
            np.random.set_state(states[2])
        raise


def _path_of(dataset: Any, index: Index) -> Any:
    """For datasets that list their files as torchvision's do. None for others."""
    try:
        if isinstance(dataset, Subset):
            return _path_of(dataset.dataset, dataset.indices[index])
        if isinstance(dataset, ConcatDataset):
            starts = [0, *dataset.cumulative_sizes]
            owner = bisect.bisect_right(starts, index % len(dataset)) - 1
            return _path_of(dataset.datasets[owner], index % len(dataset) - starts[owner])
        path = dataset.samples[index][0]
    except (AttributeError, LookupError, TypeError):
        return None
    return path if isinstance(path, str | bytes) or hasattr(path, "__fspath__") else None


def takes_whole_batches(dataset: object) -> bool:
    """Whether a `__getitems__` does more than to pass each index on."""
    while type(dataset) is Subset:
        dataset = dataset.dataset
    return bool(getattr(dataset, "__getitems__", None))


class _Bad(NamedTuple):
    """It takes a sample's place, so that a stream gives as many batches as without it."""

    error: Exception


def or_bad(decode: Callable[[Any], Any], sample: object) -> object:
    try:
        with _undo_draws_on_error():
            return decode(sample)
    except NEVER_SKIPPED:
        raise
    except Exception as error:
        note_fallback(error)
        return _Bad(error)


def sort_out(
    samples: list[Any], spares: Iterable[Callable[[], object]]
) -> tuple[list[Any], list[str]]:
    """The good ones, and a description of each other. Their errors name them.

    A worker's last batch may be one bad sample. It then gets the first good one of the `spares`.
    """
    errors = [sample.error for sample in samples if type(sample) is _Bad]
    good = [sample for sample in samples if type(sample) is not _Bad]
    if errors and not good:
        tried = (or_bad(lambda decode: decode(), each) for each in spares)
        good = [*itertools.islice((each for each in tried if type(each) is not _Bad), 1)]
    if errors and not good:
        add_note(errors[0], NO_GOOD_SAMPLE)
        raise errors[0]
    return good, [describe_skip(error, "a sample") for error in errors]


class Skipping:
    """Stands in for a dataset, its collate function and its init function under stock's fetcher.

    A batch comes out as a pair: the real batch, and a description of each skipped sample.
    """

    batch_size = 0  # Only shards need it.

    def __init__(self, dataset: Any, collate_fn: CollateFn, init_fn: InitFn | None = None) -> None:
        self.dataset, self._collate_fn, self._worker_init_fn = dataset, collate_fn, init_fn
        self.code = dataset, collate_fn

    def initialise_worker(self, worker_id: int) -> None:
        object.__setattr__(get_worker_info(), "dataset", self.dataset)
        if self._worker_init_fn is not None:
            self._worker_init_fn(worker_id)

    def __iter__(self) -> Iterator[Any]:
        """Only `TarShards` can go on after a bad sample."""
        samples = iter(self.dataset)
        samples.decode = functools.partial(or_bad, samples.decode)
        return samples  # type: ignore[no-any-return]

    def __getitems__(self, indices: Sequence[Index]) -> tuple[Any, list[str]]:
        fetch_many = getattr(self.dataset, "__getitems__", None)
        if takes_whole_batches(self.dataset):  # It may draw once for the whole batch.
            with tolerating(Exception), _undo_draws_on_error():
                return self.dataset.__getitems__(indices), []

        def load(at: int, index: Index) -> Any:
            with _undo_draws_on_error():
                return fetch_many([index]) if fetch_many else [self.dataset[index]]

        return self.keep_good(indices, load)

    def keep_good(self, indices: Index, load: Callable[[int, Index], Any]) -> tuple[Any, list[str]]:
        """`load` takes a place in the batch and its index, and gives a list of that sample."""
        samples: list[Any] = []
        failures = []
        for at, index in enumerate(indices):
            try:
                samples += load(at, index)
            except NEVER_SKIPPED:
                raise
            except Exception as error:
                note_fallback(error)
                failures.append((error, describe(_path_of(self.dataset, index), index)))
        if failures and not samples:
            raise with_source(*failures[0], NO_GOOD_SAMPLE)
        return samples, [describe_skip(*failure) for failure in failures]

    def collate(self, fetched: Any) -> tuple[Any, list[str]]:
        if type(fetched) is list:
            is_short = len(fetched) < self.batch_size
            fetched = sort_out(fetched, self.dataset._first_samples() if is_short else ())
        samples, skipped = fetched
        return self._collate_fn(samples), skipped


def with_skipping(loader: Loader, collate_fn: CollateFn, skip: bool) -> dict[str, object]:
    """The loader's attributes as stock is to see them. If they have a dataset, samples are skipped.

    Without collation the batch is one sample, and a batch with no good sample raises.
    """
    if not skip or loader.batch_sampler is None:
        return {"collate_fn": collate_fn}
    dataset = Skipping(loader.dataset, collate_fn, loader.worker_init_fn)
    dataset.batch_size, initialise = loader.batch_size or 0, dataset.initialise_worker
    return {"dataset": dataset, "collate_fn": dataset.collate, "worker_init_fn": initialise}


def count_skips(result: tuple[Batch, list[str]], meter: Meter) -> Batch:
    batch, skipped = result
    meter.skipped += len(skipped)
    for description in skipped:
        warn(description)
    return batch


def fetch_here(dataset: object, collate: CollateFn, indices: Index, resources: Resources) -> Batch:
    """One batch, made on this thread as stock makes it."""
    if not resources.skip:
        return MapFetcher(dataset, True, collate, False).fetch(indices)
    skipping = Skipping(dataset, collate)
    result = MapFetcher(skipping, True, skipping.collate, False).fetch(indices)
    return count_skips(result, resources.meter)
