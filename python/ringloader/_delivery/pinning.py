"""Pins a batch: in place where it lies in the ring, and else by torch's copy."""

import functools
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data._utils.pin_memory import pin_memory

from .. import _core
from .._dlpack import lend

DRIVER = "libcuda.so.1"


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
    if torch.cuda.is_current_stream_capturing():
        return "a CUDA graph is being captured"
    return _try_out(DRIVER, torch.cuda.current_device() if device is None else device)


class Pinner:
    def __init__(self, ring: _core.Ring, device: int | None) -> None:
        self._ring = ring
        self._type = accelerator_type()
        self.in_place = not why_not_in_place(device)
        if self.in_place:
            ring.start_pinning(DRIVER, torch.cuda.current_device() if device is None else device)

    def is_capturing(self) -> bool:
        return self._type == "cuda" and torch.cuda.is_current_stream_capturing()

    def settle(self) -> None:
        """Lets slots that no GPU can be reading any more be used again."""
        if self.in_place and not self.is_capturing():
            self._ring.settle()

    def __call__(self, batch: Any) -> Any:
        if not self.in_place:
            return pin_memory(batch, self._type)
        with _InPlace(None if self.is_capturing() else self._ring):
            return pin_memory(batch, self._type)


class _InPlace(TorchFunctionMode):
    """Registers a tensor's slot just before `pin_memory()`, which then has nothing to copy.

    As a mode, it also reaches the tensors that a batch's own `pin_memory` method pins.
    """

    def __init__(self, ring: _core.Ring | None) -> None:
        super().__init__()
        self._ring = ring
        self._taken: list[tuple[int, int]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.pin_memory and _has_plain_storage(args[0]):
            args = (self._prepared(args[0]), *args[1:])
        return func(*args, **(kwargs or {}))

    def _prepared(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._ring is None:  # Earlier use may have left only a part of its slot pinned.
            return _apart(tensor)
        storage = tensor.untyped_storage()
        begin = storage.data_ptr()
        end = begin + storage.nbytes()
        if any(begin < other_end and other < end for other, other_end in self._taken):
            return _apart(tensor)  # Stock's copies share no memory with each other.
        if self._ring.pin(begin):
            self._taken.append((begin, end))
        return tensor


def _has_plain_storage(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.layout is torch.strided and torch._C._has_storage(tensor)


def _apart(tensor: torch.Tensor) -> torch.Tensor:
    if type(tensor) is not torch.Tensor or tensor.is_nested or tensor.is_quantized:
        return tensor.clone()
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)
