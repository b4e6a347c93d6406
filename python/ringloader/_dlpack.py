"""Makes tensors and arrays of the core's memory, without the core linking libtorch."""

import numpy as np
import torch
from numpy.typing import NDArray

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

from_capsule = torch._C._from_dlpack

EXCHANGE_API = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)


class _Bytes:
    def __init__(self, address: int, size: int, owner: object) -> None:
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1"}
        self._owner = owner


def lend(address: int, size: int, owner: object) -> NDArray[np.uint8]:
    """The array, and each view of it, keeps `owner` alive."""
    return np.asarray(_Bytes(address, size, owner))


def storage_over(buffer: object) -> torch.UntypedStorage:
    storage: torch.UntypedStorage = torch.frombuffer(buffer, dtype=torch.uint8).untyped_storage()
    return storage
