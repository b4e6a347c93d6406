"""What the backends know of the hybrid path, which may not be importable."""

from contextlib import AbstractContextManager
from typing import Protocol, TypeAlias

ImageWork: TypeAlias = tuple[tuple[float, float, float], dict[str, int]]
"""Seconds of reading, decoding and augmenting, and counts under the keys in `reports`."""
NO_IMAGE_WORK: ImageWork = (0.0, 0.0, 0.0), {}


class Hooks(Protocol):
    is_expected: bool  # Whether there is reason to think that they will be of use.

    def in_use(self) -> AbstractContextManager[None]: ...
    def expect(self, index: object) -> None: ...
    def collect(self) -> ImageWork: ...
