"""Pulls the indices of batches from a sampler, as requests.

A request is a memoryview of int64 where the sampler gave Python's ints, and else what it gave.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.utils import data

from ringloader import _core
from ringloader._compat import generators
from ringloader._compat.loader import Index, draws_whole_dataset

Request: TypeAlias = memoryview | Sequence[Index]
_RANDOM = data.RandomSampler, data.WeightedRandomSampler
_GIVE_INTS = *_RANDOM, data.SequentialSampler, data.DistributedSampler


def as_request(given: Index) -> Any:
    """It is a copy, since a sampler may fill the same list again."""
    kind = type(given)
    if kind in (range, memoryview):
        given = list(given)
    if rows := _core.integers(given):
        return memoryview(rows).cast("q")
    if kind is torch.Tensor:
        return given.clone()
    return given.copy() if kind in (list, np.ndarray) else given


def kept_copy(given: object) -> object:
    """For indices that are used only after later ones have been pulled."""
    if isinstance(given, Iterator):
        return list(given)
    return given if type(given) is memoryview else copy.copy(given)


def as_given(request: Request) -> Any:
    return request.tolist() if type(request) is memoryview else request


def gives_ints(batch_sampler: Any) -> bool:
    if type(batch_sampler) in (list, tuple):
        return all(map(_holds_ints, batch_sampler))
    sampler = batch_sampler.sampler if type(batch_sampler) is data.BatchSampler else None
    if type(sampler) is data.SubsetRandomSampler:
        return _holds_ints(sampler.indices)
    return type(sampler) in _GIVE_INTS or _holds_ints(sampler)


def _holds_ints(indices: object) -> bool:
    return type(indices) is range or _core.integers(indices) is not None


def requests_of(batch_sampler: object, drawn: list[Sequence[int]]) -> Iterator[memoryview] | None:
    """For torch's default samplers: their indices and their draws, without a Python int each.

    A random order is appended to `drawn` when it is drawn.
    """
    if type(batch_sampler) is not data.BatchSampler:
        return None
    sampler = batch_sampler.sampler
    if type(sampler) is data.SequentialSampler:
        return _in_order(batch_sampler, sampler)
    if type(sampler) is not data.RandomSampler or not draws_whole_dataset(sampler):
        return None
    generator = sampler.generator
    is_own = type(generator) is torch.Generator and generator is not torch.default_generator
    if generator is None or (is_own and generator.device.type == "cpu"):
        return _shuffled(batch_sampler, sampler, drawn)
    return None


def known_order(batch_sampler: object, drawn: list[Sequence[int]], skipped: int) -> Sequence[int]:
    """An epoch's indices behind `skipped` batches, where to look has no effect. Otherwise none."""
    if type(batch_sampler) is not data.BatchSampler:
        return ()
    sampler: Any = batch_sampler.sampler
    order = drawn[0] if drawn else ()
    if type(sampler) is data.SequentialSampler:
        order = range(len(sampler))
    elif type(sampler) is data.DistributedSampler or _holds_ints(sampler):
        order = list(sampler)
    return order[skipped * batch_sampler.batch_size :]


def _in_order(batches: Any, sampler: Any) -> Iterator[memoryview]:
    count, start, drop_last = len(sampler.data_source), 0, batches.drop_last
    size = batches.batch_size
    while (stop := min(start + size, count)) > start and not (drop_last and stop < start + size):
        yield np.arange(start, stop).data
        start, size = stop, size if drop_last else batches.batch_size


def _shuffled(batches: Any, sampler: Any, drawn: list[Sequence[int]]) -> Iterator[memoryview]:
    count, start, drop_last = len(sampler.data_source), 0, batches.drop_last
    size, generator = batches.batch_size, sampler.generator
    if not 0 < count <= _core.LONGEST_PERMUTATION:
        yield from map(as_request, batches)
        return
    stream = None if generator is not None else _core.Stream(generators.drawn_seed())

    def shuffle() -> "np.ndarray[Any, Any]":
        """torch's own would wake its OpenMP threads, which then spin on the cores that we need."""
        order, source = np.empty(count, np.int64), stream or generators.stream_of(generator)
        source.permute(order)
        if generator is not None and not generators.catch_up(generator, source):
            # Another thread has drawn some of the same numbers.
            return torch.randperm(count, generator=generator, device="cpu").numpy()
        return order

    order = shuffle().data
    drawn.append(order)
    while start + size <= count:
        yield order[start : start + size]
        start, size = start + size, size if drop_last else batches.batch_size

    # Stock now shuffles again, and takes from that if the dataset's length has changed.
    rest = order[start:]
    if (extra := len(sampler.data_source) % count) or generator is not None:
        rest = np.append(rest, shuffle()[:extra]).data
    while len(rest) >= (size if drop_last else 1):
        yield rest[:size]
        rest, size = rest[size:], size if drop_last else batches.batch_size
