"""MixUp's and CutMix's work on a batch, with torch's own operations but in one pass.

torchvision makes three new batches for it, and filling new pages costs more than the arithmetic.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import get_worker_info
from torchvision.transforms import v2

from ringloader._compat.fallbacks import LIBRARY_ERRORS, NotNative, tolerating
from ringloader._compat.worker_loop import new_shared_storage

MIXERS = [getattr(v2, name) for name in ("MixUp", "CutMix") if hasattr(v2, name)]
_CHUNK_BYTES = 256 << 10


def _new_batch(like: torch.Tensor) -> torch.Tensor:
    """In a worker it lies in the slot, as what `default_collate` makes does."""
    if get_worker_info() is None:
        return torch.empty_like(like)
    storage = new_shared_storage(like.nbytes)
    return like.new_empty(0).set_(storage).view(like.shape)


def _mixed(cls: type, batch: torch.Tensor, params: dict[str, Any]) -> torch.Tensor:
    """Each sample is mixed with the one before it, and the first with the last."""
    out = _new_batch(batch)
    rows = max(_CHUNK_BYTES // batch[0].nbytes, 1)
    pairs = [(slice(0, 1), slice(-1, None))]
    for begin in range(1, len(batch), rows):
        end = min(begin + rows, len(batch))
        pairs.append((slice(begin, end), slice(begin - 1, end - 1)))
    for own, other in pairs:
        if cls.__name__ == "MixUp":
            torch.mul(batch[other], 1.0 - params["lam"], out=out[own])
            out[own].add_(batch[own].mul(params["lam"]))
        else:
            left, top, right, bottom = params["box"]
            out[own] = batch[own]
            out[own, :, top:bottom, left:right] = batch[other, :, top:bottom, left:right]
    return out


@functools.cache
def _agrees(cls: type, original: Callable[..., Any]) -> bool:
    batch = torch.arange(3 * 2 * 4 * 5.0).view(3, 2, 4, 5).sin()
    params = {"labels": None, "batch_size": 3, "lam": 0.3, "box": (1, 0, 4, 2)}
    with tolerating(NotNative, *LIBRARY_ERRORS):
        return torch.equal(original(cls(), batch, params), _mixed(cls, batch, params))
    return False


def mix(transform: Any, value: Any, params: Any, original: Callable[..., Any]) -> object:
    """Stands for the `transform` method, which gets the draws as `params`."""
    is_batch = type(value) is torch.Tensor and value.ndim == 4 and value.nbytes >= _CHUNK_BYTES
    is_plain = is_batch and value.is_cpu and value.is_floating_point() and not value.requires_grad
    fits, cls = is_plain and value.is_contiguous(), transform.__class__
    if fits and len(value) == params["batch_size"] and _agrees(cls, original):
        return _mixed(cls, value, params)
    return original(transform, value, params)
