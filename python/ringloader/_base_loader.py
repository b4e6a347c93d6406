"""Ties a loader to its engine."""

from collections.abc import Sized
from typing import Any, TypeVar, cast

import torch.utils.data

from ringloader._compat.loader import Loader, iterator_maker, set_iterator_maker
from ringloader._compat.scheduler import why_plain_stock
from ringloader._engine import Engine
from ringloader._runtime.reports import Explanation, Stats
from ringloader._storage.shares import count_batches, is_shards

T_co = TypeVar("T_co", covariant=True)
STOCKS_ITERATOR_MAKER = iterator_maker(torch.utils.data.DataLoader)


def engine_of(loader: Loader) -> Engine:
    """Of any DataLoader. A framework that copies a loader's public attributes leaves it behind."""
    if (engine := vars(loader).get("_ringloader")) is None:
        engine = vars(loader).setdefault("_ringloader", Engine())
    return engine  # type: ignore[no-any-return]


def make_iterator(loader: Loader) -> object:
    return (STOCKS_ITERATOR_MAKER if why_plain_stock(loader) else engine_of(loader).iterate)(loader)


class BaseLoader(torch.utils.data.DataLoader[T_co]):
    """It has our options, but no `state_dict`, which accelerate would call for each batch."""

    _has_options = True

    def __iter__(self) -> Any:
        return engine_of(self).iterate(self) if why_plain_stock(self) else super().__iter__()

    def __len__(self) -> int:
        """For `TarShards` it counts each worker's last, shorter batch too, which stock does not."""
        length, dataset = super().__len__(), cast(Sized, self.dataset)
        if not is_shards(dataset):
            return length
        return count_batches(len(dataset), self.num_workers, self.batch_size, self.drop_last)

    def explain(self) -> Explanation:
        """Which path the next `iter()` takes, and why. It draws no random numbers.

        The result has `.path` and `.reasons`, and prints as a few lines.
        """
        return engine_of(self).explain(self)

    def stats(self) -> Stats:
        """Where the time has gone since the loader was made, and what to change about it.

        The result has `.seconds` by stage, `.waited`, `.bottleneck` and `.advice`, and prints as a
        small table.
        """
        return engine_of(self).meter.report(self, engine_of(self).cache.usage())


set_iterator_maker(BaseLoader, make_iterator)
