"""The kinds of value that a program handles. No operation on them runs the user's code."""

import functools
import mmap
from pathlib import PosixPath
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from .._interruptions import LIBRARY_ERRORS, pass_on_interruption

Indices: TypeAlias = NDArray[np.int64]
Dense: TypeAlias = torch.Tensor | NDArray[Any]
"""A value for each sample of a batch, along the first dimension."""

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


class Irregular(Exception):
    """This batch has no native form, as with an index out of range. It is made sample by sample."""


FAILURES: tuple[type[Exception], ...] = (Irregular, *LIBRARY_ERRORS)
"""What a program raises for a batch that has to be made sample by sample."""


@functools.cache
def _torch_dtype(dtype: np.dtype[Any]) -> torch.dtype | None:
    try:
        return torch.from_numpy(np.empty(0, dtype)).dtype
    except (TypeError, ValueError) as error:
        pass_on_interruption(error)
        return None


def dtype_of(value: Any) -> torch.dtype | None:
    """Of the tensor that holds such values for a batch. None if no tensor can."""
    kind = type(value)
    if kind is torch.Tensor:
        return value.dtype  # type: ignore[no-any-return]
    if kind in NUMPY_ARRAYS:
        return _torch_dtype(value.dtype)
    return _torch_dtype(NUMBER_DTYPES[kind]) if kind in NUMBER_DTYPES else None


def kind_of(value: Any) -> type:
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


def memory_map_of(array: Any) -> mmap.mmap | None:
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, mmap.mmap) else None


def is_closed(array: Any) -> bool:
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
