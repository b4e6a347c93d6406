"""The backend for a torch whose insides we do not know. It uses only stock's public parts."""

import copy
from collections.abc import Iterator

from torch.utils import data

from ringloader._compat.loader import Batch, Loader
from ringloader._runtime.delivery.moving import move_now
from ringloader._runtime.resources import Resources
from ringloader._runtime.skipping import count_skips, with_skipping


class StockBackend:
    may_sample = takes_requests = False

    def __init__(self, loader: Loader, resources: Resources, kept: dict[bool, Loader]) -> None:
        """`kept` has the copy of the loader that holds the persistent workers."""
        self._meter, self._device = resources.meter, resources.options.device
        replaced = with_skipping(loader, loader.collate_fn, resources.skip)
        self._skips = "dataset" in replaced
        if self._skips not in kept or not loader.persistent_workers:
            twin = kept[self._skips] = copy.copy(loader)
            vars(twin).update(replaced)
            vars(twin).pop("_ringloader", None)  # Or it would lie on a cycle.
        self._loader = kept[self._skips]

    def start(self, loader: Loader) -> None:
        self._batches: Iterator[Batch] = data.DataLoader.__iter__(self._loader)

    def take(self, weight: int) -> Batch:
        batch = next(self._batches)
        batch = count_skips(batch, self._meter) if self._skips else batch
        return batch if self._device is None else move_now(batch, self._device)

    def peek(self) -> None:
        return None

    def close(self) -> None:
        self._batches = iter(())
