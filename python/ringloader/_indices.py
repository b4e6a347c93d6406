"""Follows a batch of indices through Subset and ConcatDataset, to the datasets with samples."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

Indices: TypeAlias = NDArray[np.int64]

_INTEGERS = frozenset({int, np.int64, np.int32, np.uint32})
_INTEGER_TENSORS = (torch.int64, torch.int32)


class Irregular(Exception):
    """This batch has no native form, as with an index out of range. Stock's code has to make it."""


def as_indices(given: Any) -> Indices:
    """A new array of the integers in a list, tuple, range, array or tensor."""
    kind = type(given)
    if kind is torch.Tensor and given.dtype in _INTEGER_TENSORS and given.is_cpu:
        given, kind = given.numpy(), np.ndarray
    if kind is np.ndarray and given.ndim == 1 and given.dtype.type in _INTEGERS:
        return np.array(given, np.int64)
    if kind not in (list, tuple, range):
        raise Irregular("is not a sequence of integers")
    if not _INTEGERS.issuperset(map(type, given)):
        given = [_integer(item) for item in given]
    try:
        return np.array(given, np.int64)
    except OverflowError:
        raise Irregular("holds an enormous index") from None


def _integer(item: Any) -> int:
    kind = type(item)
    if kind in _INTEGERS or (
        kind is torch.Tensor and item.ndim == 0 and item.dtype in _INTEGER_TENSORS
    ):
        return int(item)
    raise Irregular(f"holds a {kind.__name__} as an index")


def pick(sequence: Any, rows: Indices) -> list[Any]:
    try:
        return list(map(sequence.__getitem__, rows.tolist()))
    except IndexError:
        raise Irregular("an index is out of range") from None


@dataclass(frozen=True)
class Share:
    """The samples of a batch that come from one part."""

    part: int
    rows: Indices
    positions: Indices | None = None
    """Where they go in the batch. None if they are the whole batch."""


class Route:
    """Leads straight to the only part."""

    parts = 1

    def follow(self, data: list[Any], indices: Indices) -> list[Share]:
        return [Share(0, indices)]


class SubsetRoute(Route):
    def __init__(self, cell: int, inner: Route) -> None:
        self._cell = cell
        self._inner = inner
        self.parts = inner.parts

    def follow(self, data: list[Any], indices: Indices) -> list[Share]:
        table = data[self._cell]
        if type(table) is torch.Tensor:
            table = table.numpy()
        try:
            picked = table[indices] if type(table) is np.ndarray else pick(table, indices)
        except IndexError:
            raise Irregular("an index is out of range") from None
        return self._inner.follow(data, as_indices(picked))


class ConcatRoute(Route):
    def __init__(self, ends: tuple[int, ...], inners: list[Route]) -> None:
        self._ends = np.array(ends, np.int64)
        self._starts = [0, *ends[:-1]]
        self._inners = inners
        self._first_parts = np.cumsum([0, *(inner.parts for inner in inners)]).tolist()
        self.parts = self._first_parts[-1]

    def follow(self, data: list[Any], indices: Indices) -> list[Share]:
        length = self._ends[-1]
        if indices.min() < -length or indices.max() >= length:
            raise Irregular("an index is out of range")
        indices = indices % length
        owners = np.searchsorted(self._ends, indices, side="right")
        shares = []
        for owner in np.unique(owners).tolist():
            positions = np.flatnonzero(owners == owner)
            local = indices[positions] - self._starts[owner]
            for share in self._inners[owner].follow(data, local):
                places = positions if share.positions is None else positions[share.positions]
                shares.append(Share(self._first_parts[owner] + share.part, share.rows, places))
        return shares
