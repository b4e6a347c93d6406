"""Finds the views of one storage that have elements in common, so that a write to one shows."""

from typing import Any, NamedTuple

import numpy as np
import torch


class ViewRange(NamedTuple):
    begin: int
    end: int  # Addresses. There may be gaps between them.
    tensor: torch.Tensor

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "ViewRange":
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        return cls(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize, tensor)

    def addresses(self, unit: int) -> "np.ndarray[Any, Any]":
        tensor, found = self.tensor, np.arange(self.begin, self.begin + self.tensor.itemsize, unit)
        for length, step in zip(tensor.shape, tensor.stride(), strict=True):
            found = np.add.outer(np.arange(length if step else 1) * step * tensor.itemsize, found)
        return found.ravel()


def has_no_overlap(tensor: torch.Tensor) -> bool:
    reach = 1
    for stride, length in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if length > 1 and stride < reach:
            return False
        reach += (length - 1) * stride
    return True


def _meet(parts: list[ViewRange]) -> bool:
    """Their ranges do, but columns of a table have no element in common."""
    if all(part.end - part.begin == part.tensor.nbytes for part in parts):
        return True
    unit = min(part.tensor.itemsize for part in parts)
    addresses = np.concatenate([part.addresses(unit) for part in parts])
    return len(np.unique(addresses)) < len(addresses)


def joined_ranges(parts: list[ViewRange]) -> list[range]:
    """Of addresses. Each holds some parts that have to stay together."""
    groups: list[tuple[range, list[ViewRange]]] = []
    for part in sorted(parts, key=lambda part: part.begin):
        if groups and part.begin in (addresses := groups[-1][0]):
            groups[-1][1].append(part)
            groups[-1] = range(addresses.start, max(addresses.stop, part.end)), groups[-1][1]
        else:
            groups.append((range(part.begin, part.end), [part]))
    return [addresses for addresses, members in groups if len(members) > 1 and _meet(members)]
