"""Copies a batch to a device: on a side stream where the device has streams."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch

from ringloader._compat.fallbacks import tolerating
from ringloader._compat.loader import Batch
from ringloader._runtime.errors import warn
from .coded import CodedImages


def _rebuilt(value: object, change: Callable[[Any], Any]) -> Any:
    """`change` gets each tensor, and each other object with a `to` or a `pin_memory` method."""
    if isinstance(value, Mapping):
        items = {key: _rebuilt(item, change) for key, item in value.items()}
        if not isinstance(value, MutableMapping):
            return items
        clone = copy.copy(value)
        clone.update(items)
        return clone
    if type(value) is CodedImages or callable(getattr(type(value), "to", None)):
        return change(value)
    if isinstance(value, list):
        sequence = copy.copy(value)
        sequence[:] = [_rebuilt(item, change) for item in value]
        return sequence
    if isinstance(value, tuple):
        parts = [_rebuilt(item, change) for item in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            if hasattr(value, field.name):
                object.__setattr__(record, field.name, _rebuilt(getattr(value, field.name), change))
        return record
    return change(value) if hasattr(type(value), "pin_memory") else value


@functools.cache
def _takes_non_blocking(to: Any) -> bool:
    with tolerating(TypeError, ValueError):
        return bool(inspect.signature(to).bind(None, None, non_blocking=True))
    return False


def move_now(batch: Batch, device: torch.device) -> object:
    """On the current stream."""

    def move(value: object) -> object:
        if not hasattr(value, "to"):
            message = f"a {type(value).__name__} has no `to` method, so it stays off {device}"
            warn(message)
            return value
        may_return_early = isinstance(value, torch.Tensor) or _takes_non_blocking(type(value).to)
        if may_return_early and device.type != "cpu":
            return value.to(device, non_blocking=True)
        return value.to(device)

    return _rebuilt(batch, move)


@functools.cache
def _side_stream(device: torch.device) -> Any:
    """One for all loaders, since torch keeps the freed memory of each stream apart."""
    return torch.get_device_module(device).Stream(device)


class Copy:
    """A batch on its way to an accelerator. `device` has an index."""

    def __init__(self, batch: Batch, device: torch.device, pin: Callable[[Any], Any]) -> None:
        self._device = device
        self._tensors: list[torch.Tensor] = []
        self._is_whole = True
        stream, module = _side_stream(device), torch.get_device_module(device)
        with module.device(device), module.stream(stream):  # Or the current one gets a context.
            self._batch = _rebuilt(batch, lambda value: self._start(value, pin))
            self._copied = stream.record_event()

    def _start(self, value: Any, pin: Callable[[Any], Any]) -> Any:
        if type(value) is CodedImages:
            codes = pin(value.codes).to(self._device, non_blocking=True)
            self._tensors.append(value.table.look_up(codes, self._device))
            return self._tensors[-1]
        is_tensor = isinstance(value, torch.Tensor)
        if is_tensor and value.is_cpu and _is_plain(value):
            self._tensors.append(pin(value).to(self._device, non_blocking=True))
            return self._tensors[-1]
        # What this would allocate is unknown, and so cannot be handed from stream to stream.
        self._is_whole = False
        return value if is_tensor else pin(value)

    def finish(self) -> Batch:
        """The batch, for the current stream to use."""
        stream = torch.get_device_module(self._device).current_stream(self._device)
        stream.wait_event(self._copied)
        for tensor in self._tensors:
            tensor.record_stream(stream)
        return self._batch if self._is_whole else move_now(self._batch, self._device)


def _is_plain(tensor: torch.Tensor) -> bool:
    is_special = tensor.is_nested or tensor.is_quantized or tensor.requires_grad
    return tensor.layout is torch.strided and not is_special and 0 not in tensor.stride()
