"""The python and hybrid paths without workers."""

from collections import deque
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import DataLoader, _DatasetKind, default_collate, get_worker_info
from torch.utils.data._utils import collate
from torch.utils.data.dataloader import _SingleProcessDataLoaderIter

from . import _core
from ._delivery.delivery import Delivery
from ._dlpack import lend, storage_over
from ._feed import Settings
from ._fetch_threads import ThreadedFetcher, batches_in_flight
from ._interruptions import is_interruption, pass_on_interruption
from ._iterator import LoaderView
from ._meter import Effort
from ._options import fetch_threads_of
from ._resume.journal import Journal, Journalled
from ._resume.recorder import Recorder, can_record
from ._sampling import kept_copy
from ._stock import PythonIterator

if TYPE_CHECKING:
    from ._hybrid.kernels import Kernels

# From here on malloc goes to the system each time, and filling new pages costs more than the copy.
_SMALLEST_IN_RING = 32 << 20


class _RingCollate:
    """`default_collate`, which stacks large tensors into slots."""

    def __init__(self, ring: _core.Ring, is_pinned: bool) -> None:
        self._ring = ring
        self._smallest = _core.SMALLEST_IN_RING if is_pinned else _SMALLEST_IN_RING

    def __call__(self, samples: Any) -> Any:
        functions = collate.default_collate_fn_map
        if functions.get(torch.Tensor) is collate.collate_tensor_fn:
            functions = {**functions, torch.Tensor: self._stack}
        return collate.collate(samples, collate_fn_map=functions)

    def _stack(self, batch: Any, *, collate_fn_map: Any = None) -> Any:
        first = batch[0]
        size = first.numel() * first.element_size() * len(batch)
        if size < self._smallest or not _stack_plainly(batch):
            return collate.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)
        slot = _core.Slot(self._ring, size)
        slot.take_over(size)
        storage = storage_over(lend(slot.address, size, slot))
        out = first.new_empty(0).set_(storage, 0, (len(batch), *first.shape))
        return torch.stack(batch, out=out)


def _stack_plainly(batch: Any) -> bool:
    """Whether stock's result is a contiguous tensor in memory, of the first sample's kind."""
    first = batch[0]
    if first.is_nested or first.is_quantized or first.ndim > 3 or get_worker_info() is not None:
        return False
    kind = (first.dtype, first.shape, torch.strided, True, False)
    return all(
        type(t) is torch.Tensor and (t.dtype, t.shape, t.layout, t.is_cpu, t.requires_grad) == kind
        for t in batch
    )


class InCaller(PythonIterator, _SingleProcessDataLoaderIter, Journalled):
    def __init__(
        self,
        loader: DataLoader[Any],
        settings: Settings,
        kernels: "Kernels | None",
        delivery: Delivery | None,
        journal: Journal,
    ) -> None:
        self._journal = journal
        self._meter, self._kernels, self._effort = settings.meter, kernels, Effort()
        collate_fn = loader.collate_fn
        if collate_fn is default_collate:
            collate_fn = _RingCollate(settings.ring, bool(delivery and delivery.pins_in_place))
        replaced = self._replacements(loader, collate_fn, settings.skip)
        is_iterable = loader._dataset_kind == _DatasetKind.Iterable
        if is_recorded := is_iterable and journal.is_kept and can_record(loader.dataset):
            replaced["dataset"] = ()  # The recorder has to be there when its iteration begins.
        view: Any = LoaderView(loader, **replaced)
        _SingleProcessDataLoaderIter.__init__(self, view)
        if is_recorded:
            self._record(loader)
        self._delivery, self._pin_memory = delivery, False
        self._foreseen: deque[Any] = deque()
        self._samplers_error: Exception | None = None
        self._threads: ThreadedFetcher | None = None
        if (threads := fetch_threads_of(loader)) > 1:
            self._threads = ThreadedFetcher(self._dataset_fetcher, threads, kernels)
            self._dataset_fetcher: Any = self._threads
            self._window = batches_in_flight(loader, threads)

    def _record(self, loader: DataLoader[Any]) -> None:
        journal, self._dataset = self._journal, loader.dataset
        saved = dict(journal.record(0))
        journal.recorder = Recorder(loader.dataset, loader.collate_fn, saved, is_worker=False)
        parts = self._dataset, self._auto_collation, self._collate_fn, self._drop_last
        self._dataset_fetcher = journal.recorder.fetcher(
            lambda: _DatasetKind.create_fetcher(self._dataset_kind, *parts)
        )

    def _next_data(self) -> Any:
        if (cursor := self._journal.cursor) is None:
            return super()._next_data()
        try:
            batch = super()._next_data()
        except Exception as error:
            if not is_interruption(error):  # After one, a state that is saved still owes the batch.
                cursor.keep_pending(len(self._foreseen))
            raise
        cursor.keep_pending(len(self._foreseen))
        return batch

    def _next_index(self) -> Any:
        if (threads := self._threads) is None:
            return super()._next_index()
        while len(self._foreseen) < self._window and self._samplers_error is None:
            try:
                self._foreseen.append(kept_copy(super()._next_index()))
            except StopIteration:
                break
            except Exception as error:
                pass_on_interruption(error)
                self._samplers_error = error
            else:
                threads.foresee(self._foreseen[-1])
        if not self._foreseen:
            failure, self._samplers_error = self._samplers_error, None
            if failure is not None:
                raise failure
            threads.close()
            raise StopIteration
        return self._foreseen.popleft()

    def _produce(self, weight: int) -> Any:
        kernels = self._kernels
        if not weight and kernels is None:
            return self._fetch()
        if weight:
            self._effort.begin()
        try:
            if kernels is None:
                return self._fetch()
            with kernels.in_use():
                return self._fetch()
        finally:
            if weight:
                self._meter.add_work((*self._effort.end(), 0, 0, 0, 0, 0), weight)
            if kernels is not None:
                *seconds, images = kernels.collect()
                self._meter.add_work((0, 0, 0, *seconds, 0, images))
