"""The python path: stock's own iterators."""

import copy
from typing import Any

from torch.utils.data import DataLoader, _DatasetKind
from torch.utils.data.dataloader import (
    _BaseDataLoaderIter,
    _MultiProcessingDataLoaderIter,
    _SingleProcessDataLoaderIter,
)

from ._errors import warn_of_skips
from ._reports import Stats
from ._skipping import Skipping
from ._startup import EpochTimer, StartupWatch


def _count_skips(result: tuple[Any, list[str]], stats: Stats) -> Any:
    batch, skipped = result
    stats.skipped += len(skipped)
    warn_of_skips(skipped)
    return batch


def fetch_here(dataset: Any, collate_fn: Any, indices: Any, skip: bool, stats: Stats) -> Any:
    """One batch, made on this thread as stock makes it."""
    if skip:
        dataset = Skipping(dataset, collate_fn)
        collate_fn = dataset.collate
    fetcher = _DatasetKind.create_fetcher(_DatasetKind.Map, dataset, True, collate_fn, False)
    batch = fetcher.fetch(indices)
    return _count_skips(batch, stats) if skip else batch


class _Begun(_BaseDataLoaderIter):
    """Takes the place of the base's `__init__` where that has run, and drawn its seed, already."""

    _begun: _BaseDataLoaderIter | None
    _skip_stats: Stats | None

    def __init__(self, loader: DataLoader[Any]) -> None:
        if self._begun is None:
            super().__init__(loader)
        else:
            vars(self).update(vars(self._begun))
            self._dataset, self._collate_fn = loader.dataset, loader.collate_fn
            self._begun = None

    def __next__(self) -> Any:
        batch = super().__next__()
        return batch if self._skip_stats is None else _count_skips(batch, self._skip_stats)


class _InCaller(_SingleProcessDataLoaderIter, _Begun):
    pass


class _InWorkers(_MultiProcessingDataLoaderIter, _Begun):
    _timer: EpochTimer | None = None

    def __next__(self) -> Any:
        if (timer := self._timer) is None:
            return super().__next__()
        timer.asking()
        try:
            batch = super().__next__()
        except StopIteration:
            self._timer = None
            timer.ended()
            raise
        timer.got_batch()
        return batch


def stock_iterator(
    loader: DataLoader[Any],
    skip_stats: Stats | None,
    begun: _BaseDataLoaderIter | None,
    startup: StartupWatch,
) -> _BaseDataLoaderIter:
    """With `skip_stats`, bad samples are skipped and counted there."""
    if not loader._auto_collation:
        skip_stats = None  # The batch is one sample, and a batch with no good sample raises.
    if skip_stats is None and loader.num_workers == 0:
        return DataLoader._get_iterator(loader)
    if skip_stats is not None:
        skipping = Skipping(loader.dataset, loader.collate_fn, loader.worker_init_fn)
        loader = copy.copy(loader)
        vars(loader).update(
            dataset=skipping, collate_fn=skipping.collate, worker_init_fn=skipping.initialise_worker
        )
    cls: Any = _InWorkers if loader.num_workers else _InCaller
    iterator: _Begun = cls.__new__(cls)
    iterator._begun, iterator._skip_stats = begun, skip_stats
    restarts = loader.num_workers > 0 and not loader.persistent_workers
    timer = startup.begin(loader.num_workers) if restarts else None
    cls.__init__(iterator, loader)
    if timer is not None and isinstance(iterator, _InWorkers):
        iterator._timer = timer
        timer.started()
    return iterator
