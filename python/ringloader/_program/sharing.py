"""Arrays that stock's workers share with the training process, and so see live."""

import bisect
from typing import Any

import torch

from .. import _core
from .._dlpack import lend
from .._interruptions import tolerating
from .layout import Layout, strides_of
from .values import address_of


class SharedMemory:
    """As it is now. Only the kernel knows of memory that neither torch nor NumPy has mapped."""

    def __init__(self, forked: bool) -> None:
        self._forked = forked
        self._bounds: list[int] = []
        self._mappings: dict[tuple[int, int], _core.SecondMapping] = {}
        with tolerating(OSError), open("/proc/self/maps", "rb") as maps:
            for line in maps:
                addresses, _, rest = line.partition(b" ")
                # A batch becomes private at a fork.
                if rest[3:4] == b"s" and b"memfd:ringloader" not in rest:
                    self._bounds += (int(address, 16) for address in addresses.split(b"-"))

    def holds(self, array: Any) -> bool:
        if not self._forked:  # Pickling moves tensors to shared memory, and copies arrays.
            return type(array) is torch.Tensor
        return bool(self._bounds) and bisect.bisect_right(self._bounds, address_of(array)) % 2 == 1

    def mapped_again(self, array: Any) -> Any:
        """As a forked worker has it: the trainer may close its own mapping. None if that fails."""
        layout, address = Layout.of(array.shape, strides_of(array)), address_of(array)
        lowest, size = address - layout.offset, layout.extent_size(array.itemsize)
        at = bisect.bisect_right(self._bounds, lowest)
        begin, end = self._bounds[at - 1], max(self._bounds[at], lowest + size)
        with tolerating(OSError):
            if (mapping := self._mappings.get((begin, end))) is None:
                mapping = self._mappings[begin, end] = _core.SecondMapping(begin, end - begin)
            return layout.twin(lend(mapping.address + lowest - begin, size, mapping), array.dtype)
        return None
