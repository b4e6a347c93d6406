"""Pickles objects, but leaves the contents of their arrays and tensors out of the pickle."""

import contextlib
import copyreg
import io
import operator
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.multiprocessing import reductions

from .._dlpack import lend, storage_over
from .overlap import Part, has_no_overlap, joined_ranges

LONGEST_MESSAGE = 1 << 17
LONGEST_INLINE = 1 << 15
"""A longer pickle does not travel in the message."""
SMALLEST_OUT_OF_BAND = 1 << 16
"""Smaller arrays get memory of their own, or a list of labels would hold every batch's slot."""

PAGE = 4096


def aligned(size: int, to: int = 64) -> int:
    return -(-size // to) * to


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


_this_thread = threading.local()


@contextlib.contextmanager
def set_aside(storages: list[torch.UntypedStorage]) -> Iterator[None]:
    """For loading a pickle whose storages have been sent apart from it."""
    _this_thread.storages = storages
    try:
        yield
    finally:
        del _this_thread.storages


def _storage_aside(number: int) -> Any:
    return _this_thread.storages[number]


def share_those_in_use(storages: list[torch.UntypedStorage]) -> None:
    """Stock moves all to shared memory. It shows only where this process has a tensor on one."""
    count_users = getattr(torch._C, "_storage_Use_Count", None)  # torch 2.6 has it only with CUDA.
    for storage in storages:
        if count_users is None or count_users(storage._cdata) > 1:
            storage.share_memory_()


class _Call:
    """Arrives as the call's result."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.reduced = function, arguments


class Encoder:
    pickler = pickle.Pickler
    is_local = True
    """Whether the receiver is on this machine, where shared memory can stay shared."""

    def __init__(self) -> None:
        self.free_to_send = range(0)
        """Addresses at which a storage costs nothing to send whole."""
        self._aside: list[torch.UntypedStorage] | None = None
        self._wholes: dict[int, _Call] = {}
        self._parts: dict[int, list[Part]] = {}
        self._joined: dict[int, list[tuple[range, _Call]]] = {}
        self._by_torch: dict[int, tuple[Any, Any]] = {}
        self._reducers: dict[type, Callable[[Any], Any]] = {
            torch.Tensor: self._reduce_tensor,
            torch.UntypedStorage: self._reduce_storage,
            np.ndarray: _reduce_array,
            **dict.fromkeys(_tv_tensor_classes(), _reduce_tv_tensor),
            _Call: lambda call: call.reduced,
        }

    def encode(
        self, value: Any, most_buffers: int, aside: list[torch.UntypedStorage] | None = None
    ) -> tuple[bytes, list["np.ndarray[Any, Any]"]]:
        """The pickle, and the large buffers that `pickle.loads` needs besides.

        With `aside`, storages that would be copied are put there instead. See `set_aside`.
        """
        self._aside = aside
        try:
            result = self._dump(value, most_buffers)
            if self._join_parts():
                result = self._dump(value, most_buffers)
            return result
        finally:
            self._aside, self._wholes, self._parts, self._joined = None, {}, {}, {}
            self._by_torch = {}

    def _once(self, reduce: Callable[[Any], Any], value: Any) -> Any:
        """torch's reducers open descriptors for the receiver, so a second pass must not."""
        if id(value) not in self._by_torch:
            self._by_torch[id(value)] = value, reduce(value)
        return self._by_torch[id(value)][1]

    def _dump(self, value: Any, most_buffers: int) -> tuple[bytes, list[Any]]:
        file, buffers = io.BytesIO(), list[Any]()

        def keeps_in_band(buffer: pickle.PickleBuffer) -> bool:
            if (raw := buffer.raw()).nbytes < SMALLEST_OUT_OF_BAND or len(buffers) >= most_buffers:
                return True
            buffers.append(np.frombuffer(raw, np.uint8))
            return False

        pickler = self.pickler(file, 5, buffer_callback=keeps_in_band)
        inherited = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
        pickler.dispatch_table = {**copyreg.dispatch_table, **inherited, **self._reducers}
        pickler.dump(value)
        return file.getvalue(), buffers

    def _join_parts(self) -> bool:
        """Whether some views were sent apart though they have elements in common."""
        for key, parts in self._parts.items():
            if len(parts) > 1 and key not in self._wholes and (ranges := joined_ranges(parts)):
                owner = parts[0].tensor.untyped_storage()
                self._joined[key] = [(r, _memory(r.start, len(r), owner)) for r in ranges]
        return bool(self._joined) or not self._parts.keys().isdisjoint(self._wholes)

    def _is_shared(self, storage: torch.UntypedStorage) -> bool:
        return self.is_local and storage.is_shared()

    def _reduce_storage(self, storage: torch.UntypedStorage) -> Any:
        if storage.device.type != "cpu" or storage.nbytes() == 0 or self._is_shared(storage):
            return self._once(reductions.reduce_storage, storage)
        return itself, (self._whole(storage),)

    def _whole(self, storage: torch.UntypedStorage) -> _Call:
        """Views of one storage share one of these, and so arrive as views."""
        if (call := self._wholes.get(storage._cdata)) is None:
            if self._aside is None or storage.data_ptr() in self.free_to_send:
                call = _memory(storage.data_ptr(), storage.nbytes(), storage)
            else:
                call = _Call(_storage_aside, len(self._aside))
                self._aside.append(storage)
            self._wholes[storage._cdata] = call
        return call

    def _reduce_tensor(self, tensor: torch.Tensor) -> Any:
        is_plain = tensor.is_cpu and tensor.layout is torch.strided and not tensor.requires_grad
        if not is_plain or tensor.is_nested or tensor.is_quantized:
            return self._once(reductions.reduce_tensor, tensor)
        if tensor.is_conj() or tensor.is_neg():
            tensor = tensor.resolve_conj().resolve_neg()
        storage, size = tensor.untyped_storage(), tensor.nbytes
        dtype = str(tensor.dtype).removeprefix("torch.")
        shape, strides = tuple(tensor.shape), tensor.stride()
        if size == 0:
            return _empty, (dtype, shape, strides)
        if self._is_shared(storage):
            return _tensor, (storage, dtype, tensor.storage_offset(), shape, strides)
        key = storage._cdata
        is_cheap = storage.nbytes() <= 2 * size + 256 or storage.data_ptr() in self.free_to_send
        if is_cheap or key in self._wholes or self._aside is not None:
            return _tensor, (self._whole(storage), dtype, tensor.storage_offset(), shape, strides)

        # A small part of something large, such as a row of the dataset.
        self._parts.setdefault(key, []).append(part := Part.of(tensor))
        for addresses, memory in self._joined.get(key, ()):
            if part.begin in addresses:
                own = slice(part.begin - addresses.start, part.end - addresses.start)
                return _tensor, (_Call(operator.getitem, memory, own), dtype, 0, shape, strides)
        reach = part.end - part.begin
        if reach > 2 * size + PAGE and has_no_overlap(tensor):
            return _spread, (tensor.clone(memory_format=torch.contiguous_format), strides)
        return _tensor, (_memory(part.begin, reach, storage), dtype, 0, shape, strides)


def _memory(address: int, size: int, owner: object) -> _Call:
    """Arrives as a storage."""
    return _Call(storage_over, pickle.PickleBuffer(lend(address, size, owner).data))


def itself(value: Any) -> Any:
    return value
