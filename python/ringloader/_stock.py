"""Runs the user's code through stock's own fetchers and iterators."""

import warnings
from typing import Any

from torch.utils.data import DataLoader, _DatasetKind
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ._delivery.delivery import Delivery
from ._errors import warn_of_skips
from ._iterator import Iterator
from ._meter import Meter
from ._resume.journal import Journal, Journalled
from ._skipping import Skipping


def _count_skips(result: tuple[Any, list[str]], meter: Meter) -> Any:
    batch, skipped = result
    meter.skipped += len(skipped)
    warn_of_skips(skipped)
    return batch


def fetch_here(dataset: Any, collate_fn: Any, indices: Any, skip: bool, meter: Meter) -> Any:
    """One batch, made on this thread as stock makes it."""
    if skip:
        dataset = Skipping(dataset, collate_fn)
        collate_fn = dataset.collate
    fetcher = _DatasetKind.create_fetcher(_DatasetKind.Map, dataset, True, collate_fn, False)
    batch = fetcher.fetch(indices)
    return _count_skips(batch, meter) if skip else batch


class Begun(Journalled):
    """Takes the place of the base's `__init__` where that has run, and drawn its seed, already."""

    _begun: _BaseDataLoaderIter | None = None
    _delivery: Delivery | None

    def __init__(self, loader: DataLoader[Any]) -> None:
        if self._begun is None:
            super().__init__(loader)
        else:
            vars(self).update(vars(self._begun))
            self._dataset, self._collate_fn = loader.dataset, loader.collate_fn
            self._begun = None
        if self._delivery is not None:  # It takes the place of stock's pinning thread.
            self._pin_memory = False


class PythonIterator(Iterator):
    """Goes before one of stock's iterators among a class's bases."""

    _skips = False
    _journal: Journal

    def _replacements(self, loader: Any, collate_fn: Any, skip: bool) -> dict[str, Any]:
        """For the loader's attributes, as stock's `__init__` is to see them."""
        # Without collation the batch is one sample, and a batch with no good sample raises.
        self._skips = skip and loader._auto_collation
        if not self._skips:
            return {"collate_fn": collate_fn}
        skipping = Skipping(loader.dataset, collate_fn, loader.worker_init_fn)
        return {
            "dataset": skipping,
            "collate_fn": skipping.collate,
            "worker_init_fn": skipping.initialise_worker,
        }

    def _fetch(self) -> Any:
        """Stock's `__next__`, without its profiler range, which costs as much as a small batch."""
        try:
            batch: Any = self._next_data()
        except StopIteration:
            self._journal.is_finished = True
            raise
        self._num_yielded += 1
        reported = self._IterableDataset_len_called
        is_iterable = self._dataset_kind == _DatasetKind.Iterable
        if is_iterable and reported is not None and self._num_yielded > reported:
            advice = (
                " Each worker iterates over its own copy of it, so shard it by get_worker_info()."
            )
            warnings.warn(
                f"Length of IterableDataset {self._dataset} was reported to be {reported} (when "
                f"accessing len(dataloader)), but {self._num_yielded} samples have been fetched."
                + advice
                * (self._num_workers > 0),
                stacklevel=2,
            )
        return _count_skips(batch, self._meter) if self._skips else batch
