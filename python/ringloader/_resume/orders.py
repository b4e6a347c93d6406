"""An epoch of one of torch's usual samplers as plain data, so that other ranks can finish it.

Each of them goes through one permutation of the dataset. Ranks take its items in turns, so those
that are done are always its beginning. A `rest` is what follows: it has the `start`, and for a
random order the `seed` or the state of the `generator` that it is drawn from.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils import data

from ringloader._compat.loader import draws_whole_dataset
from ringloader._runtime.requests import as_request
from .encoding import digest
from .handles import innermost

Description = dict[str, Any]
Rest = dict[str, Any]


def describe(index_sampler: Any) -> Description | None:
    """None for any other sampler. `split` is its rank, and how many share the permutation."""
    sampler = innermost(index_sampler)
    size = None if sampler is index_sampler else index_sampler.batch_size
    common = {"split": [0, 1], "batch_size": size}
    if type(sampler) is data.DistributedSampler:
        seed = sampler.seed if sampler.shuffle else None
        split = [sampler.rank, sampler.num_replicas]
        return common | {"kind": "distributed", "seed": seed, "split": split}
    if type(sampler) is data.RandomSampler and draws_whole_dataset(sampler):
        return common | {"kind": "seeded" if sampler.generator is None else "drawn"}
    return common | {"kind": "sequential"} if type(sampler) is data.SequentialSampler else None


def _generator(state: bytes) -> torch.Generator:
    return torch.Generator().set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def whole_epoch(description: Description, mark: dict[str, Any]) -> Rest:
    """`mark` has the sampler's handles from before its first batch."""
    kind = description["kind"]
    if kind == "distributed" and description["seed"] is not None:
        return {"start": 0, "seed": description["seed"] + mark["sampler.epoch"]}
    if kind in ("distributed", "sequential"):
        return {"start": 0}
    (state,) = mark.values()
    if kind == "drawn":
        return {"start": 0, "generator": state}
    seed = torch.empty((), dtype=torch.int64, device="cpu").random_(generator=_generator(state))
    return {"start": 0, "seed": int(seed)}


def _permutation(rest: Rest, length: int) -> Any:
    if "generator" in rest:
        generator = _generator(rest["generator"])
    elif "seed" in rest:
        generator = torch.Generator().manual_seed(rest["seed"])
    else:
        return np.arange(length)
    return torch.randperm(length, generator=generator, device="cpu").numpy()


def digest_of_first_batch(rest: Rest, length: int, split: list[int], size: int | None) -> set[int]:
    """Each that it may have. A short one depends on how the sampler pads."""
    order = _permutation(rest, length)
    counts = {min(size or 1, count) for count in (length // split[1], -(-length // split[1]))}
    batches = (
        order[(split[0] + split[1] * np.arange(count)) % length].tolist() for count in counts
    )
    return {digest(as_request(batch if size else batch[0])) for batch in batches if batch}


def share_of(index_sampler: Any, rest: Rest) -> list[int]:
    """This rank's indices. As DistributedSampler does, it pads with the epoch's first ones."""
    sampler = innermost(index_sampler)
    is_split = type(sampler) is data.DistributedSampler
    length = len(sampler.dataset if is_split else sampler.data_source)
    rank, ranks = (sampler.rank, sampler.num_replicas) if is_split else (0, 1)
    left = max(length - rest["start"], 0)
    count = left // ranks if is_split and sampler.drop_last else -(-left // ranks)
    places = (rest["start"] + rank + ranks * np.arange(count)) % max(length, 1)
    indices: list[int] = _permutation(rest, length)[places].tolist()
    return indices


def batches_of(index_sampler: Any, rest: Rest) -> Iterator[Any]:
    indices = share_of(index_sampler, rest)
    if type(index_sampler) is not data.BatchSampler:
        return iter(indices)
    return iter(data.BatchSampler(indices, index_sampler.batch_size, index_sampler.drop_last))
