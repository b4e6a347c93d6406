"""Pins a batch: in place where it lies in the ring, and else by torch's copy.

A call to the driver would invalidate any thread's CUDA graph capture, so it waits those out.
"""

import contextlib
import functools
import gc
import threading
import weakref
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from ringloader import _core
from ringloader._compat.loader import Batch, pin_memory
from ringloader._compat.tensors import has_plain_storage, lend

DRIVER = "libcuda.so.1"
_LEAVES = (int, float, str, bytes, type(None), type, ModuleType, FunctionType)
_MOST_OBJECTS = 10_000


def accelerator_type() -> str | None:
    accelerator = torch.accelerator.is_available() and torch.accelerator.current_accelerator()
    return accelerator.type if accelerator else None


@functools.cache
def _try_out(driver: str, device: int) -> str:
    """Registers a slot, asks torch about it, and fences it."""
    torch.cuda.init()  # Until then, torch takes nothing for pinned.
    ring = _core.Ring()
    ring.start_pinning(driver, device)
    slot = _core.Slot(ring, 1)
    slot.take_over(1)
    is_seen = ring.pin(slot.address) and torch.from_numpy(lend(slot.address, 1, slot)).is_pinned()
    del slot
    ring.settle()
    return ring.pinning_failure or ("" if is_seen else "torch ignores memory that others register")


def why_not_in_place(device: int | None) -> str:
    """Empty if slots can be pinned for that device, or for the current one. It initialises CUDA."""
    if accelerator_type() != "cuda" or torch.version.hip is not None:
        return "the accelerator is not one of NVIDIA's"
    if not is_main_thread():
        return "only the main thread can tell that no CUDA graph is being captured"
    watch_captures()
    with driver_if_free() as is_free:
        if not is_free:
            return "a CUDA graph is being captured"
        return _try_out(DRIVER, torch.cuda.current_device() if device is None else device)


class Pinner:
    def __init__(self, ring: _core.Ring, device: int | None) -> None:
        self._ring = ring
        self._type = accelerator_type()
        self._has_started = not why_not_in_place(device)
        if self._has_started:
            ring.start_pinning(DRIVER, torch.cuda.current_device() if device is None else device)

    def is_in_place(self) -> bool:
        """Whether this thread, at this point, would pin slots and not copy them."""
        return self._has_started and is_main_thread() and not self._ring.pinning_failure

    def is_capturing(self) -> bool:
        return self._type == "cuda" and torch.cuda.is_current_stream_capturing()

    def settle(self) -> None:
        """Lets slots that no GPU can be reading any more be used again."""
        if self._has_started:
            with driver_if_free() as is_free:
                if is_free:
                    self._ring.settle()

    def __call__(self, batch: Batch) -> object:
        if not self._has_started and not self._ring.pinned:
            return pin_memory(batch, self._type)
        with _InPlace(self._ring if self._has_started else None, _storages_met_twice(batch)):
            return pin_memory(batch, self._type)


def _storages_met_twice(batch: Batch) -> set[int]:
    """Their addresses. One of the two fields may be an array, or lie in an object of any class."""
    waiting, objects, once, twice = [batch], set[int](), set[int](), set[int]()
    while waiting and len(objects) < _MOST_OBJECTS:
        value = waiting.pop()
        if isinstance(value, torch.Tensor):
            if has_plain_storage(value):
                address = value.untyped_storage().data_ptr()
                (twice if address in once else once).add(address)
        elif isinstance(value, np.ndarray):
            waiting.append(value.base)
        elif not isinstance(value, _LEAVES) and id(value) not in objects:
            objects.add(id(value))
            waiting += gc.get_referents(value)
    return twice


class _InPlace(TorchFunctionMode):
    """Registers a tensor's slot just before `pin_memory()`, which then has nothing to copy.

    As a mode, it also reaches the tensors that a batch's own `pin_memory` method pins.
    """

    def __init__(self, ring: _core.Ring | None, taken: set[int]) -> None:
        super().__init__()
        self._ring, self._taken = ring, taken

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.pin_memory and has_plain_storage(args[0]):
            args = (self._prepared(args[0]), *args[1:])
        return func(*args, **(kwargs or {}))

    def _prepared(self, tensor: torch.Tensor) -> torch.Tensor:
        address = tensor.untyped_storage().data_ptr()
        if address in self._taken:  # Stock's copy would share no memory with another field.
            return _apart(tensor) if tensor.is_pinned() else tensor
        self._taken.add(address)
        with driver_if_free() as is_free:
            if is_free and self._ring is not None:
                self._ring.pin(address)
        return tensor


def _apart(tensor: torch.Tensor) -> torch.Tensor:
    if type(tensor) is not torch.Tensor or tensor.is_nested or tensor.is_quantized:
        return tensor.clone()
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)


_lock = threading.RLock()
_graphs: "weakref.WeakSet[Any]" = weakref.WeakSet()  # Those of torch's that are being captured.


@functools.cache
def watch_captures() -> None:
    """CUDA has no way to ask about other threads' captures, so torch's have to say."""
    graph: Any = torch.cuda.CUDAGraph
    begin, end = graph.capture_begin, graph.capture_end

    @functools.wraps(begin)
    def capture_begin(self: Any, *arguments: object, **keywords: object) -> object:
        with _lock:
            _graphs.add(self)
        try:
            return begin(self, *arguments, **keywords)
        except BaseException:
            with _lock:
                _graphs.discard(self)
            raise

    @functools.wraps(end)
    def capture_end(self: Any, *arguments: object, **keywords: object) -> object:
        try:
            return end(self, *arguments, **keywords)
        finally:
            with _lock:
                _graphs.discard(self)

    graph.capture_begin, graph.capture_end = capture_begin, capture_end


def is_main_thread() -> bool:
    """Any other runs beside the trainer, which may capture by any library at any moment."""
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def driver_if_free() -> Iterator[bool]:
    """If it gives True, no capture of torch's begins until it is left."""
    if not is_main_thread():
        yield False
        return
    with _lock:
        yield not _graphs and not torch.cuda.is_current_stream_capturing()
