"""`default_collate`, for the samples that the user's own code has made."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from ringloader import _core
from ringloader._compat import torch_settings
from ringloader._compat.arrays import TORCH_DTYPES, NumPy_and_torch_arrays
from ringloader._compat.fallbacks import never_fails
from ringloader._compat.loader import Batch, collate
from ringloader._compat.tensors import has_plain_storage, interleaved_strides, tensor_on
from ringloader._plan.guards import Guards
from ringloader._plan.patch_detection import require_default_collate
from ringloader._plan.proofs import Proof

_LARGEST_SMALL_SAMPLE = 32 << 10  # Bytes. torch is as quick with larger ones, and has threads.
_FIELDS = torch.Tensor, np.ndarray, int, float
Stack = Callable[[Sequence[torch.Tensor]], torch.Tensor | None]
Allocate = Callable[[int], torch.UntypedStorage]


@never_fails
def _require_torchs(_: object, collate_fn: object, guards: Guards) -> bool:
    torch_settings.torch_modes_and_modules.require()
    require_default_collate(guards, collate_fn)
    NumPy_and_torch_arrays.require()
    return True


_proof = Proof(_require_torchs)


def is_unchanged() -> bool:
    """Whether `default_collate` does what torch's own does, with torch's own settings."""
    return bool(_proof.of(None, default_collate)) and not torch_settings.redirects_calls()


def _are_alike(batch: Sequence[Any]) -> bool:
    """Whether stock's result is a contiguous tensor in memory, of the first sample's kind."""
    first = batch[0]
    if any(type(t) is not torch.Tensor or t.is_nested for t in batch) or first.ndim > 3:
        return False
    kind = (first.dtype, first.shape, torch.strided, True, False)
    return not (first.is_quantized or first.is_complex()) and all(
        (t.dtype, t.shape, t.layout, t.is_cpu, t.requires_grad) == kind for t in batch
    )


def _without_subclass(batch: Sequence[Any]) -> Any:
    """torchvision's Images are stacked into a plain tensor, unless the user has asked otherwise."""
    image = getattr(sys.modules.get("torchvision.tv_tensors"), "Image", None)
    if {*map(type, batch)} != {image} or type(batch[0].new_empty(0)) is not torch.Tensor:
        return batch
    return [each.as_subclass(torch.Tensor) for each in batch]


def _is_interleaved(tensor: torch.Tensor) -> bool:
    """As v2's `ToImage` leaves an image. torch is slow to stack those."""
    is_image = type(tensor) is torch.Tensor and tensor.dtype in TORCH_DTYPES and tensor.ndim == 3
    if not (is_image and has_plain_storage(tensor)) or tensor.is_nested or tensor.is_neg():
        return False
    channels, height, width = tensor.shape
    return (
        channels == 3 and min(height, width) > 1 and tensor.stride() == interleaved_strides(width)
    )


class Collation:
    """Small samples are stacked natively, where torch would make several calls for each."""

    def __init__(self, allocate: Allocate, smallest: int, stack: Stack | None = None) -> None:
        """A field of `smallest` bytes or more lies where `allocate` puts it.

        `stack` gets plain tensors of one shape and dtype first, and may return None.
        """
        self._allocate, self._smallest, self._own_stack = allocate, smallest, stack

    def __call__(self, samples: Any) -> Batch:
        if torch_settings.may_have_tangents():
            return default_collate(samples)
        if is_unchanged():
            return _core.collate(samples, self._for_small_samples, self._for_other_samples)
        has_usual_rule = (
            collate.default_collate_fn_map.get(torch.Tensor) is collate.collate_tensor_fn
        )
        return self._by_torch(samples) if has_usual_rule else default_collate(samples)

    def _for_small_samples(self, shape: list[int], number: int) -> torch.Tensor | None:
        dtype = TORCH_DTYPES[number]
        is_small = math.prod(shape) * dtype.itemsize <= _LARGEST_SMALL_SAMPLE * shape[0]
        return self._new_field(shape, dtype) if is_small else None

    def _new_field(self, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
        if (size := math.prod(shape) * dtype.itemsize) < self._smallest:
            return torch.empty(shape, dtype=dtype, device="cpu")
        return tensor_on(self._allocate(size), shape, dtype)

    def _for_other_samples(self, samples: Any) -> Batch:
        """The class of a container might change the stacked tensor, so it gets one of its own."""
        is_field = type(samples) in (list, tuple) and {*map(type, samples)} == {torch.Tensor}
        if not is_field:
            functions = {**collate.default_collate_fn_map, **dict.fromkeys(_FIELDS, self._field)}
            return collate.collate(samples, collate_fn_map=functions)
        stacked = self._own_stack(samples) if self._own_stack and _are_alike(samples) else None
        return self._by_torch(samples) if stacked is None else stacked

    def _field(self, samples: object, *, collate_fn_map: object = None) -> Batch:
        return _core.collate(samples, self._for_small_samples, self._by_torch)

    def _by_torch(self, samples: object) -> Batch:
        functions = {**collate.default_collate_fn_map, torch.Tensor: self._stack}
        return collate.collate(samples, collate_fn_map=functions)

    def _stack(self, batch: Any, *, collate_fn_map: object = None) -> Batch:
        first = (plain := _without_subclass(batch))[0]
        is_interleaved = _is_interleaved(first)
        size = first.numel() * first.element_size() * len(batch)
        if not ((is_interleaved or size >= self._smallest) and _are_alike(plain)):
            return collate.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)
        out = self._new_field([len(batch), *first.shape], first.dtype)
        if not (is_interleaved and all(map(_is_interleaved, plain))):
            return torch.stack(plain, out=out)
        each = first.nbytes
        for row, tensor in enumerate(plain):
            _core.write_planar(tensor.data_ptr(), each, first.itemsize, out.data_ptr() + row * each)
        return out
