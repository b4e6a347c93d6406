"""What travels between the trainer and a worker: messages, and pickles without their arrays."""

import io
import operator
import pickle
import sys
import threading
from collections.abc import Callable, Container, Mapping, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.multiprocessing import reductions

from ringloader import _core
from ringloader._compat.tensors import has_a_tensor, lend, storage_key, storage_over
from ringloader._compat.worker_loop import reduce_tensor_subclass
from ringloader._plan.program.nodes import itself
from .overlap import ViewRange, has_no_overlap, joined_ranges

Span = tuple[bool, int, int]
"""Whether the bytes are in the worker's spill file and not in the slot; their offset and size."""


class Task(NamedTuple):
    number: int
    slot_offset: int
    slot_capacity: int  # 0 if there is no slot.
    pickled: bytes | int
    """What stock put in the index queue. If it is long, its size at the start of the slot."""


class Reply(NamedTuple):
    number: int  # Of the task. A worker may leave earlier ones unanswered.
    used: int  # Bytes of the slot.
    pickled: bytes | Span
    """What stock put in the result queue, and the change to the worker's record."""
    buffers: list[Span]
    storages: list[bytes] | tuple[bytes | Span, int]
    """Those that were set aside: their contents, or their pickle and how many of the last buffers
    belong to that."""
    work: tuple[float, ...]
    tally: dict[str, int]
    native: tuple[int, int]  # How many batches a script has made, and how many samples.


LONGEST_MESSAGE = 1 << 17
LONGEST_INLINE = 1 << 15  # A longer pickle does not travel in the message.
SMALLEST_OUT_OF_BAND = 1 << 16
"""Smaller arrays get memory of their own, or a list of labels would hold every batch's slot."""

PAGE = 4096
_PLAIN_INDICES = frozenset({int, type(None)})
Sizes = Sequence[int]


def aligned(size: int, to: int = 64) -> int:
    return -(-size // to) * to


def _tensor(storage: Any, dtype: str, offset: int, shape: Sizes, strides: Sizes) -> torch.Tensor:
    empty = torch.empty(0, dtype=getattr(torch, dtype), device="cpu")
    return empty.set_(storage, offset, shape, strides)


def _spread(compact: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    spread = torch.empty_strided(compact.shape, strides, dtype=compact.dtype, device="cpu")
    return spread.copy_(compact)


def _empty(dtype: str, shape: Sequence[int], strides: Sequence[int]) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device="cpu")


def _reduce_array(array: "np.ndarray[Any, Any]") -> object:
    """It arrives as under stock. Before protocol 5 that is writable, and in C or Fortran order."""
    if pickle.DEFAULT_PROTOCOL >= 5:
        return array.__reduce_ex__(5)
    if array.nbytes < SMALLEST_OUT_OF_BAND or not array.dtype.isnative or array.dtype.names:
        return array.__reduce_ex__(4)
    is_ready = array.flags.writeable and (array.flags.c_contiguous or array.flags.f_contiguous)
    return (array if is_ready else array.copy("A")).__reduce_ex__(5)


def _tv_tensor_classes() -> list[type]:
    module = sys.modules.get("torchvision.tv_tensors")
    classes = [] if module is None else module.TVTensor.__subclasses__()
    return [cls for cls in classes if cls.__module__.startswith("torchvision.")]


_this_thread = threading.local()


def set_aside(storages: Sequence[torch.UntypedStorage]) -> None:
    """For loading a pickle whose storages have been sent apart from it."""
    _this_thread.storages = storages


def _storage_aside(number: int) -> object:
    return _this_thread.storages[number]


def share_those_in_use(storages: list[torch.UntypedStorage]) -> None:
    """Stock moves all to shared memory. It shows only where this process has a tensor on one."""
    for storage in storages:
        if has_a_tensor(storage):
            storage.share_memory_()


def contents_if_small(storages: list[torch.UntypedStorage]) -> list[bytes] | None:
    """That saves a second pickle. None if one is shared."""
    contents, room = [], LONGEST_INLINE
    for storage in storages:
        room -= (size := storage.nbytes()) + 8
        if room < 0 or storage.is_shared():
            return None
        contents.append(_core.bytes_at(storage.data_ptr(), size))
    return contents


class _Call:
    """Arrives as the call's result."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self.reduced = function, arguments


class _Reducers(dict[type, Callable[[Any], Any]]):
    """Ours, and then those of stock's queues, to collect which costs more than a small batch."""

    stocks: Mapping[type, Any] | None = None

    def __missing__(self, kind: type) -> Any:
        self.stocks = self.stocks or ForkingPickler(io.BytesIO()).dispatch_table
        return self.stocks[kind]


class Encoder:
    pickler = pickle.Pickler
    is_local = True  # Whether the receiver is on this machine, where shared memory can stay shared.

    def __init__(self) -> None:
        self.free_to_send = range(0)  # Addresses at which a storage costs nothing to send whole.
        self.may_be_kept: Container[int] = ()  # Those among them that are set aside all the same.
        self._aside: list[torch.UntypedStorage] | None = None
        self._wholes: dict[int, _Call] = {}
        self._parts: dict[int, list[ViewRange]] = {}
        self._joined: dict[int, list[tuple[range, _Call]]] = {}
        self._by_torch: dict[int, tuple[Any, Any]] = {}
        self._reducers: dict[type, Callable[[Any], Any]] = {
            torch.Tensor: self._reduce_tensor,
            torch.UntypedStorage: self._reduce_storage,
            np.ndarray: _reduce_array,
            **dict.fromkeys(_tv_tensor_classes(), reduce_tensor_subclass),
            _Call: lambda call: call.reduced,
        }

    def encode(
        self, value: object, most_buffers: int, aside: list[torch.UntypedStorage] | None = None
    ) -> tuple[bytes, list["np.ndarray[Any, Any]"]]:
        """The pickle, and the large buffers that `pickle.loads` needs besides.

        With `aside`, storages that would be copied are put there instead. See `set_aside`.
        """
        self._aside = aside
        try:
            result = self._dump(value, most_buffers)
            if self._parts and self._join_parts():
                result = self._dump(value, most_buffers)
            return result
        finally:
            self._aside, self._wholes, self._parts, self._joined = None, {}, {}, {}
            self._by_torch = {}

    def encode_task(self, task: Any) -> bytes:
        is_batch = type(task) is tuple and type(task[1]) is list
        if is_batch and _PLAIN_INDICES.issuperset(map(type, task[1])):
            return pickle.dumps(task, 5)
        return self.encode(task, most_buffers=0)[0]

    def _once(self, reduce: Callable[[Any], Any], value: object) -> object:
        """torch's reducers open descriptors for the receiver, so a second pass must not."""
        if id(value) not in self._by_torch:
            self._by_torch[id(value)] = value, reduce(value)
        return self._by_torch[id(value)][1]

    def _dump(self, value: object, most_buffers: int) -> tuple[bytes, list[Any]]:
        file = io.BytesIO()
        buffers: list[Any] = []

        def keeps_in_band(buffer: pickle.PickleBuffer) -> bool:
            if (raw := buffer.raw()).nbytes < SMALLEST_OUT_OF_BAND or len(buffers) >= most_buffers:
                return True
            buffers.append(np.frombuffer(raw, np.uint8))
            return False

        pickler = self.pickler(file, 5, buffer_callback=keeps_in_band)
        pickler.dispatch_table = _Reducers(self._reducers)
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

    def _reduce_storage(self, storage: torch.UntypedStorage) -> object:
        if storage.device.type != "cpu" or storage.nbytes() == 0 or self._is_shared(storage):
            return self._once(reductions.reduce_storage, storage)
        return itself, (self._whole(storage),)

    def _whole(self, storage: torch.UntypedStorage) -> _Call:
        """Views of one storage share one of these, and so arrive as views."""
        if (call := self._wholes.get(storage_key(storage))) is None:
            start = storage.data_ptr()
            is_free = start in self.free_to_send and start not in self.may_be_kept
            if self._aside is None or is_free:
                call = _memory(start, storage.nbytes(), storage)
            else:
                call = _Call(_storage_aside, len(self._aside))
                self._aside.append(storage)
            self._wholes[storage_key(storage)] = call
        return call

    def _reduce_tensor(self, tensor: torch.Tensor) -> object:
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
        key = storage_key(storage)
        is_cheap = storage.nbytes() <= 2 * size + 256 or storage.data_ptr() in self.free_to_send
        if is_cheap or key in self._wholes or self._aside is not None:
            return _tensor, (self._whole(storage), dtype, tensor.storage_offset(), shape, strides)

        # A small part of something large, such as a row of the dataset.
        self._parts.setdefault(key, []).append(part := ViewRange.of(tensor))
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
