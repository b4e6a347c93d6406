"""Where an array's elements lie, so that one like it can be laid over other memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

# By element size: stand-ins for dtypes that NumPy lacks.
NUMPY_CARRIERS = {1: "u1", 2: "i2", 4: "i4", 8: "i8", 16: "c16"}


def strides_of(array: Any) -> tuple[int, ...]:
    """In bytes."""
    if type(array) is not torch.Tensor:
        return array.strides  # type: ignore[no-any-return]
    return tuple(map(array.itemsize.__mul__, array.stride()))


def dense_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    strides = [itemsize]
    for length in reversed(shape):
        strides.append(strides[-1] * length)
    return tuple(strides[-2::-1])


@dataclass(frozen=True)
class Layout:
    """In bytes from the lowest address of the array's memory, which is called its extent."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, shape: Sequence[int], strides: tuple[int, ...]) -> "Layout":
        pairs = zip(shape, strides, strict=True)
        return cls(sum((1 - n) * step for n, step in pairs if step < 0), tuple(shape), strides)

    def extent_size(self, itemsize: int) -> int:
        pairs = zip(self.shape, self.strides, strict=True)
        return sum((length - 1) * abs(stride) for length, stride in pairs) + itemsize

    def over(self, extent: Any, dtype: Any) -> NDArray[Any]:
        return np.ndarray(self.shape, dtype, extent, self.offset, self.strides)

    def twin(self, extent: Any, dtype: Any) -> Any:
        """A tensor if the dtype is one of torch's."""
        if not isinstance(dtype, torch.dtype):
            return self.over(extent, dtype)
        return torch.from_numpy(self.over(extent, NUMPY_CARRIERS[dtype.itemsize])).view(dtype)
