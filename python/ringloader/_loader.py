"""The public DataLoader."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeVar, cast

import torch.utils.data
from torch.utils.data import Dataset, IterableDataset, Sampler

from ringloader._accelerate import NotYetPrepared, follow_accelerate
from ringloader._base_loader import BaseLoader, engine_of
from ringloader._compat import lightning
from ringloader._compat.names import PREPARED_BY_ACCELERATE
from ringloader._engine import pass_epochs_on
from ringloader._ray.cluster import Ray, checked_remote
from ringloader._ray.remote_dataset import is_factory
from ringloader._resume import state
from ringloader._runtime import options
from ringloader._runtime.options import Mode, Scope
from ringloader._storage.shares import is_shards

T_co = TypeVar("T_co", covariant=True)


class DataLoader(BaseLoader[T_co]):
    """`torch.utils.data.DataLoader`, with the same arguments and the same batches.

    Where every step of loading is understood, threads of this process do it natively, and
    `num_workers` only says how many random streams there are. Otherwise your code runs where stock
    would run it, with torchvision's transforms on native kernels. `explain()` tells which.

    Args:
        num_threads: How many threads load on the native path. By default, this process's share
            of the cores. It never changes a result.
        on_error: "raise" raises a bad sample's error at its batch. "skip" leaves the sample out,
            warns, and counts it in `stats()`; a batch with no good sample still raises.
        device: Where batches are delivered. To a GPU they are copied ahead, from pinned memory and
            on a side stream, and the current stream is ordered after the copy.
        cache: What is remembered of image files between epochs. "index" is where a JPEG's blocks
            start, "pixels" is decoded images, and "auto" is the index and then, if all fit, the
            pixels. It never changes a result.
        cache_bytes: The most memory for that. By default, a tenth of what is available. Loaders
            with the same value share one cache.
        cache_scope: Whose loaders on this machine share it: those of the "process", of all ranks of
            the "job", or of all the "user"'s processes that choose that too, as in a sweep.
        index_dir: A folder in which to keep the index, so that the next run starts with it.
        fetch_threads: How many `__getitem__` calls each worker keeps in flight, for code that waits
            on I/O. The dataset has to be thread-safe, and its draws are not reproducible.
        remote: A `ringloader.Ray`, whose actors then take the place of the workers. `num_workers=0`
            becomes their number, and `dataset` may be a function that makes the dataset there.
    """

    num_threads: int | None
    on_error: Literal["raise", "skip"]
    cache: Mode = "auto"
    cache_bytes: int | None = None
    cache_scope: Scope = "job"
    fetch_threads: int = 1
    remote: Ray | None = None

    def __init__(
        self,
        dataset: Dataset[T_co] | Callable[[], Dataset[T_co]],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        num_threads: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        device: torch.device | str | int | None = None,
        cache: Mode = "auto",
        cache_bytes: int | None = None,
        cache_scope: Scope = "job",
        index_dir: str | os.PathLike[str] | None = None,
        fetch_threads: int = 1,
        remote: Ray | None = None,
    ) -> None:
        follow_accelerate()
        lightning.follow_lightning(state.is_ours)
        if remote is not None:
            num_workers = num_workers or checked_remote(remote)._size()
            dataset = checked_remote(remote).dataset(dataset) if is_factory(dataset) else dataset
        batching = batch_size, shuffle, sampler, batch_sampler, num_workers, collate_fn, pin_memory
        rest = drop_last, timeout, worker_init_fn, multiprocessing_context, generator
        super().__init__(
            *(cast(Dataset[T_co], dataset), *batching, *rest),
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        self.num_threads, self.on_error, self.fetch_threads = num_threads, on_error, fetch_threads
        pass_epochs_on(self)
        if device is not None:  # Otherwise the name stays free: code for stock often takes it.
            self._moves = True
            self.device = device
        if options.checked_mode(cache) != "auto":  # Likewise.
            self.cache = cache
        if cache_bytes is not None:
            self.cache_bytes = cache_bytes
        if options.checked_scope(cache_scope) != "job":
            self.cache_scope = cache_scope
        if index_dir is not None:
            if cache is None:
                raise ValueError("index_dir needs a cache, but cache is None")
            self._keeps_index = True
            self.index_dir = index_dir
        if remote is not None:
            self.remote = checked_remote(remote)

    def __setattr__(self, name: str, value: object) -> None:
        if name == "num_threads" and value is not None:
            value = options.whole_number(name, value, 1, options.MOST_THREADS)
        elif name == "fetch_threads":
            value = options.whole_number(name, value, 1, options.MOST_THREADS)
            if value > 1 and isinstance(self.dataset, IterableDataset):
                raise ValueError(
                    "fetch_threads needs a map-style dataset. To overlap an IterableDataset's "
                    "reads, use more workers or ringloader.interleave()."
                )
        elif name == "on_error":
            if value not in ("raise", "skip"):
                raise ValueError(f'on_error should be "raise" or "skip", but got {value!r}')
            is_iterable = isinstance(self.dataset, IterableDataset)
            if value == "skip" and is_iterable and not is_shards(self.dataset):
                raise ValueError(
                    'on_error="skip" needs a map-style dataset or TarShards: '
                    "another IterableDataset cannot go on after it has raised"
                )
        elif name == "cache" and isinstance(value, str) and type(self) is DataLoader:
            options.checked_mode(value)
        elif name == "cache_bytes" and value is not None:
            value = options.checked_amount(name, value)
        elif name == "device" and value is not None and vars(self).get("_moves"):
            value = options.checked_device(value)
        elif name == "cache_scope" and type(self) is DataLoader:
            options.checked_scope(value)
        elif name == "index_dir" and value is not None and vars(self).get("_keeps_index"):
            value = options.checked_path(name, value)
        super().__setattr__(name, value)

    def state_dict(self) -> dict[str, Any]:
        """The place of the latest iterator, after the last batch that it has handed out.

        It is plain data. If the place cannot be saved, this warns and still returns a state.
        """
        return engine_of(self).save(self)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next `iter()` go on from there. After an epoch's end, it begins the next.

        The global generators are the trainer's to restore. Raises ValueError, here or at that
        `iter()`, if the state does not fit this loader.
        """
        engine_of(self).load(self, state_dict)

    def check_worker_number_rationality(self) -> None:
        """Stock's warning about too many workers is put off until workers really start."""


setattr(DataLoader, PREPARED_BY_ACCELERATE, NotYetPrepared())
