"""The insides of stock's DataLoader that every path needs. Without them a loader is plain stock."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeAlias, cast

import torch
from torch.utils import data

from .features import Feature, expect, private

Loader: TypeAlias = data.DataLoader[Any]
Batch: TypeAlias = Any
Index: TypeAlias = Any  # What a sampler gives: an index, or those of a batch.
CollateFn: TypeAlias = Callable[[Any], Batch]
InitFn: TypeAlias = Callable[[int], None]
StockIterator = private("torch.utils.data.dataloader:_BaseDataLoaderIter")
_InOneProcess = private("torch.utils.data.dataloader:_SingleProcessDataLoaderIter")
EndlessSampler = private("torch.utils.data.dataloader:_InfiniteConstantSampler")
DatasetKind = private("torch.utils.data.dataloader:_DatasetKind")
MapFetcher = private("torch.utils.data._utils.fetch:_MapDatasetFetcher")
collate = private("torch.utils.data._utils:collate")
pin_memory = private("torch.utils.data._utils.pin_memory:pin_memory")
torch_functions_enabled = private("torch._C:_EnableTorchFunction")
_is_profiling = private("torch.autograd:_profiler_enabled")


@Feature
def torch_profiler_flag() -> None:
    expect(type(_is_profiling()) is bool, "value")


is_profiling: Callable[[], bool] = (lambda: True) if torch_profiler_flag.flaw else _is_profiling


class Fetcher(Protocol):
    """Stock's object that makes a batch of a dataset, or one of ours in its place."""

    def fetch(self, index: Index) -> Batch: ...


def index_sampler(loader: Loader) -> Any:
    """The batch sampler, or the sampler of a loader that does not collate."""
    return loader._index_sampler


def has_iterable_dataset(loader: Loader) -> bool:
    return loader._dataset_kind == DatasetKind.Iterable  # type: ignore[no-any-return]


def draws_whole_dataset(sampler: data.RandomSampler) -> bool:
    return not sampler.replacement and getattr(sampler, "_num_samples", 0) is None


def persistent_iterator(loader: Loader) -> object:
    return getattr(loader, "_iterator", None)


def drop_persistent_iterator(loader: Loader) -> None:
    loader._iterator = None


def stop_workers(iterator: object) -> None:
    getattr(iterator, "_shutdown_workers", lambda: None)()


def iterator_maker(cls: type) -> Any:
    """The method that stock's `__iter__` calls, unless persistent workers exist."""
    return getattr(cls, "_get_iterator", None)


def set_iterator_maker(cls: Any, make: Callable[[Loader], object]) -> None:
    cls._get_iterator = make


class LoaderView:
    """A loader with some attributes replaced, for stock's iterators to read."""

    def __init__(self, loader: Loader, **replaced: object) -> None:
        vars(self).update(replaced, _viewed=loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._viewed, name)


class EpochStart(StockIterator):  # type: ignore[misc, valid-type]
    """The first steps of each of stock's iterators: it starts the sampler and draws the base seed.

    A given `base_seed` is from a saved state, and then nothing is drawn.
    """

    def __init__(self, loader: Loader, base_seed: int | None = None) -> None:
        if base_seed is None:
            super().__init__(loader)
        else:
            super().__init__(LoaderView(loader, _index_sampler=(), generator=torch.Generator()))
            self._index_sampler, self._base_seed = loader._index_sampler, base_seed
        self.is_iterable = has_iterable_dataset(loader)
        if base_seed is not None and self.is_iterable:
            self._sampler_iter = iter(self._index_sampler)
        self.sampler, self.base_seed = self._index_sampler, int(self._base_seed)
        self.dataset = loader.dataset

    def restart(self, loader: Loader) -> None:
        """Workers start the sampler once more for their first epoch, and then for each."""
        self._reset(loader)

    def indices(self) -> Iterator[Index]:
        return cast(Iterator[Index], self._sampler_iter)

    def replace_indices(self, indices: Iterator[Index]) -> None:
        self._sampler_iter = indices

    def reported_length(self) -> int | None:
        """Of an IterableDataset, if `len(loader)` has asked for it."""
        return self._IterableDataset_len_called if self.is_iterable else None

    def fetcher(self, loader: Loader, **replaced: object) -> Any:
        """The one that stock makes without workers, after it has checked the arguments."""
        self._dataset_fetcher = _Alone(LoaderView(loader, start=self, **replaced))._dataset_fetcher
        return self._dataset_fetcher


class Continuing(StockIterator):  # type: ignore[misc, valid-type]
    """Goes after one of stock's iterators among the bases, which then takes over a `start`."""

    def __init__(self, loader: LoaderView) -> None:
        self.__dict__.update(vars(loader.start), _dataset=loader.dataset)
        self._collate_fn = loader.collate_fn
        self._pin_memory = loader.start._pin_memory and loader.pin_memory

    def _reset(self, loader: LoaderView, first_iter: bool = False) -> None:
        self._sampler_iter, self._shared_seed = loader.start.indices(), loader.start._shared_seed


class _Alone(_InOneProcess, Continuing):  # type: ignore[misc, valid-type]
    pass


class IteratorBase(StockIterator):  # type: ignore[misc, valid-type]
    """Has the private methods that stock's `__iter__` and frameworks call on an iterator."""

    def _reset(self, loader: Loader, first_iter: bool = False) -> None:
        self.restart(loader)

    def _shutdown_workers(self) -> None:
        self.shut_down()

    def _next_data(self) -> Batch:
        return next(self)

    _num_yielded = property(
        lambda self: self.handed_out, lambda self, count: setattr(self, "handed_out", count)
    )


class ProbeLoader(data.DataLoader[Any]):
    def check_worker_number_rationality(self) -> None:
        pass


@Feature
def torch_DataLoader() -> None:
    calls: list[str] = []

    class Noting(IteratorBase):
        def restart(self, loader: Loader) -> None:
            calls.append("restart")

        def __next__(self) -> None:
            calls.append("next")

    class Hooked(ProbeLoader):
        pass

    set_iterator_maker(Hooked, lambda _: object.__new__(Noting))
    numbers: Any = range(3)
    # Stock's own iterator would refuse this `prefetch_factor` before it starts a process.
    options: Any = {"num_workers": 1, "prefetch_factor": 0, "persistent_workers": True}
    loader = Hooked(numbers, generator=torch.Generator(), **options)
    next(iter(loader)), next(iter(loader))
    expect(calls == ["next", "restart", "next"], "__iter__")
    expect(type(persistent_iterator(loader)) is Noting, "persistent iterator")

    seed = torch.empty((), dtype=torch.int64).random_(generator=torch.Generator()).item()
    start = EpochStart(plain := ProbeLoader(numbers, 2, generator=torch.Generator()))
    expect(start.base_seed == seed and start.sampler is plain.batch_sampler, "seed or sampler")
    fetcher, indices = start.fetcher(plain, collate_fn=tuple), start.indices()
    expect(type(fetcher) is MapFetcher and fetcher.auto_collation, "fetcher")
    expect([*map(fetcher.fetch, indices)] == [(0, 1), (2,)], "batches")
    start.restart(plain)
    expect(start.indices() is not indices and not start.is_iterable, "second epoch")

    stream = ProbeLoader(data.ChainDataset([]), generator=torch.Generator())
    length, start = len(stream), EpochStart(stream)
    expect(start.reported_length() == length and type(stream.sampler) is EndlessSampler, "length")
    expect({"dataset_iter", "ended", "collate_fn"} <= set(vars(start.fetcher(stream))), "fetcher")
    with torch_functions_enabled():  # Not with torch's own map, which may hold the user's code.
        functions = {torch.Tensor: collate.collate_tensor_fn}
        ones = collate.collate([torch.ones(())] * 2, collate_fn_map=functions)
    expect(ones.tolist() == [1, 1] and type(collate.default_collate_fn_map) is dict, "collation")
    expect(pin_memory([1], "cuda") == [1], "pinning")
