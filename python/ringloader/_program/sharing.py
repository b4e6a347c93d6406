"""Tells which arrays stock's workers share with the training process, and so see live."""

import bisect
import contextlib
from typing import Any

import torch

from .values import address_of


class SharedMemory:
    """As it is now. Only the kernel knows of memory that neither torch nor NumPy has mapped."""

    def __init__(self, forked: bool) -> None:
        self._forked = forked
        self._bounds: list[int] = []
        with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as maps:
            for line in maps:
                addresses, _, rest = line.partition(b" ")
                # A batch becomes private at a fork.
                if rest[3:4] == b"s" and b"memfd:ringloader" not in rest:
                    self._bounds += (int(address, 16) for address in addresses.split(b"-"))

    def holds(self, array: Any) -> bool:
        if not self._forked:  # Pickling moves tensors to shared memory, and copies arrays.
            return type(array) is torch.Tensor
        return bool(self._bounds) and bisect.bisect_right(self._bounds, address_of(array)) % 2 == 1
