"""The loop that each of stock's workers runs, and what goes to and from it."""

import inspect
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils import data

from .features import expect, expect_use, private
from .loader import DatasetKind, Fetcher
from .tensors import storage_key

_worker = private("torch.utils.data._utils:worker")
ExceptionWrapper = private("torch._utils:ExceptionWrapper")
NextEpoch = private("torch.utils.data._utils.worker:_ResumeIteration")
EndOfDataset = private("torch.utils.data._utils.worker:_IterableDatasetStopIteration")
_without_subclasses = private("torch._C:DisableTorchFunctionSubclass")
_state_of = private("torch._utils:_get_obj_state")
_rebuild = private("torch._tensor:_rebuild_from_type_v2")
_QUEUES = ("index_queue", "data_queue", "done_event")


class LoopArguments:
    """Those that stock starts a worker with, but for its queues and its event."""

    def __init__(self, given: tuple[object, ...]) -> None:
        self._named = dict(inspect.signature(_worker._worker_loop).bind(*given).arguments)
        for name in _QUEUES:
            del self._named[name]
        self.worker_id: int = self._named["worker_id"]
        self.base_seed: int = self._named["base_seed"]
        # Since torch 2.16 the loop holds the only reference, so that the dataset ends with it.
        self._holder = "dataset_holder" if "dataset_holder" in self._named else "dataset"

    def dataset(self) -> object:
        held = self._named[self._holder]
        return held if self._holder == "dataset" else held[0]

    def run(self, end: object, make_fetcher: Callable[..., Fetcher]) -> None:
        """`end` serves as all queues. `make_fetcher` gets the dataset, the collate function, and
        a function that makes stock's fetcher, and that may be given another collate function."""
        create, own = DatasetKind.create_fetcher, id(self.dataset())

        def create_fetcher(*parts: object) -> object:
            if id(parts[1]) != own:  # It is for a loader in the user's code.
                return create(*parts)

            def with_collate_fn(collate_fn: object = parts[3]) -> object:
                return create(*parts[:3], collate_fn, *parts[4:])

            return make_fetcher(parts[1], parts[3], with_collate_fn)

        DatasetKind.create_fetcher = staticmethod(create_fetcher)
        _worker._worker_loop(**dict.fromkeys(_QUEUES, end), **self._named)


def new_shared_storage(size: int) -> torch.UntypedStorage:
    """What `default_collate` and its imitators stack into, in a worker."""
    return torch.UntypedStorage._new_shared(size)  # type: ignore[no-any-return]


def replace_shared_storage(make: Callable[[int], torch.UntypedStorage]) -> None:
    stocks = torch.UntypedStorage._new_shared

    def new_shared(size: int, *, device: str = "cpu") -> object:
        return make(size) if torch.device(device).type == "cpu" else stocks(size, device=device)

    torch.UntypedStorage._new_shared = staticmethod(new_shared)  # type: ignore[method-assign]


def new_worker_info(number: int, count: int, base_seed: int, dataset: object) -> object:
    seed = base_seed + number
    return _worker.WorkerInfo(id=number, num_workers=count, seed=seed, dataset=dataset)


def set_worker_info(info: object) -> None:
    _worker._worker_info = info


def seed_as_worker(number: int, base_seed: int) -> None:
    random.seed(base_seed + number)
    torch.manual_seed(base_seed + number)
    np.random.seed(numpy_seed(base_seed, number))


def numpy_seed(base_seed: int, number: int) -> list[int]:
    return _worker._generate_state(base_seed, number)  # type: ignore[no-any-return]


def reduce_tensor_subclass(tensor: torch.Tensor) -> Any:
    """As torch pickles it, but by way of a plain tensor."""
    with _without_subclasses():
        if tensor.requires_grad:
            return tensor.__reduce_ex__(5)
        plain = tensor.as_subclass(torch.Tensor)
    return _rebuild, (torch.as_tensor, type(tensor), (plain,), _state_of(tensor))


def check_worker_loop() -> None:
    """The loop cannot run here, since it takes over its process."""
    expect_use(_worker._worker_loop, "_DatasetKind create_fetcher _generate_state _worker_info")
    expect_use(_worker._worker_loop, "_ResumeIteration _IterableDatasetStopIteration WorkerInfo")
    expect_use(data.get_worker_info, "_worker_info")
    expect_use(torch.TypedStorage._new_shared, "_new_shared")
    expect(len(_worker._generate_state(1, 2)) == 4 and EndOfDataset(3).worker_id == 3, "results")
    expect(NextEpoch(3).seed == 3, "message")
    expect(callable(ExceptionWrapper.reraise) and storage_key(torch.UntypedStorage()), "classes")
    marked: torch.Tensor = torch.ones(1).as_subclass(type("Marked", (torch.Tensor,), {}))
    vars(marked)["mark"] = 1
    function, arguments = reduce_tensor_subclass(marked)
    expect(
        type(twin := function(*arguments)) is type(marked) and vars(twin) == {"mark": 1}, "pickle"
    )
