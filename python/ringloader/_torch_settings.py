"""torch's settings as workers would have them: as they were when those started."""

import contextlib
from collections.abc import Iterator

import torch

_count_modes = torch._C._len_torch_function_stack
_CONVOLUTION = getattr(torch.backends.mkldnn, "conv", None)

ConvolutionSettings = tuple[bool, str | None, bool]


def convolution_settings() -> ConvolutionSettings:
    precision = _CONVOLUTION and _CONVOLUTION.fp32_precision
    return torch._C._get_mkldnn_enabled(), precision, torch.is_autocast_enabled("cpu")


def _set_for_convolutions(settings: ConvolutionSettings) -> None:
    is_enabled, precision, is_cast = settings
    torch._C._set_mkldnn_enabled(is_enabled)
    if _CONVOLUTION and _CONVOLUTION.fp32_precision != precision:
        _CONVOLUTION.fp32_precision = precision
    torch.set_autocast_enabled("cpu", is_cast)


class StartingSettings:
    """There is a plan only with float32 as the default dtype, and without modes."""

    def __init__(self, has_images: bool) -> None:
        self._convolutions = convolution_settings() if has_images else None

    def have_changed(self) -> bool:
        if _count_modes() or torch.get_default_dtype() is not torch.float32:
            return True
        return self._convolutions is not None and self._convolutions != convolution_settings()

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for _ in range(_count_modes()):
                stack.enter_context(torch.overrides._pop_mode_temporarily())
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            if self._convolutions is not None:
                stack.callback(_set_for_convolutions, convolution_settings())
                _set_for_convolutions(self._convolutions)
            yield
