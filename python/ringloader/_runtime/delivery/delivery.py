"""Stands between an iterator and the trainer, and begins on the batch that comes next."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from ringloader import _core
from ringloader._compat.fallbacks import tolerating
from ringloader._compat.loader import Batch
from .moving import Copy, move_now
from .pinning import Pinner, accelerator_type, why_not_in_place

Finish = Callable[[], Any]


def _stage(batch: Batch, pinner: Pinner | None, device: torch.device | None) -> Finish:
    if pinner is not None and device is not None and device.type == accelerator_type():
        return Copy(batch, device, pinner).finish
    pinned = batch if pinner is None else pinner(batch)
    return lambda: pinned if device is None else move_now(pinned, device)


def _prepare_thread(device_index: int) -> None:
    torch.set_num_threads(1)  # As in stock's thread, or a copy would take every core.
    torch.accelerator.set_device_index(device_index)


@functools.cache
def _thread_for(device_index: int, pid: int) -> ThreadPoolExecutor:
    """One for all loaders."""
    return ThreadPoolExecutor(1, "ringloader-pin", _prepare_thread, (device_index,))


class Delivery:
    def __init__(self, ring: _core.Ring, pins: bool, device: torch.device | None) -> None:
        kind, index = accelerator_type(), None
        if device is not None and device.type == kind:
            index = _index_of(device)
            device, pins = torch.device(kind, index), True
        elif device is not None and device.type not in ("cpu", "meta"):
            raise RuntimeError(f'device="{device}" was given, but torch finds no such accelerator')
        self._pinner = pinner = Pinner(ring, index) if pins and kind is not None else None
        self._stage = functools.partial(_stage, pinner=pinner, device=device)
        self._index, self._pid = index, os.getpid()
        self._ahead: tuple[Any, Finish] | None = None
        self.is_stocks = device is None and not self.pins_in_place
        """Whether it does no more than stock's own pinning."""

    @property
    def pins_in_place(self) -> bool:
        return self._pinner is not None and self._pinner.is_in_place()

    def begin(self) -> None:
        """Before a batch is made."""
        if self._pinner is None:
            return
        if self._index is not None and self._pinner.is_capturing():
            raise RuntimeError(
                "a loader with device= cannot deliver a batch while a CUDA graph is being "
                "captured. Call next() before the capture, and copy into the graph's inputs."
            )
        self._pinner.settle()

    def hand_over(self, batch: Batch) -> object:
        ahead, self._ahead = self._ahead, None
        is_prepared = ahead is not None and ahead[0] is batch and os.getpid() == self._pid
        return (ahead[1] if ahead and is_prepared else self._stage(batch))()

    def looks_ahead(self) -> bool:
        if self._pinner is None or (self._index is None and self.pins_in_place):
            return False
        return not self._pinner.is_capturing()

    def prepare(self, batch: Batch) -> None:
        """Begins on the batch that `hand_over` will get next. An error is left for then."""
        if self.pins_in_place:
            with tolerating(Exception):
                self._ahead = batch, self._stage(batch)
            return
        index = torch.accelerator.current_device_index() if self._index is None else self._index
        with tolerating(RuntimeError):  # Python is exiting.
            staged = _thread_for(index, os.getpid()).submit(self._stage, batch)
            self._ahead = batch, lambda: staged.result()()


def _index_of(device: torch.device) -> int:
    index, count = device.index, torch.accelerator.device_count()
    if index is not None and index >= count:
        raise RuntimeError(f'device="{device}" was given, but torch finds only {count}')
    return torch.accelerator.current_device_index() if index is None else index


def describe_delivery(
    ring: _core.Ring, pins: bool, device: torch.device | None
) -> list[tuple[str, str]]:
    """Lines for `explain()`. It does not initialise CUDA, which might pick the wrong device."""
    kind, lines = accelerator_type(), []
    has_streams = device is not None and device.type == kind
    index = device.index if device is not None and has_streams else None
    if kind is not None and (pins or has_streams):
        if kind == "cuda" and not torch.cuda.is_initialized():
            text = "in place, if the driver passes a check at the first iter()"
        elif reason := ring.pinning_failure or why_not_in_place(index):
            text = f"by copying to torch's pinned memory, since {reason}"
        else:
            text = "in place: the ring's slots are registered with the CUDA driver"
        lines.append(("pinning", text))
    if device is not None:
        lines.append(("device", f"{device}, by a side stream" if has_streams else str(device)))
    return lines
