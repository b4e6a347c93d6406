"""What the iterators of all paths share."""

from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ._delivery.delivery import Delivery
from ._meter import Meter

_is_profiling = torch.autograd._profiler_enabled


class Iterator(_BaseDataLoaderIter):
    _meter: Meter
    _may_sample = True
    """Whether its steps are so even that a short one can stand for those that follow."""
    _delivery: Delivery | None = None

    def _produce(self, weight: int) -> Any:
        """The next batch. What it measures stands for `weight` batches, which may be none."""
        raise NotImplementedError

    def _coming(self) -> Any:
        """What `_produce` will return next, or None. It never waits, or pulls an index."""

    def _deliver(self, weight: int) -> Any:
        if (delivery := self._delivery) is None:
            return self._produce(weight)
        delivery.begin()
        batch = delivery.hand_over(self._produce(weight))
        if delivery.looks_ahead():
            with torch.inference_mode(False):  # That batch may be asked for in another mode.
                if (coming := self._coming()) is not None:
                    delivery.prepare(coming)
        return batch

    def __next__(self) -> Any:
        meter = self._meter
        if _is_profiling():
            with torch.autograd.profiler.record_function(self._profile_name):
                batch = meter.step(self, False)
        elif meter.untimed and self._may_sample:
            meter.untimed -= 1
            batch = self._deliver(0)
        else:
            batch = meter.step(self, self._may_sample)
        meter.batches += 1
        return batch


class LoaderView:
    """A loader with some attributes replaced, for stock's iterators to read."""

    def __init__(self, loader: DataLoader[Any], **replaced: Any) -> None:
        vars(self).update(replaced, _viewed=loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._viewed, name)
