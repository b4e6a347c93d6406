"""The bulk data that a plan reads: lists of samples, and indices.

It is too large to be among the plan's facts. Without workers stock reads it live, and so do we.
Stock's workers see it as it was when they started, so with workers we read a snapshot.
"""

from collections.abc import Iterable
from operator import itemgetter
from pathlib import PosixPath
from typing import Any

import numpy as np
import torch

from . import _core
from ._facts import NotNative
from ._indices import Irregular, as_indices

_PATHS = frozenset({str, bytes, PosixPath, np.str_})
_SCALARS = frozenset(
    {int, float, bool, str, bytes, np.str_, *(np.dtype(code).type for code in "?bhilBHILefd")}
)


def _require(items: Iterable[object], allowed: Iterable[object], role: str) -> None:
    if others := set(map(type, items)).difference(allowed):
        raise Irregular(f"holds a {others.pop().__name__} as {role}")


def check_pairs(pairs: Any) -> None:
    """Each is a path and a target, of types that open and collate without running user code."""
    _require(pairs, (tuple, list), "a sample")
    if set(map(len, pairs)) - {2}:
        raise Irregular("holds a sample that is not a pair")
    _require(map(itemgetter(0), pairs), _PATHS, "a path")
    _require(map(itemgetter(1), pairs), _SCALARS, "a target")


class _Pairs:
    def __init__(self, live: Any, label: str) -> None:
        self.live = live
        self.label = label
        if type(live) not in (list, tuple):
            raise NotNative(f"{label} is a {type(live).__name__}, not a list")

    def check(self) -> None:
        check_pairs(self.live)

    def snapshot(self) -> Any:
        self._digest = _core.identity_digest(self.live)
        return list(map(tuple, self.live))

    def equals(self, snapshot: Any) -> bool:
        return self._digest == _core.identity_digest(self.live)


class _Indices:
    def __init__(self, live: Any, label: str) -> None:
        self.live = live
        self.label = label

    def check(self) -> None:
        if type(self.live) is not range:
            as_indices(self.live)

    def snapshot(self) -> Any:
        return self.live if type(self.live) is range else as_indices(self.live)

    def equals(self, snapshot: Any) -> bool:
        return self.live is snapshot or np.array_equal(as_indices(self.live), snapshot)


class Cells:
    """A plan refers to each piece by its position in the list that `live` or `snapshot` returns."""

    def __init__(self) -> None:
        self._cells: list[_Pairs | _Indices] = []

    def add_pairs(self, pairs: object, label: str) -> int:
        self._cells.append(_Pairs(pairs, label))
        return len(self._cells) - 1

    def add_indices(self, indices: object, label: str) -> int:
        if type(indices) not in (list, tuple, range, np.ndarray, torch.Tensor):
            raise NotNative(f"{label} is a {type(indices).__name__}")
        self._cells.append(_Indices(indices, label))
        return len(self._cells) - 1

    def check(self) -> None:
        for cell in self._cells:
            try:
                cell.check()
            except Irregular as error:
                raise NotNative(f"{cell.label} {error}") from None

    def live(self) -> list[Any]:
        return [cell.live for cell in self._cells]

    def snapshot(self) -> list[Any]:
        """Call `check` first."""
        return [cell.snapshot() for cell in self._cells]

    def equal(self, snapshot: list[Any]) -> bool:
        return all(cell.equals(then) for cell, then in zip(self._cells, snapshot, strict=True))
