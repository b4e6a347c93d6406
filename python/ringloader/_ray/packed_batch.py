"""A batch on its way from an actor: a pickle, and beside it the large buffers, packed if exact."""

import functools
import importlib
import pickle
import sys
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ringloader import _core
from ringloader._compat.fallbacks import tolerating
from ringloader._compat.tensors import lend
from ringloader._python.workers.wire import Encoder

ImageLayout = tuple[int, int, int]
"""Images, channels, and the elements of one channel of one image."""


class PackedBuffer(NamedTuple):
    data: NDArray[np.uint8]
    layout: ImageLayout | None = None
    palettes: bytes = b""  # With a layout, `data` has one byte for each float.


PackedBatch = tuple[bytes, list[PackedBuffer]]


def _look_up(module: str, name: str) -> object:
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """The classes of the trainer's script reach an actor as copies, which have no module."""
        is_named = isinstance(value, type | FunctionType) and "<" not in value.__qualname__
        if is_named and value is not _look_up and not _is_importable(value):
            return _look_up, (value.__module__, value.__qualname__)
        return NotImplemented


def _is_importable(value: Any) -> bool:
    with tolerating(Exception):
        module = value.__module__
        return bool(module == "builtins" or _look_up(module, value.__qualname__) is value)
    return False


class Packer(Encoder):
    pickler = _Pickler
    is_local = False

    def __init__(self) -> None:
        super().__init__()
        self._layouts: dict[tuple[int, int], ImageLayout] = {}

    def _reduce_tensor(self, tensor: torch.Tensor) -> object:
        is_plain = tensor.layout is torch.strided and tensor.is_cpu and not tensor.is_nested
        if is_plain and tensor.dtype is torch.float32 and tensor.ndim > 2 and tensor.numel():
            channels, plane = tensor.shape[-3], tensor.shape[-2] * tensor.shape[-1]
            layout = tensor.numel() // (channels * plane), channels, plane
            self._layouts[tensor.data_ptr(), tensor.nbytes] = layout
        return super()._reduce_tensor(tensor)

    def pack(self, value: object) -> PackedBatch:
        try:
            pickled, buffers = self.encode(value, sys.maxsize)
            layouts = (self._layouts.get((raw.ctypes.data, len(raw))) for raw in buffers)
            return pickled, list(map(_packed, buffers, layouts))
        finally:
            self._layouts.clear()


def _packed(raw: NDArray[np.uint8], layout: ImageLayout | None) -> PackedBuffer:
    if layout is None:
        return PackedBuffer(raw)
    codes = np.empty(len(raw) // 4, np.uint8)
    palettes = _core.pack_words(raw, layout, codes) if raw.ctypes.data % 4 == 0 else None
    return PackedBuffer(raw) if palettes is None else PackedBuffer(codes, layout, palettes)


def _unpacked(part: PackedBuffer, ring: _core.Ring) -> NDArray[np.uint8]:
    size = len(part.data) * (1 if part.layout is None else 4)
    slot = _core.Slot(ring, size)
    slot.take_over(size)
    memory = lend(slot.address, size, slot)
    if part.layout is None:
        memory[:] = part.data
    else:
        _core.unpack_words(part.data, part.palettes, part.layout, memory)
    return memory


def unpack(packed: PackedBatch, ring: _core.Ring) -> Any:
    pickled, parts = packed
    return pickle.loads(pickled, buffers=[_unpacked(part, ring) for part in parts])
