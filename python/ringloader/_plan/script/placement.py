"""Decides whether a script runs in the training process, in place of workers, or inside them."""

import bisect
import copy
import os
import pickle
import random
import time
from typing import Any

import numpy as np
import torch
from torch.utils.data import DistributedSampler, RandomSampler, SequentialSampler

from ringloader import _core
from ringloader._compat.fallbacks import NotNative, refusing
from ringloader._compat.loader import Batch, Loader
from ringloader._compat.worker_loop import numpy_seed
from ringloader._plan.program.collation import collate_as_workers_do
from ringloader._plan.program.lists import ListSource
from ringloader._plan.program.sources import SourceData
from ringloader._plan.program.values import ARRAYS, SCALARS, Layout, address_of, strides_of
from .script import Script

_MOST_SECONDS = 2e-3
"""The trainer waits for each batch that it makes itself, where workers' are ready when it asks."""
_HANDING_OVER = 150e-6  # What a batch from a worker costs the trainer.
_MOST_TRIED = 16
_MOST_JUMPS = 1 << 18  # A loop may never end for an index that the sampler does not give.
_USUAL_BATCH_SIZE = 32


def batch_size_of(loader: Loader) -> int:
    size = (
        vars(loader.batch_sampler).get("batch_size")
        if hasattr(loader.batch_sampler, "__dict__")
        else None
    )
    return size if type(size) is int and size > 0 else _USUAL_BATCH_SIZE


def generators_of_worker(names: list[str], base_seed: int, number: int) -> dict[str, Any]:
    """As stock seeds the global ones."""
    seed = base_seed + number
    makers = {
        "torch": lambda: torch.Generator().manual_seed(seed),
        "python": lambda: random.Random(seed),
        "numpy": lambda: np.random.RandomState(numpy_seed(base_seed, number)),
    }
    return {name: makers[name]() for name in names}


def arrays_in(value: object) -> list[Any]:
    found: list[Any] = []
    _core.deep_copy([value], ARRAYS, found.append)
    return found


class Detacher:
    """Gives a batch what the way from a worker would: nothing in common with the dataset."""

    def __init__(self, data: SourceData) -> None:
        spans = []
        for array in arrays_in([held.value for held in data.held.values()]):
            layout = Layout.of(array.shape, strides_of(array))
            start = address_of(array) - layout.offset
            spans.append((start, start + layout.extent_size(array.itemsize)))
        self._starts = sorted(start for start, _ in spans)
        self._ends = sorted(end for _, end in spans)

    @classmethod
    def of(cls, data: SourceData) -> "Detacher":
        data.detacher = data.detacher or cls(data)
        return data.detacher  # type: ignore[no-any-return]

    def has_to_copy(self, array: Any) -> bool:
        if type(array) is not torch.Tensor:
            return True
        address = array.data_ptr()
        return bisect.bisect_right(self._starts, address) > bisect.bisect_right(self._ends, address)

    def __call__(self, batch: Batch) -> Batch:
        memo: dict[int, Any] = {}

        def detached(array: Any) -> object:
            if type(array) is torch.Tensor:
                return copy.deepcopy(array, memo) if self.has_to_copy(array) else array
            return memo.setdefault(id(array), pickle.loads(pickle.dumps(array)))

        return _core.deep_copy(batch, ARRAYS, detached)


def require_light(script: Script, loader: Loader, data: SourceData) -> None:
    """Raises NotNative if it has to run in workers, or is faster there."""
    for source in data.frozen:
        raise NotNative(f"{source.label} is too large to copy")
    for source, is_array in script.written:
        if not (is_array and isinstance(source, ListSource)) or _has_arrays(
            data.held[source].value
        ):
            raise NotNative(f"it may change {source.label}")
    size = batch_size_of(loader)
    if (key := (size, loader.num_workers)) not in script.costs:
        script.costs[key] = "it raises for a sample"
        with refusing("it raises {name} for a sample: {error}"):
            script.costs[key] = _try(script, data, _spread(loader, min(size, _MOST_TRIED)), *key)
    if (reason := script.costs[key]) is not None:
        raise NotNative(reason)


def _has_arrays(value: object) -> bool:
    return bool(_core.survey([value], SCALARS, ARRAYS)[1])


def _spread(loader: Loader, count: int) -> list[int]:
    """Only of torch's plain samplers is it known which indices they give."""
    is_whole = type(loader.sampler) in (RandomSampler, SequentialSampler, DistributedSampler)
    is_whole &= getattr(loader.batch_sampler, "sampler", None) is loader.sampler
    length = len(loader.dataset) if is_whole else 0  # type: ignore[arg-type]
    return [(2 * at + 1) * length // (2 * count) for at in range(count)]


def _try(
    script: Script, data: SourceData, indices: list[int], size: int, workers: int
) -> str | None:
    generators, count = generators_of_worker(script.generators, 0, 0), len(indices)
    arguments = tuple(indices), *script.arguments(data, collate_as_workers_do, generators)

    def seconds(is_native: bool) -> float:
        start = time.thread_time()
        script.machine.run(arguments, None, is_native, _MOST_JUMPS)
        return (time.thread_time() - start) * size / count

    batch = script.machine.run(arguments, None, True, _MOST_JUMPS)
    if script.has_own_collation and any(map(Detacher.of(data).has_to_copy, arrays_in(batch))):
        return "its batches hold NumPy's arrays, or parts of the dataset"
    ours = min(seconds(True) for _ in range(3))
    if ours <= _HANDING_OVER:
        return None
    in_workers = min(seconds(False) for _ in range(2)) / min(workers, len(os.sched_getaffinity(0)))
    is_light = ours <= min(_MOST_SECONDS, in_workers + _HANDING_OVER)
    return None if is_light else f"a batch takes {ours * 1e3:.1f} ms, which workers can hide"
