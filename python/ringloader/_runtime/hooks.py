"""What the backends know of the hybrid path, which may not be importable."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypeAlias

import torch

ImageWork: TypeAlias = tuple[tuple[float, float, float], dict[str, int]]
"""Seconds of reading, decoding and augmenting, and counts under the keys in `reports`."""
NO_IMAGE_WORK: ImageWork = (0.0, 0.0, 0.0), {}
NewTensor: TypeAlias = Callable[[Sequence[int], torch.dtype], torch.Tensor]
Place: TypeAlias = Callable[[str, Sequence[int], torch.dtype, NewTensor], torch.Tensor]
"""Makes the tensor for the result of the kernel with that name, or has the last argument do so."""


class Hooks(Protocol):
    is_expected: bool  # Whether there is reason to think that they will be of use.

    def in_use(self, place: Place | None = None) -> AbstractContextManager[None]: ...
    def expect(self, index: object) -> None: ...
    def collect(self) -> ImageWork: ...
    def free_memory(self) -> None: ...
