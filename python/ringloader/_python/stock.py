"""The backend for a torch whose insides we do not know. It uses only stock's public parts."""

import copy
from collections.abc import Iterator

from torch.utils import data

from ringloader._compat.loader import Batch, Loader, drop_persistent_iterator
from ringloader._runtime.delivery.moving import move_now
from ringloader._runtime.resources import Resources
from ringloader._runtime.skipping import count_skips, with_skipping


class StockBackend:
    may_sample = takes_requests = False

    def __init__(self, loader: Loader, resources: Resources) -> None:
        self._meter, self._device = resources.meter, resources.options.device
        self._replaced = with_skipping(loader, loader.collate_fn, resources.skip)
        self._skips = "dataset" in self._replaced
        if resources.are_new:  # Persistent workers may have been started with other options.
            drop_persistent_iterator(loader)
        resources.are_new = False

    def start(self, loader: Loader) -> None:
        vars(twin := copy.copy(loader)).update(self._replaced)
        self.batches: Iterator[Batch] = data.DataLoader.__iter__(twin)
        vars(loader).update(item for item in vars(twin).items() if item[1] is self.batches)

    def take(self, weight: int) -> Batch:
        batch = next(self.batches)
        batch = count_skips(batch, self._meter) if self._skips else batch
        return batch if self._device is None else move_now(batch, self._device)

    def peek(self) -> None:
        return None

    def close(self) -> None:
        self.batches = iter(())
