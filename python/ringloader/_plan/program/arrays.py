"""Tensors and NumPy arrays as sources, and the node that gathers their rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

from ringloader import _core
from ringloader._compat.fallbacks import NotNative
from ringloader._compat.tensors import ELEMENT_TYPES, from_capsule, lend
from ringloader._plan.guards import Guards
from .frozen import Frozen
from .nodes import BatchValues, Node
from .sources import SharedMemory, Source, SourceData
from .values import (
    NUMPY_CARRIERS,
    Indices,
    Layout,
    NotBatchable,
    address_of,
    dense_strides,
    dtype_of,
    flaw_of,
    is_closed,
    strides_of,
)

_PAGE = 4096
_MOST_COMPARED = 1 << 20  # Beyond the CPU's cache, it is faster to hash one array than to read two.
# By element size: stand-ins for dtypes that DLPack lacks.
_CARRIERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


def require_ordinary(guards: Guards, array: Any, label: str) -> None:
    """Also guards its address and its form, though not its values."""
    if flaw := flaw_of(array):
        raise NotNative(f"{label} {flaw}")
    if type(array) is torch.Tensor:
        place, strides = array.data_ptr, array.stride
        guards.result(lambda: (place(), strides(), array.shape, array.dtype, array.requires_grad))
    else:
        guards.result(lambda: (array.strides, array.shape, array.dtype, is_closed(array)))


class ArraySource(Source):
    is_read_by_place = True  # False if a subscript picks rows by a list, an array or a mask.

    def __init__(self, guards: Guards, array: Any, label: str) -> None:
        super().__init__(label)
        require_ordinary(guards, array, label)
        if (dtype := dtype_of(array)) is None:
            raise NotNative(f"{label} has the dtype {array.dtype}")
        if 0 in array.shape:
            raise NotNative(f"{label} is empty")
        self.dtype = dtype
        self.carrier = dtype if dtype in ELEMENT_TYPES else _CARRIERS[dtype.itemsize]
        self.is_tensor = type(array) is torch.Tensor
        self.is_mapped = type(array) is np.memmap
        self.layout = Layout.of(array.shape, strides_of(array))
        self.size = self.layout.extent_size(dtype.itemsize)
        self._array = array
        self._shared: SharedMemory
        try:
            self._live = Memory(self, array.detach() if self.is_tensor else array)
        except NotBatchable:
            raise NotNative(f"{label} has lost its memory") from None

    def live(self) -> "Memory":
        return self._live

    def measure(self, forked: bool) -> int:
        self._shared = SharedMemory(forked)
        return 0 if self._shared.holds(self._array) else self.size

    def snapshot(self, data: SourceData, copy: bool, forked: bool) -> "Memory":
        array, extent = self._array, self._live.extent()
        if not self._shared.holds(array):
            if copy:
                return Memory(self, self.layout.twin(extent.copy(), array.dtype), is_copy=True)
        elif not forked:
            data.stays_in_place = False
            data.share_as_pickled(array)
            return self._live
        elif (twin := self._shared.mapped_again(array)) is not None:
            return Memory(self, twin)
        if not self.is_read_by_place or self.is_used_whole:
            raise NotNative(f"{self.label} cannot be copied, and is not read a row at a time")
        data.frozen[self] = address_of(extent), self.size
        return Memory(self, Frozen.of(array))

    def equals(self, held: "Memory", gatherer: _core.Gatherer) -> bool:
        if not held.is_copy:
            return True
        if self.size <= _MOST_COMPARED:
            return _core.same_bytes(held.lowest, self._live.lowest, self.size)
        held.digest = held.digest or gatherer.digest(held.last_extent)
        return gatherer.digest(self._live.last_extent) == held.digest


class Memory:
    """A source's array, or what stands for it in a snapshot, with the same layout."""

    digest = b""  # Of a copy.

    def __init__(self, source: ArraySource, value: Any, is_copy: bool = False) -> None:
        self.value, self.is_copy, self.is_frozen = value, is_copy, type(value) is Frozen
        self._may_move = type(value) is torch.Tensor
        self._source = source
        self._find()

    def _find(self) -> None:
        source, value = self._source, self.value
        if self._may_move:
            start = value.storage_offset() * source.dtype.itemsize
            if start + source.size > value.untyped_storage().nbytes():
                raise NotBatchable
        self._address = value.address if self.is_frozen else address_of(value)
        self._arrays: dict[ArrayRow, _core.Array] = {}
        self.lowest = lowest = self._address - source.layout.offset
        self.last_extent = lend(lowest, source.size, value)  # Tensor.numpy() would forbid resize_.

    def extent(self) -> NDArray[np.uint8]:
        """All its bytes. `share_memory_` and `resize_` move those of a tensor."""
        if self._may_move and self.value.data_ptr() != self._address:
            self._find()
        return self.last_extent

    def view(self, layout: Layout) -> NDArray[Any]:
        return layout.over(self.extent(), NUMPY_CARRIERS[self._source.dtype.itemsize])

    def rows(self, node: "ArrayRow") -> _core.Array:
        self.extent()
        if node not in self._arrays:
            source = self._source
            element_type = ELEMENT_TYPES[source.carrier]
            wraps = node.window is None
            view = self.view(node.layout)
            traits = wraps, source.is_mapped, self.is_frozen
            self._arrays[node] = _core.Array(view, element_type, *traits)
        return self._arrays[node]


@dataclass(frozen=True)
class Window:
    stop: Node
    length: int


class ArrayRow(Node):
    """One row of a strided view of a source. The rows of a window overlap."""

    def __init__(
        self, call: Node, source: ArraySource, layout: Layout, row: Node, window: Window | None
    ) -> None:
        super().__init__(call.function, call.arguments, call.example)
        self.source, self.layout, self.row, self.window = source, layout, row, window
        self.cost = math.prod(layout.shape[1:]) * source.dtype.itemsize + _PAGE * source.is_mapped

    def viewed(
        self, call: Node, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> "ArrayRow":
        """`call` picks these elements from this node's value."""
        old = self.layout
        layout = Layout(old.offset + offset, (old.shape[0], *shape), (old.strides[0], *strides))
        return ArrayRow(call, self.source, layout, self.row, self.window)

    def array(self, data: SourceData) -> _core.Array:
        return cast(Memory, data.held[self.source]).rows(self)

    def rows(self, batch: BatchValues) -> Indices:
        rows = batch.indices(self.row)
        if self.window and (batch.indices(self.window.stop) - rows != self.window.length).any():
            raise NotBatchable
        return rows

    def _tensor(self, capsule: object) -> torch.Tensor:
        tensor, source = from_capsule(capsule), self.source
        return tensor if source.carrier is source.dtype else tensor.view(source.dtype).detach()

    def listed(self, batch: BatchValues) -> list[Any]:
        source, (_, *shape), (_, *strides) = self.source, self.layout.shape, self.layout.strides
        is_whole_row = self.arguments[0] is source and self.window is None and bool(shape)
        is_dense = tuple(strides) == dense_strides(shape, source.dtype.itemsize)
        if not (is_whole_row and is_dense and source in batch.data.frozen):
            return super().listed(batch)
        rows = self.dense(batch)  # One request serves for all.
        return list(rows if source.is_tensor else rows.numpy())

    def dense(self, batch: BatchValues) -> torch.Tensor:
        return self._tensor(batch.gatherer.take(self.array(batch.data), self.rows(batch)))

    def start(self, batch: BatchValues) -> Callable[[], torch.Tensor]:
        """Threads gather the rows, until the returned function is called."""
        pending = batch.gatherer.start(self.array(batch.data), self.rows(batch))
        return lambda: self._tensor(pending.finish())

    def fix_type(self) -> None:
        self.row.fix_type()
