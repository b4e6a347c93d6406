"""Arrays that are too large to copy, as the snapshot's process holds them.

This process may have changed or freed their memory since, so it never reads it. It works out which
elements are wanted, and asks for those.
"""

import mmap
import operator
from dataclasses import dataclass, replace
from itertools import chain, islice
from types import EllipsisType
from typing import Any

import numpy as np
import torch

from ringloader import _core
from ringloader._compat.tensors import ELEMENT_TYPES, from_capsule, lend
from .values import Array, Layout, address_of, dense_strides, dtype_of, is_integer, strides_of

_SMALLEST_SPARSE = 1 << 20
_form_of = operator.attrgetter("shape", "strides", "dtype")
_keys_of = operator.attrgetter("keys")


def _by_place(part: Any) -> Any:
    """With Python's integers. Raises IndexError unless it gives a view in both libraries."""
    if is_integer(part):
        return int(part)
    if type(part) in (EllipsisType, type(None)):
        return part
    if type(part) is slice:
        numbers = part.start, part.stop, part.step
        are_integers = all(n is None or is_integer(n) for n in numbers)
        if are_integers and (part.step is None or part.step > 0):
            return slice(*(None if n is None else int(n) for n in numbers))
    raise IndexError


def selects_by_place(key: object) -> bool:
    """Or within one row, which is then all that has to be fetched."""
    parts = key if type(key) is tuple else (key,)
    if parts and is_integer(parts[0]):
        return True
    try:
        for part in parts:
            _by_place(part)
    except IndexError:
        return False
    return True


def _rows_picked(key: object, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """For a valid key. None unless it begins with an integer or a flat sequence of them."""
    first = key[0] if type(key) is tuple else key
    if type(first) is list and not all(map(is_integer, first)):
        return None
    rows = np.asarray(first)
    is_mask = rows.dtype == np.uint8 and not isinstance(first, np.generic)  # As torch takes it.
    if rows.dtype.kind not in "iu" or rows.ndim > 1 or is_mask or not rows.size:
        return None
    return tuple({row % shape[0] for row in rows.ravel().tolist()})


@dataclass(slots=True, eq=False)
class Frozen:
    """An array or a tensor. Subscripts give another, and `thawed` gives the real one."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    keys: tuple[Any, ...] = ()  # Subscripts that have to wait for the elements.
    rows: tuple[int, ...] | None = None
    """Along the first axis, all that the first of those can pick."""

    @classmethod
    def of(cls, array: Array) -> "Frozen":
        return cls(address_of(array), tuple(array.shape), strides_of(array), array.dtype)

    def __getitem__(self, key: Any) -> "Frozen":
        if self.keys:
            return replace(self, keys=(*self.keys, key))
        is_tensor = isinstance(self.dtype, torch.dtype)
        try:
            parts = tuple(map(_by_place, key if type(key) is tuple else (key,)))
            view = self._outline()[parts if ... in parts else (*parts, ...)]
        except IndexError:  # A bad key is to raise the library's own error, and before any copy.
            one = (torch if is_tensor else np).zeros((), dtype=self.dtype)
            (one.expand(self.shape) if is_tensor else np.broadcast_to(one, self.shape))[key]
            return replace(self, keys=(key,), rows=_rows_picked(key, self.shape))
        is_number = not (is_tensor or view.ndim or ... in parts)
        return Frozen(address_of(view), view.shape, view.strides, self.dtype, ((),) * is_number)

    def _outline(self) -> Any:
        layout, size = Layout.of(self.shape, self.strides), self.dtype.itemsize
        extent = lend(self.address - layout.offset, layout.extent_size(size), None)
        return layout.over(extent, f"V{size}")

    def _requests(self) -> list[tuple[int, int, tuple[int, ...], tuple[int, ...]]]:
        size, shape, strides = self.dtype.itemsize, self.shape, self.strides
        if self.rows is None:
            return [(self.address, size, shape, strides)]
        return [(self.address + r * strides[0], size, shape[1:], strides[1:]) for r in self.rows]

    def _filled(self, parts: list[bytearray]) -> Any:
        """With its own strides, since some operations depend on them."""
        size, extent = self.dtype.itemsize, parts[0]
        layout = Layout(0, self.shape, dense_strides(self.shape, size))
        if extent and (self.strides != layout.strides or self.rows is not None):
            layout = Layout.of(self.shape, self.strides)
            reach = layout.extent_size(size)
            is_small = reach < _SMALLEST_SPARSE
            extent = bytearray(reach) if is_small else mmap.mmap(-1, reach, mmap.MAP_PRIVATE)  # type: ignore[assignment]
            whole = layout.over(extent, f"V{size}")
            places = [whole] if self.rows is None else [whole[row, ...] for row in self.rows]
            for place, part in zip(places, parts, strict=True):
                place[...] = np.frombuffer(part, place.dtype).reshape(place.shape)
        value = layout.twin(extent, self.dtype)
        for key in self.keys:
            value = value[key]
        return value


def thawed(values: list[Any], gatherer: _core.Gatherer) -> list[Any]:
    """With real arrays in place of frozen ones, also inside tuples, lists and dicts."""
    found: dict[Frozen, Any] = {}
    copy: list[Any] = _core.deep_copy(values, (Frozen,), found.setdefault)
    if not found:
        return copy
    requests = {array: array._requests() for array in found}
    contents = iter(gatherer.read(list(chain.from_iterable(requests.values()))))
    found = {a: a._filled(list(islice(contents, len(own)))) for a, own in requests.items()}
    return _core.deep_copy(values, (Frozen,), found.__getitem__)  # type: ignore[no-any-return]


def stacked(items: list[Any], example: Any, gatherer: _core.Gatherer) -> torch.Tensor | None:
    """None unless all are frozen and contiguous, and have the example's shape and dtype."""
    shape, dtype = tuple(example.shape), dtype_of(example)
    form = shape, dense_strides(shape, example.itemsize), example.dtype
    if set(map(type, items)) != {Frozen} or set(map(_form_of, items)) != {form}:
        return None
    if any(map(_keys_of, items)):
        return None
    addresses = [item.address for item in items]
    return from_capsule(gatherer.stack_at(addresses, shape, ELEMENT_TYPES[dtype]))  # type: ignore[index]
