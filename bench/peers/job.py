"""What every peer is asked to do. Peers' environments import this, so it needs only Python."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

SIZE = 224
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)

Epoch = Callable[[], Iterable[tuple[Any, Any]]]
"""Each call is one pass, in batches of (normalised float32 NCHW images, labels)."""


@dataclass(frozen=True)
class Job:
    root: str
    samples: list[tuple[str, int]]
    """The paths and labels under `root`, in ImageFolder's order."""
    batch_size: int
    converted: str
    """Where a peer keeps the samples in its own format, less the suffix."""
    training: bool = True
    """Shuffle, crop at random and flip; or else resize each whole image, in order."""
