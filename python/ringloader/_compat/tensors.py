"""Tensors and their storages. The core's memory becomes one without the core linking libtorch."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from .fallbacks import tolerating
from .features import Feature, expect, private

_INT, _UINT, _FLOAT, _BFLOAT, _COMPLEX, _BOOL = 0, 1, 2, 4, 5, 6
ELEMENT_TYPES = {
    dtype: (code, 8 * dtype.itemsize)
    for code, dtypes in {
        _INT: (torch.int8, torch.int16, torch.int32, torch.int64),
        _UINT: (torch.uint8, torch.uint16, torch.uint32, torch.uint64),
        _FLOAT: (torch.float16, torch.float32, torch.float64),
        _BFLOAT: (torch.bfloat16,),
        _COMPLEX: (torch.complex64, torch.complex128),
        _BOOL: (torch.bool,),
    }.items()
    for dtype in dtypes
}
_from_dlpack = private("torch._C:_from_dlpack")
_count_users = private("torch._C:_storage_Use_Count")  # torch 2.6 has it only with CUDA.


@Feature
def torch_dlpack_import() -> None:
    expect(_from_dlpack(np.arange(2).__dlpack__()).tolist() == [0, 1], "tensor")


# The public function is slower.
from_capsule: Callable[[object], torch.Tensor]
from_capsule = torch.from_dlpack if torch_dlpack_import.flaw else _from_dlpack
EXCHANGE_API = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)


class _Bytes:
    def __init__(self, address: int, size: int, owner: object) -> None:
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1"}
        self._owner = owner


def lend(address: int, size: int, owner: object) -> NDArray[np.uint8]:
    """The array, and each view of it, keeps `owner` alive."""
    return np.asarray(_Bytes(address, size, owner))


def storage_over(buffer: object) -> torch.UntypedStorage:
    return torch.frombuffer(buffer, dtype=torch.uint8).untyped_storage()


def tensor_on(
    storage: torch.UntypedStorage, shape: Sequence[int], dtype: torch.dtype
) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape, ())


def interleaved_strides(width: int) -> tuple[int, int, int]:
    """Of an image by channel, row and column, whose three channels lie side by side."""
    return 1, 3 * width, 3


def storage_key(storage: torch.UntypedStorage) -> int:
    return int(storage._cdata)


def has_a_tensor(storage: torch.UntypedStorage) -> bool:
    """Whether a tensor of this process lies on the storage. True where that is unknown."""
    return not _can_count_users() or bool(_count_users(storage._cdata) > 1)


@functools.cache
def _can_count_users() -> bool:
    with tolerating(Exception):
        storage = (tensor := torch.empty(1, device="cpu")).untyped_storage()
        with_tensor = _count_users(storage._cdata)
        del tensor
        return (with_tensor, _count_users(storage._cdata)) == (2, 1)
    return False


def has_plain_storage(tensor: torch.Tensor) -> bool:
    with tolerating(RuntimeError):  # It wraps another, as under `vmap`.
        is_dense = tensor.is_cpu and tensor.layout is torch.strided
        return is_dense and tensor.untyped_storage() is not None
    return False


def is_view(tensor: torch.Tensor) -> bool:
    """True where that is unknown."""
    return getattr(tensor, "_base", tensor) is not None
