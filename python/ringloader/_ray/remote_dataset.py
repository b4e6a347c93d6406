"""What the trainer has in place of a dataset that only the actors can make."""

import contextlib
import os
import pickle
import random
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NoReturn, TypeGuard

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset

from ringloader._compat.loader import Index
from ringloader._plan.guards import name_of

_MOST_KEPT = 4
_made: "OrderedDict[str, bytes]" = OrderedDict()


def is_factory(dataset: object) -> TypeGuard[Callable[[], Any]]:
    return callable(dataset) and not _is_dataset(dataset)


def _is_dataset(value: object) -> bool:
    return hasattr(type(value), "__getitem__")


def keep(kept: "OrderedDict[str, Any]", token: str, value: object) -> Any:
    """What is kept under the `token`, or else `value`. The longest unused makes room."""
    kept.setdefault(token, value)
    kept.move_to_end(token)
    if len(kept) > _MOST_KEPT:
        kept.popitem(last=False)
    return kept[token]


def make_dataset(factory: Callable[[], Any], token: str, length: int | None) -> Any:
    """In an actor. A factory runs once there, unless its dataset cannot be copied."""
    from ray import cloudpickle

    if token in _made:
        return pickle.loads(keep(_made, token, None))
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)  # Or a random split would be another in each actor.
    if not _is_dataset(dataset := factory()):
        raise TypeError(
            f"{name_of(factory)} should return a dataset, not a {type(dataset).__name__}"
        )
    if length is not None and len(dataset) != length:
        raise ValueError(
            f"the dataset that {name_of(factory)} makes has {len(dataset)} samples on "
            f"{os.uname().nodename}, but had {length} when it was first made"
        )
    with contextlib.suppress(Exception):
        keep(_made, token, cloudpickle.dumps(dataset))
    return dataset


class RemoteDataset(Dataset[Any]):
    def __init__(self, factory: Callable[[], Any], token: str, length: int | None) -> None:
        self._factory, self._token, self._length = factory, token, length

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError(f"the dataset that {name_of(self._factory)} makes has no length")
        return self._length

    def __getitem__(self, index: Index) -> NoReturn:
        raise TypeError(
            f"the dataset that {name_of(self._factory)} makes exists only in Ray's actors. "
            "Read it through a ringloader.DataLoader with remote=."
        )


class RemoteIterable(RemoteDataset, IterableDataset[Any]):
    def __iter__(self) -> NoReturn:
        self.__getitem__(0)
