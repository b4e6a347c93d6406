"""Pickles objects, but leaves the contents of their arrays and tensors out of the pickle."""

import copyreg
import io
import pickle
import sys
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.multiprocessing import reductions

from .._dlpack import lend, storage_over

LONGEST_MESSAGE = 1 << 16
LONGEST_INLINE = 1 << 15
"""A longer pickle does not travel in the message."""
SMALLEST_OUT_OF_BAND = 1 << 16
"""Smaller arrays get memory of their own, or a list of labels would hold every batch's slot."""

PAGE = 4096


def aligned(size: int, to: int = 64) -> int:
    return -(-size // to) * to


class _Memory:
    """Arrives as a storage. Views of one storage share one of these, and so arrive as views."""

    __slots__ = ("buffer",)

    def __init__(self, address: int, size: int, owner: object) -> None:
        self.buffer = pickle.PickleBuffer(lend(address, size, owner).data)


def _tensor(storage: Any, dtype: str, offset: int, shape: Any, strides: Any) -> torch.Tensor:
    empty = torch.empty(0, dtype=getattr(torch, dtype), device="cpu")
    return empty.set_(storage, offset, shape, strides)


def _spread(compact: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    spread = torch.empty_strided(compact.shape, strides, dtype=compact.dtype, device="cpu")
    return spread.copy_(compact)


def _empty(dtype: str, shape: Any, strides: Any) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device="cpu")


def _reduce_array(array: "np.ndarray[Any, Any]") -> Any:
    """It arrives as under stock. Before protocol 5 that is writable, and in C or Fortran order."""
    if pickle.DEFAULT_PROTOCOL >= 5:
        return array.__reduce_ex__(5)
    if array.nbytes < SMALLEST_OUT_OF_BAND or not array.dtype.isnative or array.dtype.names:
        return array.__reduce_ex__(4)
    is_ready = array.flags.writeable and (array.flags.c_contiguous or array.flags.f_contiguous)
    return (array if is_ready else array.copy("A")).__reduce_ex__(5)


def _reduce_tv_tensor(tensor: torch.Tensor) -> Any:
    """As torch does, but by way of a plain tensor."""
    with torch._C.DisableTorchFunctionSubclass():
        if tensor.requires_grad:
            return tensor.__reduce_ex__(5)
        plain = tensor.as_subclass(torch.Tensor)
    state = torch._utils._get_obj_state(tensor)
    return torch._tensor._rebuild_from_type_v2, (torch.as_tensor, type(tensor), (plain,), state)


def _tv_tensor_classes() -> list[type]:
    module = sys.modules.get("torchvision.tv_tensors")
    classes = [] if module is None else module.TVTensor.__subclasses__()
    return [cls for cls in classes if cls.__module__.startswith("torchvision.")]


def _has_no_overlap(tensor: torch.Tensor) -> bool:
    reach = 1
    for stride, length in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if length > 1 and stride < reach:
            return False
        reach += (length - 1) * stride
    return True


class Encoder:
    pickler = pickle.Pickler

    def __init__(self) -> None:
        self.free_to_send = range(0)
        """Addresses at which a storage costs nothing to send whole."""
        self._memories: dict[int, _Memory] = {}
        self._reducers: dict[type, Callable[[Any], Any]] = {
            torch.Tensor: self._reduce_tensor,
            torch.UntypedStorage: self._reduce_storage,
            np.ndarray: _reduce_array,
            **dict.fromkeys(_tv_tensor_classes(), _reduce_tv_tensor),
            _Memory: lambda memory: (storage_over, (memory.buffer,)),
        }

    def encode(self, value: Any, keeps_in_band: Callable[[Any], bool] | None = None) -> bytes:
        """Buffers for which `keeps_in_band` is false have to be passed to `pickle.loads`."""
        file = io.BytesIO()
        pickler = self.pickler(file, 5, buffer_callback=keeps_in_band)
        inherited = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
        pickler.dispatch_table = {**copyreg.dispatch_table, **inherited, **self._reducers}
        try:
            pickler.dump(value)
        finally:
            self._memories.clear()
        return file.getvalue()

    def _reduce_storage(self, storage: torch.UntypedStorage) -> Any:
        if storage.device.type != "cpu" or storage.nbytes() == 0:
            return reductions.reduce_storage(storage)
        return storage_over, (_Memory(storage.data_ptr(), storage.nbytes(), storage).buffer,)

    def _reduce_tensor(self, tensor: torch.Tensor) -> Any:
        is_plain = tensor.is_cpu and tensor.layout is torch.strided and not tensor.requires_grad
        if not is_plain or tensor.is_nested or tensor.is_quantized:
            return reductions.reduce_tensor(tensor)
        if tensor.is_conj() or tensor.is_neg():
            tensor = tensor.resolve_conj().resolve_neg()
        storage, size = tensor.untyped_storage(), tensor.nbytes
        dtype = str(tensor.dtype).removeprefix("torch.")
        shape, strides = tuple(tensor.shape), tensor.stride()
        if size == 0:
            return _empty, (dtype, shape, strides)
        key, address, whole = storage._cdata, storage.data_ptr(), storage.nbytes()
        if key not in self._memories and (whole <= 2 * size + 256 or address in self.free_to_send):
            self._memories[key] = _Memory(address, whole, storage)
        if key in self._memories:
            return _tensor, (self._memories[key], dtype, tensor.storage_offset(), shape, strides)

        # A small part of something large, such as a row of the dataset.
        last = sum((length - 1) * step for length, step in zip(shape, strides, strict=True))
        reach = (last + 1) * tensor.element_size()
        if reach > 2 * size + PAGE and _has_no_overlap(tensor):
            return _spread, (tensor.clone(memory_format=torch.contiguous_format), strides)
        return _tensor, (_Memory(tensor.data_ptr(), reach, storage), dtype, 0, shape, strides)
