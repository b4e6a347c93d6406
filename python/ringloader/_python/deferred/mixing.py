"""MixUp's and CutMix's work on a batch, with torch's own operations but in one pass.

torchvision makes three new batches for it, and filling new pages costs more than the arithmetic.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import get_worker_info
from torchvision.transforms import v2

from ringloader._compat.fallbacks import LIBRARY_ERRORS, NotNative, tolerating
from ringloader._compat.tensors import tensor_on
from ringloader._compat.torch_settings import may_have_tangents
from ringloader._compat.worker_loop import new_shared_storage
from ringloader._plan.guards import Guards
from ringloader._plan.patch_detection import require_attributes
from .patches import Patch, standing_in
from .workspace import here

_MIXERS = [getattr(v2, name) for name in ("MixUp", "CutMix") if hasattr(v2, name)]
_CHUNK_BYTES = 256 << 10


def _new_batch(like: torch.Tensor) -> torch.Tensor:
    """In a worker it lies in the slot, as what `default_collate` makes does."""
    if get_worker_info() is None:
        return torch.empty_like(like)
    return tensor_on(new_shared_storage(like.nbytes), like.shape, like.dtype)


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


@standing_in
def _mix(original: Callable[..., Any], transform: Any, inpt: Any, params: Any) -> object:
    """Stands for the `transform` method, which gets the draws as `params`."""
    cls: Any = type(transform)
    is_ours = here.workspace is not None and cls in _MIXERS and not may_have_tangents()
    is_batch = type(inpt) is torch.Tensor and inpt.ndim == 4 and inpt.nbytes >= _CHUNK_BYTES
    is_plain = is_batch and inpt.is_cpu and inpt.is_floating_point() and not inpt.requires_grad
    fits = is_ours and is_plain and inpt.is_contiguous()
    if fits and len(inpt) == params["batch_size"] and _agrees(cls, original):
        return _mixed(cls, inpt, params)
    return original(transform, inpt, params)


def patches(guards: Guards) -> Iterator[Patch]:
    for cls in _MIXERS:
        if "transform" in vars(cls):
            require_attributes(guards, cls, "transform")
            yield Patch(cls, "transform", _mix)
