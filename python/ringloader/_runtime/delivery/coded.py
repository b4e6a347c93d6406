"""Images that travel to a device as bytes, and get their values from a table there.

That is a quarter of the traffic of float32. The table is only looked up, so the bits are the same.
"""

from typing import NamedTuple

import torch

CARRIERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
"""By size. Every device can move these."""


class ValueTable:
    def __init__(self, values: torch.Tensor) -> None:
        """`values` has a row for each channel, and in it the value of each code."""
        self.values = values
        self._copies: dict[torch.device, tuple[torch.Tensor, torch.Tensor]] = {}

    def _on(self, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        """All values in one row, and where those of each channel begin."""
        if device not in self._copies:
            channels, codes = self.values.shape
            flat = self.values.reshape(-1).view(CARRIERS[self.values.element_size()])
            starts = torch.arange(0, channels * codes, codes, dtype=torch.int32, device="cpu")
            self._copies[device] = flat.to(device), starts.view(-1, 1, 1).to(device)
        return self._copies[device]

    def look_up(self, codes: torch.Tensor, device: torch.device) -> torch.Tensor:
        """`codes` are on that device, by image, channel, row and column."""
        flat, starts = self._on(device)
        images = codes.new_empty(codes.shape, dtype=self.values.dtype)
        torch.index_select(flat, 0, (codes + starts).view(-1), out=images.view(flat.dtype).view(-1))
        return images


class CodedImages(NamedTuple):
    """It stands in a batch from the loader's threads to the delivery, and no further."""

    codes: torch.Tensor
    table: ValueTable
