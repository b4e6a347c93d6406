"""The kinds of value that a program handles, and where the elements of its arrays lie.

No operation on them runs the user's code.
"""

import functools
import mmap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PosixPath
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from ringloader._compat.fallbacks import LIBRARY_ERRORS, tolerating

Array: TypeAlias = torch.Tensor | NDArray[Any]
Indices: TypeAlias = NDArray[np.int64]
Dense: TypeAlias = Array  # A value for each sample of a batch, along the first dimension.
NUMPY_ARRAYS = (np.ndarray, np.memmap)
ARRAYS = (torch.Tensor, *NUMPY_ARRAYS)
NUMPY_NUMBERS: tuple[type, ...] = tuple(
    dict.fromkeys(np.dtype(code).type for code in "lfd?bhiqBHILQeFD")
)
PATHS = (str, bytes, PosixPath, np.str_)
SCALARS = (int, float, bool, *PATHS, *NUMPY_NUMBERS, type(None))
NUMBER_DTYPES: dict[type, np.dtype[Any]] = {
    kind: np.dtype(kind) for kind in (int, float, bool, *NUMPY_NUMBERS)
}
_INTEGERS = {int, *(np.dtype(code).type for code in "bhilqBHI")}
_INTEGER_TENSORS = (torch.int64, torch.int32)


class NotBatchable(Exception):
    """This batch has no native form, as with an index out of range. It is made sample by sample."""


FAILURES: tuple[type[Exception], ...] = (NotBatchable, *LIBRARY_ERRORS)
"""What a program raises for a batch that has to be made sample by sample."""


@functools.cache
def _torch_dtype(dtype: np.dtype[Any]) -> torch.dtype | None:
    with tolerating(TypeError, ValueError):
        return torch.from_numpy(np.empty(0, dtype)).dtype
    return None


def dtype_of(value: Any) -> torch.dtype | None:
    """Of the tensor that holds such values for a batch. None if no tensor can."""
    kind = type(value)
    if kind is torch.Tensor:
        return value.dtype  # type: ignore[no-any-return]
    if kind in NUMPY_ARRAYS:
        return _torch_dtype(value.dtype)
    return _torch_dtype(NUMBER_DTYPES[kind]) if kind in NUMBER_DTYPES else None


def kind_of(value: object) -> type:
    """Its type, but with one for all of NumPy's arrays."""
    return np.ndarray if type(value) is np.memmap else type(value)


def shape_of(value: Any) -> tuple[int, ...]:
    return tuple(value.shape) if type(value) in ARRAYS else ()


def address_of(array: Any) -> int:
    return int(array.data_ptr() if type(array) is torch.Tensor else array.ctypes.data)


def is_integer(value: Any) -> bool:
    """Whether it picks one row of any list, array or tensor."""
    if type(value) is torch.Tensor:
        return value.ndim == 0 and value.dtype in _INTEGER_TENSORS
    return type(value) in _INTEGERS


def memory_map_of(array: object) -> mmap.mmap | None:
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, mmap.mmap) else None


def is_closed(array: Array) -> bool:
    return (mapping := memory_map_of(array)) is not None and mapping.closed


def flaw_of(array: Any) -> str | None:
    """What keeps an array or tensor from being only numbers or text in this process's memory."""
    if type(array) is not torch.Tensor:
        if is_closed(array):
            return "lies in a memory map that has been closed"
        return "holds Python objects" if array.dtype.hasobject else None
    if not array.is_cpu:
        return f"is on the {array.device.type} device"
    if array.requires_grad:
        return "needs gradients"
    special = array.is_nested or array.is_quantized or array.is_conj() or array.is_neg()
    return "is not an ordinary dense tensor" if special or array.layout != torch.strided else None


def as_tensor(batch: Dense) -> torch.Tensor:
    return torch.from_numpy(batch) if isinstance(batch, np.ndarray) else batch


def as_numpy(batch: Dense) -> NDArray[Any]:
    return batch if isinstance(batch, np.ndarray) else batch.numpy()


# By element size: stand-ins for dtypes that NumPy lacks.
NUMPY_CARRIERS = {1: "u1", 2: "i2", 4: "i4", 8: "i8", 16: "c16"}


def strides_of(array: Any) -> tuple[int, ...]:
    """In bytes."""
    if type(array) is not torch.Tensor:
        return array.strides  # type: ignore[no-any-return]
    return tuple(map(array.itemsize.__mul__, array.stride()))


def dense_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    strides = [itemsize]
    for length in reversed(shape):
        strides.append(strides[-1] * length)
    return tuple(strides[-2::-1])


@dataclass(frozen=True)
class Layout:
    """In bytes from the lowest address of the array's memory, which is called its extent."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, shape: Sequence[int], strides: tuple[int, ...]) -> "Layout":
        pairs = zip(shape, strides, strict=True)
        return cls(sum((1 - n) * step for n, step in pairs if step < 0), tuple(shape), strides)

    def extent_size(self, itemsize: int) -> int:
        pairs = zip(self.shape, self.strides, strict=True)
        return sum((length - 1) * abs(stride) for length, stride in pairs) + itemsize

    def over(self, extent: Any, dtype: Any) -> NDArray[Any]:
        return np.ndarray(self.shape, dtype, extent, self.offset, self.strides)

    def twin(self, extent: object, dtype: object) -> Any:
        """A tensor if the dtype is one of torch's."""
        if not isinstance(dtype, torch.dtype):
            return self.over(extent, dtype)
        return torch.from_numpy(self.over(extent, NUMPY_CARRIERS[dtype.itemsize])).view(dtype)
