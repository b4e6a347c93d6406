"""What the actors need to know of a loader."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from ray import cloudpickle
from torch.utils.data import DataLoader

from .._facts import name_of
from .._interruptions import pass_on_interruption
from .._options import own_options
from .made import Made, make

_LARGEST_SHARED = 1 << 20
_OPTIONS = ("on_error", "cache", "cache_bytes", "fetch_threads")


@dataclass
class Job:
    dataset: Any
    collate_fn: Any
    worker_init_fn: Callable[[int], None] | None
    auto_collation: bool
    batch_size: int | None
    drop_last: bool
    num_workers: int
    options: dict[str, Any]
    token: str
    """Names the loader, whose workers share an actor's cache."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It notes small tensors in shared memory, by which a trainer tells its workers the epoch."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, 5)
        self.shared: list[torch.Tensor] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Made):
            return make, (value._factory, value._token, value._length)
        is_plain = type(value) is torch.Tensor and value.is_cpu and value.layout is torch.strided
        if is_plain and value.nbytes <= _LARGEST_SHARED and value.is_shared():
            self.shared.append(value)
        return super().reducer_override(value)


def pickled_job(loader: DataLoader[Any], token: str) -> tuple[bytes, list[torch.Tensor]]:
    """It unpickles as the `Job` and the copies of the shared tensors that come with it."""
    options = {name: value for name, value in own_options(loader).items() if name in _OPTIONS}
    if not isinstance(options.get("cache"), str | None):  # Code for stock may use the name.
        del options["cache"]
    code = loader.dataset, loader.collate_fn, loader.worker_init_fn
    batching = loader._auto_collation, loader.batch_size, loader.drop_last
    pickler = _Pickler(file := io.BytesIO())
    try:
        pickler.dump((Job(*code, *batching, loader.num_workers, options, token), pickler.shared))
    except Exception as error:
        pass_on_interruption(error)
        raise TypeError(
            f"remote= has to pickle {name_of(loader.dataset)}, the collate_fn and the "
            f"worker_init_fn, and that raised {error!r}. In place of the dataset, you can pass a "
            "function that makes it."
        ) from error
    return file.getvalue(), pickler.shared
