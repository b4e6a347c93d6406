"""Tensors and NumPy arrays as sources, and the node that gathers their rows."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .. import _core
from .._dlpack import ELEMENT_TYPES, from_capsule, lend
from .._facts import Facts, NotNative
from .nodes import Node, Run
from .sharing import SharedMemory
from .sources import Data, Source
from .values import Indices, Irregular, address_of, dtype_of, flaw_of

_PAGE = 4096
# By element size: stand-ins for dtypes that NumPy or DLPack lack.
_CARRIERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
_NUMPY_CARRIERS = {1: "u1", 2: "i2", 4: "i4", 8: "i8", 16: "c16"}


@dataclass(frozen=True)
class Layout:
    """Where elements lie, in bytes from the lowest address of their source."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def over(self, extent: NDArray[np.uint8], dtype: Any) -> NDArray[Any]:
        return np.ndarray(self.shape, dtype, extent, self.offset, self.strides)


def require_ordinary(facts: Facts, array: Any, label: str) -> None:
    """Also makes its place and its form facts, though not its values."""
    if flaw := flaw_of(array):
        raise NotNative(f"{label} {flaw}")
    if type(array) is torch.Tensor:
        place, strides = array.data_ptr, array.stride
        facts.result(lambda: (place(), strides(), array.shape, array.dtype, array.requires_grad))
    else:
        facts.result(lambda: (array.strides, array.shape, array.dtype))


class ArraySource(Source):
    def __init__(self, facts: Facts, array: Any, label: str) -> None:
        super().__init__(label)
        require_ordinary(facts, array, label)
        if (dtype := dtype_of(array)) is None:
            raise NotNative(f"{label} has the dtype {array.dtype}")
        if 0 in array.shape:
            raise NotNative(f"{label} is empty")
        self.dtype = dtype
        self.carrier = dtype if dtype in ELEMENT_TYPES else _CARRIERS[dtype.itemsize]
        self.is_tensor = type(array) is torch.Tensor
        self.is_mapped = type(array) is np.memmap
        strides = [s * dtype.itemsize for s in array.stride()] if self.is_tensor else array.strides
        reaches = [(n - 1) * stride for n, stride in zip(array.shape, strides, strict=True)]
        offset = -sum(reach for reach in reaches if reach < 0)
        self.layout = Layout(offset, tuple(array.shape), tuple(strides))
        self.size = sum(map(abs, reaches)) + dtype.itemsize
        self._array = array
        self._sharing: dict[bool, bool] = {}
        try:
            self._live = Memory(self, array.detach() if self.is_tensor else array)
        except Irregular:
            raise NotNative(f"{label} has lost its memory") from None

    def live(self) -> "Memory":
        return self._live

    def measure(self, forked: bool) -> int:
        if forked not in self._sharing:
            self._sharing[forked] = SharedMemory(forked).holds(self._array)
        return 0 if self._sharing[forked] else self.size

    def snapshot(self, data: Data, copy: bool, forked: bool) -> "Memory":
        if copy and not self._sharing[forked]:
            dtype = _NUMPY_CARRIERS[self.dtype.itemsize] if self.is_tensor else self._array.dtype
            twin = self.layout.over(self._live.extent().copy(), dtype)
            return Memory(self, torch.from_numpy(twin).view(self.dtype) if self.is_tensor else twin)
        data.stays_in_place &= not self.is_tensor
        if not self._sharing[forked]:
            data.uncopied.append(self.label)
            if self.is_tensor:
                data.watch(self._array)
        return self._live

    def equals(self, held: "Memory", gatherer: _core.Gatherer) -> bool:
        return held is self._live or gatherer.same_bytes(self._live.last_extent, held.last_extent)


class Memory:
    """A source's array, or a copy of it with the same layout."""

    def __init__(self, source: ArraySource, value: Any) -> None:
        self.value = value
        self._source = source
        self._find()

    def _find(self) -> None:
        source, value = self._source, self.value
        if source.is_tensor:
            start = value.storage_offset() * source.dtype.itemsize
            if start + source.size > value.untyped_storage().nbytes():
                raise Irregular
        self._address = address_of(value)
        self._arrays: dict[Taken, _core.Array] = {}
        lowest = self._address - source.layout.offset
        self.last_extent = lend(lowest, source.size, value)  # Tensor.numpy() would forbid resize_.

    def extent(self) -> NDArray[np.uint8]:
        """All its bytes. `share_memory_` and `resize_` move those of a tensor."""
        if self._source.is_tensor and self.value.data_ptr() != self._address:
            self._find()
        return self.last_extent

    def view(self, layout: Layout) -> NDArray[Any]:
        return layout.over(self.extent(), _NUMPY_CARRIERS[self._source.dtype.itemsize])

    def rows(self, node: "Taken") -> _core.Array:
        self.extent()
        if node not in self._arrays:
            source = self._source
            element_type = ELEMENT_TYPES[source.carrier]
            wraps = node.window is None
            view = self.view(node.layout)
            self._arrays[node] = _core.Array(view, element_type, wraps, source.is_mapped)
        return self._arrays[node]


@dataclass(frozen=True)
class Window:
    stop: Node
    length: int


class Taken(Node):
    """One row of a strided view of a source. The rows of a window overlap."""

    def __init__(
        self,
        call: Node,
        source: ArraySource,
        layout: Layout,
        row: Node,
        window: Window | None = None,
    ) -> None:
        super().__init__(call.function, call.arguments, call.example)
        self.source = source
        self.layout = layout
        self.row = row
        self.window = window
        self.cost = math.prod(layout.shape[1:]) * source.dtype.itemsize + _PAGE * source.is_mapped

    def viewed(
        self, call: Node, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> "Taken":
        """`call` picks these elements from this node's value."""
        layout = dataclasses.replace(
            self.layout,
            offset=self.layout.offset + offset,
            shape=(self.layout.shape[0], *shape),
            strides=(self.layout.strides[0], *strides),
        )
        return Taken(call, self.source, layout, self.row, self.window)

    def array(self, data: Data) -> _core.Array:
        memory: Memory = data.held[self.source]
        return memory.rows(self)

    def rows(self, run: Run) -> Indices:
        rows = run.indices(self.row)
        if self.window and (run.indices(self.window.stop) - rows != self.window.length).any():
            raise Irregular
        return rows

    def _tensor(self, capsule: Any) -> torch.Tensor:
        tensor: torch.Tensor = from_capsule(capsule)
        source = self.source
        return tensor if source.carrier is source.dtype else tensor.view(source.dtype).detach()

    def dense(self, run: Run) -> torch.Tensor:
        return self._tensor(run.gatherer.take(self.array(run.data), self.rows(run)))

    def start(self, run: Run) -> Callable[[], torch.Tensor]:
        """Threads gather the rows, until the returned function is called."""
        pending = run.gatherer.start(self.array(run.data), self.rows(run))
        return lambda: self._tensor(pending.finish())

    def fix_type(self) -> None:
        self.row.fix_type()
