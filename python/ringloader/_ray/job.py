"""What the actors need to know of a loader."""

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from ray import cloudpickle
from torch.utils.data import DataLoader, IterableDataset

from ringloader._compat.fallbacks import pass_on_interruption
from ringloader._compat.loader import Batch, Index, Loader
from ringloader._plan.guards import name_of
from ringloader._runtime.cache import Cache
from ringloader._runtime.meter import Meter
from ringloader._runtime.options import Options
from ringloader._runtime.reports import Explanation
from .remote_dataset import RemoteDataset, make_dataset

_LARGEST_SHARED = 1 << 20


class EngineLike(Protocol):
    """A loader's engine. An actor makes one of the same class, for a loader without workers."""

    token: str  # Names the loader, whose workers share an actor's cache.
    meter: Meter

    def __init__(self, options: Options | None = None, cache: Cache | None = None) -> None: ...
    def iterate(self, loader: Loader) -> Iterator[Batch]: ...
    def explain(self, loader: Loader) -> Explanation: ...


@dataclass
class Job:
    dataset: Any
    collate_fn: Any
    worker_init_fn: Callable[[int], None] | None
    auto_collation: bool
    batch_size: int | None
    drop_last: bool
    num_workers: int
    options: Options
    token: str
    engine: type[EngineLike]

    def open(
        self, threads: int, cache: Cache, indices: Iterable[Index]
    ) -> tuple[EngineLike, Loader]:
        """A loader without workers that makes the batches with those `indices`, and its engine."""
        batching: dict[str, Any] = {"batch_size": self.batch_size, "drop_last": self.drop_last}
        if not isinstance(self.dataset, IterableDataset):
            batching = {"batch_sampler": indices}
            if not self.auto_collation:
                batching = {"sampler": indices, "batch_size": None}
        batching.update(collate_fn=self.collate_fn, generator=torch.Generator())
        loader = DataLoader(self.dataset, **batching)
        return self.engine(self.options._replace(num_threads=threads), cache), loader


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It notes small tensors in shared memory, by which a trainer tells its workers the epoch."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, 5)
        self.shared: list[torch.Tensor] = []

    def reducer_override(self, value: Any) -> object:
        if isinstance(value, RemoteDataset):
            return make_dataset, (value._factory, value._token, value._length)
        is_plain = type(value) is torch.Tensor and value.is_cpu and value.layout is torch.strided
        if is_plain and value.nbytes <= _LARGEST_SHARED and value.is_shared():
            self.shared.append(value)
        return super().reducer_override(value)


def pickled_job(loader: Loader, engine: EngineLike) -> tuple[bytes, list[torch.Tensor]]:
    """It unpickles as the `Job` and the copies of the shared tensors that come with it."""
    own = Options.of(loader)._replace(remote=None, device=None), engine.token, type(engine)
    code = loader.dataset, loader.collate_fn, loader.worker_init_fn
    batching = loader.batch_sampler is not None, loader.batch_size, loader.drop_last
    pickler = _Pickler(file := io.BytesIO())
    try:
        pickler.dump((Job(*code, *batching, loader.num_workers, *own), pickler.shared))
    except Exception as error:
        pass_on_interruption(error)
        raise TypeError(
            f"remote= has to pickle {name_of(loader.dataset)}, the collate_fn and the "
            f"worker_init_fn, and that raised {error!r}. In place of the dataset, you can pass a "
            "function that makes it."
        ) from error
    return file.getvalue(), pickler.shared
