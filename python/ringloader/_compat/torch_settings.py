"""torch's modes, settings and hooks, which change what its functions do."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.autograd import forward_ad

from .features import Feature, expect, expect_use, private

count_modes = private("torch._C:_len_torch_function_stack")
count_dispatch_modes = private("torch._C:_len_torch_dispatch_stack")
_without_last_mode = private("torch.overrides:_pop_mode_temporarily")
_default_device = private("torch._C:_get_default_device")
_CONVOLUTION = getattr(torch.backends.mkldnn, "conv", None)

# Attributes of a torch.nn.Module, and variables of its file.
CHILDREN, CALL, COMPILED_CALL = "_modules", "_call_impl", "_compiled_call_impl"
HOOKS = {
    "_forward_hooks": "_global_forward_hooks",
    "_forward_pre_hooks": "_global_forward_pre_hooks",
}
ConvolutionSettings = tuple[bool, str | None, bool]


def may_have_tangents() -> bool:
    """Inside a level of forward-mode differentiation, a tensor's memory is not all of its value."""
    return getattr(forward_ad, "_current_level", -1) >= 0


def redirects_calls() -> bool:
    """Whether a mode is in force on this thread, or `set_default_tensor_type` has named a GPU."""
    return bool(count_modes() or count_dispatch_modes()) or _default_device() != "cpu"


def convolution_settings() -> ConvolutionSettings:
    precision = _CONVOLUTION and _CONVOLUTION.fp32_precision
    return bool(torch.backends.mkldnn.enabled), precision, torch.is_autocast_enabled("cpu")


def _set_precision(precision: str | None) -> None:
    """The name "none" stands for the backend's precision, and for "ieee" if that has none."""
    if _CONVOLUTION is not None:
        _CONVOLUTION.fp32_precision = "none"
        if _CONVOLUTION.fp32_precision != precision:
            _CONVOLUTION.fp32_precision = "ieee" if precision == "none" else precision


class StartingSettings:
    """As workers keep them. A plan needs float32 as the default dtype, and no mode."""

    def __init__(self, computes: bool, has_images: bool) -> None:
        self._computes = computes
        self._convolutions = convolution_settings() if has_images else None

    def have_changed(self) -> bool:
        if count_modes() or (self._computes and torch.get_default_dtype() is not torch.float32):
            return True
        return self._convolutions is not None and self._convolutions != convolution_settings()

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """Some hold for all threads, so it touches only those that differ."""
        with contextlib.ExitStack() as stack:

            def swap(put: Callable[[Any], object], now: object, then: object) -> None:
                if now != then:
                    stack.callback(put, now)
                    put(then)

            for _ in range(count_modes()):
                stack.enter_context(_without_last_mode())
            if self._computes:
                swap(torch.set_default_dtype, torch.get_default_dtype(), torch.float32)
            if self._convolutions is not None:
                now = convolution_settings()
                for change in zip(_SETTERS, now, self._convolutions, strict=True):
                    swap(*change)
            yield


_SETTERS: tuple[Callable[[Any], object], ...] = (
    functools.partial(setattr, torch.backends.mkldnn, "enabled"),
    _set_precision,
    lambda is_on: torch.set_autocast_enabled("cpu", is_on),
)


class UnderSettings:
    """Stands in for an object, whose methods it calls with the settings restored."""

    def __init__(self, target: object, settings: StartingSettings) -> None:
        self._target, self._settings = target, settings

    def __getattr__(self, name: str) -> Any:
        return self._settings.restored()(getattr(self._target, name))


@Feature
def torch_modes_and_modules() -> None:
    with torch.overrides.BaseTorchFunctionMode():
        with_mode = count_modes()
        with _without_last_mode():
            expect(count_modes() == with_mode - 1 and count_dispatch_modes() >= 0, "count of modes")
    expect(type(_default_device()) is str, "default device")
    expect_use(forward_ad.enter_dual_level, "_current_level")
    module = torch.nn.Sequential(child := torch.nn.Identity())
    expect([*getattr(module, CHILDREN).values()] == [child], "children")
    expect_use(getattr(torch.nn.Module, CALL), " ".join([*HOOKS, *HOOKS.values()]))
    expect_use(torch.nn.Module.compile, COMPILED_CALL)


def kernels_of(function: object) -> dict[type, object]:
    """A functional of torchvision's v2 looks its implementation up here, by the type of input."""
    utils = sys.modules.get("torchvision.transforms.v2.functional._utils")
    return dict.get(getattr(utils, "_KERNEL_REGISTRY", {}), function, {})
