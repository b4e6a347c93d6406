"""torch's settings as workers would have them: as they were when those started."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

_count_modes = torch._C._len_torch_function_stack
_CONVOLUTION = getattr(torch.backends.mkldnn, "conv", None)

ConvolutionSettings = tuple[bool, str | None, bool]


def convolution_settings() -> ConvolutionSettings:
    precision = _CONVOLUTION and _CONVOLUTION.fp32_precision
    return torch._C._get_mkldnn_enabled(), precision, torch.is_autocast_enabled("cpu")


def _set_precision(precision: str | None) -> None:
    """The name "none" stands for the backend's precision, and for "ieee" if that has none."""
    if _CONVOLUTION is not None:
        _CONVOLUTION.fp32_precision = "none"
        if _CONVOLUTION.fp32_precision != precision:
            _CONVOLUTION.fp32_precision = "ieee" if precision == "none" else precision


class StartingSettings:
    """There is a plan only with float32 as the default dtype, and without modes."""

    def __init__(self, computes: bool, has_images: bool) -> None:
        self._computes = computes
        self._convolutions = convolution_settings() if has_images else None

    def have_changed(self) -> bool:
        if _count_modes() or (self._computes and torch.get_default_dtype() is not torch.float32):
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

            for _ in range(_count_modes()):
                stack.enter_context(torch.overrides._pop_mode_temporarily())
            if self._computes:
                swap(torch.set_default_dtype, torch.get_default_dtype(), torch.float32)
            if self._convolutions is not None:
                for change in zip(
                    _SETTERS, convolution_settings(), self._convolutions, strict=True
                ):
                    swap(*change)
            yield


_SETTERS: tuple[Callable[[Any], object], ...] = (
    torch._C._set_mkldnn_enabled,
    _set_precision,
    lambda is_on: torch.set_autocast_enabled("cpu", is_on),
)


class UnderSettings:
    """Stands in for an object, whose methods it calls with the settings restored."""

    def __init__(self, target: object, settings: StartingSettings) -> None:
        self._target, self._settings = target, settings

    def __getattr__(self, name: str) -> Any:
        return self._settings.restored()(getattr(self._target, name))
